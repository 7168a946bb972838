package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// defaults are the settings that could change a value, as they stand unless the view's file declares them.
var defaults = []ir.Setting{
	{Name: "TimeZone", Value: "UTC"},
	{Name: "DateStyle", Value: "ISO, MDY"},
	{Name: "IntervalStyle", Value: "postgres"},
	{Name: "extra_float_digits", Value: "1"},
	{Name: "bytea_output", Value: "hex"},
	{Name: "lc_monetary", Value: "C"},
	{Name: "lc_numeric", Value: "C"},
	{Name: "lc_time", Value: "C"},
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

func (g *generator) searchPath() sql.Text {
	return sql.Commas(slices.Concat([]sql.Text{ir.CatalogSchema}, sql.Map(g.view.SearchPath, sql.Ident), []sql.Text{"pg_temp"}))
}

// pinned returns the SET clauses of an entry point. A plan made for one size of batch can be ruinous for another, so
// none is kept unless the function says so. Cells are looked up by key, and are mostly in memory.
func (g *generator) pinned() sql.Text {
	clauses := "\nSET search_path = " + g.searchPath() + " SET row_security = off" +
		"\nSET plan_cache_mode = force_custom_plan SET random_page_cost = 1.1 SET jit = off"
	for i, setting := range g.settings() {
		separator := sql.Text(" ")
		if i%4 == 0 {
			separator = "\n"
		}
		value := " = " + sql.Literal(setting.Value)
		if setting.Value == "" {
			value = " FROM CURRENT"
		}
		clauses += separator + "SET " + sql.Text(setting.Name) + value
	}
	return clauses
}

// installSettings returns the settings under which names and literals are read at install, as a JSON object.
func (g *generator) installSettings() sql.Text {
	pairs := []sql.Text{"'search_path', " + sql.Literal(string(g.searchPath()))}
	for _, setting := range g.settings() {
		pairs = append(pairs, sql.If(setting.Value != "", sql.Literal(setting.Name)+", "+sql.Literal(setting.Value)))
	}
	return "pg_catalog.jsonb_build_object" + sql.Parens(pairs)
}
