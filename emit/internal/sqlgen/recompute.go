package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// correctFunction returns the function by which a recompute or a release rewrites cells of a side that a source feeds.
func (g *generator) correctFunction(side *ir.Side) sql.Text {
	source, s := side.Source(), g.shape(side)
	staged := g.object(source.Label(), "staged")
	values := g.feedBranch(side.Feeds[0], staged, true).keys
	items, region := []sql.Text{"count(*) AS _n"}, []sql.Text(nil)
	for i, key := range side.Keys {
		if slices.Contains(side.Locators, key.Column) {
			name := s.name(key.Column)
			items = append(items, "array_agg(DISTINCT "+values[i]+") AS "+name)
			region = append(region, among(key.Result, "c."+name, "_named."+name))
		}
	}
	both := s.copyOf(sql.Block(sql.Lines(
		"SELECT 1 AS _sign, * FROM "+g.object(side.Label(), "expected"),
		"UNION ALL SELECT -1, * FROM "+g.rows(side)))+" AS c", "c", "c._sign * ")
	both.where = region
	return sql.Function{
		Comment: "For a recompute or a release: what the cells that the staged rows name are off by. One statement reads " +
			sql.Name(source.Table) + ", less its pending and held rows, and the cells, so pages may commit meanwhile.",
		Name: g.object("correct", side.Label()), Returns: "SETOF " + g.rows(side),
		// A plan made for the values at hand finds their rows by index, and the reader that calls this discourages other plans.
		Options: " SET plan_cache_mode = force_custom_plan SET enable_seqscan = on SET enable_sort = on",
		Declare: []sql.Text{"_named record"},
		Body: sql.Fill(`
SELECT{items} INTO _named
FROM {staged} AS {alias};
IF _named._n > 0 THEN
  RETURN QUERY
  {cells};
END IF;`, sql.Args{"items": sql.List(items), "staged": staged, "alias": sql.Ident(source.Label()), "cells": s.cells(both)}),
	}.Text()
}

// among is the condition that a value is in a list that may hold NULL.
func among(t ir.Type, value, list sql.Text) sql.Text {
	missing := value + " IS NULL"
	if t.Is("jsonb") {
		// An image cannot tell a JSON null from none.
		missing = "(" + missing + " OR " + value + " = 'null')"
	}
	return "(" + value + " = ANY (" + list + ") OR " + missing + " AND array_position(" + list + ", NULL) IS NOT NULL)"
}
