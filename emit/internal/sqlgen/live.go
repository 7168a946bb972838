package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// A live read is the target, less the rows that pending changes remove, and the rows that they add. The functions that
// compute those are the ones that pages use. Being STABLE, they all see the snapshot of the reader's statement.

// liveObjects returns the hidden view that a live view's name selects from, with what that needs.
func (g *generator) liveObjects() sql.Text {
	if !g.view.Live {
		return ""
	}
	t := g.target()
	return sql.Paragraphs(t.liveChangesFunction(), t.pendingFunction(), t.liveView(), t.getFunctions())
}

// keyParams names the parameters that take the target's key.
func (t targetWriter) keyParams() []sql.Text {
	params := make([]sql.Text, len(t.Key))
	for i := range t.Key {
		params[i] = "_key" + sql.Int(i+1)
	}
	return params
}

func (t targetWriter) keyDeclarations(rest sql.Text) []sql.Text {
	params := t.keyParams()
	for i, index := range t.Key {
		params[i] += " " + typeName(t.Columns[index].Type.Bare()) + rest
	}
	return params
}

func (t targetWriter) liveChangesFunction() sql.Text {
	declare, passes := t.passes("now()")
	statements, pinned := []sql.Text{beginBatch}, t.pinnedKeys()
	for _, side := range t.sourceSides() {
		cells := sql.Select{Items: []sql.Text{"c.*::" + t.rows(side)}, From: t.object("read", side.Label()) + "(_batch) AS c", Where: t.withKey(side, pinned[side])}
		declare = append(declare, t.deltaParam(side)+" := '{}'")
		statements = append(statements, when(sql.Literal(side.Source().Label())+" = ANY (_batch.sources)",
			sql.Lines(delta(side)+" := "+boundedArray(cells.Text())+";", sql.If(expands(side), mindFanOut(side)))))
	}
	for _, p := range passes {
		statements = append(statements, p.gather, p.move, t.narrow(p.node, pinned))
	}
	if len(ir.Sides(t.From)) > 0 {
		statements = append(statements, when("cardinality("+delta(t.From)+") > 0", t.liveRows()))
	}
	return sql.Function{
		Comment: "The places of the target's rows that a batch removes, and the rows that it adds." +
			sql.If(len(t.Key) > 0, " Given a key, it is right for that key alone, and skips the changes that cannot reach it."),
		Name:    t.object("live", "changes"),
		Params:  slices.Concat([]sql.Text{batchParam}, t.keyDeclarations(""), []sql.Text{"OUT _removed tid[]", "OUT _added " + t.object("query") + "[]"}),
		Returns: "record", Options: " STABLE" + t.pinnedForBatch(),
		Declare: append(declare, "_changes "+t.object("target", "expected")+"[]", "_missing boolean"), Body: sql.Lines(statements...),
	}.Text()
}

// withKey returns the conditions that a delta c of n can reach the key asked for, if one was.
func (t targetWriter) withKey(n ir.Node, pinned pins) (conditions []sql.Text) {
	for i, keys := range pinned {
		for _, key := range keys {
			conditions = append(conditions, "("+t.keyParams()[i]+" IS NULL OR c."+t.shape(n).name(key)+" = "+t.keyParams()[i]+")")
		}
	}
	return conditions
}

// narrow returns the statement that drops a product's deltas for other keys, where only the join tells which those are.
func (t targetWriter) narrow(n ir.Node, pinned map[ir.Node]pins) sql.Text {
	product, joins := n.(*ir.Product)
	if !joins {
		return ""
	}
	var given []sql.Text
	learnt := make(pins, len(t.Key))
	for i, keys := range pinned[n] {
		if len(keys) > 0 && (len(pinned[product.A][i]) == 0 || len(pinned[product.B][i]) == 0) {
			learnt[i], given = keys, append(given, t.keyParams()[i]+" IS NOT NULL")
		}
	}
	kept := sql.Select{Items: []sql.Text{"c.*::" + t.rows(n)}, From: unnest(delta(n)) + " AS c", Where: t.withKey(n, learnt)}
	return sql.If(len(given) > 0, when(sql.Join(given, " OR "), delta(n)+" := ARRAY"+sql.Block(kept.Text())+";"))
}

// liveRows returns the statements that turn the last node's deltas into _removed and _added. A value that fails is left to the query to report.
func (t targetWriter) liveRows() sql.Text {
	values, where := t.outputs("r")
	changes := branch{keys: values, terms: []term{product("r._n")}, from: unnest(delta(t.From)) + " AS r", where: where}
	return sql.Fill(`
_changes := {changes};
{find}
IF _missing THEN
  PERFORM trellis.give_way('a row is missing from its table');
END IF;
_added := ARRAY(SELECT {row}::{query} FROM unnest(_changes) AS c, generate_series(1, c._n));`, sql.Args{
		"changes": t.row.array(t.object("target", "expected"), changes), "find": t.findCopies("_removed"),
		"row": "ROW" + sql.Parens(t.typed()), "query": t.object("query"),
	})
}

func (t targetWriter) pendingFunction() sql.Text {
	call := t.object("live", "changes") + "(" + sql.Commas(append([]sql.Text{"_batch"}, t.keyParams()...)) + ")"
	compute := "SELECT * INTO _removed, _added FROM " + call + ";\n_sieve := trellis.sieve(_removed);"
	if !t.readsClock() {
		compute = when("_batch.sources <> '{}'", compute)
	}
	var lock sql.Text
	if sources := t.readSources(); len(sources) > 0 && !t.isSettingFree() {
		anchors := sql.Map(sources, func(source *ir.Source) sql.Text { return t.object(source.Label(), "source") })
		lock = "PERFORM FROM " + sql.Commas(anchors) + " WHERE false;  -- keeps a TRUNCATE away from the lookups"
	}
	return sql.Function{
		Comment: "How the target differs from the view in the reader's snapshot, if that is _known. Whatever goes wrong, the query is run instead.",
		Name:    t.object("pending"), Returns: "record",
		Params: slices.Concat(t.keyDeclarations(" DEFAULT NULL"),
			[]sql.Text{"OUT _known boolean", "OUT _removed tid[]", "OUT _added " + t.object("query") + "[]", "OUT _sieve bytea"}),
		Options: " STABLE" + asOwner, Declare: []sql.Text{"_batch trellis.batch"},
		Body: sql.Fill(`
{lock}
_batch := {quick}();
IF _batch.small IS NOT TRUE THEN
  _batch := trellis.unapplied_batch({home});
END IF;
{compute}
_known := _batch.view IS NOT NULL;
RAISE SQLSTATE 'TR002';  -- only a rollback lets go of the logs`, sql.Args{
			"lock": lock, "quick": t.object("quick", "batch"), "home": sql.Literal(t.home), "compute": when("_batch.view IS NOT NULL", compute),
		}),
		Handlers: sql.Fill(`
WHEN SQLSTATE 'TR002' THEN
  NULL;
WHEN OTHERS OR assert_failure THEN
  SELECT false, NULL, NULL INTO _known, _removed, _added;`, nil),
	}.Text()
}

const asOwner = " SECURITY DEFINER\nSET search_path = " + ownPath + " SET plan_cache_mode = force_generic_plan SET jit = off"

func (t targetWriter) liveView() sql.Text {
	query, helper := t.object("query"), sql.Text("")
	pending := "SELECT * FROM " + t.object("pending") + "()"
	if t.isSettingFree() {
		pending += " WHERE " + t.object("without", "jit") + "()"
		helper = sql.Function{
			Comment: "The planner counts the query's cost even where it will not run, and would spend longer compiling than a read takes. " +
				"It evaluates this while it plans.",
			Name: t.object("without", "jit"), Returns: "boolean", Options: " IMMUTABLE",
			Body: "RETURN pg_catalog.set_config('jit', 'off', true) IS NOT NULL;",
		}.Text()
	} else {
		query, helper = t.object("whole", "query")+"()", t.queryFunction("whole", nil, nil)
	}
	return sql.Paragraphs(helper, createView("What readers of "+sql.Name(t.view.Name)+" get.", t.object("live")+" ("+t.columnList()+")", sql.Fill(`
WITH pending AS MATERIALIZED ({pending})
SELECT {stored} FROM {target} AS t
WHERE (SELECT _known FROM pending)
  AND (get_bit((SELECT _sieve FROM pending), hashtid(t._row) & 8191) IS DISTINCT FROM 1 OR t._row NOT IN (SELECT unnest(_removed) FROM pending))
UNION ALL
SELECT * FROM unnest((SELECT _added FROM pending))
UNION ALL
SELECT * FROM {query} AS q WHERE (SELECT NOT _known FROM pending)`, sql.Args{
		"pending": pending, "stored": sql.Commas(t.row.of("t", t.columns)), "target": t.object("target"), "query": query,
	})))
}

// queryFunction returns a function that runs the view's query under its settings, whatever the reader's are.
func (t targetWriter) queryFunction(name string, params, where []sql.Text) sql.Text {
	settings := wrapped(t.declaredSettings(), " ")
	return sql.Lines(
		"CREATE FUNCTION "+t.object(name, "query")+sql.Parens(params)+" RETURNS SETOF "+t.object("query"),
		"LANGUAGE sql STABLE SECURITY DEFINER SET search_path = "+t.searchPath(), settings,
		atomic(sql.Select{Items: []sql.Text{"*"}, From: t.object("query") + " AS q", Where: where}.Text())+";")
}

// getFunctions returns NAME_get, which reads one key. A filter on the view cannot reach the computation of pending changes, and this does.
func (t targetWriter) getFunctions() sql.Text {
	if len(t.Key) == 0 {
		return ""
	}
	var declared, given []sql.Text
	var asked []sought
	found := search{Select: sql.Select{Items: t.row.of("t", t.columns), From: t.object("target") + " AS t"}, nulls: true}
	found.Where = []sql.Text{"(t._row <> ALL (_pending._removed)) IS NOT FALSE"}
	for i, index := range t.Key {
		column := t.Columns[index]
		name, kind := sql.Ident(column.Name), column.Type.Bare()
		found.keys = append(found.keys, sought{kind, t.bare("t")[index], t.keyParams()[i]})
		asked = append(asked, sought{kind, "q." + name + sql.If(hasDomain(column.Type), "::"+typeName(kind)), t.keyParams()[i]})
		declared, given = append(declared, name+" "+typeName(kind)), append(given, "$"+sql.Int(i+1))
	}
	outputs := sql.Map(t.Columns, func(output ir.Output) sql.Text { return sql.Ident(output.Name) + " " + typeName(output.Type) })
	keys := sql.Commas(t.keyParams())
	get := sql.Function{
		Comment: "The view's row for one key.",
		Name:    t.object("get"), Params: append([]sql.Text{"_reader name"}, t.keyDeclarations("")...), Returns: "SETOF " + t.object("query"),
		Options: " STABLE ROWS 1" + asOwner, Declare: []sql.Text{"_pending record"},
		Body: sql.Fill(`
PERFORM trellis.require_reader({home}, _reader);
_pending := {pending}({keys});
IF _pending._known THEN
  RETURN QUERY
  {stored}
  UNION ALL SELECT * FROM unnest(_pending._added) AS q WHERE {asked};
ELSIF num_nulls({keys}) = 0 THEN
  RETURN QUERY SELECT * FROM {keyed}({keys});
ELSE
  RETURN QUERY SELECT * FROM {whole}() AS q WHERE {asked};
END IF;`, sql.Args{
			"home": sql.Literal(t.home), "pending": t.object("pending"), "keys": keys, "stored": found.text(), "asked": sql.And(sql.Map(asked, sought.alike)),
			"keyed": t.object("keyed", "query"), "whole": t.object("whole", "query"),
		}),
	}
	name := sql.Name(ir.Name{Schema: t.view.Name.Schema, Name: t.view.Name.Name + "_get"})
	return sql.Paragraphs(
		sql.If(t.isSettingFree(), t.queryFunction("whole", nil, nil)), t.queryFunction("keyed", t.keyDeclarations(""), sql.Map(asked, sought.equal)), get.Text(),
		sql.Lines(
			sql.Comment("Whoever may read the view may call this."),
			"CREATE FUNCTION "+name+sql.Parens(declared)+" RETURNS TABLE "+sql.Parens(outputs)+" LANGUAGE sql STABLE",
			atomic("SELECT * FROM "+t.object("get")+"("+sql.Commas(append([]sql.Text{"current_user" + plainCollation}, given...))+")")+";",
			"GRANT EXECUTE ON FUNCTION "+name+sql.Parens(declared)+" TO PUBLIC;"))
}
