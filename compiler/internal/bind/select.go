package bind

import (
	"cmp"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

var (
	selectClause = clause{name: "the select list", aggregates: true, windows: true, sets: true}
	havingClause = clause{name: "HAVING", aggregates: true}
)

// selection is a SELECT whose clauses are being bound.
type selection struct {
	*scope
	stmt *pg.SelectStmt
	// targets is the select list, followed by what only ORDER BY and DISTINCT ON need.
	targets []field
	visible int
	carried int // as in query
	open    bool

	having     ir.Expr
	groupBy    grouping
	order      []sortKey
	distinctOn []int
}

// sortKey is a key of ORDER BY, as an index into the targets.
type sortKey struct {
	target int
	ir.Order
}

func (s *scope) selectFrom(stmt *pg.SelectStmt, from item, use usage) *query {
	s = s.seeing(from.entries)
	s.level.order, s.level.firstReference = from.order, len(s.references)
	s.defineWindows(stmt.WindowClause)
	sel := &selection{scope: s.in(selectClause), stmt: stmt}
	sel.bindTargets(use)

	var where ir.Expr
	if stmt.WhereClause != nil {
		where = s.in(clause{name: "WHERE"}).condition(stmt.WhereClause, "WHERE").expr
	}
	if stmt.HavingClause != nil {
		sel.having = s.in(havingClause).condition(stmt.HavingClause, "HAVING").expr
	}
	sel.bindGroupBy()
	top := sel.bindLimit()
	ordered := use != asResult || top != nil || sel.hasDistinctOn()
	sel.bindOrderBy(ordered)
	sel.bindDistinct()
	sel.checkSetRows()
	if r := s.level.recursion; r != nil && s.level.grouped {
		s.invalid(r.ref, "a query that has "+r.String()+" in its FROM cannot call aggregates while that is being defined", "aggregate in the query that reads the result")
		return failedQuery()
	}
	// A set-returning call multiplies the rows even if only ORDER BY has it.
	ordered = ordered || slices.ContainsFunc(s.level.needed(exprsOf(valuesOf(sel.targets[sel.visible:])), nil), isSet)
	return sel.finish(sel.rows(from.rel, where, ordered, top != nil && top.WithTies), top)
}

// rows returns the relation over which the targets are computed, and settles its order.
func (sel *selection) rows(from plan.Rel, where ir.Expr, ordered, withTies bool) plan.Rel {
	grouped := sel.level.grouped || sel.having != nil || len(sel.stmt.GroupClause) > 0
	keepsOrder := ordered && !withTies && (len(sel.stmt.DistinctClause) == 0 || sel.hasDistinctOn())
	if !grouped {
		sel.level.inheritWindowOrder()
		if keepsOrder && len(sel.order) == 0 {
			sel.inheritOrder()
		}
	}
	sel.level.markRows()
	rel := sel.filter(from, where)
	if grouped {
		rel = sel.aggregate(rel, ordered)
	}
	if keepsOrder {
		sel.orderBySets()
	}
	if !ordered {
		sel.targets, sel.order = sel.targets[:sel.visible], nil
	}
	return sel.filter(rel, sel.having)
}

func (s *scope) filter(rel plan.Rel, where ir.Expr) plan.Rel {
	if where == nil {
		return rel
	}
	return &plan.Filter{Input: s.level.attach(rel, where), Where: where}
}

func (sel *selection) bindTargets(use usage) {
	for _, n := range sel.stmt.TargetList {
		target := n.GetResTarget()
		fields, open, starred := sel.star(target.Val)
		if !starred {
			v := sel.expr(target.Val)
			name, _ := sel.columnName(target.Val)
			fields = []field{{name: cmp.Or(target.Name, name, "?column?"), value: v}}
		}
		sel.targets, sel.open = append(sel.targets, fields...), sel.open || open
		if !sel.fitsTargets(n, len(sel.targets)) {
			sel.open = true
			break
		}
	}
	if r := sel.level.recursion; r != nil && r.union.Rarg == sel.stmt {
		sel.targets, sel.carried = append(sel.targets, r.carried...), len(r.carried)
	}
	sel.visible = len(sel.targets)
	for i, f := range sel.targets {
		if literal, ok := f.expr.(*ir.Const); ok && f.untyped() {
			sel.targets[i].literal = literal
		}
		sel.targets[i].value = sel.typed(f.value)
		if use != asSource || len(sel.stmt.DistinctClause) > 0 {
			sel.target(i)
		}
	}
}

// target returns a target that something is known to read.
func (sel *selection) target(i int) value {
	if f := &sel.targets[i]; f.missing != nil {
		f.value, f.missing = sel.unreadable(f.at, f.missing), nil
	}
	return sel.targets[i].value
}

// finish adds the select list, DISTINCT and LIMIT.
func (sel *selection) finish(rel plan.Rel, top *plan.Top) *query {
	project := &plan.Project{Input: sel.level.attach(rel, exprsOf(valuesOf(sel.targets))...)}
	fields := make([]field, len(sel.targets))
	for i, target := range sel.targets {
		var computed plan.Item
		fields[i], computed = sel.project(target, "")
		project.Items = append(project.Items, computed)
	}
	q := &query{rel: project, fields: fields[:sel.visible], open: sel.open, carried: sel.carried}
	if len(sel.stmt.DistinctClause) > 0 && !sel.hasDistinctOn() {
		distinct := &plan.Aggregate{Input: project, Span: sel.origin.span(list(sel.stmt.TargetList...))}
		for i, f := range fields {
			var key plan.GroupKey
			fields[i], key.Item = sel.project(f, "")
			distinct.Keys = append(distinct.Keys, key)
		}
		q.rel = distinct
	}
	for _, key := range sel.order {
		key.Expr = fields[key.target].expr
		q.order = append(q.order, key.Order)
	}
	if sel.hasDistinctOn() {
		q.rel = sel.firstOfEach(q, fields)
	}
	if top != nil {
		top.Input, top.Order = q.rel, q.order
		q.rel = top
	}
	return q
}

// firstOfEach is DISTINCT ON.
func (sel *selection) firstOfEach(q *query, fields []field) plan.Rel {
	first := &plan.Top{Input: q.rel, Limit: &ir.Const{Result: ir.Bigint, Value: "1"}, Span: sel.origin.span(list(sel.stmt.DistinctClause...))}
	for _, i := range sel.distinctOn {
		first.Partition = append(first.Partition, fields[i].expr)
	}
	for _, key := range q.order {
		if !slices.Contains(first.Partition, key.Expr) {
			first.Order = append(first.Order, key)
		}
	}
	return first
}

// checkSetRows refuses a row from a set-returning call where the call could give NULL
// for it, since its columns cannot tell that from a row of NULLs.
func (sel *selection) checkSetRows() {
	exprs := exprsOf(valuesOf(sel.targets))
	needed := sel.level.needed(exprs, nil)
	sets := slices.DeleteFunc(slices.Clone(needed), func(p *pending) bool { return !isSet(p) })
	for _, p := range needed {
		exprs = append(exprs, p.inputs()...)
	}
	for _, p := range sets {
		if p.rows != nil && len(sets) > 1 {
			sel.refuse(p.result.at, "a function that reads tables or the clock cannot return a set beside another in a select list", "call them in FROM")
		}
		if !p.result.typ.isRow() || (p.result.typ.is("record") && len(sets) == 1) {
			continue
		}
		if slices.ContainsFunc(exprs, func(e ir.Expr) bool { return ir.Contains(e, func(part ir.Expr) bool { return part == p.result.expr }) }) {
			sel.refuse(p.result.at, "a function that returns a set of rows is not supported here", "call it in FROM, or select its fields")
		}
	}
}
