// Package bind resolves the names of a parsed query against a catalog, types
// its expressions as PostgreSQL would, and refuses what cannot be kept exact.
package bind

import (
	"cmp"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

// Statement is a CREATE VIEW to maintain.
type Statement struct {
	Name ir.Name // with its schema
	Span ir.Span // of the name
	Text string  // the SELECT as written, without WITH [NO] DATA or a semicolon
	// Query's SearchPath is not read: that of the ir.Declared applies.
	Query catalog.Query
	// Prepare, unless nil, is called with the body of each inlined function, to give columns
	// to the maintained views that it reads. It fails only where it has reported a problem.
	Prepare func(*catalog.Query) bool
}

// binder is the state of binding one statement.
type binder struct {
	catalog  *catalog.Catalog
	declared ir.Declared
	problems *diag.List
	// typesOnly drops the refusals that leave the query's types known.
	typesOnly bool
	failed    bool
	stopped   bool // by a limit, so that nothing more is bound or reported
	reported  map[diag.Problem]bool

	types  map[*catalog.Type]*ir.Type
	tables map[*catalog.Relation]*plan.Table
	views  map[*catalog.Relation]*query // nil while the view is being bound
	// vetted holds, for each function looked at, what its body reads that changes, or "".
	vetted   map[*catalog.Function]string
	proving  map[*catalog.Function]bool // those whose bodies are being bound
	unproven map[*catalog.Function]bool
	notNull  map[*ir.Column]bool // the columns that are declared so
	clocked  map[*ir.Column]bool // the columns that are computed from the clock

	bodies   map[*catalog.Function]*pg.SelectStmt
	runPath  []string // the search path in force where the function at hand runs
	inlining inlining
	prepare  func(*catalog.Query) bool

	references []reference
	needs      []need
	readsClock bool
	depth      int
	reads      int
	copied     int
	recursions int
	// These count what has been bound, against the limits.
	queries, items, columns int
}

func newBinder(cat *catalog.Catalog, declared ir.Declared, problems *diag.List) *binder {
	return &binder{
		catalog: cat, declared: declared, problems: problems, runPath: declared.SearchPath,
		reported: map[diag.Problem]bool{},
		types:    map[*catalog.Type]*ir.Type{},
		tables:   map[*catalog.Relation]*plan.Table{},
		views:    map[*catalog.Relation]*query{},
		vetted:   map[*catalog.Function]string{},
		proving:  map[*catalog.Function]bool{},
		bodies:   map[*catalog.Function]*pg.SelectStmt{},
		inlining: newInlining(),
		unproven: map[*catalog.Function]bool{},
		notNull:  map[*ir.Column]bool{},
		clocked:  map[*ir.Column]bool{},
	}
}

// View binds a view. It returns nil if it reports an error.
func View(cat *catalog.Catalog, stmt Statement, declared ir.Declared, problems *diag.List) *plan.View {
	b := newBinder(cat, declared, problems)
	stmt.Query.SearchPath, b.prepare = declared.SearchPath, stmt.Prepare
	s := b.newScope(&origin{Query: &stmt.Query})
	q := s.statement(asResult)
	if len(q.fields) == 0 && !b.failed {
		b.report(diag.Unsupported, stmt.Span, "the view has no columns", "select at least one column")
	}
	view := &plan.View{Name: stmt.Name, Span: stmt.Span, Query: stmt.Text, Root: q.exactly()}
	view.Declared = b.settle()
	if b.failed {
		return nil
	}
	view.ReadThrough, view.Inlined = b.plainViews(), b.inlining.result()
	notNull := newNullability(b.notNull).of(view.Root)
	for _, f := range q.fields {
		view.Outputs = append(view.Outputs, plan.Output{Name: f.name, Type: f.expr.Type(), NotNull: notNull[f.column()]})
	}
	return view
}

// plainViews lists the views that were read through, as far as their text still says what they mean.
func (b *binder) plainViews() []ir.PlainView {
	var views []ir.PlainView
	for view := range b.views {
		if q := view.Query; q.IsAsWritten(b.catalog) {
			views = append(views, ir.PlainView{Name: view.QualifiedName(), Columns: q.Aliases, Query: q.Text, SearchPath: q.SearchPath, HasStar: q.HasStar()})
		}
	}
	slices.SortFunc(views, func(a, b ir.PlainView) int { return cmp.Compare(a.Name.String(), b.Name.String()) })
	return views
}

// Columns returns the columns that a table made from query would have, as for
// CREATE TABLE AS or the target of a maintained view. It reports only what
// keeps it from knowing them, and then returns nil. NotNull is never set.
func Columns(cat *catalog.Catalog, query catalog.Query, problems *diag.List) []*catalog.Column {
	b := newBinder(cat, ir.Declared{SearchPath: query.SearchPath}, problems)
	b.typesOnly = true
	q := b.newScope(&origin{Query: &query}).statement(asResult)
	if b.failed {
		return nil
	}
	columns := make([]*catalog.Column, len(q.fields))
	for i, f := range q.fields {
		columns[i] = &catalog.Column{Name: f.name, Use: catalog.Use{Type: f.typ.Type, Modifier: f.typ.modifier, Collation: f.typ.collation}}
	}
	return columns
}

// statement binds the whole query of a view, and names its columns.
func (s *scope) statement(use usage) *query {
	q := s.query(s.origin.Select, use)
	q.fields = s.renamed(q.fields, s.origin.Aliases, q.open, s.origin.Select, "the view")
	if use == asResult {
		s.checkOutputs(q.fields)
	}
	return q
}

func (s *scope) checkOutputs(fields []field) {
	s.within(s.origin.Select, len(fields), maxOutputs, "a view can have at most %d columns", "gather some in an array or in JSON")
	seen := map[string]bool{}
	for _, f := range fields {
		name := ir.QuoteIdent(f.name)
		switch {
		case f.bad():
			continue
		case seen[f.name]:
			s.invalid(f.at, "column name "+name+" is given more than once", "give one of them another name with AS")
		case !f.expr.Type().Storable():
			s.invalid(f.at, fmt.Sprintf("column %s has pseudo-type %s", name, f.typ), "select its fields one by one, or convert it with to_jsonb")
		case slices.Contains(systemColumns, f.name):
			s.refuse(f.at, "a table cannot have a column named "+name, "give it another name with AS")
		}
		s.requireCollation(f.value)
		seen[f.name] = true
	}
}
