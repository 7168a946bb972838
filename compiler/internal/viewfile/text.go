package viewfile

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

// withoutOrReplace blanks out the OR REPLACE that PostgreSQL does not allow
// before MATERIALIZED. Installing a view replaces it in any case.
func withoutOrReplace(statement source.Statement) source.Statement {
	head := statement.Head(4)
	if !head[0].Is("create") || !head[1].Is("or") || !head[2].Is("replace") || !head[3].Is("materialized") {
		return statement
	}
	text, start, end := statement.File.Text, head[1].Start, head[2].End()
	statement.File = &source.File{Name: statement.File.Name, Text: text[:start] + strings.Repeat(" ", end-start) + text[end:]}
	return statement
}

// nameSpan returns the place of a relation's name, with its schema.
func nameSpan(statement source.Statement, tokens []source.Token, name *pg.RangeVar) ir.Span {
	start := statement.Start + int(name.Location)
	last := max(slices.IndexFunc(tokens, func(t source.Token) bool { return t.Start == start }), 0)
	for last+2 < len(tokens) && tokens[last+1].Is(".") {
		last += 2
	}
	return statement.File.Span(start, tokens[last].End())
}
