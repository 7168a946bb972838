package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

func (g *generator) storedClock() sql.Text { return "trellis.clock(" + sql.Literal(g.home) + ")" }

// at returns a scope that sees a cell of n under the alias c, and the clock at a time.
func (g *generator) at(n *ir.Timed, time sql.Text) *scope {
	in := g.scope().see("c", g.shape(n.Cells))
	in.clock = time
	return in
}

// timedBranch gives the rows that some cells make at a time.
func (g *generator) timedBranch(n *ir.Timed, cells relation, time, sign sql.Text) branch {
	in := g.at(n, time)
	b := g.shape(n.Cells).copyOf(cells.text+" AS c", "c", sign)
	b.keys = slices.Concat(
		g.shape(n.Cells).of("c", n.Keys),
		sql.Map(n.Edges, func(e ir.Edge) sql.Text {
			return "(" + in.expr(e.Key) + " " + sql.Text(e.Operator) + " " + in.atom(e.Bound) + ")"
		}),
		sql.Map(n.Readings, func(r ir.Item) sql.Text { return in.value(r.Expr) }))
	return b
}

// edgeIndexes returns the indexes by which the stored cells that cross an edge are found.
func (g *generator) edgeIndexes(n *ir.Timed) sql.Text {
	var indexes []sql.Text
	for _, edge := range n.Edges {
		index := "CREATE INDEX ON " + g.rows(n.Cells) + " (" + g.shape(n.Cells).name(edge.Key) + ");"
		if g.shape(n.Cells).index()[0].key != edge.Key && !slices.Contains(indexes, index) {
			indexes = append(indexes, index)
		}
	}
	return sql.Lines(indexes...)
}

func (g *generator) timed(n *ir.Timed) sql.Text {
	present := g.timedBranch(n, g.applied(n.Cells), "clock.at", "")
	present.from += ", " + g.storedClock() + " AS clock (at)"
	return sql.Paragraphs(createView("The cells as of the stored clock.", g.rows(n), g.shape(n).cells(present)), g.timedDelta(n))
}

func (g *generator) timedDelta(n *ir.Timed) sql.Text {
	was, now := g.at(n, "_was"), g.at(n, "_now")
	var declare, flags, crossed, found []sql.Text
	if len(n.Readings) > 0 {
		read := func(in *scope) sql.Text {
			return rowText(sql.Map(n.Readings, func(r ir.Item) sql.Text { return in.expr(r.Expr) }))
		}
		declare = append(declare, "_all constant boolean := "+read(was)+" <> "+read(now))
		flags, crossed = append(flags, "_all"), append(crossed, "_all")
	}
	for i, edge := range n.Edges {
		flag, both := "_moved"+sql.Int(i+1), was.atom(edge.Bound)+", "+now.atom(edge.Bound)
		declare = append(declare, flag+" constant boolean := "+was.atom(edge.Bound)+" <> "+now.atom(edge.Bound))
		crosses := "(" + flag + " AND " + now.expr(edge.Key) + " BETWEEN least(" + both + ") AND greatest(" + both + "))"
		if edge.Lookup != nil {
			// A cell that crosses two edges is taken from the first.
			call := g.call(edge.Lookup, bounds(edge.Lookup, edge.Bound.Type(), "least("+both+")", "greatest("+both+")")...)
			found = append(found, sql.Select{
				Items: []sql.Text{"c.*"}, From: unnest("CASE WHEN "+flag+" THEN "+call+" END") + " AS c",
				Where: append([]sql.Text{crosses}, sql.Map(crossed, func(earlier sql.Text) sql.Text { return earlier + " IS NOT TRUE" })...),
			}.Text())
		}
		flags, crossed = append(flags, flag), append(crossed, crosses)
	}
	if crossed == nil {
		crossed = []sql.Text{"false"} // what read the clock turned out not to be needed
	}
	if found == nil {
		cells := g.rows(n.Cells)
		if n.Cells.Lookup != nil {
			cells = unnest("CASE WHEN " + sql.Join(flags, " OR ") + " THEN " + g.call(n.Cells.Lookup) + " END")
		}
		found = []sql.Text{sql.Select{Items: []sql.Text{"c.*"}, From: cells + " AS c", Where: []sql.Text{sql.Join(crossed, "\n  OR ")}}.Text()}
	}
	moving := sql.Block(sql.Fill(`
SELECT c.*, t._at, t._sign
FROM {found} AS c, (VALUES (_was, -1), (_now, 1)) AS t (_at, _sign)
UNION ALL SELECT c.*, _now, 1 FROM unnest({delta}) AS c`, sql.Args{"found": sql.Block(sql.Join(found, "\nUNION ALL\n")), "delta": delta(n.Cells)}))
	f := g.deltaFunction(n, "How the rows move as the clock goes from _was to _now and the cells change. "+
		"Of the cells that stay, it reads those that cross an edge"+sql.If(len(n.Readings) > 0, ", or all when a reading of the time changes")+".", declare)
	f.Params = append(f.Params, "_was timestamptz", "_now timestamptz")
	// Only a plan that knows which edges have moved can use their indexes.
	f.Options += " SET plan_cache_mode = force_custom_plan"
	f.Body = sql.Lines(
		when("NOT ("+sql.Join(append(flags, "cardinality("+delta(n.Cells)+") > 0"), " OR ")+")", "RETURN '{}';"),
		"RETURN "+boundedArray(g.shape(n).each(g.rows(n), g.timedBranch(n, relation{text: moving}, "c._at", "c._sign * ")))+";")
	return f.Text()
}
