package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// J has a row for each join key. Only a view whose pages run side by side has it: the row is the
// key's lock, and its count says whether the key has a match even while cells are below zero.

func (j joiner) matchTable() sql.Text { return j.object(j.Label(), "matches") }

func (j joiner) index() sql.Text {
	return sql.Parens(sql.Map(j.joinKey(j.a), func(key *ir.Column) sql.Text { return indexed(key.Result, j.a.shape.name(key)) }))
}

// hasKey leaves out the cells with a NULL key, which only a preserved side keeps.
func (j joiner) hasKey(o, other operand) []sql.Text {
	if !other.counted || j.Semi {
		return nil
	}
	return sql.Map(j.joinKey(o), func(key *ir.Column) sql.Text { return present(key.Result, o.alias+"."+o.shape.name(key)) })
}

func (j joiner) counters() []sql.Text {
	return slices.DeleteFunc([]sql.Text{j.b.counter, j.a.counter}, func(c sql.Text) bool { return c == "" })
}

// counts selects, per join key, how many rows of side o a relation holds, in the columns of J.
func (j joiner) counts(o, other operand, cells sql.Text) sql.Select {
	query := sql.Select{From: cells + " AS " + o.alias, Where: j.hasKey(o, other), GroupBy: j.keyOf(o)}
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

func (j joiner) hiddenTable() hiddenTable {
	table := hiddenTable{label: j.Label(), suffix: "matches", index: j.keyNames(), identity: j.a.shape.plainNames(j.joinKey(j.a))}
	var columns []sql.Text
	for i, key := range j.joinKey(j.a) {
		columns = append(columns, j.keyNames()[i]+" "+columnType(key.Result.Bare()))
	}
	for _, counter := range j.counters() {
		columns, table.partials = append(columns, counter+" bigint NOT NULL"), append(table.partials, string(counter))
	}
	table.create = sql.Fill(`
{about}
CREATE TABLE {matches} {columns} WITH (fillfactor = 70);
CREATE UNIQUE INDEX ON {matches} {key} NULLS NOT DISTINCT;`, sql.Args{
		"about": sql.Comment("J: the number of rows of " + sql.Ident(j.B.Label()) +
			sql.If(j.a.counter != "", ", and of "+sql.Ident(j.A.Label())+",") +
			" for each join key. A key without a row has none. The row is also the key's lock."),
		"matches": j.matchTable(), "columns": sql.Block(sql.Join(columns, ",\n")), "key": j.index(),
	})
	return table
}

// matchObjects returns what J should hold, and the function that writes it.
func (j joiner) matchObjects() sql.Text {
	if !j.view.Concurrent {
		return ""
	}
	expected := j.counts(j.b, j.a, j.rows(j.B)).Text()
	if j.a.counter != "" {
		expected = sql.Select{
			Items:   append(j.keyNames(), "sum(_matches)::bigint AS _matches", "sum(_owners)::bigint AS _owners"),
			From:    sql.Block(sql.Lines(expected, "UNION ALL", j.counts(j.a, j.b, j.rows(j.A)).Text())) + " AS counted",
			GroupBy: j.keyNames(),
		}.Text()
	}
	write := sql.Function{
		Comment: "Adds the deltas to J, and deletes the rows that count nothing. After a truncate, housekeeping does that.",
		Name:    j.object("count", j.Label()), Params: []sql.Text{batchParam, j.deltaParam(j.A), j.deltaParam(j.B)}, Returns: "void",
		Declare: []sql.Text{"_recounted boolean := _batch.concurrent"},
		Body: sql.Lines(returnIfEmpty(ir.Sides(j.Product), ""), j.recount(j.b, j.a), j.recount(j.a, j.b), when("_recounted AND _batch.cleared IS NULL", sql.Fill(`
DELETE FROM {matches} AS j
USING {touched}
WHERE {same} AND {empty};`, sql.Args{
			"matches": j.matchTable(), "touched": j.touchedKeys(), "empty": comparedToZero("=", qualify("j", j.counters())),
			"same": sql.And(j.searchKey(qualify("j", j.keyNames()), qualify("touched", j.keyNames()))),
		}))),
	}
	return sql.Paragraphs(createView("What "+sql.Ident(j.Label()+"_matches")+" should hold.", j.object(j.Label(), "expected"), expected), write.Text())
}

func (j joiner) recount(x, y operand) sql.Text {
	return sql.If(x.counter != "", when("cardinality("+delta(x.Side)+") > 0", sql.Fill(`
INSERT INTO {matches} AS j
{counts}
HAVING sum({x}._n) <> 0
ON CONFLICT {key} DO UPDATE SET {counter} = j.{counter} + excluded.{counter};
_recounted := _recounted OR FOUND;`, sql.Args{
		"matches": j.matchTable(), "counts": j.counts(x, y, x.deltas().text).Text(),
		"x": x.alias, "key": j.index(), "counter": x.counter,
	})))
}

// touchedKeys selects the join keys of a page's deltas.
func (j joiner) touchedKeys() sql.Text {
	keys := func(o, other operand) sql.Text {
		return oneLine(sql.Select{Items: j.keyOf(o), From: o.deltas().text + " AS " + o.alias, Where: j.hasKey(o, other)})
	}
	return sql.Block(keys(j.a, j.b)+"\nUNION ALL "+keys(j.b, j.a)) + " AS touched " + sql.Parens(j.keyNames())
}

// lock returns the statement that locks the J row of every key that a page touches, and makes those that are missing.
func (j joiner) lock() sql.Text {
	return sql.Fill(`
INSERT INTO {matches} AS j
SELECT DISTINCT touched.*, {zeros} FROM {touched}
ORDER BY {order}
ON CONFLICT {key} DO UPDATE SET _matches = j._matches WHERE false;`, sql.Args{
		"matches": j.matchTable(), "touched": j.touchedKeys(), "key": j.index(), "order": sql.Commas(j.keyNames()),
		"zeros": sql.Commas(sql.Map(j.counters(), func(sql.Text) sql.Text { return "0" })),
	})
}

// byCounts returns every row of the product, where a cell has a match only if the counts of its partners do not add up to zero.
func (j joiner) byCounts() []branch {
	var branches []branch
	if !j.filters() {
		branches = append(branches, j.matched(j.a, j.b, j.applied(j.A), j.applied(j.B)))
	}
	for _, sides := range [][2]operand{{j.a, j.b}, {j.b, j.a}} {
		x, y := sides[0], sides[1]
		if !y.counted {
			continue
		}
		counted := append(j.sameKey(qualify("j", j.keyNames()), j.keyOf(x)), "j."+y.counter+" <> 0")
		matched := "EXISTS (SELECT FROM " + j.matchTable() + " AS j WHERE " + sql.And(counted) + ")"
		if len(j.Residual) > 0 {
			matched = "(SELECT coalesce(sum(" + y.alias + "._n), 0) FROM " + j.rows(y.Side) + " AS " + y.alias + " WHERE " + j.on(j.table(y)) + ") <> 0"
		}
		branches = append(branches, j.alone(x, y, j.applied(x.Side), "", sql.If(!j.Semi, "NOT ")+matched))
	}
	return branches
}
