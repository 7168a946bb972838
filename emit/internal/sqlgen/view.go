package sqlgen

import (
	"slices"
	"strconv"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// Install returns the statement that installs a view, replaces another version of it, or finds it in place.
func Install(view *ir.View) sql.Text {
	return newGenerator(view).install(Fingerprint(view), stateFingerprint(view))
}

func (g *generator) install(fingerprint, state string) sql.Text {
	// Printing the routines finds what the bindings must hold.
	storage, routines := g.storage(), sql.Paragraphs(g.routines(), g.liveObjects())
	home := sql.Literal(g.home)
	tables := sql.Map(g.view.Sources, func(s *ir.Source) sql.Text { return sql.Literal(s.Table.String()) })
	opening := sql.Fill(`
DECLARE
  _settings jsonb;
BEGIN
IF trellis.is_installed({home}, {fingerprint}) THEN
  RETURN;
END IF;
_settings := trellis.begin_view({home}, {name}, ARRAY[{tables}]::text[],
  {settings},
  state_fingerprint => {state}{live});

-- A version with the same state keeps the tables and what binds their meaning, and needs no build.
IF NOT trellis.keeps_state({home}) THEN
CREATE SCHEMA {schema};

-- The view as written. PostgreSQL types it, and verify compares the target with it.
CREATE VIEW {query} ({columns}) AS`, sql.Args{
		"home": home, "fingerprint": sql.Literal(fingerprint), "state": sql.Literal(state), "live": sql.If(g.view.Live, ", live => true"),
		"name": sql.Literal(g.view.Name.String()), "tables": sql.Commas(tables), "settings": g.installSettings(),
		"schema": sql.Ident(g.home), "query": g.object("query"), "columns": g.columnList(),
	})
	body := sql.Paragraphs(
		// The query is the user's own SQL and may hold line breaks in literals, so it is never indented.
		sql.Lines(opening, sql.Text(g.view.Query)+";", sql.Lines(sql.Map(g.view.ReadThrough, checkPlainView)...), "END IF;"),
		g.inlined(), g.bindings(),
		sql.Lines("IF NOT trellis.keeps_state("+home+") THEN", sql.Indent(sql.Paragraphs(g.boundary(), storage)), "END IF;"),
		g.register(fingerprint, state), routines,
		"PERFORM trellis.finish_install("+home+", _settings);\nEND")
	return sql.Comment("The view "+sql.Name(g.view.Name)+".") + "\nDO " + sql.Dollar("view", body) + ";"
}

func (g *generator) columnList() sql.Text {
	return sql.Commas(sql.Map(g.view.Target.Columns, func(o ir.Output) sql.Text { return sql.Ident(o.Name) }))
}

// boundary returns the target and the anchors, through which the view touches the user's schema.
func (g *generator) boundary() sql.Text {
	return sql.Paragraphs(g.target().table(), sql.Paragraphs(sql.Map(g.view.Sources, g.anchor)...), g.keyAnchors())
}

func checkPlainView(view ir.PlainView) sql.Text {
	columns := sql.If(len(view.Columns) > 0, "("+sql.Commas(sql.Map(view.Columns, sql.Ident))+") ")
	return "PERFORM trellis.check_plain_view(" + sql.Commas([]sql.Text{
		sql.Literal(view.Name.String()), "has_star => " + sql.Bool(view.HasStar),
		"path => " + sql.Literal(string(sql.Commas(sql.Map(view.SearchPath, sql.Ident)))),
		"definition => " + sql.Dollar("query", columns+"AS\n"+sql.Text(view.Query)),
	}) + ");"
}

// anchor returns the view of the columns read from a source, and the check of their types.
func (g *generator) anchor(source *ir.Source) sql.Text {
	s := g.shape(source)
	items := sql.Map(source.Columns, func(c *ir.Column) sql.Text { return sql.As("t."+sql.Ident(c.Name), s.name(c)) })
	items = append(items, sql.If(source.Leaf != nil, "t.tableoid AS _leaf"))
	anchor, compiled := g.object(source.Label(), "source"), g.object(source.Label(), "columns")
	return sql.Fill(`
{anchor}
CREATE TYPE {type} AS {columns};
PERFORM trellis.check_columns({subject}, {actual}, {compiled}, by_name => false);`, sql.Args{
		"anchor": createView("The columns read from "+sql.Name(source.Table)+". They can be renamed, but not dropped or retyped.",
			anchor, sql.Select{Items: items, From: sql.Name(source.Table) + " AS t"}.Text()),
		"type":    compiled,
		"columns": sql.Parens(sql.Map(source.Columns, func(c *ir.Column) sql.Text { return sql.Ident(c.Name) + " " + columnType(c.Result) })),
		"subject": sql.Literal(source.Table.String()), "actual": sql.Literal(string(anchor)), "compiled": sql.Literal(string(compiled)),
	})
}

// keyAnchors returns a view of the columns of each key that the result relies on.
func (g *generator) keyAnchors() sql.Text {
	anchors := make([]sql.Text, len(g.view.ReliedOn))
	for i, key := range g.view.ReliedOn {
		items := sql.Map(key.Columns, func(name string) sql.Text { return "t." + sql.Ident(name) })
		anchors[i] = createView("A join is left out because these columns are unique. The audit checks that they still are.",
			g.object("unique", strconv.Itoa(i+1)), sql.Select{Items: items, From: sql.Name(key.Table) + " AS t"}.Text())
	}
	return sql.Paragraphs(anchors...)
}

// register returns the function that enters the view in the registry, and the statements that call it and connect the logs.
func (g *generator) register(fingerprint, state string) sql.Text {
	home, target := sql.Literal(g.home), g.target()
	key := sql.Text("NULL")
	if target.Keyed {
		key = sql.Literals(target.row.plainNames(target.key()))
	}
	view := "trellis.add_view" + arguments(
		home, sql.Literal(g.view.Name.String()), "fingerprint => "+sql.Literal(fingerprint), "state_fingerprint => "+sql.Literal(state),
		"key => "+key, "concurrent => "+sql.Bool(g.view.Concurrent), "repeatable => "+sql.Bool(g.view.Repeatable),
		sql.If(g.readsClock(), "clock_tick => "+sql.Literal(g.view.ClockTick)), sql.If(g.view.TakeOver, "take_over => true"),
		sql.If(len(g.view.ReliedOn) > 0, "relied_on => "+sql.Int(len(g.view.ReliedOn))), sql.If(g.view.Live, "live => true"))
	perform := func(calls ...sql.Text) sql.Text {
		return sql.Lines(sql.Map(calls, func(call sql.Text) sql.Text { return "PERFORM " + call + ";" })...)
	}
	return sql.Function{
		Comment: "Enters the view in the registry. A database restored without data calls this again.",
		Name:    g.object("register", "view"), Returns: "void",
		Declare: []sql.Text{"_kept constant boolean := trellis.keeps_state(" + home + ")"},
		Body: sql.Lines(perform(view), perform(sql.Map(g.view.Attached, g.addAttachment)...),
			"IF NOT _kept THEN", sql.Indent(perform(g.registerState()...)), "END IF;"),
	}.Text() + "\nPERFORM " + g.object("register", "view") + "();\n\n" +
		sql.Comment("Each source gets a log, and the relations _changes, _pending and _applied that read it.") +
		"\nPERFORM trellis.connect_sources(" + home + ");"
}

// registerState returns the calls that enter the sources and the hidden tables in the registry.
func (g *generator) registerState() []sql.Text {
	sources := sql.Map(g.view.Sources, func(source *ir.Source) sql.Text {
		s := g.shape(source)
		named := func(parameter sql.Text, columns []*ir.Column) sql.Text {
			return sql.If(len(columns) > 0, parameter+" => "+sql.Literals(s.plainNames(columns)))
		}
		return "trellis.add_source" + arguments(
			sql.Literal(g.home), sql.Literal(source.Label()), "declared => "+sql.Literal(source.Table.String()),
			"key => "+sql.Literals(s.plainNames(source.Key)),
			named("loose", s.keysWhere(func(key ir.Key) bool { return !key.Result.EqualMeansIdentical() })),
			named("opaque", s.keysWhere(func(key ir.Key) bool { return !key.Result.Sortable })),
			sql.If(source.WholeRow, "whole_row => true"), sql.If(g.view.RowSecurityOff, "row_security_off => true"))
	})
	return append(sources, g.registerTables()...)
}

func (g *generator) addAttachment(a ir.Attachment) sql.Text {
	path := sql.Commas(slices.Concat([]sql.Text{ir.CatalogSchema}, sql.Map(a.SearchPath, sql.Ident), []sql.Text{"pg_temp"}))
	return "trellis.add_attachment" + arguments(
		sql.Literal(g.home), sql.Literal(string(a.Kind)), sql.Literal(a.Statement), sql.If(a.Undo != "", "undo => "+sql.Literal(a.Undo)),
		sql.If(a.Name != "", "name => "+sql.Literal(a.Name)), sql.If(len(a.SearchPath) > 0, "search_path => "+sql.Literal(string(path))))
}

// arguments returns those of a call in parentheses, as many to a line as fit.
func arguments(items ...sql.Text) sql.Text {
	text := wrapped(items, ", ")
	if len(text) > 80 {
		return "(\n" + sql.Indent(text) + ")"
	}
	return "(" + text + ")"
}
