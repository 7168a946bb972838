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
	home := func(s Script) sql.Text { return sql.Literal(sqlgen.Home(s.View)) }
	claims := sql.Map(scripts, func(s Script) sql.Text {
		return "PERFORM trellis.claim(" + home(s) + ", " + sql.Literal(s.View.String()) + ");"
	})
	checks := sql.Map(scripts, func(s Script) sql.Text {
		return sql.Fill(`
IF NOT trellis.is_installed({home}, {fingerprint}) OR trellis.reads_successor({home}, homes) THEN
  homes := homes || {home}::name;
  tables := tables || ARRAY[{tables}]::text[];
END IF;`, sql.Args{"fingerprint": sql.Literal(s.Fingerprint), "home": home(s), "tables": sql.Commas(sql.Map(s.Tables, sql.Literal))})
	})
	return string("-- Take all locks at once, and take apart the views that have changed.\nDO " +
		sql.Dollar("changed", sql.Fill(`
DECLARE
  homes name[];
  tables text[];
BEGIN
  {claims}
  {checks}
  PERFORM trellis.dismantle(homes, tables);
END`, sql.Args{"claims": sql.Lines(claims...), "checks": sql.Lines(checks...)})) + ";\n"), ""
}
