package sqlgen

import (
	"cmp"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// hiddenTable is a table of cells or matches.
type hiddenTable struct {
	label, suffix string
	fed           *ir.Side // the side, if a source feeds it
	index         []sql.Text
	// identity tells its rows apart, and partials add up.
	identity, partials []string
}

func (g *generator) cellsOf(side *ir.Side) hiddenTable {
	s := g.shape(side)
	table := hiddenTable{label: side.Label(), suffix: "cells", index: sql.Map(s.index(), indexEntry.ordered)}
	for _, entry := range s.index() {
		table.identity = append(table.identity, cmp.Or(s.names[entry.key], string(entry.name)))
	}
	table.partials = append([]string{"_n"}, s.plainNames(s.partials)...)
	return table
}

func (j joiner) hiddenTable() hiddenTable {
	table := hiddenTable{label: j.Label(), suffix: "matches", index: j.keyNames(), identity: j.a.shape.plainNames(j.joinKey(j.a))}
	for _, counter := range j.counters() {
		table.partials = append(table.partials, string(counter))
	}
	return table
}

// hiddenTables lists each table after those that its definition reads.
func (g *generator) hiddenTables() []hiddenTable {
	var tables []hiddenTable
	for _, n := range g.view.Nodes {
		for _, side := range ir.Sides(n) {
			table := g.cellsOf(side)
			if side.Source() != nil {
				table.fed = side
			}
			tables = append(tables, table)
		}
		if p, joins := n.(*ir.Product); joins {
			tables = append(tables, g.joiner(p).hiddenTable())
		} else if results := stored(n); results != nil && ir.Node(results) != n {
			tables = append(tables, g.cellsOf(results))
		}
	}
	return tables
}

func (g *generator) buildFunction() sql.Text {
	var clears, scans, derives []sql.Text
	for _, table := range g.hiddenTables() {
		name := g.object(table.label, table.suffix)
		fill := func(from sql.Text) sql.Text {
			return "INSERT INTO " + name + "\nSELECT * FROM " + from + " ORDER BY " + sql.Commas(table.index)
		}
		if table.fed == nil {
			derives = append(derives, "DELETE FROM "+name+";", fill(g.object(table.label, "expected"))+";")
			continue
		}
		clears = append(clears, "DELETE FROM "+name+";")
		scans = append(scans, sql.Ident(table.label)+" AS "+sql.Block(fill(g.object("scan", table.label)+"()")))
	}
	return sql.Function{
		Comment: "Fills every table from the ones below it, in index order, and returns the snapshot of the one statement that read the sources. " +
			"It clears by DELETE, so that readers keep the old rows until it commits.",
		Name: g.object("build"), Params: []sql.Text{"_read_sources boolean"}, Returns: "pg_snapshot", Options: g.pinned(),
		Declare: []sql.Text{"_snapshot pg_snapshot"},
		Body: sql.Fill(`
IF _read_sources THEN
  {clears}
  {scans}
  SELECT pg_current_snapshot() INTO _snapshot;
END IF;
{derives}
{target}
RETURN _snapshot;`, sql.Args{
			"clears": sql.Lines(clears...), "scans": sql.If(len(scans) > 0, "WITH"+sql.List(scans)),
			"derives": sql.Lines(derives...), "target": g.target().fill(),
		}),
	}.Text()
}

func (g *generator) verifyFunction() sql.Text {
	return sql.Function{
		Comment: "Compares every table with its definition, under the view's settings.",
		Name:    g.object("verify"), Params: []sql.Text{"_view integer"}, Returns: "SETOF trellis.difference", Options: " STABLE" + g.pinned(),
		Body: "RETURN QUERY SELECT * FROM trellis.differences(_view);",
	}.Text()
}
