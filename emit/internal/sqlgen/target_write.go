package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// bare returns the columns of a row of the target in the types that hidden tables have them.
func (t targetWriter) bare(alias sql.Text) []sql.Text {
	return sql.Map(t.columns, func(column *ir.Column) sql.Text {
		return alias + "." + t.row.name(column) + sql.If(hasDomain(column.Result), "::"+typeName(column.Result.Bare()))
	})
}

// typed returns the columns of a row c in the types of the target.
func (t targetWriter) typed() []sql.Text {
	values := t.row.of("c", t.columns)
	for i, column := range t.columns {
		if column.Result.Kind == ir.DomainType {
			values[i] = t.object("as", "column", string(sql.Int(i+1))) + "(" + values[i] + ")"
		}
	}
	return values
}

// domainFunctions returns a function for each column of a domain, which turns a value of its base type back into one.
// Being strict, it lets a NULL past a domain that refuses one, as a view's column does.
func (t targetWriter) domainFunctions() sql.Text {
	var functions []sql.Text
	for i, column := range t.columns {
		if column.Result.Kind != ir.DomainType {
			continue
		}
		base, domain := typeName(column.Result.Bare()), typeName(column.Result)
		var searches []sql.Text
		for _, source := range t.view.Sources {
			for _, read := range source.Columns {
				if name := "s." + t.shape(source).name(read); typeName(read.Result) == domain {
					searches = append(searches, "FOR _found IN SELECT "+name+" AS value FROM "+t.object(source.Label(), "source")+" AS s\n"+
						"  WHERE pg_catalog.record_image_eq(ROW("+name+"::"+base+"), ROW(_value))\nLOOP\n  RETURN _found.value;\nEND LOOP;")
				}
			}
		}
		functions = append(functions, sql.Function{
			Comment: "A value that a source has had since before a NOT VALID check cannot be cast to its domain, but it can be copied from there.",
			Name:    t.object("as", "column", string(sql.Int(i+1))), Params: []sql.Text{"_value " + base}, Returns: domain, Options: " STABLE STRICT",
			Declare: []sql.Text{"_found record"},
			Body: sql.Fill(`
BEGIN
  RETURN {cast}(_value);
EXCEPTION WHEN check_violation THEN
  {searches}
  RAISE;
END;`, sql.Args{
				"cast": t.defineFunction("as_"+column.Result.Name.Name, []sql.Text{base}, domain, "", "RETURN $1::"+domain), "searches": sql.Lines(searches...),
			}),
		}.Text())
	}
	return sql.Paragraphs(functions...)
}

// insert returns the statement that puts the rows of a relation c into the target, each _n times unless once.
func (t targetWriter) insert(relation sql.Text, once bool, where ...sql.Text) sql.Text {
	query := sql.Select{Items: t.typed(), From: relation + " AS c", Where: where}
	if !once {
		query.From = "(SELECT c.*, pg_catalog.generate_series(1, c._n) AS _copy FROM " + query.From + sql.If(len(where) > 0, " WHERE "+sql.And(where)) + ") AS c"
		query.Where = nil
	}
	return "INSERT INTO " + t.object("target") + " " + sql.Parens(t.names()) + "\n" + query.Text()
}

// update returns the start of the statement that gives a row t of the target the values of a row c with the same key.
func (t targetWriter) update() sql.Text {
	var assignments []sql.Text
	for i, value := range t.typed() {
		if !slices.Contains(t.Key, i) || !t.Columns[i].Type.EqualMeansIdentical() || len(t.Key) == len(t.Columns) {
			assignments = append(assignments, t.names()[i]+" = "+value)
		}
	}
	return "UPDATE " + t.object("target") + " AS t SET" + sql.List(assignments)
}

func (t targetWriter) netChanges() branch { return t.row.copyOf("unnest(_changes) AS d", "d", "") }

func (t targetWriter) writeFunction() sql.Text {
	f := sql.Function{Name: t.object("write", "target"), Params: []sql.Text{"_changes " + t.object("target", "expected") + "[]"}, Returns: "void"}
	if len(t.Key) > 0 {
		t.writeKeyed(&f)
	} else {
		t.writeKeyless(&f)
	}
	return f.Text()
}

func (t targetWriter) writeKeyed(f *sql.Function) {
	change := t.object("target", "expected")
	add := t.insert("pg_catalog.unnest(_added)", false) + ";"
	if t.hasLongKey() {
		add = sql.Lines("LOOP", sql.Indent(sql.Lines("BEGIN", sql.Indent(add), "  EXIT;", "EXCEPTION "+t.loosenKey(), "END;")), "END LOOP;")
	}
	f.Comment = "Deletes, updates and inserts the target's rows by key. A second row for one key is an error, never an overwrite."
	f.Declare = []sql.Text{"_doomed tid[]", "_places tid[]", "_updated " + change + "[]", "_added " + change + "[]"}
	f.Body = sql.Lines(sql.Fill(`
SELECT
  array_agg(t._row) FILTER (WHERE _net < 0),
  array_agg(t._row) FILTER (WHERE _net = 0), array_agg(_change) FILTER (WHERE _net = 0),
  array_agg(_change) FILTER (WHERE _net > 0)
INTO _doomed, _places, _updated, _added
FROM (
  {netted}
) AS c
LEFT JOIN LATERAL {found} AS t ON _net <= 0
WHERE (c._n < 0) = (_net < 0);
IF array_position(_doomed || _places, NULL) > 0 THEN
  PERFORM trellis.give_way('a row is missing from its table');
END IF;`, sql.Args{
		"netted": t.row.netted([]sql.Text{
			"c.*", "ROW(c.*)::" + change + " AS _change", "sum(c._n) OVER (PARTITION BY " + sql.Commas(t.row.of("c", t.key())) + ") AS _net",
		}, []branch{t.netChanges()}),
		"found": t.keySearch().text(),
	}), t.withUsersPath(sql.Fill(`
IF _doomed IS NOT NULL THEN
  DELETE FROM {target} WHERE _row = ANY (_doomed);
END IF;
IF _updated IS NOT NULL THEN
  BEGIN
    {update}
    FROM unnest(_places, _updated) AS c (_row) WHERE t._row = c._row;
  EXCEPTION WHEN unique_violation OR exclusion_violation THEN
    -- Rows are swapping the values of a unique index, which is checked row by row.
    DELETE FROM {target} WHERE _row = ANY (_places);
    _added := pg_catalog.array_cat(_added, _updated);
  END;
END IF;
IF _added IS NOT NULL THEN
  {insert}
END IF;`, sql.Args{"target": t.object("target"), "update": t.update(), "insert": add})))
}

func (t targetWriter) longKeys() []*ir.Column {
	return slices.DeleteFunc(t.key(), func(key *ir.Column) bool { return key.Result.Short() || !key.Result.Hashable })
}

func (t targetWriter) hasLongKey() bool { return len(t.longKeys()) > 0 }

// loosenKey returns the handler that, the first time a key is too long for the target's index, replaces that index.
func (t targetWriter) loosenKey() sql.Text {
	call := "trellis.loosen_key(" + sql.Literal(t.home) + ", " + sql.Literals(t.row.plainNames(t.longKeys())) + ")"
	return "WHEN program_limit_exceeded THEN\n" + sql.Indent(when("NOT "+call, "RAISE;"))
}

// keySearch finds the place of the target's row that has the key of the row c.
func (t targetWriter) keySearch() search {
	found := search{Select: sql.Select{Items: []sql.Text{"t._row"}, From: t.object("target") + " AS t"}, nulls: true}
	for _, i := range t.Key {
		found.keys = append(found.keys, sought{t.Columns[i].Type, t.bare("t")[i], "c." + t.names()[i]})
	}
	return found
}

// findCopies returns the statement that finds the places of as many copies of each row as _changes removes, and whether any is _missing.
func (t targetWriter) findCopies(places sql.Text) sql.Text {
	found := t.keySearch()
	if len(t.Key) == 0 {
		ours, theirs := t.row.of("t", t.columns), t.row.of("c", t.columns)
		found.Where = []sql.Text{sql.If(!t.Keyed, partHash(t.columns, ours)+" = "+partHash(t.columns, theirs)), rowText(ours) + " = " + rowText(theirs)}
		found.Limit = "LIMIT greatest(-c._n, 0)"
	}
	return sql.Fill(`
SELECT array_agg(copy._row), count(copy._row) < (SELECT -sum(_n) FROM unnest(_changes) WHERE _n < 0)
INTO {places}, _missing
FROM unnest(_changes) AS c
CROSS JOIN LATERAL {found} AS copy
WHERE c._n < 0;`, sql.Args{"places": places, "found": found.text()})
}

func (t targetWriter) writeKeyless(f *sql.Function) {
	f.Comment = "Deletes and inserts as many copies of each row as its count moves by."
	f.Declare = []sql.Text{"_doomed tid[]", "_missing boolean"}
	f.Body = sql.Lines(
		"_changes := "+t.row.array(t.object("target", "expected"), t.netChanges())+";",
		t.findCopies("_doomed"),
		when("_missing", "PERFORM trellis.give_way('a row is missing from its table');"),
		t.withUsersPath(sql.Lines(
			"DELETE FROM "+t.object("target")+" WHERE _row = ANY (_doomed);", t.insert("pg_catalog.unnest(_changes)", false)+";")))
}

// write returns the statement that brings an array of the last node's deltas to the target.
func (t targetWriter) write(deltas sql.Text) sql.Text {
	return "PERFORM " + t.object("write", "target") + "(" + t.object("evaluate", "target") + "(" + deltas + "));"
}
