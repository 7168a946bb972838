package gogen

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/dave/jennifer/jen"

	"github.com/trellisc/trellisc/ir"
)

// writeListAfter declares keyset paging: each call starts at a key, and so costs the same however far in it is.
func (v *view) writeListAfter(f *jen.File) {
	first, after := "first"+v.name, mapFirst(unicode.ToLower, v.listAfter)
	f.Const().Id(first).Op("=").Id("list" + v.name).Op("+").Add(sqlLiteral("\nLIMIT $1")).Line()
	splits := maxSplits
	if v.Live {
		splits = 0 // Each read of a live view applies its pending changes, so it is read only once.
	}
	if ranges := v.rangesAfterSQL(0, splits); len(ranges) == 1 {
		v.writeQuery(f, after, "\nWHERE "+ranges[0]+v.limitSQL())
	} else {
		f.Const().Id(after).Op("=").Add(sqlLiteral(v.unionSQL(ranges))).Line()
	}

	var arguments []jen.Code
	for _, c := range v.key {
		arguments = append(arguments, c.argument(jen.Id("last").Dot(c.field)))
	}
	comment(f, "%s returns up to limit rows that follow last, in the order of their keys.", v.listAfter)
	f.Comment("Pass nil to start, and then the last row of each result, until one is shorter than limit.")
	parameters := append(commonParameters(), jen.Id("last").Op("*").Add(v.row()), jen.Id("limit").Int())
	query := jen.List(jen.Id("query"), jen.Id("args"))
	f.Func().Id(v.listAfter).Params(parameters...).Params(jen.Index().Add(v.row()), jen.Error()).Block(slices.Concat(
		[]jen.Code{
			query.Clone().Op(":=").List(jen.Id(first), jen.Index().Any().Values(jen.Id("limit"))),
			jen.If(jen.Id("last").Op("!=").Nil()).Block(
				query.Clone().Op("=").List(jen.Id(after), jen.Index().Any().Values(append(arguments, jen.Id("limit"))...))),
		},
		v.body([]jen.Code{jen.Id("query"), jen.Id("args").Op("...")}, jen.Nil(), "CollectRows"),
	)...).Line()
}

// maxSplits is how many of a key's columns that may be NULL get ranges of their own. Each doubles their number.
const maxSplits = 2

// rangesAfterSQL returns conditions, each one range of the key's index, that together say that the key's columns from
// the given one on come after the parameters. NULL sorts last and compares with nothing, so it needs ranges of its own.
func (v *view) rangesAfterSQL(from, splits int) []string {
	c, parameter := v.key[from], placeholder(from)
	if splits == 0 || v.comparesAsRow(from) {
		return []string{v.afterSQL(from)}
	}
	same := []string{c.compareSQL("=", parameter)}
	if !c.NotNull {
		same = append(same, c.isNullSQL()+" AND "+parameter+" IS NULL")
		splits--
	}
	var ranges []string
	if from+1 < len(v.key) {
		for _, prefix := range same {
			for _, rest := range v.rangesAfterSQL(from+1, splits) {
				ranges = append(ranges, prefix+" AND "+rest)
			}
		}
	}
	return append(ranges, c.laterSQL(parameter)...)
}

// afterSQL says the same in one condition.
func (v *view) afterSQL(from int) string {
	c, parameter := v.key[from], placeholder(from)
	if v.comparesAsRow(from) && from+1 < len(v.key) {
		var columns, parameters []string
		for i, c := range v.key[from:] {
			columns, parameters = append(columns, c.operandSQL()), append(parameters, c.parameterSQL(placeholder(from+i)))
		}
		return fmt.Sprintf("(%s) > (%s)", strings.Join(columns, ", "), strings.Join(parameters, ", "))
	}
	choices := c.laterSQL(parameter)
	if from+1 < len(v.key) {
		choices = append(choices, c.matchSQL(parameter)+" AND "+v.afterSQL(from+1))
	}
	if len(choices) == 1 {
		return choices[0]
	}
	return "(" + strings.Join(choices, " OR ") + ")"
}

// comparesAsRow reports whether one comparison of rows orders the key's columns from the given one on.
func (v *view) comparesAsRow(from int) bool {
	return !slices.ContainsFunc(v.key[from:], func(c *column) bool { return !c.NotNull || c.operatorSQL(">") != ">" })
}

// laterSQL returns the ways in which the column can sort after a parameter.
func (c *column) laterSQL(parameter string) []string {
	later := []string{c.compareSQL(">", parameter)}
	if !c.NotNull {
		later = append(later, c.isNullSQL()+" AND "+parameter+" IS NOT NULL")
	}
	return later
}

// unionSQL reads the start of each range by itself, as PostgreSQL reads no OR of ranges in the order of an index.
func (v *view) unionSQL(ranges []string) string {
	var key, reads []string
	for _, c := range v.key {
		key = append(key, ir.QuoteIdent(c.Name))
	}
	for _, condition := range ranges {
		reads = append(reads, fmt.Sprintf("  (SELECT * FROM %s\n   WHERE %s\n   ORDER BY %s LIMIT %s)",
			v.Name, condition, strings.Join(key, ", "), placeholder(len(v.key))))
	}
	return v.columnsSQL() + "\nFROM (\n" + strings.Join(reads, "\n  UNION ALL\n") + "\n) AS " + ir.QuoteIdent(v.Name.Name) + v.limitSQL()
}

func (v *view) limitSQL() string { return v.orderSQL() + "\nLIMIT " + placeholder(len(v.key)) }
