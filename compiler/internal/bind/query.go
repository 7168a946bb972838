package bind

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

// query is a bound SELECT, VALUES or set operation.
type query struct {
	// rel gives the columns of fields, and perhaps more for order.
	rel    plan.Rel
	fields []field
	order  []ir.Order
	open   bool // a reported problem leaves the columns unknown
	reads  int  // of tables, with views and CTEs expanded
	// carried counts the last fields that the step of a recursion passes on, and added those that SEARCH and CYCLE gave.
	carried, added int
}

// usage says what a query is for.
type usage int

const (
	asResult usage = iota // every column is read, and the order is not
	asList                // every column is read, in order
	asSource              // in order, and a column is read only if something names it
)

// cte is a query of a WITH clause. It has no query while a recursive one is being bound.
type cte struct {
	name      string
	query     *query
	level     *level     // whose WITH has it
	recursion *recursion // under RECURSIVE, while it is being bound
}

func failedQuery() *query { return &query{rel: plan.OneRow(), open: true} }

// exactly returns a relation of just the query's columns.
func (q *query) exactly() plan.Rel {
	if columns := columnsOf(q.fields); !slices.Equal(columns, plan.Columns(q.rel)) {
		return passThrough(q.rel, columns)
	}
	return q.rel
}

// query binds a query that is written where s applies.
func (s *scope) query(stmt *pg.SelectStmt, use usage) *query {
	if !s.countPart(stmt, &s.queries) ||
		!s.within(stmt, s.depth+1, maxQueryDepth, "queries and views are nested more than %d deep", "maintain an inner view on its own, and read that") {
		return failedQuery()
	}
	s.depth++
	defer func() { s.depth-- }()

	inner := &scope{binder: s.binder, origin: s.origin, parent: s, level: newLevel(s.level.depth + 1), ctes: slices.Clip(s.ctes)}
	inner.with(stmt.WithClause)
	if len(stmt.LockingClause) > 0 {
		s.refuse(stmt, "FOR UPDATE and FOR SHARE cannot be maintained: reading the maintained table locks no source row", "remove the locking clause")
	}
	if stmt.IntoClause != nil {
		s.invalid(stmt.IntoClause, "a view cannot contain SELECT INTO", "remove INTO")
	}
	reads := s.reads
	var q *query
	switch {
	case isSetOperation(stmt):
		q = inner.sorted(stmt, inner.setOperation(stmt), use)
	case len(stmt.ValuesLists) > 0:
		q = inner.sorted(stmt, inner.values(stmt), use)
	default:
		q = inner.selectFrom(stmt, inner.from(stmt.FromClause), use)
	}
	q.reads = s.reads - reads
	return q
}

func isSetOperation(stmt *pg.SelectStmt) bool { return stmt.Larg != nil }

// sorted applies ORDER BY and LIMIT to VALUES or a set operation.
func (s *scope) sorted(stmt *pg.SelectStmt, q *query, use usage) *query {
	if len(stmt.SortClause) == 0 && stmt.LimitCount == nil && stmt.LimitOffset == nil {
		return q
	}
	for _, n := range stmt.SortClause {
		if by := n.GetSortBy().Node; isSetOperation(stmt) && by.GetColumnRef() == nil && by.GetAConst() == nil {
			s.invalid(by, "ORDER BY after UNION, INTERSECT or EXCEPT takes only the names or positions of columns", "move the set operation into a subquery")
		}
	}
	rows := s.queryItem(stmt, q, "", nil)
	s.level.add(rows.top())
	star := pg.MakeResTargetNodeWithVal(pg.MakeColumnRefNode([]*pg.Node{pg.MakeAStarNode()}, -1), -1)
	return s.selectFrom(&pg.SelectStmt{
		TargetList: []*pg.Node{star}, SortClause: stmt.SortClause,
		LimitCount: stmt.LimitCount, LimitOffset: stmt.LimitOffset, LimitOption: stmt.LimitOption,
	}, rows, use)
}

// with adds the queries of a WITH clause to s.
func (s *scope) with(with *pg.WithClause) {
	if !s.within(with, len(with.GetCtes()), maxParts, "WITH has more than %d queries", maintainAPart) {
		return
	}
	outer := len(s.ctes)
	var own []*cte
	for _, n := range with.GetCtes() {
		name := n.GetCommonTableExpr().Ctename
		if slices.ContainsFunc(own, func(c *cte) bool { return c.name == name }) {
			s.invalid(n, "WITH query "+ir.QuoteIdent(name)+" is given more than once", "")
		}
		own = append(own, &cte{name: name, level: s.level})
	}
	if with.GetRecursive() {
		s.ctes = append(s.ctes, own...)
	}
	for _, i := range bindingOrder(with) {
		table := with.Ctes[i].GetCommonTableExpr()
		if with.Recursive {
			own[i].recursion = s.newRecursion(table)
		}
		own[i].query, own[i].recursion = s.commonTable(table), nil
		if !with.Recursive {
			s.ctes = append(s.ctes[:outer+i], own[i])
		}
	}
}

// bindingOrder lists a WITH clause's queries so that, under RECURSIVE, each comes after the others that it names.
func bindingOrder(with *pg.WithClause) []int {
	var order []int
	visited := map[int]bool{}
	var visit func(int)
	visit = func(i int) {
		if i < 0 || visited[i] {
			return
		}
		if visited[i] = true; with.Recursive {
			catalog.Walk(with.Ctes[i].ProtoReflect(), func(part node) {
				if ref, ok := part.(*pg.RangeVar); ok && ref.Schemaname == "" {
					visit(slices.IndexFunc(with.Ctes, func(n *pg.Node) bool { return n.GetCommonTableExpr().Ctename == ref.Relname }))
				}
			})
		}
		order = append(order, i)
	}
	for i := range with.GetCtes() {
		visit(i)
	}
	return order
}

func (s *scope) commonTable(table *pg.CommonTableExpr) *query {
	stmt := table.Ctequery.GetSelectStmt()
	if stmt == nil {
		s.invalid(table, "a view cannot contain a data-modifying statement in WITH", "")
		return failedQuery()
	}
	reads := s.reads
	q := s.query(stmt, asSource)
	s.reads = reads // each use counts instead
	if (table.SearchClause != nil || table.CycleClause != nil) && q.added == 0 {
		if !s.failed {
			s.invalid(table, "SEARCH and CYCLE need a recursive query", "")
		}
		q.open = true
	}
	own := len(q.fields) - q.added
	q.fields = append(s.renamed(q.fields[:own], words(table.Aliascolnames), q.open, table, "WITH query "+ir.QuoteIdent(table.Ctename)), q.fields[own:]...)
	return q
}

func (s *scope) cteNamed(name ir.Name) *cte {
	for _, c := range slices.Backward(s.ctes) {
		if name == (ir.Name{Name: c.name}) {
			return c
		}
	}
	return nil
}
