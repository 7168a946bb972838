package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// Windows, tops and groups with pools or spellings evaluate each touched partition again: they read its cells,
// add the deltas, and compare the rows that those give with the rows that the old cells gave.
// The partitions are the rows of a relation p, whose columns are named after the node's first side.

// before and after name the arrays of a side's cells in the touched partitions.
func before(side *ir.Side) sql.Text { return sql.Ident("_" + side.Label() + "_before") }
func after(side *ir.Side) sql.Text  { return sql.Ident("_" + side.Label() + "_after") }

func (g *generator) reevaluated(n ir.Node) sql.Text {
	results, s, sides := ir.Results(n), g.shape(n), ir.Sides(n)
	rows := g.evaluation(n, func(side *ir.Side) relation { return relation{text: unnest(before(side))} })
	evaluate := sql.Function{
		Comment: "The rows that whole partitions give. The same cells always give the same rows, so that those can be taken back.",
		Name:    g.object("evaluate", n.Label(), "partitions"), Returns: g.rows(n) + "[]", Options: " STABLE",
		Params: append([]sql.Text{batchParam}, sql.Map(sides, func(side *ir.Side) sql.Text { return before(side) + " " + g.rows(side) + "[]" })...),
		Body: "RETURN " + boundedArray(sql.Select{
			Items: []sql.Text{s.row(g.rows(n), append(rows.keys, "1")...)}, From: rows.from, Where: rows.where,
		}.Text()) + ";",
	}
	return sql.Paragraphs(g.expected(results, s.cells(g.evaluation(n, g.applied))), g.writeFunction(results), evaluate.Text(), g.partitionDelta(n))
}

// evaluated gives the rows for the cells in some arrays, with a sign.
func (g *generator) evaluated(n ir.Node, array func(*ir.Side) sql.Text, sign sql.Text) branch {
	call := g.object("evaluate", n.Label(), "partitions") + "(" + sql.Commas(append([]sql.Text{"_batch"}, sql.Map(ir.Sides(n), array)...)) + ")"
	return g.shape(n).copyOf(unnest(call)+" AS r", "r", sign)
}

func (g *generator) partitionDelta(n ir.Node) sql.Text {
	touched := g.touched(ir.Sides(n))
	declare, fetch := g.fetchPartitions(n, touched, true)
	statements := []sql.Text{fetch}
	for _, side := range ir.Sides(n) {
		s := g.shape(side)
		declare = append(declare, after(side)+" "+g.rows(side)+"[]")
		statements = append(statements, after(side)+" := "+s.array(g.rows(side), s.copyOf(unnest(before(side)+" || "+delta(side))+" AS d", "d", ""))+";")
	}
	old := g.evaluated(n, before, "-")
	if results := ir.Results(n); !results.LookedUp {
		old.from = touched + "\nCROSS JOIN LATERAL " + g.inPartition(n, results).text() + " AS r"
	}
	statements = append(statements, "RETURN "+g.shape(n).array(g.rows(n), g.evaluated(n, after, ""), old)+";")
	return g.deltaFunction(n, "Evaluates each touched partition again, and returns how its rows differ from those given before.", declare, statements...).Text()
}

// touched returns the relation p of the partitions that deltas lie in. _gone counts the cells that may leave each.
func (g *generator) touched(sides []*ir.Side) sql.Text {
	names := sql.Map(sides[0].Partition, g.shape(sides[0]).name)
	deltas := sql.Map(sides, func(side *ir.Side) sql.Text {
		return oneLine(sql.Select{Items: append(g.shape(side).of("d", side.Partition), "d._n"), From: unnest(delta(side)) + " AS d"})
	})
	return sql.Block(sql.Select{
		Items: append(qualify("d", names), "count(*) FILTER (WHERE d._n < 0) AS _gone"), GroupBy: qualify("d", names),
		From: sql.Block(sql.Join(deltas, "\nUNION ALL ")) + " AS d " + sql.Parens(append(slices.Clone(names), "_n")),
	}.Text()) + " AS p"
}

// partitionOf returns the values that p has for the partition of one of a node's sides.
func (g *generator) partitionOf(n ir.Node) []sql.Text {
	first := ir.Sides(n)[0]
	return g.shape(first).of("p", first.Partition)
}

// inPartition finds the stored cells of partition p. OFFSET 0 keeps that a search by index, whatever the planner guesses about their number.
func (g *generator) inPartition(n ir.Node, side *ir.Side) search {
	found := g.cellSearch(side, side.Partition, g.partitionOf(n), true)
	found.Limit = "OFFSET 0"
	return found
}

// fetchPartitions returns the statements that read as much of each side's partitions as the node's rows depend on.
// With whole, p has all the columns of a partition, and nothing is kept that lies outside it.
func (g *generator) fetchPartitions(n ir.Node, partitions sql.Text, whole bool) (declare []sql.Text, fetch sql.Text) {
	var statements []sql.Text
	for _, side := range ir.Sides(n) {
		declare = append(declare, before(side)+" "+g.rows(side)+"[]")
		if !side.LookedUp {
			statements = append(statements, before(side)+" := "+boundedArray(sql.Select{
				Items: []sql.Text{"ROW(c.*)::" + g.rows(side)}, From: partitions + "\nCROSS JOIN LATERAL " + g.neededCells(n, side) + " AS c",
			}.Text())+";", "PERFORM trellis.mind_fan_out(cardinality("+before(side)+"));")
			continue
		}
		value := func(key *ir.Column) sql.Text { return g.partitionOf(n)[slices.Index(side.Partition, key)] }
		var wanted sql.Text
		if side.Lookup.Prefix {
			wanted = g.rowsWanted(n.(*ir.Top))
		}
		statements = append(statements, before(side)+" := "+g.find(side.Lookup, partitions, value, wanted)+";")
		if whole && len(side.Lookup.By) < len(side.Partition) {
			var same []sql.Text
			for i, key := range side.Partition {
				same = append(same, sameGroup(key.Result, "c."+g.shape(side).name(key), g.partitionOf(n)[i]))
			}
			statements = append(statements, before(side)+" := ARRAY"+sql.Block(sql.Select{
				Items: []sql.Text{"ROW(c.*)::" + g.rows(side)}, From: unnest(before(side)) + " AS c\nJOIN " + partitions + " ON " + sql.And(same),
			}.Text())+";")
		}
	}
	return declare, sql.Lines(statements...)
}

// rowsWanted is how many rows from the start of a partition a top reads, or a number beyond any.
func (g *generator) rowsWanted(n *ir.Top) sql.Text {
	in := g.scope()
	if limit, plain := ir.Written(n.Limit).(*ir.Const); plain && !limit.Null && len(limit.Value) < 10 && n.Offset == nil {
		return in.atom(n.Limit)
	}
	count := in.atom(n.Limit) + "::numeric"
	if n.Offset != nil {
		count += " + coalesce(" + in.expr(n.Offset) + ", 0)"
	}
	return "least(" + count + ", 1e15)::bigint"
}

// neededCells returns the subquery for the stored cells of partition p: all, or as many from an end as can be needed once some have gone.
func (g *generator) neededCells(n ir.Node, side *ir.Side) sql.Text {
	s, all := g.shape(side), g.inPartition(n, side)
	first := func(count sql.Text, reversed, withTies bool) sql.Text {
		end := all
		end.Limit = firstRows(count+" + p._gone", withTies)
		if len(s.longSorts()) > 0 {
			end.Where = append(slices.Clone(all.Where), "NOT c._long")
		}
		for _, entry := range s.index() {
			sorted := slices.ContainsFunc(side.Sort, func(order ir.Order) bool { return order.Expr == ir.Expr(entry.key) })
			if entry.name != "_part" && entry.name != "_long" && (sorted || !withTies) {
				end.OrderBy = append(end.OrderBy, entry.of("c.")+sql.Text(entry.order.Direction())+sql.If(reversed, " DESC"))
			}
		}
		return end.text()
	}
	var ends []sql.Text
	switch n := n.(type) {
	case *ir.Top:
		if n.Limit == nil {
			return all.text()
		}
		ends = []sql.Text{first(g.rowsWanted(n), false, n.WithTies)}
	case *ir.Group:
		for _, pool := range n.Pools {
			if pool.Cells == side && pool.Least != nil {
				ends = append(ends, first("1", false, true))
			}
			if pool.Cells == side && pool.Greatest != nil {
				ends = append(ends, first("1", true, true))
			}
		}
	}
	if ends == nil {
		return all.text()
	}
	// The two ends of a small pool overlap.
	query := sql.Join(ends, " UNION ")
	if len(s.longSorts()) > 0 {
		all.Where = append(all.Where, "c._long")
		query += " UNION ALL " + all.text()
	} else if len(ends) == 1 {
		return query
	}
	return "(" + query + ")"
}
