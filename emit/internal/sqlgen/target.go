package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// targetWriter writes the SQL of the target.
type targetWriter struct {
	*generator
	ir.Target
	// row is the shape of the target's changes; columns are its keys, parallel to Target.Columns.
	row     *shape
	columns []*ir.Column
}

func (g *generator) target() targetWriter {
	t := targetWriter{generator: g, Target: g.view.Target}
	for _, output := range t.Columns {
		t.columns = append(t.columns, &ir.Column{Name: output.Name, Result: output.Type})
	}
	t.row = newShape(t.columns, nil)
	return t
}

func (t targetWriter) names() []sql.Text { return sql.Map(t.columns, t.row.name) }

func (t targetWriter) key() []*ir.Column {
	key := make([]*ir.Column, len(t.Key))
	for i, index := range t.Key {
		key[i] = t.columns[index]
	}
	return key
}

func (t targetWriter) fallible() bool {
	return slices.ContainsFunc(t.Columns, func(o ir.Output) bool { return o.Fallible })
}

// table returns the target, and the view through which it is written, which follows renames.
func (t targetWriter) table() sql.Text {
	var definitions, items, hashed []sql.Text
	for i, output := range t.Columns {
		definitions = append(definitions, sql.Ident(output.Name)+" "+columnType(output.Type))
		items = append(items, sql.As("t."+sql.Ident(output.Name), t.row.name(t.columns[i])))
		if output.Type.Hashable {
			hashed = append(hashed, sql.Ident(output.Name))
		}
	}
	table := t.object("next")
	var index sql.Text
	switch {
	case len(t.Key) > 0:
		key := sql.Map(t.Key, func(i int) sql.Text { return sql.Ident(t.Columns[i].Name) })
		index = "CREATE UNIQUE INDEX ON " + table + " " + sql.Parens(key) + " NULLS NOT DISTINCT;"
	case !t.Keyed && len(hashed) > 0:
		index = "CREATE INDEX ON " + table + " (hash_record_extended(ROW" + sql.Parens(hashed) + ", 0));"
	}
	return sql.Fill(`
{about}
CREATE TABLE {table} {definitions} WITH (fillfactor = 70);
{index}
{view}
PERFORM trellis.check_columns({subject}, {query}, {made});`, sql.Args{
		"about": sql.Comment("The target. It takes the name " + sql.Name(t.view.Name) + " at once if that is free, and otherwise when it is built."),
		"table": table, "definitions": sql.Block(sql.Join(definitions, ",\n")), "index": index,
		"view":    createView("", t.object("target"), sql.Select{Items: append([]sql.Text{"t.ctid AS _row"}, items...), From: table + " AS t"}.Text()),
		"subject": sql.Literal(t.view.Name.String()), "query": sql.Literal(string(t.object("query"))), "made": sql.Literal(string(table)),
	})
}

// outputs returns the target's values for a row of the node below, and the conditions for showing it.
func (t targetWriter) outputs(alias sql.Text) (values, where []sql.Text) {
	in := t.scope().see(alias, t.shape(t.From))
	return sql.Map(t.Columns, func(o ir.Output) sql.Text { return in.value(o.Expr) }), in.conditions(t.Where)
}

func (t targetWriter) steps() sql.Text {
	values, where := t.outputs("r")
	for i, name := range t.names() {
		values[i] = sql.As(values[i], name)
	}
	expected := createView("What the target should hold: each row _n times.", t.object("target", "expected"),
		sql.Select{Items: append(values, "r._n"), From: t.rows(t.From) + " AS r", Where: afterNetting("r._n IS NOT NULL", where)}.Text())
	write := t.writeKeyless()
	if len(t.Key) > 0 {
		write = t.writeKeyed()
	}
	return sql.Paragraphs(expected, t.evaluateFunction(), write)
}

// valueErrors are the errors that quarantine one value. Any other holds the row that caused it.
const valueErrors = "data_exception OR cardinality_violation OR plpgsql_error"

func (t targetWriter) evaluateFunction() sql.Text {
	change := t.object("target", "expected")
	values, where := t.outputs("r")
	f := sql.Function{
		Comment: "Computes the target's columns for rows that come and go.",
		Name:    t.object("evaluate", "target"), Params: []sql.Text{t.deltaParam(t.From)}, Returns: change + "[]",
		Body: "RETURN ARRAY" + sql.Block(sql.Select{
			Items: []sql.Text{"ROW" + sql.Parens(append(values, "r._n")) + "::" + change},
			From:  "unnest(" + delta(t.From) + ") AS r", Where: where,
		}.Text()) + ";",
	}
	if !t.fallible() {
		return sql.Paragraphs(f.Text())
	}
	f.Comment += " A value that fails for one row is NULL there, and is reported until that row goes."
	f.Declare = []sql.Text{"_row " + t.rows(t.From), "_change " + change, "_changes " + change + "[] := '{}'"}
	_, shown := t.outputs("_row")
	f.Body = sql.Fill(`
BEGIN
  {all}
EXCEPTION WHEN {errors} THEN
  NULL;  -- find the values that fail, row by row
END;
FOREACH _row IN ARRAY {delta} LOOP
  {skip}
  {each}
  _change._n := _row._n;
  _changes := _changes || _change;
END LOOP;
RETURN _changes;`, sql.Args{
		"all": f.Body, "errors": valueErrors, "delta": delta(t.From), "each": t.evaluateEach(),
		"skip": sql.If(len(shown) > 0, "CONTINUE WHEN ("+sql.And(shown)+") IS NOT TRUE;"),
	})
	return f.Text()
}

// evaluateEach assigns the fields of _change one by one, quarantining those that fail.
func (t targetWriter) evaluateEach() sql.Text {
	values, _ := t.outputs("_row")
	key := sql.Text("to_jsonb(_row) - '{_n,_part,_digest,_one}'::text[]")
	if t.Keyed {
		key = "jsonb_build_object(" + sql.Commas(sql.Map(t.Key, func(i int) sql.Text {
			return sql.Literal(t.Columns[i].Name) + ", " + values[i]
		})) + ")"
	}
	var statements []sql.Text
	for i, column := range t.columns {
		assign := "_change." + t.row.name(column) + " := " + values[i] + ";"
		if t.Columns[i].Fallible {
			assign = sql.Fill(`
BEGIN
  {assign}
EXCEPTION WHEN {errors} THEN
  _change.{name} := NULL;
  PERFORM trellis.quarantine_value({home}, {output}, {key}, SQLERRM, _row._n);
END;`, sql.Args{
				"assign": assign, "errors": valueErrors, "name": t.row.name(column),
				"home": sql.Literal(t.home), "output": sql.Literal(t.row.names[column]), "key": key,
			})
		}
		statements = append(statements, assign)
	}
	return sql.Lines(statements...)
}

// insert returns the statement that puts the rows of a relation c into the target, each _n times unless once.
func (t targetWriter) insert(relation sql.Text, once bool, where ...sql.Text) sql.Text {
	values := t.row.of("c", t.columns)
	for i, column := range t.columns {
		// A domain may refuse NULL, though a view's column of it can hold one. A subquery without rows gets past the check.
		if column.Result.Kind == ir.DomainType {
			values[i] = "(SELECT " + values[i] + "::" + typeName(column.Result) + " WHERE " + present(column.Result, values[i]) + ")"
		}
	}
	return "INSERT INTO " + t.object("target") + " AS t " + sql.Parens(t.names()) + "\n" +
		sql.Select{Items: values, From: relation + " AS c" + sql.If(!once, ", pg_catalog.generate_series(1, c._n)"), Where: where}.Text()
}

func (t targetWriter) netChanges() branch { return t.row.copyOf("unnest(_changes) AS d", "d", "") }

func (t targetWriter) writeKeyed() sql.Text {
	change, key := t.object("target", "expected"), sql.Map(t.key(), t.row.name)
	return sql.Function{
		Comment: "Deletes, inserts and updates the target's rows by key. A second row for one key is an error, never an overwrite.",
		Name:    t.object("write", "target"), Params: []sql.Text{"_changes " + change + "[]"}, Returns: "void",
		Declare: []sql.Text{"_removed " + change + "[]", "_added " + change + "[]", "_updated " + change + "[]", "_doomed tid[]"},
		Body: sql.Fill(`
SELECT
  array_agg(change) FILTER (WHERE n < 0 AND net < 0),
  array_agg(change) FILTER (WHERE n > 0 AND net > 0),
  array_agg(change) FILTER (WHERE n > 0 AND net = 0)
INTO _removed, _added, _updated
FROM (
  {netted}
) AS by_key;`, sql.Args{
			"netted": t.row.netted([]sql.Text{
				"ROW(c.*)::" + change + " AS change", "c._n AS n", "sum(c._n) OVER (PARTITION BY " + sql.Commas(qualify("c", key)) + ") AS net",
			}, []branch{t.netChanges()}),
		}) + "\n\n" + t.withUsersPath(sql.Fill(`
IF _removed IS NOT NULL THEN
  -- ON CONFLICT is the one way to find a key that has NULLs by its index.
  WITH doomed AS (
    {insertRemoved}
    ON CONFLICT {key} DO UPDATE SET {first} = t.{first}
    RETURNING t._row)
  SELECT pg_catalog.array_agg(_row) INTO _doomed FROM doomed;
  DELETE FROM {target} WHERE _row = ANY (_doomed);
END IF;
IF _added IS NOT NULL THEN
  {insertAdded};
END IF;
IF _updated IS NOT NULL THEN
  {insertUpdated}
  ON CONFLICT {key} DO UPDATE SET{assignments};
END IF;`, sql.Args{
			"target": t.object("target"), "key": sql.Parens(key), "first": key[0],
			"insertRemoved": t.insert("pg_catalog.unnest(_removed)", true),
			"insertAdded":   t.insert("pg_catalog.unnest(_added)", false),
			"insertUpdated": t.insert("pg_catalog.unnest(_updated)", true),
			"assignments":   sql.List(sql.Map(t.names(), func(name sql.Text) sql.Text { return name + " = excluded." + name })),
		})),
	}.Text()
}

func (t targetWriter) writeKeyless() sql.Text {
	change := t.object("target", "expected")
	same := []sql.Text{
		sql.If(!t.Keyed, t.row.hash("t", t.columns)+" = "+t.row.hash("c", t.columns)),
		rowText(t.row.of("t", t.columns)) + " = " + rowText(t.row.of("c", t.columns)),
	}
	return sql.Function{
		Comment: "Deletes and inserts as many copies of each row as its count moves by.",
		Name:    t.object("write", "target"), Params: []sql.Text{"_changes " + change + "[]"}, Returns: "void",
		Declare: []sql.Text{"_doomed tid[]", "_missing boolean"},
		Body: sql.Fill(`
_changes := {net};

SELECT array_agg(copy._row), count(copy._row) < (SELECT -sum(_n) FROM unnest(_changes) WHERE _n < 0)
INTO _doomed, _missing
FROM unnest(_changes) AS c
CROSS JOIN LATERAL (
  SELECT t._row FROM {target} AS t
  WHERE {same}
  LIMIT greatest(-c._n, 0)
) AS copy;
IF _missing THEN
  RAISE no_data_found USING MESSAGE = 'a row to be removed from the target is not there';
END IF;
{write}`, sql.Args{
			"net": t.row.array(change, t.netChanges()), "target": t.object("target"), "same": sql.And(same),
			"write": t.withUsersPath(sql.Lines(
				"DELETE FROM "+t.object("target")+" WHERE _row = ANY (_doomed);", t.insert("pg_catalog.unnest(_changes)", false)+";")),
		}),
	}.Text()
}

// write returns the statement that brings an array of the last node's deltas to the target.
func (t targetWriter) write(deltas sql.Text) sql.Text {
	return "PERFORM " + t.object("write", "target") + "(" + t.object("evaluate", "target") + "(" + deltas + "));"
}

// fill returns the statements that fill the target anew.
func (t targetWriter) fill() sql.Text {
	insert := t.withUsersPath(t.insert(t.object("target", "expected"), false) + ";")
	if t.fallible() {
		insert = sql.Fill(`
BEGIN
  {insert}
EXCEPTION WHEN {errors} THEN
  {write}
END;`, sql.Args{
			"insert": insert, "errors": valueErrors,
			"write": t.write("ARRAY(SELECT r.*::" + t.rows(t.From) + " FROM " + t.rows(t.From) + " AS r)"),
		})
	}
	return sql.Lines(t.withUsersPath("DELETE FROM "+t.object("target")+";"), insert)
}
