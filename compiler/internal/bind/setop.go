package bind

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

var setKinds = map[pg.SetOperation]plan.SetKind{
	pg.SetOperation_SETOP_UNION: plan.Union, pg.SetOperation_SETOP_INTERSECT: plan.Intersect, pg.SetOperation_SETOP_EXCEPT: plan.Except,
}

func (s *scope) setOperation(stmt *pg.SelectStmt) *query {
	s.depth-- // a long chain of UNIONs leans left, but is not nested
	left := s.query(stmt.Larg, asResult)
	s.depth++
	recursion := s.recursionOf(stmt)
	if recursion != nil {
		recursion.seed = left
	}
	right := s.query(stmt.Rarg, asResult)
	if left.open || right.open {
		for i, f := range left.fields {
			left.fields[i] = s.newColumn(f.at, f.name, "", typ{})
		}
		return left
	}
	if recursion != nil && recursion.ref != nil {
		return s.recursive(recursion, right)
	}
	if !s.sameWidth(stmt, len(left.fields), len(right.fields)) {
		return failedQuery()
	}
	keyword := setKeyword(stmt)
	op := &plan.SetOp{Kind: setKinds[stmt.Op], All: stmt.All, Span: s.origin.span(stmt.Rarg)}
	q := &query{rel: op}
	var lefts, rights []value
	for i, l := range left.fields {
		r := right.fields[i]
		sides, t := s.unifyColumn(r.at, keyword, []value{l.asWritten(), r.asWritten()})
		f := s.newColumn(l.at, l.name, "", t)
		if op.Kind != plan.Union || !op.All {
			s.requireEquality(f.value, keyword)
		}
		s.clocked[f.column()] = s.overClock(l.expr) || s.overClock(r.expr)
		q.fields, lefts, rights = append(q.fields, f), append(lefts, sides[0]), append(rights, sides[1])
	}
	op.Left, op.Right, op.Columns = s.converted(left, lefts), s.converted(right, rights), columnsOf(q.fields)
	return q
}

func setKeyword(stmt *pg.SelectStmt) string { return strings.TrimPrefix(stmt.Op.String(), "SETOP_") }

func (s *scope) sameWidth(stmt *pg.SelectStmt, left, right int) bool {
	if left != right {
		s.invalid(stmt.Rarg, fmt.Sprintf("the queries of %s have %d and %d columns", setKeyword(stmt), left, right), "")
	}
	return left == right
}

// asWritten returns a query's column, or the untyped literal that it holds.
func (f field) asWritten() value {
	if f.literal != nil {
		return value{expr: f.literal, typ: builtin("unknown"), at: f.at}
	}
	if f.collated {
		f.typ.strength = explicit
	}
	return f.value
}

// converted returns a relation of values, which are q's columns in other types.
func (s *scope) converted(q *query, values []value) plan.Rel {
	if slices.Equal(exprsOf(values), exprsOf(valuesOf(q.fields))) {
		return q.exactly()
	}
	return s.computed(q, values)
}

// computed returns a relation of values over q's rows, named as its columns are.
func (s *scope) computed(q *query, values []value) plan.Rel {
	project := &plan.Project{Input: q.rel}
	for i, v := range values {
		_, computed := s.project(field{name: q.fields[i].name, value: v}, "")
		project.Items = append(project.Items, computed)
	}
	return project
}

func (s *scope) values(stmt *pg.SelectStmt) *query {
	s = s.in(clause{name: "VALUES"})
	var columns [][]value
	for i, n := range stmt.ValuesLists {
		fields, open := s.expand(n.GetList().GetItems())
		if i == 0 {
			columns = make([][]value, len(fields))
		}
		if len(fields) != len(columns) && !open {
			s.invalid(n, "the rows of VALUES must all have the same length", "")
		}
		if len(fields) != len(columns) || open {
			return failedQuery()
		}
		for j, f := range fields {
			columns[j] = append(columns[j], f.value)
		}
	}
	q := &query{}
	rows := make([][]ir.Expr, len(stmt.ValuesLists))
	for j, column := range columns {
		column, t := s.unifyColumn(column[0].at, "VALUES", column)
		f := s.newColumn(column[0].at, fmt.Sprintf("column%d", j+1), "", t)
		for i, v := range column {
			rows[i] = append(rows[i], v.expr)
			s.clocked[f.column()] = s.clocked[f.column()] || s.overClock(v.expr)
		}
		q.fields = append(q.fields, f)
	}
	q.rel = &plan.Values{Columns: columnsOf(q.fields), Rows: rows}
	if len(s.level.pending) > 0 {
		q.rel = s.unionOfRows(columnsOf(q.fields), rows, s.origin.span(stmt))
	}
	return q
}

// unionOfRows stands for VALUES with subqueries, which need a row to be attached to.
func (s *scope) unionOfRows(columns []*ir.Column, rows [][]ir.Expr, span ir.Span) plan.Rel {
	if len(rows) == 1 {
		project := &plan.Project{Input: s.level.attach(plan.OneRow(), rows[0]...)}
		for j, column := range columns {
			project.Items = append(project.Items, plan.Item{Column: column, Expr: rows[0][j]})
		}
		return project
	}
	half := func(rows [][]ir.Expr) plan.Rel {
		copies := make([]*ir.Column, len(columns))
		for j, column := range columns {
			copies[j] = new(*column)
		}
		return s.unionOfRows(copies, rows, span)
	}
	return &plan.SetOp{Kind: plan.Union, All: true, Left: half(rows[:len(rows)/2]), Right: half(rows[len(rows)/2:]), Columns: columns, Span: span}
}
