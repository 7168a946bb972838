package gogen

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/dave/jennifer/jen"
)

func (v *view) row() *jen.Statement { return jen.Id(v.name + "Row") }

func (v *view) write(f *jen.File, options Options) {
	v.writeHandle(f, options)
	v.writeRow(f)
	f.Const().Id("select" + v.name).Op("=").Add(sqlLiteral(v.selectSQL())).Line()
	v.writeList(f)
	if v.listAfter != "" {
		v.writeListAfter(f)
	}
	if v.Target.Keyed {
		v.writeGet(f)
	}
	v.writeScan(f)
}

func comment(f *jen.File, format string, args ...any) {
	f.Comment(printable(fmt.Sprintf(format, args...)))
}

func (v *view) writeHandle(f *jen.File, options Options) {
	comment(f, "%s is the maintained view %s:", v.name, v.Name)
	f.Comment("//")
	for _, line := range codeComment(v.Query) {
		f.Comment(line)
	}
	f.Var().Id(v.name).Op("=").Qual(runtimePath, "View").CustomFunc(onePerLine("{", "}"), func(g *jen.Group) {
		g.Id("Name").Op(":").Lit(v.Name.String())
		g.Id("Fingerprint").Op(":").Lit(options.Fingerprint(v.View))
		if options.Install {
			g.Id("InstallSQL").Op(":").Id("installSQL")
		}
		g.Id("Columns").Op(":").Add(sqlLiteral(v.columnsJSON()))
	}).Line()
}

// columnsJSON gives each column's type by its name, a column on each line.
func (v *view) columnsJSON() string {
	types := map[string]string{}
	for _, c := range v.columns {
		types[c.Name] = c.Type.String()
	}
	text, _ := json.MarshalIndent(types, "\t", "\t") // Strings always encode.
	return string(text)
}

func (v *view) writeRow(f *jen.File) {
	comment(f, "%sRow is a row of %s.", v.name, v.Name)
	f.Type().Add(v.row()).StructFunc(func(g *jen.Group) {
		for _, c := range v.columns {
			g.Id(c.field).Add(c.goType()).Tag(map[string]string{"json": c.jsonName})
		}
	}).Line()
}

// writeQuery declares a statement: the view's SELECT and a last clause.
func (v *view) writeQuery(f *jen.File, name, clause string) {
	query := f.Const().Id(name).Op("=").Id("select" + v.name)
	if clause != "" {
		query.Op("+").Add(sqlLiteral(clause))
	}
	query.Line()
}

func (v *view) writeList(f *jen.File) {
	query, order := "list"+v.name, v.orderSQL()
	v.writeQuery(f, query, order)
	if order == "" {
		comment(f, "List%s returns all rows, in no particular order.", v.name)
	} else {
		comment(f, "List%s returns all rows, in the order of their keys.", v.name)
	}
	f.Func().Id("List"+v.name).Params(commonParameters()...).Params(jen.Index().Add(v.row()), jen.Error()).
		Block(v.body([]jen.Code{jen.Id(query)}, jen.Nil(), "CollectRows")...).Line()
}

func (v *view) writeGet(f *jen.File) {
	query := "get" + v.name
	if v.Live && len(v.key) > 0 {
		f.Const().Id(query).Op("=").Add(sqlLiteral(v.liveGetSQL())).Line()
	} else {
		v.writeQuery(f, query, v.whereSQL())
	}
	parameters := commonParameters()
	arguments := []jen.Code{jen.Id(query)}
	for _, c := range v.key {
		parameters = append(parameters, jen.Id(c.parameter).Add(c.goType()))
		arguments = append(arguments, c.argument(jen.Id(c.parameter)))
	}
	if len(v.key) == 0 {
		comment(f, "Get%s returns the only row, or pgx.ErrNoRows.", v.name)
	} else {
		comment(f, "Get%s returns the row with the given key, or pgx.ErrNoRows.", v.name)
	}
	if slices.ContainsFunc(v.key, func(c *column) bool { return !c.NotNull }) {
		f.Comment("NULL is a key like any other.")
	}
	f.Func().Id("Get"+v.name).Params(parameters...).Params(v.row(), jen.Error()).
		Block(v.body(arguments, v.row().Values(), "CollectOneRow")...).Line()
}

// argument passes a value of a key's column to a query.
func (c *column) argument(value jen.Code) jen.Code {
	if c.encodeAs == "" {
		return value
	}
	return jen.Id("asText").Values(pgtype(c.encodeAs), value)
}

func commonParameters() []jen.Code {
	return []jen.Code{jen.Id("ctx").Qual("context", "Context"), jen.Id("db").Id("DBTX")}
}

// body runs a query, which is given with its arguments, and hands its rows to one of pgx's collectors.
func (v *view) body(query []jen.Code, zero jen.Code, collector string) []jen.Code {
	arguments := append([]jen.Code{jen.Id("ctx")}, query...)
	return []jen.Code{
		jen.List(jen.Id("rows"), jen.Err()).Op(":=").Id("db").Dot("Query").Call(arguments...),
		jen.If(jen.Err().Op("!=").Nil()).Block(jen.Return(zero, jen.Err())),
		jen.Return(jen.Qual(pgxPath, collector).Call(jen.Id("rows"), jen.Id("scan"+v.name))),
	}
}

func (v *view) writeScan(f *jen.File) {
	f.Func().Id("scan"+v.name).Params(jen.Id("row").Qual(pgxPath, "CollectableRow")).Params(v.row(), jen.Error()).Block(
		jen.Var().Id("r").Add(v.row()),
		jen.Err().Op(":=").Id("row").Dot("Scan").CustomFunc(onePerLine("(", ")"), func(g *jen.Group) {
			for _, c := range v.columns {
				g.Op("&").Id("r").Dot(c.field)
			}
		}),
		jen.Return(jen.Id("r"), jen.Err()),
	)
}
