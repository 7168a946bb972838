package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// The nodes in this file evaluate a query again for each touched partition. That
// query sees its partition as the row p, whose columns are named after the node's first side.

// inPartition returns the conditions for a cell of side, under alias, lying in partition p.
func (g *generator) inPartition(side *ir.Side, alias sql.Text, first *ir.Side) []sql.Text {
	conditions := []sql.Text{alias + "._part = p._part"}
	own, wanted := g.shape(side).of(alias, side.Partition), g.shape(first).of("p", first.Partition)
	for i, column := range side.Partition {
		same := own[i] + " IS NOT DISTINCT FROM " + wanted[i]
		if isExtension(column.Result) {
			same = sameGroup(column.Result, own[i], wanted[i])
		}
		conditions = append(conditions, same)
	}
	return conditions
}

// copies returns a subquery with a row for each row that partition p's cells count, always in the same order.
func (g *generator) copies(side, first *ir.Side) sql.Text {
	s := g.shape(side)
	order := s.of("c", s.keysWhere(func(key ir.Key) bool {
		return key.Result.Sortable && !slices.Contains(side.Partition, key.Column)
	}))
	if len(s.digested()) > 0 {
		order = append(order, "c._digest")
	}
	return sql.Block(sql.Select{
		Items: []sql.Text{"c.*", "generate_series(1, c._n) AS _copy"}, From: g.rows(side) + " AS c",
		Where: g.inPartition(side, "c", first), OrderBy: order,
	}.Text())
}

// resultItems selects the keys of a node's results from what is in sight.
func (g *generator) resultItems(n ir.Node, in *scope) []sql.Text {
	s := g.shape(n)
	return sql.Map(s.keyColumns(), func(column *ir.Column) sql.Text { return sql.As(in.columns[column], s.name(column)) })
}

// partitions selects the distinct partitions of some relations, one for each side.
func (g *generator) partitions(sides []*ir.Side, first *ir.Side, relation func(*ir.Side) sql.Text) sql.Text {
	queries := sql.Map(sides, func(side *ir.Side) sql.Text {
		items := append([]sql.Text{"c._part"}, g.shape(side).of("c", side.Partition)...)
		return sql.Select{Distinct: len(sides) == 1, Items: items, From: relation(side) + " AS c"}.Text()
	})
	names := append([]sql.Text{"_part"}, sql.Map(first.Partition, g.shape(first).name)...)
	return sql.Block(sql.Join(queries, "\nUNION\n")) + " AS p " + sql.Parens(names)
}

// reevaluated returns the table of a node's results, and the function that keeps it equal to rows, a query for one partition.
func (g *generator) reevaluated(n ir.Node, rows sql.Text) sql.Text {
	results, s, first := stored(n), g.shape(n), ir.Sides(n)[0]
	evaluate := func(partitions sql.Text) branch {
		keys := s.of("r", s.keyColumns())
		for i, key := range s.keys {
			if key.Result.Contains(func(t ir.Type) bool { return t.Kind == ir.DomainType }) {
				keys[i] += "::" + typeName(key.Result.Bare())
			}
		}
		return branch{keys: keys, terms: []term{{}}, from: partitions + "\nCROSS JOIN LATERAL " + sql.Block(rows) + " AS r"}
	}
	all := g.partitions([]*ir.Side{first}, first, func(side *ir.Side) sql.Text { return g.rows(side) })
	if len(first.Partition) == 0 {
		all = "(VALUES (0::bigint)) AS p (_part)"
	}
	table := sql.Paragraphs(
		g.keep(g.cellTable(results, "The rows that "+sql.Ident(n.Label())+" has given, so that exactly those can be taken back.")),
		g.expected(results, evaluate(all)))
	if !moves(n) {
		return table
	}

	sides := moving(ir.Sides(n))
	touched := g.partitions(sides, first, func(side *ir.Side) sql.Text { return "unnest(" + delta(side) + ")" })
	// OFFSET 0 keeps the lookup by index for each partition, whatever the planner guesses about their number.
	given := sql.Select{
		Items: []sql.Text{"r.*"}, From: g.rows(results) + " AS r", Where: g.inPartition(results, "r", first), Limit: "OFFSET 0",
	}
	old := s.copyOf(touched+"\nCROSS JOIN LATERAL "+sql.Block(given.Text())+" AS r", "r", "-")
	apply := sql.Function{
		Comment: "Writes the cells, evaluates each touched partition again, and returns how its rows differ from those given before.",
		Name:    g.object("apply", n.Label()), Params: sql.Map(sides, func(s *ir.Side) sql.Text { return g.deltaParam(s) }),
		Returns: g.rows(n) + "[]", Declare: []sql.Text{g.deltaParam(results)},
		Body: sql.Lines(
			returnIfEmpty(sides, "'{}'"),
			sql.Lines(sql.Map(sides, g.write)...),
			delta(results)+" := "+s.array(g.rows(n), evaluate(touched), old)+";",
			g.write(results),
			"RETURN "+delta(results)+";"),
	}
	return sql.Paragraphs(table, g.writeFunction(results, false), apply.Text())
}

func (g *generator) window(n *ir.Window) sql.Text {
	in := g.scope().see("c", g.shape(n.Cells))
	from := in.windows(n, g.copies(n.Cells, n.Cells)+" AS c")
	rows := sql.Select{Items: g.resultItems(n, in), From: from}
	return sql.Paragraphs(
		g.ownedSide(n.Cells, "The rows of "+origin(n.Cells)+" that window functions read, by partition."),
		g.reevaluated(n, rows.Text()))
}

func (g *generator) top(n *ir.Top) sql.Text {
	s := g.shape(n.Cells)
	in := g.scope().see("c", s)
	// The rest of the index breaks ties, so that the same cells always give the same rows.
	order := s.index()[1:]
	var limit []sql.Text
	if n.Offset != nil {
		limit = append(limit, "OFFSET "+in.atom(n.Offset))
	}
	switch {
	case n.WithTies:
		order = order[:len(n.Cells.Sort)]
		limit = append(limit, "FETCH FIRST ("+in.expr(n.Limit)+") ROWS WITH TIES")
	case n.Limit != nil:
		limit = append(limit, "LIMIT "+in.expr(n.Limit))
	}
	rows := sql.Select{
		Items: append(g.resultItems(n, in), "generate_series(1, c._n) AS _copy"), From: g.rows(n.Cells) + " AS c",
		Where:   g.inPartition(n.Cells, "c", n.Cells),
		OrderBy: qualify("c", sql.Map(order, indexEntry.ordered)), Limit: sql.Join(limit, " "),
	}
	return sql.Paragraphs(
		g.ownedSide(n.Cells, "The rows of "+origin(n.Cells)+", indexed in the order that picks the first ones."),
		g.reevaluated(n, rows.Text()))
}
