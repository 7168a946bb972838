package sqlgen

import (
	"cmp"
	"slices"
	"strings"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// refill returns the statements of a build that make the target right, and with direct also take its snapshot.
func (t targetWriter) refill(direct bool) (declare []sql.Text, statements sql.Text) {
	declare = []sql.Text{"_filled record", "_replacing boolean := false"}
	args := append(t.buildArguments(), "NOT EXISTS (SELECT FROM "+t.object("target")+")", "_replacing")
	var careful, rewrite sql.Text
	if t.fallible() {
		declare, args = append(declare, "_careful boolean := false"), append(args, "_careful")
		careful = "\nWHEN " + valueErrors + " THEN\n" + sql.Indent(sql.Lines(when("_careful", "RAISE;"), "_careful := true;  -- find the values that fail"))
		rewrite = when("_careful", t.rewrite(unnest(t.object("evaluate", "target")+"(_filled._rows)")))
	}
	return declare, sql.Fill(`
LOOP
  BEGIN
    _filled := {fill}{args};
    EXIT WHEN _filled._taken IS NOT NULL;
    RAISE unique_violation USING MESSAGE = 'two rows of the view have the same key';
  EXCEPTION WHEN unique_violation OR exclusion_violation THEN
    IF _replacing THEN
      RAISE;
    END IF;
    _replacing := true;  -- rows may be swapping the values of a unique index{careful}{long}
  END;
END LOOP;
{rewrite}
{snapshot}`, sql.Args{
		"fill": t.object("fill", "target"), "args": sql.Parens(args), "careful": careful, "long": sql.If(t.hasLongKey(), "\n"+t.loosenKey()), "rewrite": rewrite,
		"snapshot": sql.If(direct, "_snapshot := _filled._taken;"),
	})
}

// rewrite returns the statement that makes the target equal to a relation of its rows, by way of an array of the differences.
func (t targetWriter) rewrite(expected sql.Text) sql.Text {
	present := branch{keys: t.bare("t"), terms: []term{product("-1")}, from: t.object("target") + " AS t"}
	differences := t.row.array(t.object("target", "expected"), t.row.copyOf(expected+" AS e", "e", ""), present)
	return "PERFORM " + t.object("write", "target") + "(" + differences + ");"
}

// fillFunction returns the function that writes the differences between the target and some rows of the node below, after the CTEs of f.
// Its body is bound at install, so it can run under the search path that the target's triggers need.
func (t targetWriter) fillFunction(f *fresh, rows relation) sql.Text {
	values, where := t.outputs("r")
	for i, name := range t.names() {
		values[i] = sql.As(values[i], name)
	}
	from := rows.text
	if _, grouped := t.From.(*ir.Group); len(where) > 0 && !grouped {
		from = fenced(rows)
	}
	wanted := sql.Select{Items: append(values, "r._n"), From: from + " AS r", Where: append([]sql.Text{sql.If(t.fallible(), "NOT _careful")}, where...)}
	f.ctes = append(f.ctes, "wanted AS NOT MATERIALIZED "+sql.Block(wanted.Text()))
	f.with("filled", t.insert("wanted", rows.ones, "_empty"))
	var checked sql.Text
	if len(t.Key) > 0 {
		checked = t.keyedDifferences(f)
	} else {
		t.keylessDifferences(f)
	}

	params := append(t.buildParams(), "_empty boolean", "_replacing boolean", sql.If(t.fallible(), "_careful boolean"), "OUT _taken pg_snapshot")
	all := sql.Text("NULL::boolean")
	if s := t.shape(t.From); t.fallible() {
		params = append(params, "OUT _rows "+t.rows(t.From)+"[]")
		all = "ARRAY(SELECT " + s.row(t.rows(t.From), slices.Concat(s.of("r", s.keyColumns()), qualify("r", s.sums()))...) + " FROM " + rows.text + " AS r WHERE _careful)"
		// Read twice, the rows would be copied though only one of the readers runs.
		if at := slices.IndexFunc(f.ctes, func(cte sql.Text) bool { return strings.HasPrefix(string(cte), string(rows.text)+" AS (") }); at >= 0 && rows.flat {
			f.ctes[at] = rows.text + " AS NOT MATERIALIZED" + f.ctes[at][len(rows.text+" AS"):]
		}
	} else {
		params = append(params, "OUT _rows boolean")
	}
	return sql.Lines(
		sql.Comment("Makes the target equal to what it should hold, and returns the snapshot, or NULL if two rows have one key. "+
			"An _empty target is just filled, and with _replacing no row is updated."+
			sql.If(t.fallible(), " With _careful it returns the rows to compute the target from, and leaves that alone.")),
		"CREATE FUNCTION "+t.object("fill", "target")+sql.Parens(params),
		"LANGUAGE sql SET search_path = "+t.searchPath()+sql.If(len(f.written) > 0, withoutLoops),
		atomic(f.statement("SELECT pg_current_snapshot(), "+all+sql.If(checked != "", "\nWHERE "+checked)))+";")
}

func (t targetWriter) differing() sql.Text {
	return "NOT _empty" + sql.If(t.fallible(), " AND NOT _careful")
}

// keyedDifferences adds the CTEs that delete, update and insert rows by key, in that order. It returns the condition that no row had two partners.
func (t targetWriter) keyedDifferences(f *fresh) sql.Text {
	old, fresh := t.bare("t"), t.row.of("w", t.columns)
	same := sql.Map(t.Key, func(i int) sql.Text {
		// Should a NULL come after all, its row is only replaced where it could have stayed.
		if t.Columns[i].NotNull {
			return equal(t.Columns[i].Type, old[i], fresh[i])
		}
		return sameGroup(t.Columns[i].Type, old[i], fresh[i])
	})
	f.with("paired", sql.Fill(`
SELECT t._row, w.*, CASE
  WHEN t._row IS NULL OR w._n IS DISTINCT FROM 1 THEN 'replace'
  WHEN {unchanged} THEN 'keep'
  WHEN _replacing THEN 'replace' ELSE 'update' END AS _fate
FROM {target} AS t FULL JOIN wanted AS w ON {same}
WHERE {differing}`, sql.Args{
		"unchanged": t.unchanged(old, fresh), "target": t.object("target"), "same": sql.And(same), "differing": t.differing(),
	}))
	f.with("pairing", "SELECT count(_row) AS paired, bool_or(_fate = 'replace') AS replacing FROM paired")
	f.with("removed", "DELETE FROM "+t.object("target")+
		"\nWHERE _row = ANY (ARRAY(SELECT _row FROM paired WHERE _fate = 'replace' AND (SELECT replacing FROM pairing))) RETURNING 1")
	f.with("updated", sql.Lines(
		t.update(), "FROM paired AS c WHERE t._row = c._row AND c._fate = 'update' AND (SELECT count(*) FROM removed) >= 0 RETURNING 1"))
	f.with("added", t.insert("paired", false, "c._fate = 'replace'", "(SELECT replacing AND (SELECT count(*) FROM updated) >= 0 FROM pairing)"))
	return "_empty" + sql.If(t.fallible(), " OR _careful") + " OR (SELECT paired FROM pairing) = (SELECT count(*) FROM " + t.object("target") + ")"
}

// unchanged compares two rows with equal keys. It goes by their bytes only where equal values can differ, as that is slower.
func (t targetWriter) unchanged(old, fresh []sql.Text) sql.Text {
	var oldValues, freshValues, oldBytes, freshBytes []sql.Text
	for i, column := range t.Columns {
		switch {
		case !column.Type.EqualMeansIdentical():
			oldBytes, freshBytes = append(oldBytes, old[i]), append(freshBytes, fresh[i])
		case !slices.Contains(t.Key, i):
			oldValues, freshValues = append(oldValues, old[i]), append(freshValues, fresh[i])
		}
	}
	return cmp.Or(sql.And([]sql.Text{
		sql.If(oldValues != nil, sql.Parens(oldValues)+" IS NOT DISTINCT FROM "+sql.Parens(freshValues)),
		sql.If(oldBytes != nil, "record_image_eq(ROW"+sql.Parens(oldBytes)+", ROW"+sql.Parens(freshBytes)+")"),
	}), "true")
}

// keylessDifferences adds the CTEs that delete and insert as many copies of each row as it is off by.
func (t targetWriter) keylessDifferences(f *fresh) {
	both := sql.Block(sql.Lines(
		"SELECT w.*, NULL::tid AS _row FROM wanted AS w",
		"UNION ALL SELECT "+sql.Commas(t.bare("t"))+", -1 AS _n, t._row FROM "+t.object("target")+" AS t"))
	rows := t.row.copyOf(both+" AS d", "d", "")
	rows.where = []sql.Text{t.differing()}
	query := t.row.grouping([]branch{rows})
	query.Items = append(query.Items, "array_agg(d._row) FILTER (WHERE d._row IS NOT NULL) AS _places")
	query.Limit = "HAVING sum(d._n) <> 0"
	f.with("paired", query.Text())
	f.with("removed", "DELETE FROM "+t.object("target")+" WHERE _row = ANY (ARRAY(SELECT unnest(_places[1:-_n]) FROM paired WHERE _n < 0)) RETURNING 1")
	f.with("added", t.insert("paired", false, "(SELECT count(*) FROM removed) >= 0"))
}
