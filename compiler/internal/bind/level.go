package bind

import (
	"cmp"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

// level is the state of binding one SELECT.
//
// Where an expression holds an aggregate, a window call, a subquery or a
// set-returning call, it reads a pending column instead. Once all clauses are
// bound, the nodes that compute those columns go under the nodes that read them.
type level struct {
	depth   int
	entries []*entry
	owners  map[*ir.Column]*entry
	merged  []ir.Expr // the columns that USING made
	// extended lists the nullable inputs of outer joins, lowest first.
	extended []*plan.Rel
	// order is that in which FROM gives its rows, if it has one.
	order []ir.Order
	// numbered holds the functions in FROM by the ordinality column that each can give.
	numbered map[*ir.Column]*plan.Function
	windows  map[string]*pg.WindowDef

	// recursion is the one whose last round is in FROM, if any.
	recursion *recursion

	pending map[*ir.Column]*pending
	created []*pending
	grouped bool
	// sublinks holds the subqueries that an equal one may share, by their syntaxKey.
	sublinks map[string]*pending
	calls    []sharedCall
	// firstReference is the index of the first of the binder's references that is not in FROM.
	firstReference int
	// scalarNames holds the name of each scalar subquery's column.
	scalarNames map[*pg.SubLink]string
}

// pending is a column and what computes it: exactly one of the other fields.
type pending struct {
	result value
	span   ir.Span
	// written is the syntax of a subquery, where an equal one may share its column.
	written *pg.SubLink
	// ordinality numbers the rows of a set, where their order matters.
	ordinality *ir.Column

	aggregate *ir.AggregateCall
	grouping  []ir.Expr
	window    *ir.WindowCall
	subquery  *plan.Subquery
	set       *ir.TableCall
	rows      *query // of an inlined function that returns a set

	// passing brings the arguments of an inlined function into its subquery or its rows.
	// Arguments beyond the stand-ins are the subqueries that have to come first.
	passing passing
}

func newLevel(depth int) *level {
	return &level{
		depth: depth, owners: map[*ir.Column]*entry{}, windows: map[string]*pg.WindowDef{},
		numbered: map[*ir.Column]*plan.Function{}, sublinks: map[string]*pending{},
		pending: map[*ir.Column]*pending{}, scalarNames: map[*pg.SubLink]string{},
	}
}

func (l *level) add(e *entry) {
	l.entries = append(l.entries, e)
	for _, column := range ir.Columns(exprsOf(valuesOf(e.fields))...) {
		l.owners[column] = cmp.Or(l.owners[column], e)
	}
}

// inputOrder returns the order of FROM's rows, and has its functions number theirs.
func (l *level) inputOrder() []ir.Order {
	for _, column := range ir.Columns(orderExprs(l.order)...) {
		if function := l.numbered[column]; function != nil {
			function.Ordinality = column
		}
	}
	return l.order
}

// postpone registers p, and returns the value that stands for it.
func (l *level) postpone(p *pending) value {
	l.created = append(l.created, p)
	for _, column := range ir.Columns(p.result.expr) {
		l.pending[column] = p
	}
	return p.result
}

func (p *pending) column() *ir.Column { return field{value: p.result}.column() }

// inputs returns the expressions of this level that p is computed from.
func (p *pending) inputs() []ir.Expr {
	switch {
	case p.aggregate != nil:
		return aggregateInputs(p.aggregate)
	case p.window != nil:
		return windowInputs(p.window)
	case p.subquery != nil:
		return append([]ir.Expr{p.subquery.Test}, p.passing.args...)
	case p.rows != nil:
		return p.passing.args
	case p.set != nil:
		return p.set.Call.Args
	}
	return p.grouping
}

// planned returns p's subquery as it goes into the plan.
func (p *pending) planned() plan.Subquery {
	sub := *p.subquery
	sub.Query, sub.Test = p.passing.into(sub.Query), p.passing.apply(sub.Test)
	return sub
}

// needed returns the pending columns that exprs read, each after those that it
// is computed from. It does not look into those for which done holds, nor list them.
func (l *level) needed(exprs []ir.Expr, done func(*pending) bool) []*pending {
	var found []*pending
	var visit func([]ir.Expr)
	seen := map[*pending]bool{}
	visit = func(exprs []ir.Expr) {
		for _, column := range ir.Columns(exprs...) {
			if p := l.pending[column]; p != nil && !seen[p] && (done == nil || !done(p)) {
				seen[p] = true
				visit(p.inputs())
				found = append(found, p)
			}
		}
	}
	visit(exprs)
	return found
}

// subqueries returns the subqueries that exprs read.
func (l *level) subqueries(exprs ...ir.Expr) []plan.Subquery {
	var subqueries []plan.Subquery
	for _, p := range l.needed(exprs, nil) {
		if p.subquery != nil {
			subqueries = append(subqueries, p.planned())
		}
	}
	return subqueries
}

// missingFrom returns the pending columns that exprs read and rel does not give.
func (l *level) missingFrom(rel plan.Rel, exprs []ir.Expr) []*pending {
	if len(l.pending) == 0 {
		return nil
	}
	given := map[*pending]bool{}
	for _, column := range plan.Columns(rel) {
		given[l.pending[column]] = true
	}
	return l.needed(exprs, func(p *pending) bool { return given[p] })
}

// attach returns rel with the windows, set-returning calls and subqueries that exprs read.
func (l *level) attach(rel plan.Rel, exprs ...ir.Expr) plan.Rel {
	rel = l.attachSets(l.attachWindows(rel, exprs), exprs)
	return l.attachSubqueries(rel, exprs)
}

func (l *level) attachSubqueries(rel plan.Rel, exprs []ir.Expr) plan.Rel {
	for _, p := range l.missingFrom(rel, exprs) {
		if p.subquery != nil {
			rel = &plan.WithSubquery{Input: rel, Subquery: p.planned()}
		}
	}
	return rel
}

func (l *level) attachWindows(rel plan.Rel, exprs []ir.Expr) plan.Rel {
	window := &plan.Window{}
	for _, p := range l.missingFrom(rel, exprs) {
		if p.window != nil {
			rel = l.attachSubqueries(rel, p.inputs())
			window.Calls = append(window.Calls, plan.WindowItem{Column: p.column(), Call: *p.window})
			window.Span = cmp.Or(window.Span, p.span)
		}
	}
	if window.Input = rel; len(window.Calls) == 0 {
		return rel
	}
	return window
}

// attachSets joins set-returning calls to rel. Those that are nested equally deep advance side by side.
func (l *level) attachSets(rel plan.Rel, exprs []ir.Expr) plan.Rel {
	for {
		function := &plan.Function{}
		var arguments []ir.Expr
		for _, p := range l.missingFrom(rel, exprs) {
			if !isSet(p) || slices.ContainsFunc(l.missingFrom(rel, p.inputs()), isSet) {
				continue
			}
			if p.rows != nil {
				rel = &plan.Join{Left: l.attachSubqueries(rel, p.inputs()), Right: p.passing.into(p.rows.rel), Span: p.span}
			} else {
				function.Calls, function.Span = append(function.Calls, *p.set), cmp.Or(function.Span, p.span)
				function.Ordinality = cmp.Or(function.Ordinality, p.ordinality)
				arguments = append(arguments, p.inputs()...)
			}
		}
		if len(function.Calls) == 0 {
			return rel
		}
		rel = &plan.Join{Left: l.attachSubqueries(rel, arguments), Right: function, Span: function.Span}
	}
}

func isSet(p *pending) bool { return p.set != nil || p.rows != nil }

// markRows adds the markers that whole-row references read, and tells scans of those references.
func (l *level) markRows() {
	for _, input := range l.extended {
		for _, e := range l.entries {
			if e.extended == input && e.marker != nil {
				marked := passThrough(*input, plan.Columns(*input))
				marked.Items = append(marked.Items, plan.Item{Column: e.marker, Expr: &ir.Const{Result: ir.Boolean, Value: "true"}})
				*input = marked
			}
		}
	}
	for _, e := range l.entries {
		if e.scan != nil {
			e.scan.WholeRow = e.rowUses > 0
		}
	}
}
