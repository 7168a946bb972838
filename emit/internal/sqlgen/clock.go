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

// timedBranch gives the rows that the cells of a relation make at a time.
func (g *generator) timedBranch(n *ir.Timed, from, time, sign sql.Text) branch {
	in := g.at(n, time)
	b := g.shape(n.Cells).copyOf(from, "c", sign)
	b.keys = slices.Concat(
		g.shape(n.Cells).of("c", n.Keys),
		sql.Map(n.Edges, func(e ir.Edge) sql.Text {
			return "(" + in.expr(e.Key) + " " + sql.Text(e.Operator) + " " + in.atom(e.Bound) + ")"
		}),
		sql.Map(n.Readings, func(r ir.Item) sql.Text { return in.value(r.Expr) }))
	return b
}

func (g *generator) timed(n *ir.Timed) sql.Text {
	var indexes []sql.Text
	for _, edge := range n.Edges {
		index := "CREATE INDEX ON " + g.rows(n.Cells) + " (" + g.shape(n.Cells).name(edge.Key) + ");"
		if g.shape(n.Cells).index()[0].key != edge.Key && !slices.Contains(indexes, index) {
			indexes = append(indexes, index)
		}
	}
	present := g.timedBranch(n, g.rows(n.Cells)+" AS c, "+g.storedClock()+" AS clock (at)", "clock.at", "")
	return sql.Paragraphs(
		g.ownedSide(n.Cells, "The cells of "+origin(n.Cells)+", by what is compared with the time."),
		g.keep(sql.Lines(indexes...)),
		createView("The cells as of the stored clock.", g.rows(n), g.shape(n).cells(present)),
		g.timedApply(n))
}

func (g *generator) timedApply(n *ir.Timed) sql.Text {
	was, now := g.at(n, "_was"), g.at(n, "_now")
	var declare, flags, crossed []sql.Text
	if len(n.Readings) > 0 {
		read := func(in *scope) sql.Text {
			return rowText(sql.Map(n.Readings, func(r ir.Item) sql.Text { return in.expr(r.Expr) }))
		}
		declare = append(declare, "_all constant boolean := "+read(was)+" <> "+read(now))
		flags, crossed = append(flags, "_all"), append(crossed, "_all")
	}
	for i, edge := range n.Edges {
		flag, bounds := "_moved"+sql.Int(i+1), was.atom(edge.Bound)+", "+now.atom(edge.Bound)
		declare = append(declare, flag+" constant boolean := "+was.atom(edge.Bound)+" <> "+now.atom(edge.Bound))
		flags = append(flags, flag)
		crossed = append(crossed, "("+flag+" AND "+now.expr(edge.Key)+" BETWEEN least("+bounds+") AND greatest("+bounds+"))")
	}
	params := []sql.Text{"_was timestamptz", "_now timestamptz"}
	args := sql.Args{"cells": g.rows(n.Cells), "crossed": sql.Join(crossed, "\n  OR ")}
	var arrived, write sql.Text
	if moves(n.Cells) {
		params, flags = append(params, g.deltaParam(n.Cells)), append(flags, "cardinality("+delta(n.Cells)+") > 0")
		arrived, write = "UNION ALL\nSELECT c.*, _now, 1 FROM unnest("+delta(n.Cells)+") AS c", g.write(n.Cells)
	}
	args["arrived"] = arrived
	from := sql.Fill(`
(
  SELECT c.*, t._at, t._sign
  FROM {cells} AS c, (VALUES (_was, -1), (_now, 1)) AS t (_at, _sign)
  WHERE {crossed}
  {arrived}
) AS c`, args)
	return sql.Function{
		Comment: "Returns how the rows move as the clock goes from _was to _now and the cells change. " +
			"Of the cells that stay, it reads those that cross an edge" + sql.If(len(n.Readings) > 0, ", or all when a reading of the time changes") + ".",
		Name: g.object("apply", n.Label()), Params: params, Returns: g.rows(n) + "[]",
		// Only a plan that knows which edges have moved can use their indexes.
		Options: " SET plan_cache_mode = force_custom_plan",
		Declare: append(declare, "_moves "+g.rows(n)+"[]"),
		Body: sql.Fill(`
IF NOT ({flags}) THEN
  RETURN '{}';
END IF;
_moves := {moves};
{write}
RETURN _moves;`, sql.Args{
			"flags": sql.Join(flags, " OR "), "write": write,
			"moves": g.shape(n).array(g.rows(n), g.timedBranch(n, from, "c._at", "c._sign * ")),
		}),
	}.Text()
}
