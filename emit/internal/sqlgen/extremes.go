package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// ends returns the shape of a node's results that, when it groups, keeps the ends of their values.
func (g *generator) ends(n *ir.Extremes) *shape {
	s := *g.shape(n)
	s.ends = map[*ir.Column]bool{}
	for _, end := range n.Ends {
		s.ends[end.Key] = end.Greatest
	}
	return &s
}

func (g *generator) extremes(n *ir.Extremes) sql.Text {
	all := g.shape(n.Rows).copyOf(g.rows(n.Rows)+" AS c", "c", "")
	return sql.Paragraphs(g.expected(n.Results, g.ends(n).cells(all)), g.writeFunction(n.Results), g.extremesDelta(n))
}

func (g *generator) extremesDelta(n *ir.Extremes) sql.Text {
	s, rows, partition := g.shape(n), g.rows(n), n.Results.Partition
	deltas := unnest(delta(n.Rows))
	touched := sql.Select{Distinct: len(partition) > 0, Items: s.of("d", partition), From: sql.If(len(partition) > 0, deltas+" AS d")}
	old := sql.Block(touched.Text()) + " AS p\nCROSS JOIN LATERAL " + g.cellSearch(n.Results, partition, s.of("p", partition), true).text() + " AS c"
	lost := sql.Map(n.Ends, func(end ir.End) sql.Text { return equal(end.Key.Result, "d."+s.name(end.Key), "c."+s.name(end.Key)) })
	stale := sql.And([]sql.Text{s.sameCell("d", "c", partition), "d._n < 0", "(" + sql.Join(lost, " OR ") + ")"})

	// The sums come from the old cells and the deltas. The values come from whatever is sure to be there afterwards.
	sums := func(from, known sql.Text) branch {
		b := s.copyOf(from+" AS c", "c", "")
		for i := range n.Ends {
			b.keys[len(partition)+i] = "CASE WHEN " + known + " THEN " + b.keys[len(partition)+i] + " END"
		}
		return b
	}
	zeros := slices.Repeat([]term{product("0")}, len(s.sums()))
	branches := []branch{s.copyOf("unnest(_kept) AS c", "c", ""), sums("unnest(_stale)", "false"), sums(deltas, "c._n > 0")}
	declare := []sql.Text{"_kept " + rows + "[]", "_stale " + rows + "[]"}
	var fetches []sql.Text
	for i, end := range n.Ends {
		first := "_first" + sql.Int(i+1)
		declare = append(declare, first+" "+g.rows(n.Rows)+"[]")
		fetches = append(fetches, first+" := "+g.find(end.Lookup, "unnest(_stale) AS c", func(key *ir.Column) sql.Text { return "c." + s.name(key) }, "1")+
			" || "+delta(n.Rows)+";")
		cells := g.shape(n.Rows).grouped([]branch{g.shape(n.Rows).copyOf(unnest(first)+" AS d", "d", "")})
		branches = append(branches, branch{keys: s.of("c", s.keyColumns()), terms: zeros, from: sql.Block(cells) + " AS c", where: []sql.Text{"c._n > 0"}})
	}
	after := s.copyOf(sql.Block(g.ends(n).grouped(branches))+" AS c", "c", "")
	return g.deltaFunction(n, "How the cells move. A cell is stale if a row with its least or greatest value goes; only then is the source read.", declare,
		sql.Fill(`
SELECT array_agg(_cell) FILTER (WHERE NOT _lost), array_agg(_cell) FILTER (WHERE _lost) INTO _kept, _stale
FROM (
  SELECT ROW(c.*)::{rows} AS _cell, bool_or(d._n IS NOT NULL) AS _lost
  FROM {old}
  LEFT JOIN {deltas} AS d ON {stale}
  GROUP BY 1
) AS old;`, sql.Args{"rows": rows, "old": old, "deltas": deltas, "stale": stale}),
		when("_stale IS NOT NULL", sql.Lines(fetches...)),
		"RETURN "+s.array(rows, after, s.copyOf("unnest(_kept || _stale) AS c", "c", "-"))+";").Text()
}
