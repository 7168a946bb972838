// Package lower turns a bound view into the graph of nodes that maintains it.
//
// Lowering works from the top down. Each operator is asked for a demand: the
// keys and partials that the operator above needs, and nothing else. It answers
// with feeds. So sums are taken as early as the query allows, and a join keeps a
// cell per key and group rather than per row.
package lower

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/rewrite"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/compiler/internal/storage"
	"github.com/trellisc/trellisc/internal/lib/naming"
	"github.com/trellisc/trellisc/ir"
)

// Limits on one view.
const (
	maxExpressionSize = 20000
	maxLabel          = 36
)

type lowerer struct {
	view     *ir.View
	span     ir.Span
	problems *diag.List
	refused  bool
	// refusedRecords is set once a recursion is refused for its records, which the nodes above would only report again.
	refusedRecords bool

	labels, sourceLabels *naming.Set
	tables               []*table
	sourceSides          int
	repeats              repeats
}

// View lowers a bound view. It returns nil if the view is refused.
func View(bound *plan.View, problems *diag.List) *ir.View {
	root, outputs := rewrite.View(bound, problems)
	if root == nil {
		return nil
	}
	l := &lowerer{
		view: &ir.View{
			Name: bound.Name, Query: bound.Query, Declared: bound.Declared, ReadThrough: bound.ReadThrough,
			Repeatable: true, Concurrent: true,
		},
		span:     bound.Span,
		problems: problems,
		repeats:  repeatsIn(root, outputs),
		labels:   naming.NewSet(maxLabel, "target"), sourceLabels: naming.NewSet(maxLabel),
	}
	l.checkSettings()
	l.target(root, outputs, bound.Outputs)
	l.finishSources()
	l.chooseClockTick()
	l.check()
	l.checkRoom(0)
	if l.refused {
		return nil
	}
	storage.Choose(l.view)
	return l.view
}

func (l *lowerer) refuse(span ir.Span, message, remedy string) {
	if span == (ir.Span{}) {
		span = l.span
	}
	l.refused = true
	l.problems.Add(diag.Unsupported, span, message, remedy)
}

func (l *lowerer) checkSettings() {
	for _, setting := range l.view.Settings {
		if digits, err := strconv.Atoi(setting.Value); setting.Name == "extra_float_digits" && (err != nil || digits < 1) {
			l.refuse(l.span, "extra_float_digits below 1 would round the floats that maintenance tells apart by their text",
				"remove the SET, and round the values in the query")
		}
	}
}

func (l *lowerer) label(wishes ...string) ir.Labelled {
	for i, wish := range wishes {
		wishes[i] = naming.Slug(wish, "side")
	}
	return ir.Labelled{Name: l.labels.Take(wishes...)}
}

func (l *lowerer) add(n ir.Node) { l.view.Nodes = append(l.view.Nodes, n) }

// lower returns the feeds that together answer a demand on r.
func (l *lowerer) lower(r plan.Rel, d demand) []ir.Feed {
	if feeds := l.repeated(r, d); feeds != nil {
		return feeds
	}
	r, d = filterFirst(r, d)
	switch r := r.(type) {
	case *plan.Scan:
		return l.scan(r, d)
	case *plan.Values:
		return l.values(r, d)
	case *plan.Filter:
		d.where = append(scalar.Conjuncts(r.Where), d.where...)
		return l.lower(r.Input, d)
	case *plan.Project:
		return l.lower(r.Input, d.mapped(l.inline(r)))
	case *plan.SetOp:
		return slices.Concat(l.unionInput(r, r.Left, d), l.unionInput(r, r.Right, d))
	case *plan.Join:
		return l.join(r, d)
	case *plan.Aggregate:
		return l.aggregate(r, d)
	case *plan.Window:
		return l.window(r, d)
	case *plan.Top:
		return l.top(r, d)
	case *plan.Recursive:
		return l.recursive(r, d)
	}
	l.bug(fmt.Sprintf("an operator of kind %T reached lowering", r))
	return l.values(&plan.Values{Columns: plan.Columns(r)}, d)
}

// inline returns the function that replaces a projection's columns by their expressions.
func (l *lowerer) inline(p *plan.Project) func(ir.Expr) ir.Expr {
	values := scalar.Bindings{}
	for _, item := range p.Items {
		values[item.Column] = item.Expr
	}
	return func(e ir.Expr) ir.Expr {
		inlined := values.Apply(e)
		if !scalar.LargerThan(inlined, maxExpressionSize) {
			return scalar.PickFields(inlined)
		}
		l.refuse(l.span, fmt.Sprintf("an expression has more than %d parts once its subqueries' columns are written out", maxExpressionSize),
			"move the repeated part into an IMMUTABLE function")
		return scalar.Null(e.Type())
	}
}

func (l *lowerer) unionInput(union *plan.SetOp, input plan.Rel, d demand) []ir.Feed {
	values := scalar.Bindings{}
	for i, column := range plan.Columns(input) {
		values[union.Columns[i]] = column
	}
	return l.lower(input, d.mapped(values.Apply))
}

func (l *lowerer) values(v *plan.Values, d demand) []ir.Feed {
	n := &ir.Constant{Labelled: l.label("constants"), Rows: make([][]ir.Expr, len(v.Rows))}
	read := scalar.SetOf(ir.Columns(d.exprs()...)...)
	for i, column := range v.Columns {
		if !read[column] {
			continue
		}
		l.checkStorable(column)
		n.Columns = append(n.Columns, column)
		for row := range v.Rows {
			n.Rows[row] = append(n.Rows[row], v.Rows[row][i])
		}
	}
	l.add(n)
	return d.feeds(n)
}

func (l *lowerer) checkStorable(column *ir.Column) {
	if !column.Result.Storable() && !l.refusedRecords {
		l.refuse(l.span, fmt.Sprintf("%q is an anonymous record, which cannot be stored between a subquery or aggregate and its use", column.Name),
			"convert it with to_jsonb, or cast it to a composite type")
	}
}

// tableName returns the name of the first table that r reads, to name nodes after.
func tableName(r plan.Rel) string {
	switch r := r.(type) {
	case *plan.Scan:
		return naming.Slug(r.Table.Name.Name, "source")
	case *plan.Recursive:
		return naming.Slug(r.Name, "source")
	case *plan.Filter:
		return tableName(r.Input)
	case *plan.Project:
		return tableName(r.Input)
	case *plan.Aggregate:
		return tableName(r.Input)
	case *plan.Window:
		return tableName(r.Input)
	case *plan.Top:
		return tableName(r.Input)
	case *plan.Join:
		return tableName(r.Left)
	case *plan.SetOp:
		return tableName(r.Left)
	}
	return "constants"
}
