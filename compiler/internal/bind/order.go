package bind

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

// namedTarget finds the target that an item of ORDER BY, GROUP BY or DISTINCT ON
// names by position or output name. It returns -1 if it is an expression instead,
// and false after reporting a problem.
func (sel *selection) namedTarget(n *pg.Node, keyword string) (int, bool) {
	if constant := n.GetAConst(); constant != nil {
		position := int(constant.GetIval().GetIval())
		switch {
		case constant.GetIval() == nil:
			sel.invalid(n, keyword+" takes no constant but a column's position", "")
		case sel.open:
		case position < 1 || position > sel.visible:
			sel.invalid(n, fmt.Sprintf("%s position %d is not in the select list", keyword, position), "")
		default:
			return position - 1, true
		}
		return -1, false
	}
	names := words(n.GetColumnRef().GetFields())
	if len(names) != 1 || (keyword == "GROUP BY" && len(sel.columnsNamed(names[0])) > 0) {
		return -1, true
	}
	found := -1
	for i, f := range sel.targets[:sel.visible] {
		switch {
		case f.name != names[0]:
		case found < 0:
			found = i
		case !ir.Equal(f.expr, sel.targets[found].expr):
			sel.invalid(n, keyword+" "+ir.QuoteIdent(f.name)+" is ambiguous", "use the column's position")
			return -1, false
		}
	}
	return found, true
}

// sortTarget returns the index of the target that n means, adding one if need be, or -1.
func (sel *selection) sortTarget(n *pg.Node, keyword string) int {
	if i, ok := sel.namedTarget(n, keyword); i >= 0 || !ok {
		return i
	}
	if !sel.fitsTargets(n, len(sel.targets)) {
		return -1
	}
	return sel.targetFor(sel.typed(sel.expr(n)))
}

func (sel *selection) targetFor(v value) int {
	if i := slices.IndexFunc(sel.targets, func(f field) bool { return ir.Equal(f.expr, v.expr) }); i >= 0 {
		return i
	}
	sel.targets = append(sel.targets, field{name: "sort_key", value: v})
	return len(sel.targets) - 1
}

// bindOrderBy binds ORDER BY. One that is not kept is never evaluated, and so needs no setting.
func (sel *selection) bindOrderBy(kept bool) {
	needs := len(sel.needs)
	for _, n := range sel.stmt.SortClause {
		by := n.GetSortBy()
		if i := sel.sortTarget(by.Node, "ORDER BY"); i >= 0 {
			key := sortKey{target: i, Order: sel.direction(by, sel.target(i))}
			if !slices.ContainsFunc(sel.order, func(earlier sortKey) bool { return earlier.target == i }) {
				sel.order = append(sel.order, key)
			}
		}
	}
	if !kept {
		sel.needs = sel.needs[:needs]
	}
}

// inheritOrder keeps the order of the rows of FROM, as PostgreSQL does in practice.
func (sel *selection) inheritOrder() {
	if slices.ContainsFunc(sel.level.created, func(p *pending) bool { return p.window != nil }) {
		return
	}
	for _, key := range sel.level.inputOrder() {
		i := slices.IndexFunc(sel.targets, func(f field) bool { return f.expr == key.Expr })
		if i < 0 {
			i = len(sel.targets)
			sel.targets = append(sel.targets, field{name: "sort_key", value: value{expr: key.Expr}})
		}
		sel.order = append(sel.order, sortKey{target: i, Order: key})
	}
}

// orderBySets breaks ties by the order in which the select list's set-returning calls give their rows.
func (sel *selection) orderBySets() {
	depths, deepest := map[*pending]int{}, 0
	for _, p := range sel.level.needed(exprsOf(valuesOf(sel.targets)), nil) {
		for _, inner := range sel.level.needed(p.inputs(), nil) {
			depths[p] = max(depths[p], depths[inner])
		}
		if p.rows != nil {
			for _, key := range p.rows.order {
				sel.order = append(sel.order, sortKey{target: len(sel.targets), Order: key})
				sel.targets = append(sel.targets, field{name: "sort_key", value: value{expr: key.Expr}})
			}
		}
		if p.set == nil {
			continue
		}
		// Calls of one depth advance together, so one of them numbers the rows for all.
		if depths[p]++; depths[p] > deepest {
			deepest, p.ordinality = depths[p], &ir.Column{Name: "ordinality", Result: ir.Bigint}
			sel.order = append(sel.order, sortKey{target: len(sel.targets)})
			sel.targets = append(sel.targets, field{name: "sort_key", value: value{expr: p.ordinality}})
		}
	}
}

// direction returns the sort of v that by asks for.
func (s *scope) direction(by *pg.SortBy, v value) ir.Order {
	order := ir.Order{Expr: v.expr, Descending: by.SortbyDir == pg.SortByDir_SORTBY_DESC}
	if operator := lastWord(by.UseOp); operator != "" {
		if order.Descending = operator == ">"; operator != "<" && operator != ">" {
			s.refuse(by, "ORDER BY … USING "+operator+" is not supported", "use ASC or DESC, with COLLATE if need be")
		}
	}
	order.NullsFirst = by.SortbyNulls == pg.SortByNulls_SORTBY_NULLS_FIRST || (order.Descending && by.SortbyNulls != pg.SortByNulls_SORTBY_NULLS_LAST)
	if !v.bad() && !v.expr.Type().Sortable {
		s.invalid(by, "values of type "+v.typ.String()+" cannot be sorted", "cast it to a type that can, such as text or jsonb")
	}
	s.requireCollation(v)
	return order
}

// sortKeys binds the ORDER BY of an aggregate or window, which knows no positions or output names.
func (s *scope) sortKeys(nodes []*pg.Node) (order []ir.Order, values []value) {
	for _, n := range nodes {
		v := s.typed(s.expr(n.GetSortBy().Node))
		order, values = append(order, s.direction(n.GetSortBy(), v)), append(values, v)
	}
	return order, values
}

func (s *scope) requireEquality(v value, keyword string) {
	if t := v.expr.Type(); !v.bad() && !t.Sortable && !t.Hashable {
		s.invalid(v.at, fmt.Sprintf("%s needs equality, which type %s lacks", keyword, v.typ), "cast it to a type that has it, such as text or jsonb")
	}
	s.requireCollation(v)
}

func (sel *selection) hasDistinctOn() bool {
	return len(sel.stmt.DistinctClause) > 0 && sel.stmt.DistinctClause[0].GetNode() != nil
}

func (sel *selection) bindDistinct() {
	if sel.hasDistinctOn() {
		sel.bindDistinctOn()
		return
	}
	if len(sel.stmt.DistinctClause) == 0 {
		return
	}
	for i, f := range sel.targets {
		if sel.requireEquality(f.value, "DISTINCT"); i >= sel.visible && !f.bad() && !sel.open {
			sel.invalid(f.at, "with SELECT DISTINCT, ORDER BY can use only what is in the select list", "")
		}
	}
}

func (sel *selection) bindDistinctOn() {
	for _, n := range sel.stmt.DistinctClause {
		if i := sel.sortTarget(n, "DISTINCT ON"); i >= 0 && !slices.Contains(sel.distinctOn, i) {
			sel.requireEquality(sel.target(i), "DISTINCT ON")
			sel.distinctOn = append(sel.distinctOn, i)
		}
	}
	for _, key := range sel.order[:min(len(sel.order), len(sel.distinctOn))] {
		if !slices.Contains(sel.distinctOn, key.target) && !anyBad(valuesOf(sel.targets)) {
			sel.invalid(sel.targets[key.target].at, "ORDER BY must begin with the expressions of DISTINCT ON", "")
			return
		}
	}
}

// bindLimit returns the node for LIMIT and OFFSET, still without its input and order, or nil.
func (sel *selection) bindLimit() *plan.Top {
	stmt := sel.stmt
	top := &plan.Top{
		Limit: sel.rowCount(stmt.LimitCount, "LIMIT"), Offset: sel.rowCount(stmt.LimitOffset, "OFFSET"),
		WithTies: stmt.LimitOption == pg.LimitOption_LIMIT_OPTION_WITH_TIES,
	}
	if offset, ok := top.Offset.(*ir.Const); ok && offset.Value == "0" {
		top.Offset = nil
	}
	if top.Limit == nil && top.Offset == nil {
		return nil
	}
	top.Span = sel.origin.span(list(stmt.LimitCount, stmt.LimitOffset))
	return top
}

// rowCount binds a number of rows that must be the same for all rows and at all times. NULL gives nil.
func (s *scope) rowCount(n *pg.Node, keyword string) ir.Expr {
	if n == nil {
		return nil
	}
	v := s.assign(s.in(clause{name: keyword}).expr(n), builtin("int8"), keyword)
	s.requireConstant(v, keyword)
	if constant, ok := v.expr.(*ir.Const); ok && constant.Null {
		return nil
	} else if ok && strings.HasPrefix(constant.Value, "-") {
		s.invalid(n, keyword+" must not be negative", "")
	}
	return v.expr
}

func (s *scope) requireConstant(v value, what string) {
	if len(ir.Columns(v.expr)) > 0 || s.overClock(v.expr) {
		s.refuse(v.at, what+" must be a constant", "number the rows with row_number() and filter on that")
	}
}
