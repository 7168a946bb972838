package sqlgen

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// Fingerprint identifies the SQL that installs a view. A new one costs a build, so reformatting the query gives none.
func Fingerprint(view *ir.View) string {
	plain := *view
	plain.Query = view.Words
	hash := sha256.Sum256([]byte(newGenerator(&plain).install("")))
	return hex.EncodeToString(hash[:8])
}

// Install returns the statement that installs a view, replaces another version of it, or finds it in place.
func Install(view *ir.View) sql.Text { return newGenerator(view).install(Fingerprint(view)) }

// IsInstalled returns the condition that this very version of a view is in place.
func IsInstalled(view *ir.View) sql.Text { return isInstalled(Home(view.Name), Fingerprint(view)) }

func isInstalled(home, fingerprint string) sql.Text {
	return "trellis.is_installed(" + sql.Literal(home) + ", " + sql.Literal(fingerprint) + ")"
}

// Tables returns the names of the tables that a view reads.
func Tables(view *ir.View) []sql.Text {
	return sql.Map(view.Sources, func(s *ir.Source) sql.Text { return sql.Literal(s.Table.String()) })
}

func (g *generator) install(fingerprint string) sql.Text {
	routines := g.routines()
	maintenance := sql.Paragraphs(g.storage(), routines)
	args := sql.Args{
		"installed": isInstalled(g.home, fingerprint), "settings": g.installSettings(), "name": sql.Literal(g.view.Name.String()),
		"home": sql.Literal(g.home), "schema": sql.Ident(g.home), "tables": sql.Commas(Tables(g.view)), "query": g.object("query"),
		"columns": sql.Commas(sql.Map(g.view.Target.Columns, func(o ir.Output) sql.Text { return sql.Ident(o.Name) })),
	}
	opening := sql.Fill(`
DECLARE
  _settings jsonb;
BEGIN
IF {installed} THEN
  RETURN;
END IF;
_settings := trellis.begin_install({home}, {name}, ARRAY[{tables}]::text[], {settings});
CREATE SCHEMA {schema};

-- The view as written. PostgreSQL types it, and verify compares the target with it.
CREATE VIEW {query} ({columns}) AS`, args)
	body := sql.Paragraphs(
		// The query is the user's own SQL and may hold line breaks in literals, so it is never indented.
		opening+"\n"+sql.Text(g.view.Query)+";",
		sql.Lines(sql.Map(g.view.ReadThrough, checkPlainView)...),
		g.target().table(),
		sql.Paragraphs(sql.Map(g.view.Sources, g.anchor)...),
		g.keyAnchors(), g.enumObjects(), g.register(fingerprint), maintenance,
		sql.Fill(`
PERFORM trellis.finish_install({home}, _settings);
END`, args))
	return sql.Comment("The view "+sql.Name(g.view.Name)+".") + "\nDO " + sql.Dollar("view", body) + ";"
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

// register returns the function that enters the view in the registry, and the statements that call it and start capture.
func (g *generator) register(fingerprint string) sql.Text {
	home, target := sql.Literal(g.home), g.target()
	key := sql.Text("NULL")
	if target.Keyed {
		key = sql.Literals(target.row.plainNames(target.key()))
	}
	calls := []sql.Text{"trellis.add_view" + sql.Parens([]sql.Text{
		home, sql.Literal(g.view.Name.String()), "fingerprint => " + sql.Literal(fingerprint), "key => " + key,
		"concurrent => " + sql.Bool(g.view.Concurrent), "repeatable => " + sql.Bool(g.view.Repeatable),
		sql.If(g.readsClock(), "clock_tick => "+sql.Literal(g.view.ClockTick)), sql.If(g.view.TakeOver, "take_over => true"),
		sql.If(len(g.view.ReliedOn) > 0, "relied_on => "+sql.Text(strconv.Itoa(len(g.view.ReliedOn)))),
	})}
	for _, source := range g.view.Sources {
		s := g.shape(source)
		named := func(parameter sql.Text, columns []*ir.Column) sql.Text {
			return sql.If(len(columns) > 0, parameter+" => "+sql.Literals(s.plainNames(columns)))
		}
		calls = append(calls, "trellis.add_source"+sql.Parens([]sql.Text{
			home, sql.Literal(source.Label()), "key => " + sql.Literals(s.plainNames(source.Key)),
			named("loose", s.keysWhere(func(key ir.Key) bool { return !key.Result.EqualMeansIdentical() })),
			named("opaque", s.keysWhere(func(key ir.Key) bool { return !key.Result.Sortable })),
			sql.If(source.WholeRow, "whole_row => true"), sql.If(g.view.RowSecurityOff, "row_security_off => true"),
		}))
	}
	calls = append(calls, g.registerTables()...)
	return sql.Function{
		Comment: "Enters the view in the registry. A database restored without data calls this again.",
		Name:    g.object("register", "view"), Returns: "void",
		Body: sql.Lines(sql.Map(calls, func(call sql.Text) sql.Text { return "PERFORM " + call + ";" })...),
	}.Text() + "\nPERFORM " + g.object("register", "view") + "();\n\n" +
		sql.Comment("Each source gets a log, and the relations _changes, _pending and _applied that read it.") +
		"\nPERFORM trellis.start_capture(" + home + ");"
}
