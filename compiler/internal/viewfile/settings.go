package viewfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/ddl"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

// settings is what the SET statements of a file have declared so far.
type settings struct {
	path   []string
	values map[string]string // by name in lower case
}

func newSettings() settings { return settings{path: ddl.DefaultPath(), values: map[string]string{}} }

// parameter is a setting that a view's file can declare.
type parameter struct {
	// pinned is PostgreSQL's spelling of a setting that the generated functions fix.
	pinned string
	// parse returns the value to keep, or an error that says what would be valid.
	parse func(value, previous string) (string, error)
}

var parameters = map[string]parameter{
	"timezone":                   {"TimeZone", parseName},
	"datestyle":                  {"DateStyle", parseDateStyle},
	"intervalstyle":              {"IntervalStyle", oneOf("postgres", "postgres_verbose", "sql_standard", "iso_8601")},
	"lc_monetary":                {"lc_monetary", parseName},
	"lc_numeric":                 {"lc_numeric", parseName},
	"lc_time":                    {"lc_time", parseName},
	"default_text_search_config": {"default_text_search_config", parseName},
	"extra_float_digits":         {"extra_float_digits", parseFloatDigits},
	"bytea_output":               {"bytea_output", oneOf("hex", "escape")},
	"row_security":               {"", parseSwitch},
	"trellis.take_over":          {"", parseSwitch},
	"trellis.live":               {"", parseSwitch},
	"trellis.read_sources":       {"", parseSwitch},
	"trellis.store":              {"", parseTables},
	"trellis.look_up":            {"", parseTables},
	"trellis.clock_tick":         {"", parseTick},
}

// assumed are the settings that change what SQL means, with the only values that the compiler knows.
var assumed = map[string]string{
	"standard_conforming_strings": "on", "array_nulls": "on", "transform_null_equals": "off", "quote_all_identifiers": "off",
	"xmloption": "content", "xmlbinary": "base64", "timezone_abbreviations": "default",
}

// harmless are the settings of dumps and migrations, which say nothing about a view.
var harmless = regexp.MustCompile(`_timeout$|^(client_encoding|client_min_messages|check_function_bodies|default_tablespace|` +
	`default_table_access_method|default_with_oids|escape_string_warning)$`)

func (s settings) declared() ir.Declared {
	declared := ir.Declared{
		SearchPath:     slices.DeleteFunc(slices.Clone(s.path), func(name string) bool { return name == ir.CatalogSchema }),
		ClockTick:      s.values["trellis.clock_tick"],
		RowSecurityOff: s.values["row_security"] == "off",
		TakeOver:       s.values["trellis.take_over"] == "on",
		Live:           s.values["trellis.live"] == "on",
		ReadSourcesOff: s.values["trellis.read_sources"] == "off",
	}
	for name := range s.values {
		if pinned := parameters[name].pinned; pinned != "" {
			declared.Settings = append(declared.Settings, ir.Setting{Name: pinned, Value: s.values[name]})
		}
	}
	slices.SortFunc(declared.Settings, func(a, b ir.Setting) int { return strings.Compare(a.Name, b.Name) })
	return declared
}

func (r *Reader) set(statement source.Statement, setting ddl.Setting) {
	name, value := setting.Name, strings.Join(setting.Values, ", ")
	parameter, known := parameters[name]
	switch {
	case name == "":
		r.settings = newSettings()
	case name == "search_path":
		r.settings.path = setting.Path()
	case !known:
		r.checkUndeclarable(statement.Span(), setting, value)
	case setting.Values == nil:
		delete(r.settings.values, name)
	case len(setting.Values) > 1 && name != "datestyle":
		r.Problems.Add(diag.Invalid, statement.Span(), name+" takes only one value", "put the value between single quotes")
	default:
		parsed, err := parameter.parse(value, r.settings.values[name])
		if err != nil {
			r.Problems.Add(diag.Invalid, statement.Span(), fmt.Sprintf("invalid value %s for %s", ir.QuoteLiteral(value), name), err.Error())
			return
		}
		r.settings.values[name] = parsed
	}
}

func (r *Reader) checkUndeclarable(span ir.Span, setting ddl.Setting, value string) {
	if state, err := parseSwitch(value, ""); err == nil {
		value = state
	}
	switch name := setting.Name; {
	case name == "trellis.force_incremental":
		r.Problems.Add(diag.Invalid, span, name+" is a setting of a session, and not of a view", "set it in the session that drains or reads")
	case strings.HasPrefix(name, "trellis.") || strings.HasPrefix(name, "trellisc."):
		r.Problems.Add(diag.Invalid, span, "there is no setting "+name,
			"trellisc's settings are trellis.live, trellis.take_over, trellis.clock_tick, trellis.read_sources, trellis.store and trellis.look_up")
	case setting.Values == nil, harmless.MatchString(name), assumed[name] == strings.ToLower(value):
	case assumed[name] != "":
		r.Problems.Add(diag.Unsupported, span, fmt.Sprintf("views are compiled only with %s = %s", name, assumed[name]),
			"remove the statement, and write the query so that it does not need it")
	default:
		r.Problems.Add(diag.Warning, span, "the setting "+name+" has no effect on a maintained view",
			"check its spelling, or remove the statement")
	}
}

// parseName leaves it to the server to know its time zones, locales and configurations.
func parseName(value, _ string) (string, error) {
	if strings.TrimSpace(value) == "" || strings.EqualFold(value, "localtime") {
		return "", errors.New("give a name that means the same on every server")
	}
	return value, nil
}

func oneOf(choices ...string) func(value, previous string) (string, error) {
	return func(value, _ string) (string, error) {
		if value = strings.ToLower(value); !slices.Contains(choices, value) {
			return "", errors.New("use one of " + strings.Join(choices, ", "))
		}
		return value, nil
	}
}

func parseSwitch(value, _ string) (string, error) {
	on, ok := ddl.ParseBool(value)
	if !ok {
		return "", errors.New("use on or off")
	}
	if on {
		return "on", nil
	}
	return "off", nil
}

func parseFloatDigits(value, _ string) (string, error) {
	digits, err := strconv.Atoi(value)
	if err != nil || digits < -15 || digits > 3 {
		return "", errors.New("use a whole number from -15 to 3")
	}
	return strconv.Itoa(digits), nil
}

var (
	dateStyles = map[string]string{"iso": "ISO", "sql": "SQL", "postgres": "Postgres", "german": "German"}
	dateOrders = map[string]string{
		"ymd": "YMD", "dmy": "DMY", "euro": "DMY", "european": "DMY",
		"mdy": "MDY", "us": "MDY", "noneuro": "MDY", "noneuropean": "MDY",
	}
)

// parseDateStyle always gives both halves, or the other would be the session's.
func parseDateStyle(value, previous string) (string, error) {
	style, order, found := strings.Cut(previous, ", ")
	if !found {
		style, order = "ISO", "MDY"
	}
	ordered := false
	for part := range strings.SplitSeq(strings.ToLower(value), ",") {
		switch part = strings.TrimSpace(part); {
		case dateOrders[part] != "":
			order, ordered = dateOrders[part], true
		case dateStyles[part] == "":
			return "", errors.New("give a style and an order, as in 'ISO, DMY'")
		case part == "german" && !ordered:
			style, order = dateStyles[part], "DMY"
		default:
			style = dateStyles[part]
		}
	}
	return style + ", " + order, nil
}

var tickPattern = regexp.MustCompile(`^(?:\d{1,4}:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?|` +
	`(?:\d{1,6}(?:\.\d+)? *(?:days?|d) *)?(?:\d{1,6}(?:\.\d+)? *(?:hours?|hrs?|h) *)?(?:\d{1,6}(?:\.\d+)? *(?:minutes?|mins?|m) *)?` +
	`(?:\d{1,6}(?:\.\d+)? *(?:seconds?|secs?|s)|(?:\d{1,6} *(?:seconds?|secs?|s) *)?\d{1,6} *(?:milliseconds?|msecs?|ms))?)$`)

func parseTick(value, _ string) (string, error) {
	value = strings.ToLower(strings.TrimSpace(value))
	if !tickPattern.MatchString(value) || !strings.ContainsAny(value, "123456789") {
		return "", errors.New("use a positive interval in days, hours, minutes, seconds or milliseconds, such as '10 seconds'")
	}
	return value, nil
}
