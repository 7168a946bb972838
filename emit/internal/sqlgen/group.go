package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// groups returns a relation with the cells of T under the alias t, and the
// condition for those that have rows. Without keys there is always exactly one.
func (g *generator) groups(n *ir.Group, cells relation) (from sql.Text, where []sql.Text) {
	s := g.shape(n.Totals)
	if len(n.Spelled) > 0 {
		return g.mergedSpellings(n, cells) + " AS t", []sql.Text{"t._place = 1", "t._n > 0"}
	}
	if len(s.keys) > 0 {
		return cells.text + " AS t", []sql.Text{"t._n > 0"}
	}
	items := []sql.Text{"coalesce(sum(t._n), 0)::bigint AS _n"}
	for _, partial := range s.partials {
		items = append(items, "coalesce(sum(t."+s.name(partial)+"), 0)::"+typeName(partial.Result)+" AS "+s.name(partial))
	}
	return sql.Block(sql.Select{Items: items, From: cells.text + " AS t"}.Text()) + " AS t", nil
}

// mergedSpellings gives each cell of T the sums of its whole group, and its _place there.
// The first stands for the group in all keys, as a mix of several cells' spellings may be no row's.
func (g *generator) mergedSpellings(n *ir.Group, cells relation) sql.Text {
	s := g.shape(n.Totals)
	equal := s.of("c", s.keysWhere(func(key ir.Key) bool { return key.Result.Sortable }))
	exact := s.keysWhere(func(key ir.Key) bool {
		return !key.Indexed && !key.Result.EqualMeansIdentical() && !slices.Contains(n.Spelled, key.Column)
	})
	if len(exact) > 0 {
		equal = append(equal, rowText(s.of("c", exact)))
	}
	items := append(s.of("c", s.keyColumns()), "row_number() OVER spellings AS _place", "(sum(c._n) OVER spellings)::bigint AS _n")
	for _, partial := range s.partials {
		items = append(items, "(sum(c."+s.name(partial)+") OVER spellings)::"+typeName(partial.Result)+" AS "+s.name(partial))
	}
	count := sql.Text("_n")
	if n.SpelledBy != nil {
		count = s.name(n.SpelledBy)
	}
	// OFFSET 0 keeps the planner from testing a condition on a key below the window, where it would drop some spellings.
	return sql.Block(sql.Lines(sql.Select{Items: items, From: cells.text + " AS c"}.Text(), sql.Fill(`
WINDOW spellings AS (
  PARTITION BY {equal} ORDER BY c.{count} <= 0, {spelling} COLLATE "C"
  ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
OFFSET 0`, sql.Args{"equal": sql.Commas(equal), "count": count, "spelling": rowText(s.of("c", n.Spelled))})))
}

// totalsScope sees a cell of T under the alias t.
func (g *generator) totalsScope(n *ir.Group) *scope {
	in := g.scope().see("t", g.shape(n.Totals))
	in.columns[n.Count] = "t._n"
	return in
}

func finished(n *ir.Group, in *scope) []sql.Text {
	return sql.Map(n.Finished, func(item ir.Item) sql.Text { return in.value(item.Expr) })
}

// groupBranch gives a row for each group, where all aggregates follow from partials.
func (g *generator) groupBranch(n *ir.Group, cells relation) branch {
	s := g.shape(n.Totals)
	b := branch{keys: append(s.of("t", s.keyColumns()), finished(n, g.totalsScope(n))...), terms: []term{{}}}
	b.from, b.where = g.groups(n, cells)
	return b
}

func (g *generator) linearGroup(n *ir.Group) sql.Text {
	all := g.groupBranch(n, g.applied(n.Totals))
	all.terms[0] = product("1::bigint")
	return sql.Paragraphs(createView("A row for each group, with its aggregates finished.", g.rows(n), g.shape(n).flat(all)), g.linearDelta(n))
}

func (g *generator) linearDelta(n *ir.Group) sql.Text {
	s, in, deltas := g.shape(n.Totals), g.totalsScope(n), unnest(delta(n.Totals))+" AS d"
	var declare []sql.Text
	var fetch, old sql.Text
	if lookup := n.Totals.Lookup; lookup != nil {
		declare = []sql.Text{"_cells " + g.rows(n.Totals) + "[]"}
		fetch = "_cells := " + g.find(lookup, deltas, func(key *ir.Column) sql.Text { return "d." + s.name(key) }) + ";"
		old = "unnest(_cells) AS c ON " + s.sameCell("c", "d", s.keyColumns())
	} else {
		old = "LATERAL " + g.sameCellSearch(n.Totals).text() + " AS c ON true"
	}
	var keys []sql.Text
	for _, key := range s.keys {
		in.columns[key.Column] = "d." + s.name(key.Column)
		if key.Indexed && !key.Result.EqualMeansIdentical() {
			// A cell keeps the spelling that it was made with.
			in.columns[key.Column] = "coalesce(c." + s.name(key.Column) + ", d." + s.name(key.Column) + ")"
		}
		keys = append(keys, in.columns[key.Column])
	}
	_, where := g.groups(n, relation{})
	sums := sql.Map(s.sums(), func(sum sql.Text) sql.Text { return "coalesce(c." + sum + ", 0) + d." + sum + " * side._new AS " + sum })
	query := sql.Select{
		Items: []sql.Text{"ROW" + sql.Parens(slices.Concat(keys, finished(n, in), []sql.Text{"side._sign"})) + "::" + g.rows(n)},
		From: sql.Fill(`
{deltas}
LEFT JOIN {old}
CROSS JOIN (VALUES (-1, 0), (1, 1)) AS side (_sign, _new)
CROSS JOIN LATERAL (SELECT{sums}) AS t`, sql.Args{"deltas": deltas, "old": old, "sums": sql.List(sums)}),
		Where: where,
	}
	return g.deltaFunction(n, "Each touched group's old row negated, and its new row.", declare, fetch, "RETURN ARRAY"+sql.Block(query.Text())+";").Text()
}

// lockTotals returns the statement that locks the cells of T that a page touches, and makes those that are missing.
func (g *generator) lockTotals(n *ir.Group) sql.Text {
	s := g.shape(n.Totals)
	items := slices.Concat(
		s.of("d", s.keyColumns()),
		sql.Map(s.sums(), func(sql.Text) sql.Text { return "0" }),
		sql.Map(s.derivedColumns(""), func(d derived) sql.Text { return "d." + d.name }))
	return g.upsert(n.Totals, items) + " _n = c._n WHERE false;"
}
