package bind

import (
	"cmp"
	"fmt"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

func (s *scope) sublink(link *pg.SubLink) value {
	// Equal subqueries share a column, which is how one in the select list matches one in GROUP BY.
	syntax := syntaxKey(link)
	if p := s.level.sublinks[syntax]; p != nil && s.clause.readsGroups() {
		s.level.scalarNames[link] = s.level.scalarNames[p.written]
		return p.result
	}
	var sub *plan.Subquery
	var result field
	switch link.SubLinkType {
	case pg.SubLinkType_EXISTS_SUBLINK:
		q := s.query(link.Subselect.GetSelectStmt(), asSource)
		sub, result = &plan.Subquery{Kind: plan.Exists, Query: passThrough(q.rel, nil)}, s.newColumn(link, "exists", "", builtin("bool"))
	case pg.SubLinkType_EXPR_SUBLINK, pg.SubLinkType_ARRAY_SUBLINK:
		sub, result = s.valueSublink(link)
	case pg.SubLinkType_ANY_SUBLINK, pg.SubLinkType_ALL_SUBLINK:
		sub, result = s.quantifiedSublink(link), s.newColumn(link, "found", "", builtin("bool"))
	default:
		return s.unrecognised(&pg.Node{Node: &pg.Node_SubLink{SubLink: link}})
	}
	if sub == nil || result.bad() {
		return poison(link)
	}
	sub.Result, sub.Span = result.column(), s.origin.span(link)
	p := &pending{result: result.value, subquery: sub}
	if s.clause.readsGroups() {
		p.written, s.level.sublinks[syntax] = link, p
	}
	return s.level.postpone(p)
}

// valueSublink binds a scalar subquery or ARRAY(…).
func (s *scope) valueSublink(link *pg.SubLink) (*plan.Subquery, field) {
	isArray, use := link.SubLinkType == pg.SubLinkType_ARRAY_SUBLINK, asResult
	if isArray {
		use = asList
	}
	q := s.query(link.Subselect.GetSelectStmt(), use)
	if len(q.fields) != 1 {
		if !q.open {
			s.invalid(link, fmt.Sprintf("the subquery must have one column, not %d", len(q.fields)), "")
		}
		return nil, field{}
	}
	only := q.fields[0]
	sub, result := &plan.Subquery{Kind: plan.Scalar, Query: q.exactly()}, s.newColumn(link, only.name, "", only.typ)
	if isArray {
		sub, result = &plan.Subquery{Kind: plan.ArrayOf, Query: q.rel, Order: q.order}, s.newColumn(link, "array", "", s.arrayType(link, only.typ))
	}
	s.level.scalarNames[link], s.clocked[result.column()] = only.name, s.overClock(only.expr)
	return sub, result
}

// quantifiedSublink binds IN, ANY or ALL over a subquery.
func (s *scope) quantifiedSublink(link *pg.SubLink) *plan.Subquery {
	q := s.query(link.Subselect.GetSelectStmt(), asResult)
	test := s.compareWithQuery(link, cmp.Or(catalog.NameOf(link.OperName), ir.Name{Name: "="}), s.operand(link.Testexpr), q)
	if test.bad() {
		return nil
	}
	sub := &plan.Subquery{Kind: plan.Any, Query: q.exactly(), Test: test.expr}
	if link.SubLinkType == pg.SubLinkType_ALL_SUBLINK {
		sub.Kind = plan.All
	}
	return sub
}

func (s *scope) compareWithQuery(at node, name ir.Name, l operand, q *query) value {
	if q.open || l.bad() {
		return poison(at)
	}
	if l.parts == nil {
		l.parts = []value{l.value}
	}
	if len(l.parts) != len(q.fields) {
		return s.invalid(at, fmt.Sprintf("the subquery has %d columns, but is compared with %d", len(q.fields), len(l.parts)), "")
	}
	needs := len(s.needs)
	test := s.compareRows(at, name, l.parts, valuesOf(q.fields))
	s.excuse(needs, test)
	return test
}

// rowSublink binds (a, b) = (SELECT …), with a scalar subquery for each column of the one query.
func (s *scope) rowSublink(e *pg.A_Expr, name ir.Name, link *pg.SubLink) value {
	l, reads := s.operand(e.Lexpr), s.reads
	q := s.query(link.Subselect.GetSelectStmt(), asResult)
	if !s.countReads(link, max(s.reads-reads, 1)*max(len(q.fields)-1, 0)) {
		return poison(e)
	}
	results := &query{open: q.open}
	for _, f := range q.fields {
		only, computed := s.project(f, "")
		result, _ := s.project(only, "")
		s.level.postpone(&pending{result: result.value, subquery: &plan.Subquery{
			Kind: plan.Scalar, Result: result.column(), Query: &plan.Project{Input: q.rel, Items: []plan.Item{computed}}, Span: s.origin.span(link),
		}})
		results.fields = append(results.fields, result)
	}
	return s.compareWithQuery(e, name, l, results)
}
