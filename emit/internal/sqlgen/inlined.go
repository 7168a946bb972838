package sqlgen

import (
	"slices"
	"strings"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// inlined returns the checks of the functions whose bodies were written into the view, and the
// views through which the audit finds them. A constant of a reg* type makes a view depend on what it names.
func (g *generator) inlined() sql.Text {
	in := g.view.Inlined
	anchor := func(comment sql.Text, name string, objects []sql.Text) sql.Text {
		return sql.If(len(objects) > 0, createView(comment, g.object(name), "SELECT ARRAY["+sql.List(objects)+"]::oid[] AS objects"))
	}
	return sql.Paragraphs(
		sql.Lines(sql.Map(in.Functions, g.checkFunction)...),
		anchor("The functions whose bodies were written into the view. Replacing one stops it.", "inlined",
			sql.Map(in.Functions, func(f ir.InlinedFunction) sql.Text { return regprocedure(f.Signature) })),
		anchor("What those bodies name. The audit watches it as it does what the query names.", "inlined_uses", slices.Concat(
			sql.Map(in.Calls, regprocedure),
			sql.Map(in.Types, func(name ir.Name) sql.Text { return sql.Literal(regName(name)) + "::regtype" }),
			sql.Map(in.Views, func(name ir.Name) sql.Text { return sql.Literal(regName(name)) + "::regclass" }))))
}

func (g *generator) checkFunction(f ir.InlinedFunction) sql.Text {
	return "PERFORM trellis.check_function(" + sql.Commas([]sql.Text{
		sql.Literal(g.home), regprocedure(f.Signature), "is_strict => " + sql.Bool(f.Strict),
		sql.If(len(f.Settings) > 0, "settings => "+sql.Literals(f.Settings)), sql.If(len(f.OwnPath) > 0, "own_path => "+sql.Literals(f.OwnPath)),
		"path => " + sql.Literal(string(sql.Commas(sql.Map(f.SearchPath, sql.Ident)))),
		"definition => " + sql.Dollar("function", sql.Text(f.Definition)),
	}) + ");"
}

func regprocedure(f ir.Signature) sql.Text {
	args := make([]string, len(f.Args))
	for i, name := range f.Args {
		args[i] = regName(name)
	}
	return sql.Literal(regName(f.Name)+"("+strings.Join(args, ", ")+")") + "::regprocedure"
}

// regName spells a name for the input of a reg* type, which knows no Unicode escapes.
func regName(name ir.Name) string {
	if spelled := name.String(); !strings.Contains(spelled, `U&"`) {
		return spelled
	}
	quote := strings.NewReplacer(`"`, `""`)
	return `"` + quote.Replace(name.Schema) + `"."` + quote.Replace(name.Name) + `"`
}
