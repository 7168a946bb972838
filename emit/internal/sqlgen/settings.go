package sqlgen

import (
	"slices"
	"strings"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// defaults are the settings that could change a value or how SQL is read, as they stand unless the view's
// file declares them. One without a value keeps what it has at install.
var defaults = []ir.Setting{
	{Name: "TimeZone", Value: "UTC"},
	{Name: "DateStyle", Value: "ISO, MDY"},
	{Name: "IntervalStyle", Value: "postgres"},
	{Name: "extra_float_digits", Value: "1"},
	{Name: "bytea_output", Value: "hex"},
	{Name: "lc_monetary", Value: "C"},
	{Name: "lc_numeric", Value: "C"},
	{Name: "lc_time", Value: "C"},
	{Name: "timezone_abbreviations", Value: "Default"},
	{Name: "xmloption", Value: "content"},
	{Name: "xmlbinary", Value: "base64"},
	{Name: "array_nulls", Value: "on"},
	{Name: "standard_conforming_strings", Value: "on"},
	{Name: "backslash_quote", Value: "on"},
	{Name: "transform_null_equals", Value: "off"},
	{Name: "quote_all_identifiers", Value: "off"},
	{Name: "gin_fuzzy_search_limit", Value: "0"},
	{Name: "default_text_search_config"},
}

func (g *generator) settings() []ir.Setting {
	settings := slices.Clone(defaults)
	for _, declared := range g.view.Settings {
		if at := slices.IndexFunc(settings, func(s ir.Setting) bool { return s.Name == declared.Name }); at >= 0 {
			settings[at] = declared
		} else {
			settings = append(settings, declared)
		}
	}
	return settings
}

// ownPath is the search path of generated SQL. Only a superuser can add a function or operator to it.
const ownPath = "pg_catalog, pg_temp"

// searchPath is the path of the view's query, and of the user's code that maintenance runs.
func (g *generator) searchPath() sql.Text {
	return sql.Commas(slices.Concat([]sql.Text{ir.CatalogSchema}, sql.Map(g.view.SearchPath, sql.Ident), []sql.Text{"pg_temp"}))
}

// withUsersPath runs statements that write the target under the view's search path, which its triggers, checks and
// indexes may need. They must qualify any function or operator that pg_catalog does not have for exactly their types.
func (g *generator) withUsersPath(statements sql.Text) sql.Text {
	return sql.Lines("SET LOCAL search_path = "+g.searchPath()+";", statements, "SET LOCAL search_path = "+ownPath+";")
}

// pinned returns the SET clauses of an entry point. A plan made for one size of batch can be ruinous for another, so
// none is kept unless the function says so. Cells are looked up by key, and are mostly in memory.
func (g *generator) pinned() sql.Text {
	return entryClauses + wrapped(g.declaredSettings(), " ")
}

const entryClauses = "\nSET search_path = " + ownPath + " SET row_security = off" +
	"\nSET plan_cache_mode = force_custom_plan SET random_page_cost = 1.1 SET jit = off\n"

// pinnedForBatch is pinned for a function that starts with beginBatch, which sets the abbreviations more cheaply.
func (g *generator) pinnedForBatch() sql.Text {
	settings := slices.DeleteFunc(g.settings(), func(s ir.Setting) bool { return s.Name == "timezone_abbreviations" })
	return entryClauses + wrapped(sql.Map(settings, setClause), " ")
}

const beginBatch = "PERFORM trellis.begin_batch(_batch);"

// declaredSettings returns the SET clauses under which the view's expressions have their values.
func (g *generator) declaredSettings() []sql.Text {
	return sql.Map(g.settings(), setClause)
}

func setClause(setting ir.Setting) sql.Text {
	if setting.Value == "" {
		return "SET " + sql.Text(setting.Name) + " FROM CURRENT"
	}
	return "SET " + sql.Text(setting.Name) + " = " + sql.Literal(setting.Value)
}

// installSettings returns the settings under which names and literals are read at install, as a JSON object.
func (g *generator) installSettings() sql.Text {
	pairs := []sql.Text{"'search_path', " + sql.Literal(string(g.searchPath()))}
	for _, setting := range g.settings() {
		pairs = append(pairs, sql.If(setting.Value != "", sql.Literal(setting.Name)+", "+sql.Literal(setting.Value)))
	}
	return "pg_catalog.jsonb_build_object" + sql.Block(wrapped(pairs, ", "))
}

// wrapped joins short items, as many to a line as fit.
func wrapped(items []sql.Text, separator sql.Text) sql.Text {
	const width = 132
	var text sql.Text
	start := 0
	for _, item := range items {
		switch {
		case item == "" || text == "":
		case len(text)-start+len(item) > width:
			text += sql.Text(strings.TrimSpace(string(separator))) + "\n"
			start = len(text)
		default:
			text += separator
		}
		text += item
	}
	return text
}
