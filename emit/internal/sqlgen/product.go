package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// operand is one side of a product.
type operand struct {
	*ir.Side
	shape *shape
	alias sql.Text
	// absent stands in for this side beside an unmatched cell of the other; nil if such cells are dropped.
	absent ir.Unmatched
	// counter is the column of J that counts this side's rows, if one does.
	counter sql.Text
}

// joiner writes the SQL of one product.
type joiner struct {
	*generator
	*ir.Product
	a, b operand
}

func (g *generator) joiner(p *ir.Product) joiner {
	return joiner{generator: g, Product: p,
		a: operand{p.A, g.shape(p.A), "a", p.NoA, sql.If(p.NoA != nil, "_owners")},
		b: operand{p.B, g.shape(p.B), "b", p.NoB, "_matches"},
	}
}

func (g *generator) product(p *ir.Product) sql.Text {
	j := g.joiner(p)
	return sql.Paragraphs(
		g.ownedSide(p.A, "P: the cells of "+origin(p.A)+", by join key."),
		g.ownedSide(p.B, "M: the cells of "+origin(p.B)+", by join key."),
		j.matchTable(), j.rowsView(), j.applyFunction())
}

func (j joiner) matches() sql.Text { return j.object(j.Label(), "matches") }

func (j joiner) joinKey(o operand) []*ir.Column { return o.shape.keyColumns()[:j.On] }

// keyNames returns the names of J's key, which are those of side a's.
func (j joiner) keyNames() []sql.Text { return sql.Map(j.joinKey(j.a), j.a.shape.name) }

func (j joiner) keyOf(o operand) []sql.Text { return o.shape.of(o.alias, j.joinKey(o)) }

func (j joiner) sameKey(left, right []sql.Text) []sql.Text {
	var conditions []sql.Text
	for i, key := range j.joinKey(j.a) {
		conditions = append(conditions, equal(key.Result, left[i], right[i]))
	}
	return conditions
}

// hasKey leaves out the cells with a NULL key, which only a preserved side keeps.
func (j joiner) hasKey(o, other operand) []sql.Text {
	if other.absent == nil {
		return nil
	}
	return sql.Map(j.joinKey(o), func(key *ir.Column) sql.Text { return present(key.Result, o.alias+"."+o.shape.name(key)) })
}

func (j joiner) on() sql.Text {
	in := j.scope().see("a", j.a.shape).see("b", j.b.shape)
	return sql.And(append(j.sameKey(j.keyOf(j.a), j.keyOf(j.b)), in.conditions(j.Residual)...))
}

func (j joiner) counters() []sql.Text {
	return slices.DeleteFunc([]sql.Text{j.b.counter, j.a.counter}, func(c sql.Text) bool { return c == "" })
}

// counts selects, per join key, how many rows of side o a relation holds, in the columns of J.
func (j joiner) counts(o, other operand, relation sql.Text) sql.Select {
	query := sql.Select{From: relation + " AS " + o.alias, Where: j.hasKey(o, other), GroupBy: j.keyOf(o)}
	for i, name := range j.keyNames() {
		query.Items = append(query.Items, sql.As(j.keyOf(o)[i], name))
	}
	for _, counter := range j.counters() {
		count := sql.Text("0")
		if counter == o.counter {
			count = "sum(" + o.alias + "._n)"
		}
		query.Items = append(query.Items, count+"::bigint AS "+counter)
	}
	return query
}

func (j joiner) matchTable() sql.Text {
	var columns []sql.Text
	for i, key := range j.joinKey(j.a) {
		columns = append(columns, j.keyNames()[i]+" "+columnType(key.Result.Bare()))
	}
	columns = append(columns, sql.Map(j.counters(), func(counter sql.Text) sql.Text { return counter + " bigint NOT NULL" })...)
	expected := j.counts(j.b, j.a, j.rows(j.B)).Text()
	if j.a.counter != "" {
		expected = sql.Select{
			Items:   append(j.keyNames(), "sum(_matches)::bigint AS _matches", "sum(_owners)::bigint AS _owners"),
			From:    sql.Block(sql.Lines(expected, "UNION ALL", j.counts(j.a, j.b, j.rows(j.A)).Text())) + " AS counted",
			GroupBy: j.keyNames(),
		}.Text()
	}
	j.keep(sql.Fill(`
{about}
CREATE TABLE {matches} {columns} WITH (fillfactor = 70);
CREATE UNIQUE INDEX ON {matches} {key};`, sql.Args{
		"about": sql.Comment("J: the number of rows of " + sql.Ident(j.B.Label()) +
			sql.If(j.a.counter != "", ", and of "+sql.Ident(j.A.Label())+",") +
			" for each join key. A key without a row has none. The row is also the key's lock."),
		"matches": j.matches(), "columns": sql.Block(sql.Join(columns, ",\n")), "key": sql.Parens(j.keyNames()),
	}))
	return createView("What "+sql.Ident(j.Label()+"_matches")+" should hold.", j.object(j.Label(), "expected"), expected)
}

// pairs returns the product's columns for a pair of cells, times weight. The cell of side missing, if any, is U.
func (j joiner) pairs(missing *ir.Side, weight sql.Text) branch {
	var b branch
	value := func(o operand, column *ir.Column, otherwise sql.Text) sql.Text {
		switch {
		case o.Side != missing && column == nil:
			return o.alias + "._n"
		case o.Side != missing:
			return o.alias + "." + o.shape.name(column)
		case column == nil:
			return ""
		case o.absent[column] != nil:
			return "(" + j.scope().value(o.absent[column]) + ")"
		}
		return otherwise
	}
	for _, key := range j.Keys {
		owner := j.a
		if _, ok := j.b.shape.names[key]; ok {
			owner = j.b
		}
		b.keys = append(b.keys, value(owner, key, "NULL::"+typeName(key.Result.Bare())))
	}
	for _, pair := range append([]ir.Pair{{}}, j.Partials...) {
		t := product(value(j.a, pair.A, "0"), value(j.b, pair.B, "0"), weight)
		t.nullable = (missing == j.A && j.NoA[pair.A] != nil) || (missing == j.B && j.NoB[pair.B] != nil)
		if slices.Contains(t.factors, "0") {
			t = product("0")
		}
		b.terms = append(b.terms, t)
	}
	return b
}

// matchCount is the number of rows of side o that match the cell of the other side in sight.
func (j joiner) matchCount(o operand) sql.Text {
	return "(SELECT coalesce(sum(" + o.alias + "._n), 0) FROM " + j.rows(o.Side) + " AS " + o.alias + " WHERE " + j.on() + ")"
}

// joined returns the branches for some cells of side x: with their matches, and with U where they have none.
func (j joiner) joined(x, y operand, cells sql.Text) []branch {
	matched := j.pairs(nil, "")
	matched.from = cells + " AS " + x.alias + "\nJOIN " + j.rows(y.Side) + " AS " + y.alias + " ON " + j.on()
	if y.absent == nil {
		return []branch{matched}
	}
	return []branch{matched, j.unmatched(x, y, cells)}
}

func (j joiner) unmatched(x, y operand, cells sql.Text) branch {
	b := j.pairs(y.Side, "")
	b.from = cells + " AS " + x.alias
	b.where = []sql.Text{j.matchCount(y) + " = 0"}
	if len(j.Residual) == 0 {
		counted := append(j.sameKey(qualify("j", j.keyNames()), j.keyOf(x)), "j."+y.counter+" <> 0")
		b.where[0] = "NOT EXISTS (SELECT FROM " + j.matches() + " AS j WHERE " + sql.And(counted) + ")"
	}
	return b
}

// flipped returns the branch for the cells of side y that the deltas of x, already
// written, have left without a match, or have given their first.
func (j joiner) flipped(x, y operand) branch {
	deltas := "unnest(" + delta(x.Side) + ")"
	now, moved := "j."+x.counter, "moved."+x.counter
	from := sql.Fill(`
{moved} AS moved
JOIN {matches} AS j ON {counted}
JOIN {cells} AS {y} ON {key}`, sql.Args{
		"moved": sql.Block(j.counts(x, y, deltas).Text()), "matches": j.matches(), "cells": j.rows(y.Side), "y": y.alias,
		"counted": sql.And(j.sameKey(qualify("j", j.keyNames()), qualify("moved", j.keyNames()))),
		"key":     sql.And(j.sameKey(j.keyOf(y), qualify("moved", j.keyNames()))),
	})
	if len(j.Residual) > 0 {
		now, moved = "j.n", "moved.n"
		from = sql.Fill(`
(
  SELECT {y}.ctid AS cell, sum({x}._n) AS n
  FROM {deltas} AS {x}
  JOIN {cells} AS {y} ON {on}
  GROUP BY 1
) AS moved
JOIN {cells} AS {y} ON {y}.ctid = moved.cell
CROSS JOIN LATERAL {count} AS j (n)`, sql.Args{
			"x": x.alias, "y": y.alias, "deltas": deltas, "cells": j.rows(y.Side), "on": j.on(), "count": j.matchCount(x),
		})
	}
	b := j.pairs(x.Side, "CASE "+now+" WHEN 0 THEN 1 ELSE -1 END")
	b.from, b.where = from, []sql.Text{moved + " <> 0", now + " IN (0, " + moved + ")"}
	return b
}

func (j joiner) rowsView() sql.Text {
	branches := j.joined(j.a, j.b, j.rows(j.A))
	if j.NoA != nil {
		branches = append(branches, j.unmatched(j.b, j.a, j.rows(j.B)))
	}
	return createView("P ⊗ M: each side's partials scaled by the other side's count."+
		sql.If(j.NoB != nil, " An unmatched cell meets U, the cell that a row of NULLs would make."),
		j.rows(j.Product), j.shape(j.Product).cells(branches...))
}

// half applies the deltas of side x against side y as it now stands.
func (j joiner) half(x, y operand) sql.Text {
	if !moves(x.Side) {
		return ""
	}
	branches := j.joined(x, y, "unnest("+delta(x.Side)+")")
	if x.absent != nil {
		branches = append(branches, j.flipped(x, y))
	}
	count := sql.If(x.counter != "", sql.Fill(`
INSERT INTO {matches} AS j
{counts}
HAVING sum({x}._n) <> 0
ON CONFLICT {key} DO UPDATE SET {counter} = j.{counter} + excluded.{counter};
_recounted := _recounted OR FOUND;`, sql.Args{
		"matches": j.matches(), "counts": j.counts(x, y, "unnest("+delta(x.Side)+")").Text(),
		"x": x.alias, "key": sql.Parens(j.keyNames()), "counter": x.counter,
	}))
	return sql.Fill(`
IF cardinality({delta}) > 0 THEN
  {write}
  {count}
  _from_{x} := {pairs};
END IF;`, sql.Args{
		"delta": delta(x.Side), "write": j.write(x.Side), "count": count, "x": x.alias,
		"pairs": j.shape(j.Product).array(j.rows(j.Product), branches...),
	})
}

// touchedKeys selects the join keys of a page's deltas.
func (j joiner) touchedKeys() sql.Text {
	var queries []sql.Text
	for _, sides := range [][2]operand{{j.a, j.b}, {j.b, j.a}} {
		if o := sides[0]; moves(o.Side) {
			queries = append(queries, sql.Select{
				Items: j.keyOf(o), From: "unnest(" + delta(o.Side) + ") AS " + o.alias, Where: j.hasKey(o, sides[1]),
			}.Text())
		}
	}
	return sql.Block(sql.Join(queries, "\nUNION ALL\n")) + " AS touched " + sql.Parens(j.keyNames())
}

func (j joiner) applyFunction() sql.Text {
	if !moves(j.Product) {
		return ""
	}
	s, rows, sides := j.shape(j.Product), j.rows(j.Product), moving(ir.Sides(j.Product))
	args := sql.Args{
		"matches": j.matches(), "touched": j.touchedKeys(), "key": sql.Parens(j.keyNames()), "order": sql.Commas(j.keyNames()),
		"zeros": sql.Commas(sql.Map(j.counters(), func(sql.Text) sql.Text { return "0" })),
		"same":  sql.And(j.sameKey(qualify("j", j.keyNames()), qualify("touched", j.keyNames()))),
		"empty": comparedToZero("=", qualify("j", j.counters())),
		"net":   s.array(rows, s.copyOf("unnest(_from_b || _from_a) AS d", "d", "")),
	}
	lock := sql.If(j.view.Concurrent, sql.Fill(`
IF _batch.concurrent THEN
  INSERT INTO {matches} AS j
  SELECT DISTINCT touched.*, {zeros} FROM {touched}
  ORDER BY {order}
  ON CONFLICT {key} DO UPDATE SET _matches = j._matches WHERE false;
END IF;`, args))
	collect := sql.Fill(`
IF _recounted AND _batch.kind <> 'clear' THEN
  DELETE FROM {matches} AS j
  USING {touched}
  WHERE {same} AND {empty};
END IF;`, args)
	return sql.Function{
		Comment: "Writes both sides and J, and returns how the product moves: P_old ⊗ ΔM, then ΔP ⊗ M_new. " +
			sql.If(j.view.Concurrent, "Beside other pages it first locks the J row of every key, and reads the other side only after that. ") +
			"Pairs that one half makes and the other takes back are dropped before anything is computed from them.",
		Name: j.object("apply", j.Label()), Params: append([]sql.Text{"_batch trellis.batch"}, sql.Map(sides, func(s *ir.Side) sql.Text { return j.deltaParam(s) })...),
		Returns: rows + "[]",
		Declare: []sql.Text{"_from_a " + rows + "[] := '{}'", "_from_b " + rows + "[] := '{}'", "_recounted boolean := _batch.concurrent"},
		Body: sql.Paragraphs(returnIfEmpty(sides, "'{}'"), lock, j.half(j.b, j.a), j.half(j.a, j.b), collect, sql.Fill(`
IF cardinality(_from_a) = 0 OR cardinality(_from_b) = 0 THEN
  RETURN _from_b || _from_a;
END IF;
RETURN {net};`, args)),
	}.Text()
}
