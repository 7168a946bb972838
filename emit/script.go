package emit

import (
	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/emit/internal/sqlgen"
	"github.com/trellisc/trellisc/ir"
)

// Script is one view's own SQL, with what Together must know about it. It is plain data, so a migration can keep it.
type Script struct {
	View        ir.Name
	Fingerprint string
	// Tables are the qualified and quoted names of the tables that the view reads.
	Tables []string
	// SQL installs the view on a database that has the core, and does nothing if it is installed.
	SQL string
}

// ViewScript returns the script of a view.
func ViewScript(view *ir.View) Script {
	script := Script{View: view.Name, Fingerprint: Fingerprint(view), SQL: string(sqlgen.Install(view)) + "\n"}
	for _, source := range view.Sources {
		script.Tables = append(script.Tables, source.Table.String())
	}
	return script
}

// Together returns the statements that stand before and after several scripts in one transaction.
// With them the views can change in ways that need one another, and their sources are locked once.
func Together(scripts []Script) (before, after string) {
	if len(scripts) < 2 {
		return "", ""
	}
	expected := sql.Map(scripts, func(s Script) sql.Text {
		return "PERFORM trellis.expect_install" + sql.Parens([]sql.Text{
			sql.Literal(sqlgen.Home(s.View)), sql.Literal(s.View.String()), sql.Literal(s.Fingerprint),
			"ARRAY[" + sql.Commas(sql.Map(s.Tables, sql.Literal)) + "]::text[]",
		}) + ";"
	})
	return block("These views are installed together.", sql.Lines(append(expected, "PERFORM trellis.begin_installs();")...)),
		block("Their sources are locked only here, and only where capture has to change.", "PERFORM trellis.finish_installs();")
}

func block(comment, statements sql.Text) string {
	return string(sql.Comment(comment) + "\nDO " + sql.Dollar("together", sql.Lines("BEGIN", sql.Indent(statements), "END")) + ";\n")
}
