package sqlgen

import (
	"cmp"
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// hiddenTable is a table of cells or matches.
type hiddenTable struct {
	label, suffix string
	side          *ir.Side // nil for matches
	create        sql.Text
	index         []sql.Text
	// identity tells its rows apart, and partials add up.
	identity, partials []string
}

func (g *generator) cellsOf(owner ir.Node, side *ir.Side) hiddenTable {
	s := g.shape(side)
	table := hiddenTable{label: side.Label(), suffix: "cells", side: side, index: sql.Map(s.index(), indexEntry.ordered)}
	table.create = g.cellTable(side, about(owner, side))
	if timed, isTimed := owner.(*ir.Timed); isTimed {
		table.create = sql.Lines(table.create, g.edgeIndexes(timed))
	}
	for _, entry := range s.index() {
		if !entry.long {
			table.identity = append(table.identity, cmp.Or(s.names[entry.key], string(entry.name)))
		}
	}
	table.partials = append([]string{"_n"}, s.plainNames(s.partials)...)
	return table
}

// about says what the table of a node's side is for.
func about(owner ir.Node, side *ir.Side) sql.Text {
	if ir.Node(side) != owner && side == ir.Results(owner) {
		if n, keepsEnds := owner.(*ir.Extremes); keepsEnds {
			return "The sums of " + origin(n.Rows) + " for each key, with its least and greatest values."
		}
		return "The rows that " + sql.Ident(owner.Label()) + " has given, so that exactly those can be taken back."
	}
	switch n := owner.(type) {
	case *ir.Product:
		return sql.If(side == n.A, "P") + sql.If(side == n.B, "M") + ": the cells of " + origin(side) + ", by join key."
	case *ir.Group:
		if side == n.Totals {
			return "T: a cell for each group, with the partials of its aggregates."
		}
		return "A count for each group and value, for aggregates that cannot be subtracted."
	case *ir.Recursion:
		return "The cells of " + origin(side) + " that " + sql.Ident(n.Label()) + sql.If(side == n.Seed, " starts from.") + sql.If(side != n.Seed, " joins its rows to.")
	case *ir.Window:
		return "The rows of " + origin(side) + " that window functions read, by partition."
	case *ir.Top:
		return "The rows of " + origin(side) + ", indexed in the order that picks the first ones."
	case *ir.Timed:
		return "The cells of " + origin(side) + ", by what is compared with the time."
	}
	return "The cells of " + origin(side) + "."
}

// hiddenTables lists each table after those that its definition reads.
func (g *generator) hiddenTables() []hiddenTable {
	var tables []hiddenTable
	for _, n := range g.view.Nodes {
		sides := ir.Sides(n)
		if results := ir.Results(n); results != nil && !slices.Contains(sides, results) {
			sides = append(sides, results)
		}
		for _, side := range sides {
			if !side.LookedUp {
				tables = append(tables, g.cellsOf(n, side))
			}
		}
		if p, joins := n.(*ir.Product); joins && g.view.Concurrent {
			tables = append(tables, g.joiner(p).hiddenTable())
		}
	}
	return tables
}

// storage returns the hidden tables and their indexes.
func (g *generator) storage() sql.Text {
	return sql.Paragraphs(sql.Map(g.hiddenTables(), func(table hiddenTable) sql.Text { return table.create })...)
}

// registerTables returns the calls that enter the hidden tables in the registry, and the indexes that lookups rely on.
func (g *generator) registerTables() (calls []sql.Text) {
	home := sql.Literal(g.home)
	for _, table := range g.hiddenTables() {
		args := []sql.Text{
			home, sql.Literal(table.label), sql.Literal(table.suffix),
			"identity => " + sql.Literals(table.identity), "partials => " + sql.Literals(table.partials),
		}
		if side := table.side; side != nil && side.Source() != nil {
			args = append(args, "source => "+sql.Literal(side.Source().Label()), "locators => "+sql.Literals(g.shape(side).plainNames(side.Locators)))
		}
		calls = append(calls, "trellis.add_table("+sql.Commas(args[:3])+",\n"+sql.Indent(wrapped(args[3:], ", "))+")")
	}
	for _, lookup := range g.view.Lookups {
		if source := sourceOf(lookup); source != nil {
			s := g.shape(source)
			var read []*ir.Column
			for _, name := range lookup.Index {
				if at := slices.IndexFunc(source.Columns, func(c *ir.Column) bool { return c.Name == name }); at >= 0 {
					read = append(read, source.Columns[at])
				}
			}
			calls = append(calls, "trellis.add_lookup("+sql.Commas([]sql.Text{home, sql.Literal(source.Label()), sql.Literals(s.plainNames(read))})+")")
		}
	}
	var distinct []sql.Text
	for _, call := range calls {
		if !slices.Contains(distinct, call) {
			distinct = append(distinct, call)
		}
	}
	return distinct
}
