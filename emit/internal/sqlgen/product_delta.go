package sqlgen

import (
	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

func (o operand) deltas() relation { return relation{text: unnest(delta(o.Side))} }

// before returns the cells of a side as they were, as far as the deltas can meet them.
func (j joiner) before(o operand) relation {
	if o.Lookup != nil {
		return relation{text: unnest(o.variable())}
	}
	return j.table(o)
}

func (j joiner) moveFunction() sql.Text {
	var declare, fetches []sql.Text
	// B comes first, as which cells of A a filtering product needs depends on it.
	for _, sides := range [][2]operand{{j.b, j.a}, {j.a, j.b}} {
		x, y := sides[0], sides[1]
		own, theirs := j.keysIn(x, x.deltas().text), j.keysIn(y, y.deltas().text)
		if x.witness != nil {
			declare = append(declare, x.witnesses()+" "+j.rows(x.Side)+"[]")
			fetches = append(fetches, x.witnesses()+" := "+j.meet(x, x.witness, own, theirs)+";")
		}
		if x.Lookup == nil {
			continue
		}
		var found sql.Text
		switch {
		case x.Lookup.Match == ir.MatchBetween:
			found = j.inBand(x, y)
		case j.filters() && x.Side == j.A && len(j.Residual) == 0:
			from, where, _ := j.flips(y)
			found = j.meet(x, x.Lookup, sql.Select{Items: qualify("moved", j.keyNames()), From: from, Where: where}.Text())
		default:
			found = j.meet(x, x.Lookup, theirs, sql.If(x.counted && x.witness == nil, own))
		}
		declare, fetches = append(declare, x.variable()+" "+j.rows(x.Side)+"[]"), append(fetches, x.variable()+" := "+found+";")
	}

	var branches []branch
	comment := sql.Text("How the product moves: P ⊗ ΔM + ΔP ⊗ M + ΔP ⊗ ΔM")
	if j.filters() {
		comment = "How the product moves: by ΔP"
	} else {
		branches = []branch{
			j.matched(j.b, j.a, j.b.deltas(), j.before(j.a)),
			j.matched(j.a, j.b, j.a.deltas(), j.before(j.b)),
			j.matched(j.a, j.b, j.a.deltas(), j.b.deltas()),
		}
	}
	if j.b.counted {
		comment += ", and by the cells that gain their first match or lose their last"
		branches = append(branches, j.unmatched(j.a, j.b)...)
	}
	if j.a.counted {
		branches = append(branches, j.unmatched(j.b, j.a)...)
	}
	return j.deltaFunction(j.Product, comment+". Pairs that come and go again are dropped before anything is computed from them.", declare,
		sql.Lines(fetches...), "RETURN "+boundedArray(j.shape(j.Product).each(j.rows(j.Product), branches...))+";").Text()
}

// witnesses names the array of cells that tell whether a key of this side has any.
func (o operand) witnesses() sql.Text { return "_first_" + o.alias }

// inBand returns the cells of x for which the deltas of y can make a difference. Those beyond
// all the bounds pass for every delta, and so drop out where the deltas add up to nothing.
func (j joiner) inBand(x, y operand) sql.Text {
	bound := j.scope().see(y.alias, y.shape).value(j.Band.Bound)
	low, high := "min("+bound+")", "max("+bound+")"
	open := &high
	if !j.Band.Above {
		open = &low
	}
	if *open = "CASE WHEN sum(" + y.alias + "._n) = 0 THEN " + *open + " END"; !j.Band.Cancels {
		*open = "NULL::" + typeName(j.Band.Bound.Type().Bare())
	}
	return sql.Block(sql.Select{
		Items: []sql.Text{j.call(x.Lookup, bounds(x.Lookup, j.Band.Bound.Type(), low, high)...)},
		From:  y.deltas().text + " AS " + y.alias, Where: []sql.Text{"(" + bound + ") IS NOT NULL"}, Limit: "HAVING count(*) > 0",
	}.Text())
}

// totals selects how many rows of a side a relation has for each join key, as n.
func (j joiner) totals(o operand, cells sql.Text) sql.Text {
	query := sql.Select{From: cells + " AS " + o.alias, GroupBy: j.keyOf(o)}
	for i, name := range j.keyNames() {
		query.Items = append(query.Items, sql.As(j.keyOf(o)[i], name))
	}
	query.Items = append(query.Items, "sum("+o.alias+"._n) AS _n")
	return sql.Block(query.Text())
}

// had returns the join to how many rows side y had for a key, and that number. It may stop counting above by.
func (j joiner) had(y operand, key []sql.Text, by sql.Text) (join, count sql.Text) {
	same := sql.And(j.sameKey(qualify("had", j.keyNames()), key))
	switch {
	case j.view.Concurrent:
		return "LEFT JOIN " + j.matchTable() + " AS had ON " + sql.And(j.searchKey(qualify("had", j.keyNames()), key)), "coalesce(had." + y.counter + ", 0)"
	case y.witness != nil:
		return "LEFT JOIN " + j.totals(y, unnest(y.witnesses())) + " AS had ON " + same, "coalesce(had._n, 0)"
	case y.Lookup != nil:
		return "LEFT JOIN " + j.totals(y, j.before(y).text) + " AS had ON " + same, "coalesce(had._n, 0)"
	}
	first := sql.Select{
		Items: []sql.Text{y.alias + "._n"}, From: j.rows(y.Side) + " AS " + y.alias,
		Where: j.searchKey(j.keyOf(y), key), Limit: "LIMIT abs(" + by + ") + 1",
	}
	return "CROSS JOIN LATERAL (SELECT sum(_n) AS _n FROM " + sql.Block(first.Text()) + " AS found) AS had", "coalesce(had._n, 0)"
}

// flips returns the join keys, as moved, for which the deltas of y bring the first row or take the last.
func (j joiner) flips(y operand) (from sql.Text, where []sql.Text, count sql.Text) {
	join, count := j.had(y, qualify("moved", j.keyNames()), "moved._n")
	return j.totals(y, y.deltas().text) + " AS moved\n" + join, []sql.Text{"moved._n <> 0", count + " IN (0, -moved._n)"}, count
}

// unmatched returns how the cells of x move that have no match in y, or for a semi join those that have one.
func (j joiner) unmatched(x, y operand) []branch {
	test, gain, loss := sql.Text(" = 0"), sql.Text("1"), sql.Text("-1")
	if j.Semi {
		test, gain, loss = " <> 0", loss, gain
	}
	if len(j.Residual) > 0 {
		return []branch{j.unmatchedByCell(x, y, test)}
	}
	join, count := j.had(y, j.keyOf(x), "coalesce(moved._n, 0)")
	arrived := j.alone(x, y, x.deltas(), "", count+" + coalesce(moved._n, 0)"+test)
	arrived.from += "\nLEFT JOIN " + j.totals(y, y.deltas().text) + " AS moved ON " +
		sql.And(j.sameKey(qualify("moved", j.keyNames()), j.keyOf(x))) + "\n" + join

	from, where, count := j.flips(y)
	flipped := j.alone(x, y, j.before(x), "CASE "+count+" WHEN 0 THEN "+loss+" ELSE "+gain+" END", where...)
	flipped.from = from + "\nJOIN " + flipped.from + " ON " + sql.And(j.searchKey(j.keyOf(x), qualify("moved", j.keyNames())))
	return []branch{arrived, flipped}
}

// unmatchedByCell is unmatched where cells of one key can have different matches, so that each needs its own count.
func (j joiner) unmatchedByCell(x, y operand, test sql.Text) branch {
	count := func(cells relation) sql.Text {
		return sql.Block(sql.Select{
			Items: []sql.Text{x.alias + "._cell", "sum(" + y.alias + "._n) AS _n"}, GroupBy: []sql.Text{"1"},
			From: "_reached AS " + x.alias + "\nJOIN " + cells.text + " AS " + y.alias + " ON " + j.on(cells),
		}.Text())
	}
	cells := sql.Block(sql.Fill(`
WITH _reached AS (
  SELECT row_number() OVER () AS _cell, * FROM (
    SELECT false AS _old, * FROM {deltas}
    UNION ALL SELECT true, * FROM {before} AS {x} WHERE {meets}
  ) AS c)
SELECT _reached.*, (coalesce(had._n, 0) + coalesce(moved._n, 0){test})::integer - (_old AND coalesce(had._n, 0){test})::integer AS _weight
FROM _reached
LEFT JOIN {had} AS had USING (_cell)
LEFT JOIN {moved} AS moved USING (_cell)`, sql.Args{
		"deltas": x.deltas().text, "before": j.before(x).text, "x": x.alias, "meets": j.hasMatch(y, relation{text: y.deltas().text, searched: j.before(x).searched}), "test": test,
		"had": count(j.before(y)), "moved": count(y.deltas()),
	}))
	return j.alone(x, y, relation{text: cells}, x.alias+"._weight", x.alias+"._weight <> 0")
}
