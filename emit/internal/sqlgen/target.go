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
	return sql.Paragraphs(expected, t.evaluateFunction(), t.domainFunctions(), t.writeFunction())
}

// valueErrors are the errors that quarantine one value. Any other holds the row that caused it.
const valueErrors = "data_exception OR cardinality_violation OR plpgsql_error OR assert_failure"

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
	key := sql.Text("to_jsonb(_row) - '{_n,_part,_long,_digest,_one}'::text[]")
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
