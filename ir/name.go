// Package ir describes how a view is maintained: a graph of sides, cells and
// products over typed expressions. The compiler builds it and emit reads it.
// Its values are never changed once built.
package ir

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// CatalogSchema holds PostgreSQL's built-in types, functions and operators.
const CatalogSchema = "pg_catalog"

// Name is a schema-qualified name, unquoted, as the system catalogs store it.
type Name struct {
	Schema string
	Name   string
}

// Builtin returns the name of an object of pg_catalog.
func Builtin(name string) Name { return Name{CatalogSchema, name} }

// String returns the name as SQL.
func (n Name) String() string {
	if n.Schema == "" {
		return QuoteIdent(n.Name)
	}
	return QuoteIdent(n.Schema) + "." + QuoteIdent(n.Name)
}

// Span is a range of bytes in an input file, after its decoding to UTF-8.
type Span struct {
	File       string
	Start, End int
}

// QuoteIdent returns name as a SQL identifier on one line, quoted only where
// SQL or PL/pgSQL needs it.
func QuoteIdent(name string) string {
	if isPlainIdent(name) {
		return name
	}
	quoted := strings.ReplaceAll(name, `"`, `""`)
	if strings.ContainsFunc(name, isUnprintable) {
		return `U&"` + escapeUnprintable(quoted, `\+%06X`) + `"`
	}
	return `"` + quoted + `"`
}

// QuoteLiteral returns text as a SQL string on one line, which reads the same
// under either setting of standard_conforming_strings.
func QuoteLiteral(text string) string {
	quoted := strings.ReplaceAll(text, "'", "''")
	if strings.Contains(text, `\`) || strings.ContainsFunc(text, isUnprintable) {
		return "E'" + escapeUnprintable(quoted, `\U%08X`) + "'"
	}
	return "'" + quoted + "'"
}

func isUnprintable(r rune) bool { return !unicode.IsPrint(r) }

func escapeUnprintable(text, format string) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case r == '\\':
			out.WriteString(`\\`)
		case isUnprintable(r):
			fmt.Fprintf(&out, format, r)
		default:
			out.WriteRune(r)
		}
	}
	return out.String()
}

func isPlainIdent(name string) bool {
	for i, r := range name {
		if r != '_' && (r < 'a' || r > 'z') && (i == 0 || r < '0' || r > '9') {
			return false
		}
	}
	_, reserved := slices.BinarySearch(keywords, name)
	return name != "" && !reserved
}

// keywords are the words that PostgreSQL 15 to 18 or PL/pgSQL do not take as a
// name in every position, sorted.
var keywords = strings.Fields(`
	all analyse analyze and any array as asc asymmetric authorization begin between bigint binary bit boolean
	both by case cast char character check coalesce collate collation column concurrently constraint create cross
	current_catalog current_date current_role current_schema current_time current_timestamp current_user dec
	decimal declare default deferrable desc distinct do else end except execute exists extract false fetch float
	for foreach foreign freeze from full grant greatest group grouping having if ilike in initially inner inout
	int integer intersect interval into is isnull join json json_array json_arrayagg json_exists json_object
	json_objectagg json_query json_scalar json_serialize json_table json_value lateral leading least left like
	limit localtime localtimestamp loop merge_action national natural nchar none normalize not notnull null nullif
	numeric offset on only or order out outer overlaps overlay placing position precision primary real references
	returning right row select session_user setof similar smallint some strict substring symmetric system_user
	table tablesample then time timestamp to trailing treat trim true union unique user using values varchar
	variadic verbose when where while window with xmlattributes xmlconcat xmlelement xmlexists xmlforest
	xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable`)
