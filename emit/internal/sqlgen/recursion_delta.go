package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// Counts alone cannot take rows out of a recursion: on a cycle the rows would go on supporting one another. So a page
// doubts every row that loses a derivation, and every row derived from one in doubt, and takes back all that those gave.
// A row that is still derived after that does not depend on them, and the recursion starts again from there.
// Thus the step only ever sees rows that the query gave before the page or gives after it.

// stepFunction returns the function that takes one step from some rows.
func (r recurser) stepFunction() sql.Text {
	rows := r.rows(r.Recursion)
	f := sql.Function{
		Comment: "What the step of " + sql.Ident(r.Label()) + " derives from some rows.",
		Name:    r.object("step", r.Label()), Params: []sql.Text{batchParam, "_from " + rows + "[]"}, Returns: rows + "[]", Options: " STABLE",
	}
	statements := []sql.Text{when("cardinality(_from) = 0", "RETURN '{}';"), "PERFORM trellis.mind_fan_out(cardinality(_from));"}
	for _, hop := range r.Joins() {
		side, s := hop.Cells, r.shape(hop.Cells)
		f.Params, f.Declare = append(f.Params, r.deltaParam(side)+" DEFAULT '{}'"), append(f.Declare, after(side)+" "+r.rows(side)+"[] := "+delta(side))
		found := r.find(hop.Forward, "unnest(_from) AS p", func(key *ir.Column) sql.Text {
			return r.scope().see("p", r.row).value(hop.Key[slices.Index(s.keyColumns(), key)])
		})
		statements = append(statements, when("_only IS DISTINCT FROM "+sql.Literal(side.Label()), sql.Lines(
			after(side)+" := "+found+";",
			when("cardinality("+delta(side)+") > 0",
				after(side)+" := "+s.array(r.rows(side), s.copyOf(unnest(after(side)+" || "+delta(side))+" AS d", "d", ""))+";"))))
	}
	if len(r.Joins()) > 0 {
		f.Comment += " They meet the cells as they were, plus any deltas given. Of the side that _only names they meet just the deltas."
		f.Params = append(f.Params, "_only text DEFAULT NULL")
	}
	next := r.derived("unnest(_from)", func(side *ir.Side) relation { return relation{text: unnest(after(side))} })
	f.Body = sql.Lines(append(statements, "RETURN "+boundedArray(r.row.each(r.rows(r.Recursion), next))+";")...)
	return f.Text()
}

// step returns a call of stepFunction.
func (r recurser) step(from sql.Text, deltas ...sql.Text) sql.Text {
	return r.object("step", r.Label()) + sql.Parens(append([]sql.Text{"_batch", from}, deltas...))
}

// newStep takes the step over the cells as the page leaves them.
func (r recurser) newStep(from sql.Text) sql.Text {
	return r.step(from, sql.Map(r.Joins(), func(hop ir.Hop) sql.Text { return delta(hop.Cells) })...)
}

// stepOver takes the step from the touched rows with these cells in place of all that a hop has.
func (r recurser) stepOver(hop ir.Hop, cells sql.Text) sql.Text {
	return r.step("_touched", delta(hop.Cells)+" => "+cells, "_only => "+sql.Literal(hop.Cells.Label()))
}

func (r recurser) in(array, sign sql.Text) branch {
	return r.row.copyOf(unnest(array)+" AS d", "d", sign)
}

func (r recurser) sum(branches ...branch) sql.Text {
	return r.row.array(r.rows(r.Recursion), branches...)
}

// same is the condition that the rows o and d are one cell.
func (r recurser) same() sql.Text {
	return sql.And(sql.Map(r.row.index(), func(entry indexEntry) sql.Text {
		if entry.key == nil {
			return "o." + entry.name + " = d." + entry.name
		}
		return sameGroup(entry.key.Result, "o."+entry.name, "d."+entry.name)
	}))
}

func (r recurser) notAmong(array sql.Text) sql.Text {
	return "NOT EXISTS (SELECT FROM " + unnest(array) + " AS o WHERE " + r.same() + ")"
}

// pick returns an array of the rows with some alias.
func (r recurser) pick(alias, from sql.Text, where ...sql.Text) sql.Text {
	return "ARRAY" + sql.Block(sql.Select{Items: []sql.Text{"ROW(" + alias + ".*)::" + r.rows(r.Recursion)}, From: from, Where: where}.Text())
}

// stored returns the cells that the table has for the rows d of an array.
func (r recurser) stored(array sql.Text, where ...sql.Text) sql.Text {
	found := r.sameCellSearch(r.Results)
	found.Limit = "OFFSET 0"
	return r.pick("c", unnest(array)+" AS d\nCROSS JOIN LATERAL "+found.text()+" AS c", where...)
}

// touched returns the statements that find the rows which the deltas of the hops can meet.
func (r recurser) touched() sql.Text {
	found := sql.Map(r.Joins(), func(hop ir.Hop) sql.Text {
		s := r.shape(hop.Cells)
		return r.find(hop.Back, unnest(delta(hop.Cells))+" AS d", func(key *ir.Column) sql.Text {
			return "d." + s.name(s.keys[slices.IndexFunc(hop.Key, func(e ir.Expr) bool { return ir.Plain(e) == key })].Column)
		})
	})
	if len(found) == 0 {
		return ""
	}
	return sql.Lines("_touched := _touched || "+sql.Join(found, " || ")+";",
		sql.If(len(found) > 1, "_touched := "+r.stored(r.sum(r.in("_touched", "")))+";  -- each once"))
}

// losses returns the rows that may lose a derivation to the deltas themselves. All counts are negative, so that none cancel.
func (r recurser) losses() sql.Text {
	seed := r.seeded(unnest(delta(r.Seed)))
	seed.where = []sql.Text{"s._n < 0"}
	branches := []branch{seed}
	var outer []sql.Text
	for _, hop := range r.Joins() {
		if hop.Kind != ir.HopInner {
			outer = append(outer, "cardinality("+delta(hop.Cells)+") > 0")
			continue
		}
		gone := "ARRAY(SELECT ROW(c.*)::" + r.rows(hop.Cells) + " FROM " + unnest(delta(hop.Cells)) + " AS c WHERE c._n < 0)"
		branches = append(branches, r.in(r.stepOver(hop, gone), ""))
	}
	if outer != nil {
		// Here a cell that comes can take a derivation away too.
		all := r.in(r.step("_touched"), "-")
		all.where = []sql.Text{"(" + sql.Join(outer, " OR ") + ")"}
		branches = append(branches, all)
	}
	return r.sum(branches...)
}

// rejoined returns the statements that find how the derivations from the touched rows move.
// If just one inner hop has deltas, those are all that the rows need to meet.
func (r recurser) rejoined() sql.Text {
	joins := r.Joins()
	if len(joins) == 0 {
		return ""
	}
	statement := "_moves := " + r.sum(r.in(r.newStep("_touched"), ""), r.in(r.step("_touched"), "-")) + ";"
	var cases []sql.Text
	for _, hop := range joins {
		if hop.Kind != ir.HopInner {
			continue
		}
		alone := "_moves := " + r.stepOver(hop, delta(hop.Cells)) + ";"
		if len(joins) == 1 {
			statement = alone
			break
		}
		still := sql.Map(joins, func(other ir.Hop) sql.Text {
			return sql.If(other.Cells != hop.Cells, "cardinality("+delta(other.Cells)+") = 0")
		})
		cases = append(cases, sql.If(cases != nil, "ELS")+"IF "+sql.And(still)+" THEN", sql.Indent(alone))
	}
	if cases != nil {
		statement = sql.Lines(append(cases, "ELSE", sql.Indent(statement), "END IF;")...)
	}
	return sql.Lines("_touched := "+r.pick("d", "unnest(_touched) AS d", r.notAmong("_doubted"))+";", statement)
}

// roundBytes is what the statements of one round cost, in the bytes of trellis.budget.
const roundBytes = 1000

// charge returns the statements that end a page whose rounds cost more than a build. Beside the
// new rows a round goes through all that it has kept. Only a build that applies rows as changes gets as far as the limit.
func (r recurser) charge(kept ...sql.Text) sql.Text {
	counts := sql.Map(append(kept, sql.Map(r.Joins(), func(hop ir.Hop) sql.Text { return delta(hop.Cells) })...),
		func(array sql.Text) sql.Text { return "cardinality(" + array + ")" })
	return sql.Fill(`
_spent := _spent + {round} + {kept}
  + (SELECT coalesce(sum(pg_column_size(d.*) + d._n), 0) FROM unnest(_front) AS d);
PERFORM trellis.affords(_batch, _spent, (SELECT trellis.budget(_batch)));`, sql.Args{"round": sql.Int(roundBytes), "kept": sql.Join(counts, " + ")})
}

func (r recurser) moveFunction() sql.Text {
	empty := func(name sql.Text) sql.Text { return name + " " + r.rows(r.Recursion) + "[] := '{}'" }
	declare := []sql.Text{
		sql.If(len(r.Joins()) > 0, empty("_touched")), empty("_front"), empty("_doubted"), empty("_lost"), empty("_moves"),
		sql.If(r.Distinct, empty("_followed")), "_spent bigint := 0", sql.If(!r.Distinct, "_depth integer := 0"),
	}
	var unseen sql.Text
	kept := []sql.Text{"_moves"}
	if r.Distinct {
		// A stored row that was never in doubt has given what it gives.
		unseen = "_front := " + r.pick("d", "unnest(_front) AS d\nLEFT JOIN unnest(_doubted) AS o ON "+r.same(), r.notAmong("_followed"),
			"(o._n IS NOT NULL OR NOT EXISTS "+r.sameCellSearch(r.Results).text()+")") + ";"
		kept = append(kept, "_doubted", "_followed")
	}
	return r.deltaFunction(r.Recursion, "How the recursion's rows move. It takes back all that follows from a row which loses a derivation, "+
		"since rows on a cycle derive one another, and then goes on from those that still have one and those that are new.", declare,
		sql.Fill(`
{touched}
_front := {losses};
LOOP
  PERFORM trellis.mind_fan_out(cardinality(_front) + cardinality(_doubted));
  _front := {undoubted};
  EXIT WHEN cardinality(_front) = 0;
  _doubted := _doubted || _front;
  _front := {oldStep};
  _lost := _lost || _front;
  {chargeDoubts}
END LOOP;
{rejoined}
_moves := {moves};
_front := {left};
LOOP
  PERFORM trellis.mind_fan_out(cardinality(_front) + cardinality(_moves));
  {unseen}
  EXIT WHEN cardinality(_front) = 0;
  {follow}
  _front := {newStep};
  _moves := _moves || _front;
  {deepen}
  {chargeGains}
  PERFORM {within};
END LOOP;
RETURN {result};`, sql.Args{
			"touched": r.touched(), "losses": r.losses(), "undoubted": r.stored("_front", r.notAmong("_doubted")),
			"oldStep": r.step("_front"), "chargeDoubts": r.charge("_doubted"), "rejoined": r.rejoined(),
			"moves": r.sum(r.in("_moves", ""), r.in("_lost", "-"), r.seeded(unnest(delta(r.Seed)))),
			"left":  r.sum(r.in("_doubted || _moves", "")), "unseen": unseen, "follow": sql.If(r.Distinct, "_followed := _followed || _front;"),
			"newStep": r.newStep("_front"), "chargeGains": r.charge(kept...), "result": r.sum(r.in("_moves", "")),
			"within": sql.And([]sql.Text{
				sql.If(!r.Distinct, r.within("levels", "_depth - 1", maxRecursionLevels)), r.within("megabytes", "_spent / 1000000", maxRecursionMegabytes),
			}),
			"deepen": sql.If(!r.Distinct, "_depth := _depth + 1;"),
		})).Text()
}
