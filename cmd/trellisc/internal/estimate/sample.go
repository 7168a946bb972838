package estimate

import (
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/ir"
)

// The planner knows nothing about a function of a column: it gives at::date as many values as at, and
// lets one row in 200 pass doc ->> 'kind' = 'a'. But a column's statistics are a sample of it, which
// such an expression can be tried on without reading the table.

// sampleSQL has a row for each common value and for each bound, with the share of the table that it stands for.
const sampleSQL = `
WITH bounds AS (SELECT v::%[1]s AS low, lead(v) OVER (ORDER BY place)::%[1]s AS high, place FROM unnest($3::text[]) WITH ORDINALITY AS b (v, place)),
others AS (%[2]s),
sample (x, share) AS (
  SELECT v::%[1]s, share FROM unnest($1::text[], $2::float8[]) AS c (v, share)
  UNION ALL SELECT x, $4::float8 / count(*) OVER () FROM others
  UNION ALL SELECT NULL, $5::float8 WHERE $5::float8 > 0)
`

// betweenSQL fills each run of a histogram with values. The golden ratio spreads them with no period that a remainder could share.
const betweenSQL = `
SELECT (%s)::%s AS x
FROM bounds, generate_series(1, 100) AS i, mod((place * 100 + i) * 0.6180339887, 1) AS part WHERE high IS NOT NULL`

// trial is an expression of one column, and the query that has a sample of that column as x.
type trial struct {
	with, expr string
	args       []any
}

// try returns false unless e is such an expression, and calls only PostgreSQL's own functions: a user's may be slow, or read tables.
func (t *table) try(e ir.Expr) (trial, bool) {
	columns := ir.Columns(e)
	if len(columns) != 1 || ir.Contains(e, isUsersCode) {
		return trial{}, false
	}
	stats, kind := t.columns[columns[0].Name], columns[0].Result.Bare()
	if len(stats.Common)+len(stats.Bounds) == 0 {
		return trial{}, false
	}
	others := "SELECT low AS x FROM bounds"
	switch {
	case kind.Is("timestamp", "timestamptz"):
		others = fmt.Sprintf(betweenSQL, "low + (high - low) * part::float8", kind)
	case kind.Is("date"):
		others = fmt.Sprintf(betweenSQL, "low + ((high - low) * part)::integer", kind)
	case kind.Is("int2", "int4", "int8", "numeric", "float4", "float8"):
		others = fmt.Sprintf(betweenSQL, "low::numeric + (high::numeric - low::numeric) * part", kind)
	}
	rest := 1 - stats.NullShare
	for _, share := range stats.CommonShares {
		rest -= share
	}
	printer := ir.Printer{Leaf: func(leaf ir.Expr) string {
		if _, isColumn := leaf.(*ir.Column); isColumn {
			return "x"
		}
		return ""
	}}
	return trial{fmt.Sprintf(sampleSQL, kind, others), printer.Atom(e), []any{stats.Common, stats.CommonShares, stats.Bounds, max(rest, 0), stats.NullShare}}, true
}

func isUsersCode(e ir.Expr) bool {
	users := func(t ir.Type) bool { return t.Kind == ir.DomainType }
	switch e := e.(type) {
	case *ir.Call:
		return e.Func.Schema != ir.CatalogSchema
	case *ir.Op:
		return e.Operator.Schema != ir.CatalogSchema
	case *ir.Quantified:
		return e.Operator.Schema != ir.CatalogSchema
	case *ir.Cast:
		users = func(t ir.Type) bool { return t.Kind != ir.ArrayType && t.Name.Schema != ir.CatalogSchema }
		return e.Result.Contains(users) || e.Args[0].Type().Contains(users)
	}
	return e.Type().Bare().Contains(users)
}

// sampledDistinct estimates the values of an expression by the formula that ANALYZE uses, of Haas and Stokes.
func (e *estimator) sampledDistinct(t *table, expr ir.Expr) (distinct, width float64, ok bool) {
	trial, ok := t.try(expr)
	if !ok {
		return 0, 0, false
	}
	type counts struct{ Tried, Values, Once, Width float64 }
	c, err := AskOne(e.ctx, e.session, pgx.RowToStructByPos[counts], trial.with+`
SELECT sum(n)::float8, count(*)::float8, (count(*) FILTER (WHERE n = 1))::float8, coalesce(avg(octet_length(v)), 0)::float8
FROM (SELECT `+trial.expr+`::text AS v, count(DISTINCT x::text) AS n FROM sample GROUP BY 1) AS g`, trial.args...)
	if err != nil || c.Tried == 0 {
		return 0, 0, false
	}
	all := t.distinct(ir.Columns(expr)[0])
	return min(all, c.Tried*c.Values/(c.Tried-c.Once+c.Once*c.Tried/max(all, c.Tried))), c.Width + 1, true
}

// selectivity returns the share of a table's rows that pass all conditions.
func (e *estimator) selectivity(t *table, conditions []ir.Expr) float64 {
	share, where := 1.0, ""
	for _, condition := range conditions {
		if testsDigest(condition) {
			continue
		}
		if trial, ok := t.try(condition); ok && hidesColumn(condition) {
			passed, err := AskOne(e.ctx, e.session, pgx.RowTo[float64], trial.with+"SELECT coalesce(sum(share), 0) FROM sample WHERE "+trial.expr, trial.args...)
			if err == nil && passed > 0 {
				share *= passed
				continue
			}
		}
		where += " AND " + ir.Printer{}.Conjunct(condition)
	}
	if where == "" {
		return share
	}
	planned, err := explain(e.ctx, e.session, "SELECT FROM "+t.name.String()+" WHERE true"+where)
	if err != nil {
		return share * unknownSelectivity
	}
	return share * min(1, planned.Rows/t.rows)
}

// testsDigest reports whether a condition only asks that a digest is there, as it always is.
// The server could not plan it, since the function is not installed yet.
func testsDigest(condition ir.Expr) bool {
	form, ok := condition.(*ir.Form)
	if !ok || form.Kind != ir.IsNotNull {
		return false
	}
	call, ok := form.Args[0].(*ir.Call)
	return ok && call.Func == ir.Name{Schema: "trellis", Name: "digest"}
}

// hidesColumn reports whether a condition tests something computed from a column, rather than the column.
func hidesColumn(condition ir.Expr) bool {
	if form, ok := condition.(*ir.Form); ok && slices.Contains([]ir.FormKind{ir.And, ir.Or, ir.Not}, form.Kind) {
		return slices.ContainsFunc(form.Args, hidesColumn)
	}
	return slices.ContainsFunc(ir.Args(condition), func(operand ir.Expr) bool {
		_, plain := ir.Written(operand).(*ir.Column)
		return !plain && len(ir.Columns(operand)) > 0
	})
}
