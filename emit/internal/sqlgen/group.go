package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

const aboutTotals = "T: a cell for each group, with the partials of its aggregates."

// totals returns a relation with the groups of n under the alias t, and the
// condition for those that have rows. Without keys there is always exactly one.
func (g *generator) totals(n *ir.Group) (from sql.Text, where []sql.Text) {
	s := g.shape(n.Totals)
	if len(s.keys) > 0 {
		return g.rows(n.Totals) + " AS t", []sql.Text{"t._n > 0"}
	}
	items := []sql.Text{"coalesce(sum(_n), 0)::bigint AS _n"}
	for _, partial := range s.partials {
		items = append(items, "coalesce(sum("+s.name(partial)+"), 0)::"+typeName(partial.Result)+" AS "+s.name(partial))
	}
	return sql.Block(sql.Select{Items: items, From: g.rows(n.Totals)}.Text()) + " AS t", nil
}

// totalsScope sees a cell of T under the alias t.
func (g *generator) totalsScope(n *ir.Group) *scope {
	in := g.scope().see("t", g.shape(n.Totals))
	in.columns[n.Count] = "t._n"
	return in
}

// linearGroup returns the SQL of a group whose aggregates all follow from partials.
func (g *generator) linearGroup(n *ir.Group) sql.Text {
	totals, out, in := g.shape(n.Totals), g.shape(n), g.totalsScope(n)
	var items []sql.Text
	for _, key := range totals.keyColumns() {
		items = append(items, sql.As(in.expr(key), out.name(key)))
	}
	for _, item := range n.Finished {
		items = append(items, sql.As(in.value(item.Expr), out.name(item.Column)))
	}
	from, where := g.totals(n)
	rows := createView("A row for each group, with its aggregates finished.", g.rows(n),
		sql.Select{Items: append(items, "1::bigint AS _n"), From: from, Where: where}.Text())
	if !moves(n) {
		return sql.Paragraphs(g.side(n.Totals, aboutTotals), rows)
	}
	return sql.Paragraphs(g.side(n.Totals, aboutTotals), g.writeFunction(n.Totals, true), rows, g.linearApply(n, where))
}

func (g *generator) linearApply(n *ir.Group, where []sql.Text) sql.Text {
	s, in := g.shape(n.Totals), g.totalsScope(n)
	for _, key := range s.keyColumns() {
		in.columns[key] = "w." + s.name(key)
	}
	values := slices.Concat(s.of("w", s.keyColumns()), sql.Map(n.Finished, func(item ir.Item) sql.Text { return in.value(item.Expr) }))
	same := sql.Map(s.index(), func(e indexEntry) sql.Text {
		if e.key == nil {
			return "w." + e.name + " = d." + e.name
		}
		return sameGroup(e.key.Result, "w."+e.name, "d."+e.name)
	})
	query := sql.Select{
		Items: []sql.Text{"ROW" + sql.Parens(append(values, "t._sign")) + "::" + g.rows(n)},
		From: sql.Fill(`
unnest(_written) AS w
JOIN unnest({delta}) AS d ON {same}
CROSS JOIN LATERAL (VALUES
  {before},
  {after}
) AS t {names}`, sql.Args{
			"delta": delta(n.Totals), "same": sql.And(same),
			"before": sql.Parens(append([]sql.Text{"-1"}, sql.Map(s.sums(), func(sum sql.Text) sql.Text { return "w." + sum + " - d." + sum })...)),
			"after":  sql.Parens(append([]sql.Text{"1"}, qualify("w", s.sums())...)),
			"names":  sql.Parens(append([]sql.Text{"_sign"}, s.sums()...)),
		}),
		Where: where,
	}
	return sql.Function{
		Comment: "Writes T, and returns each touched group's old row negated and its new row. " +
			"Both come from the cell as written, under its lock.",
		Name: g.object("apply", n.Label()), Params: []sql.Text{g.deltaParam(n.Totals)}, Returns: g.rows(n) + "[]",
		Declare: []sql.Text{"_written " + g.rows(n.Totals) + "[]"},
		Body: sql.Lines(
			returnIfEmpty([]*ir.Side{n.Totals}, "'{}'"),
			"_written := "+g.object("write", n.Totals.Label())+"("+delta(n.Totals)+");",
			"RETURN ARRAY"+sql.Block(query.Text())+";"),
	}.Text()
}

// pooledGroup returns the SQL of a group that has aggregates which cannot be subtracted.
func (g *generator) pooledGroup(n *ir.Group) sql.Text {
	parts := []sql.Text{g.ownedSide(n.Totals, aboutTotals)}
	in := g.totalsScope(n)
	for _, item := range n.Finished {
		in.columns[item.Column] = in.value(item.Expr)
	}
	from, where := g.totals(n)
	if len(where) > 0 {
		where = append(g.inPartition(n.Totals, "t", n.Totals), where...)
	}
	for _, pool := range n.Pools {
		parts = append(parts, g.ownedSide(pool.Cells, "A count for each group and value, for aggregates that cannot be subtracted."))
		g.extremes(n, pool, in)
		if len(pool.Collected) > 0 {
			from += "\nCROSS JOIN LATERAL " + g.collected(n, pool, in)
		}
	}
	rows := sql.Select{Items: g.resultItems(n, in), From: from, Where: where}
	return sql.Paragraphs(append(parts, g.reevaluated(n, rows.Text()))...)
}

// extremes brings a pool's least and greatest values into sight. Each is one probe of its index.
func (g *generator) extremes(n *ir.Group, pool *ir.Pool, in *scope) {
	s := g.shape(pool.Cells)
	probe := func(direction sql.Text) sql.Text {
		order := sql.Map(s.index()[1:], func(e indexEntry) sql.Text { return "v." + e.name + direction })
		return sql.Block(sql.Select{
			Items: s.of("v", ir.Columns(pool.Cells.Sort[0].Expr)), From: g.rows(pool.Cells) + " AS v",
			Where: append(g.inPartition(pool.Cells, "v", n.Totals), "v._n > 0"), OrderBy: order, Limit: "LIMIT 1",
		}.Text())
	}
	if pool.Least != nil {
		in.columns[pool.Least] = probe("")
	}
	if pool.Greatest != nil {
		in.columns[pool.Greatest] = probe(" DESC")
	}
}

// collected returns the subquery that aggregates all of a group's cells in a pool, and brings its results into sight.
func (g *generator) collected(n *ir.Group, pool *ir.Pool, in *scope) sql.Text {
	alias, results := sql.Ident("_"+pool.Cells.Label()), g.shape(n)
	values := g.totalsScope(n).see("v", g.shape(pool.Cells))
	items := sql.Map(pool.Collected, func(call ir.Collected) sql.Text {
		in.columns[call.Column] = alias + "." + results.name(call.Column)
		return values.aggregate(call) + " AS " + results.name(call.Column)
	})
	return sql.Block(sql.Select{Items: items, From: g.copies(pool.Cells, n.Totals) + " AS v"}.Text()) + " AS " + alias
}
