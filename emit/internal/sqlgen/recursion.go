package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// The default limits of one recursion. PostgreSQL has none, and follows a cycle under UNION ALL until its disk is full.
const (
	maxRecursionLevels    = 100_000
	maxRecursionRows      = 10_000_000
	maxDistinctRows       = 2_000_000 // UNION keeps them all in memory
	maxRecursionMegabytes = 1000
)

// recurser writes the SQL of one recursion.
type recurser struct {
	*generator
	*ir.Recursion
	row *shape
}

func (g *generator) recurser(n *ir.Recursion) recurser { return recurser{g, n, g.shape(n)} }

func (r recurser) objects() sql.Text {
	return sql.Paragraphs(
		r.expected(r.Results, r.row.cells(r.all(r.applied)...)), r.writeFunction(r.Results), r.stepFunction(), r.moveFunction())
}

// derived returns what the step derives from the rows p of a relation.
func (r recurser) derived(rows sql.Text, cells state) branch {
	in := r.scope().see("p", r.row)
	b, weights := branch{from: rows + " AS p"}, []sql.Text{sql.If(!r.Distinct, "p._n")}
	for i, hop := range r.Hops {
		if hop.Cells == nil {
			b.from += "\n" + in.expand(hop.Expand, "_expanded"+sql.Int(i+1))
			continue
		}
		s, alias, met := r.shape(hop.Cells), sql.Ident("_"+hop.Cells.Label()), cells(hop.Cells)
		in.see(alias, s)
		var same []sql.Text
		for j, e := range hop.Key {
			same = append(same, equal(s.keys[j].Result, in.atom(e), in.atom(s.keys[j].Column)))
		}
		joined, on := met.text+" AS "+alias, allOf(append(same, in.conditions(hop.Residual)...))
		switch hop.Kind {
		case ir.HopInner:
			b.from, weights = b.from+"\nJOIN "+joined+" ON "+on, append(weights, sql.If(!met.ones, alias+"._n"))
		case ir.HopLeft:
			b.from, weights = b.from+"\nLEFT JOIN "+joined+" ON "+on, append(weights, sql.If(!met.ones, "coalesce("+alias+"._n, 1)"))
		case ir.HopSemi, ir.HopAnti:
			b.where = append(b.where, sql.If(hop.Kind == ir.HopAnti, "NOT ")+"EXISTS (SELECT FROM "+joined+" WHERE "+on+")")
		}
	}
	b.keys, b.terms, b.where = r.typed(sql.Map(r.Next, in.atom)), []term{product(weights...)}, append(b.where, in.conditions(r.Where)...)
	return b
}

// seeded returns the rows that some cells of the seed are.
func (r recurser) seeded(cells sql.Text) branch {
	b := r.shape(r.Seed).copyOf(cells+" AS s", "s", "")
	b.keys = r.typed(b.keys)
	return b
}

// typed gives values the very types of the recursion's columns, as both queries of a recursive UNION must have.
func (r recurser) typed(values []sql.Text) []sql.Text {
	for i, key := range r.row.keys {
		values[i] += "::" + columnType(key.Result.Bare())
	}
	return values
}

// all returns every row of the recursion, by a recursive query of PostgreSQL's own.
func (r recurser) all(cells state) []branch {
	if r.Distinct {
		return []branch{r.row.copyOf(sql.Block(r.allDistinct(cells))+" AS r", "r", "")}
	}
	term := func(b branch, depth sql.Text) sql.Text {
		return sql.Select{Items: append(b.keys, "("+b.terms[0].perRow()+")::bigint", depth), From: b.from, Where: b.where}.Text()
	}
	return []branch{r.row.copyOf(sql.Block(sql.Fill(`
WITH RECURSIVE _found {columns} AS (
  {seed}
  UNION ALL
  {step})
{limited}`, sql.Args{
		"columns": sql.Parens(append(sql.Map(r.row.keyColumns(), r.row.name), "_n", "_depth")),
		"seed":    term(r.seeded(cells(r.Seed).text), "0"), "step": term(r.derived("_found", cells), "p._depth + 1"),
		"limited": r.limited("sum(f._n)"),
	}))+" AS r", "r", "")}
}

// allDistinct finds the rows of a UNION, and then takes the step from each once more to count their derivations.
func (r recurser) allDistinct(cells state) sql.Text {
	var ctes []sql.Text
	named := func(side *ir.Side) relation {
		return relation{text: sql.Ident("_" + side.Label() + "_cells"), ones: cells(side).ones}
	}
	for _, side := range ir.Sides(r.Recursion) {
		// Read twice, the cells would be copied, and no index of their source could serve the step.
		ctes = append(ctes, named(side).text+" AS NOT MATERIALIZED (SELECT * FROM "+cells(side).text+"),")
	}
	term := func(b branch) sql.Text {
		var loose []sql.Text
		for i, key := range r.row.keys {
			if !key.Result.EqualMeansIdentical() {
				loose = append(loose, b.keys[i])
			}
		}
		if loose != nil {
			b.keys = append(slices.Clone(b.keys), rowText(loose))
		}
		return sql.Select{Items: b.keys, From: b.from, Where: b.where}.Text()
	}
	columns, seed := sql.Map(r.row.keyColumns(), r.row.name), r.seeded(named(r.Seed).text)
	if slices.ContainsFunc(r.row.keys, func(key ir.Key) bool { return !key.Result.EqualMeansIdentical() }) {
		columns = append(columns, "_spelling")
	}
	return sql.Fill(`
WITH RECURSIVE
{cells}
_found {columns} AS (
  {seed}
  UNION
  {step})
{counted}`, sql.Args{
		"cells": sql.Lines(ctes...), "columns": sql.Parens(columns), "seed": term(seed), "step": term(r.derived("_found", named)),
		// OFFSET 0 has the limits tested before the step's conditions drop any row.
		"counted": r.row.flat(seed, r.derived(sql.Block(sql.Lines(r.limited("count(*)"), "OFFSET 0")), named)),
	})
}

// limited selects the rows of _found as they come, and stops the view at the first that passes a limit.
func (r recurser) limited(rows sql.Text) sql.Text {
	maxRows := maxRecursionRows
	if r.Distinct {
		maxRows = maxDistinctRows
	}
	return sql.Fill(`
SELECT * FROM (
  SELECT f.*, {rows} OVER so_far AS _rows, sum(pg_column_size(f.*)) OVER so_far / 1000000 AS _megabytes
  FROM _found AS f WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)
) AS f
WHERE {within}`, sql.Args{"rows": rows, "within": sql.And([]sql.Text{
		sql.If(!r.Distinct, r.within("levels", "_depth", maxRecursionLevels)),
		r.within("rows", "_rows", maxRows), r.within("megabytes", "_megabytes", maxRecursionMegabytes),
	})})
}

// within returns a condition that is true, or stops the view if a value is past its limit.
func (r recurser) within(unit string, value sql.Text, byDefault int) sql.Text {
	name, limit := sql.Literal(unit), sql.Int(byDefault)
	return "(" + value + " <= (SELECT trellis.recursion_limit(" + name + ", " + limit + ")) OR trellis.stop_recursion(" +
		sql.Commas([]sql.Text{sql.Literal(r.Query), name, limit}) + "))"
}
