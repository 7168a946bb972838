package bind

import (
	"regexp"
	"slices"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/bind/resolve"
	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

const filterOnRead = "select what it is compared with as a column, and filter when reading the maintained table"

// site is a place where a function runs, and what to call it in a message.
type site struct {
	at   node
	what string
}

// checkCall refuses a call whose result can change while its arguments do not,
// and notes the settings that it depends on.
func (s *scope) checkCall(where site, f *catalog.Function, args []value, result ir.Type) {
	if s.typesOnly {
		return
	}
	switch {
	case !f.Schema.IsBuiltin():
		s.checkUserFunction(where, f, args)
	case f.Volatility == catalog.Volatile:
		s.refuse(where.at, where.what+" is volatile: it can give another result each time", volatileRemedy(f.Name))
	case result.Contains(isObjectName):
		s.refuseObjectName(where.at, where.what)
	case writesText.MatchString(f.Name):
		for _, arg := range args {
			s.checkOutput(where, arg.expr.Type())
		}
	case f.Volatility == catalog.Stable && !s.checkStable(where, f, args, result):
		s.refuse(where.at, where.what+" depends on the session, the system catalogs or the date, whose changes cannot be captured", filterOnRead)
	}
}

func volatileRemedy(name string) string {
	if name == "clock_timestamp" || name == "timeofday" {
		return "use now(), which the view's clock follows"
	}
	return "store its result in a column of the source table, or call it when reading the maintained table"
}

var (
	// writesText matches the functions that are stable only because they print values of any type.
	writesText = regexp.MustCompile(`^(concat|concat_ws|format|anytextcat|textanycat|quote_literal|quote_nullable|array_to_string|` +
		`(array|row)_to_json|to_jsonb?|jsonb?_build_(array|object)|jsonb?_(object_)?agg\w*)$`)
	readsText  = regexp.MustCompile(`^jsonb?_(populate|to)_record(set|_valid)?$`)
	searches   = regexp.MustCompile(`^(\w*to_ts(query|vector)|ts_headline|ts_match_t[tq])$`)
	readsZone  = regexp.MustCompile(`timestamptz|_tz$|^(date|time|timestamp|timetz|date_(add|subtract|part|trunc)|extract|generate_series|in_range|overlaps|timezone)$`)
	recodes    = regexp.MustCompile(`^(convert|convert_from|convert_to|length|(text|varchar|bpchar|name)send)$`)
	formatting = regexp.MustCompile(`^to_(char|date|number|timestamp)$`)
)

// checkStable notes the settings through which a built-in function is stable.
// It reports false if it depends on more than settings.
func (s *scope) checkStable(where site, f *catalog.Function, args []value, result ir.Type) bool {
	switch {
	case recodes.MatchString(f.Name):
	case f.Name == "current_setting" && isText(args[0], timeZone.name):
		s.need(where, timeZone)
	case readsText.MatchString(f.Name):
		s.checkInput(where.at, f.Name, result)
	case searches.MatchString(f.Name):
		s.need(where, textSearchConfig)
	case f.Name == "money" || f.Name == "numeric":
		s.need(where, lcMonetary)
	case formatting.MatchString(f.Name) && len(args) == 2:
		s.checkFormat(where, f, args)
	case readsZone.MatchString(f.Name) && !readsTodaysOffset(f):
		if !ignoresZone(f, args) {
			s.need(where, timeZone)
		}
	default:
		return false
	}
	return true
}

func isText(v value, wanted string) bool {
	text, _ := textOf(v.expr)
	return strings.EqualFold(text, wanted)
}

// readsTodaysOffset reports whether f gives a time of day the offset that a zone has when it runs.
func readsTodaysOffset(f *catalog.Function) bool {
	return resolve.Is(f.Result, "timetz") && !slices.Contains(f.Args, catalog.Builtin("timestamptz"))
}

var (
	// fixedLength matches an interval of hours, minutes and seconds alone.
	fixedLength = regexp.MustCompile(`(?i)^(\s*[-+]?[\d.]+\s*(h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?|ms|milliseconds?|us|microseconds?)\b|\s*[-+]?\d+:[\d:.]+|\s*ago|\s*@)+\s*$`)
	belowMinute = regexp.MustCompile(`(?i)^(second|millisecond|microsecond)s?$`)
)

// ignoresZone reports whether a call of a function that can read the time zone does not with these arguments.
func ignoresZone(f *catalog.Function, args []value) bool {
	if len(args) < 2 {
		return false
	}
	field, _ := textOf(args[0].expr)
	switch f.Name {
	case "extract", "date_part":
		return strings.EqualFold(field, "epoch")
	case "date_trunc":
		return belowMinute.MatchString(field)
	case "make_timestamptz":
		return len(args) == len(f.ArgNames) && slices.Contains(f.ArgNames, "timezone")
	case "timestamptz_pl_interval", "timestamptz_mi_interval", "interval_pl_timestamptz", "date_add", "date_subtract", "generate_series", "in_range", "overlaps":
		return !slices.ContainsFunc(args, func(v value) bool { return v.typ.is("interval") && !hasFixedLength(v.expr) })
	}
	return false
}

// hasFixedLength reports whether an interval is sure to have no days and no months.
func hasFixedLength(e ir.Expr) bool {
	switch e := e.(type) {
	case *ir.Const:
		fields := e.Result.Base().IntervalFields
		inTimeUnits := strings.HasPrefix(fields, "hour") || strings.HasPrefix(fields, "minute") || fields == "second"
		return e.Null || fixedLength.MatchString(e.Value) || (inTimeUnits && decimalText.MatchString(e.Value))
	case *ir.Op:
		return e.Operator.Schema == ir.CatalogSchema && slices.Contains([]string{"*", "/", "+", "-"}, e.Operator.Name) &&
			!slices.ContainsFunc(e.Args, func(arg ir.Expr) bool { return !arg.Type().Is("float8", "time") && !hasFixedLength(arg) })
	case *ir.Call:
		return e.Func == ir.Builtin("make_interval") && len(e.ArgNames) > 0 &&
			!slices.ContainsFunc(e.ArgNames, func(name string) bool { return name != "hours" && name != "mins" && name != "secs" })
	}
	return false
}

var quotedInFormat = regexp.MustCompile(`"[^"]*"`)

// formatPatterns returns the patterns of a constant format in upper case, without its quoted text.
func formatPatterns(format value) (string, bool) {
	text, constant := textOf(format.expr)
	return strings.ToUpper(quotedInFormat.ReplaceAllString(text, " ")), constant
}

// checkFormat notes the settings that to_char and its inverses read.
func (s *scope) checkFormat(where site, f *catalog.Function, args []value) {
	patterns, constant := formatPatterns(args[1])
	if f.Name == "to_number" || args[0].typ.Base().Category == catalog.Builtin("numeric").Category {
		if !constant || strings.Contains(strings.ReplaceAll(patterns, "PL", ""), "L") {
			s.need(where, lcMonetary)
		}
		if !constant || strings.ContainsAny(strings.ReplaceAll(patterns, "SG", ""), "DG") {
			s.need(where, lcNumeric)
		}
		return
	}
	if !constant || strings.Contains(patterns, "TM") {
		s.need(where, lcTime)
	}
	if f.Name == "to_timestamp" || args[0].typ.is("timestamptz") {
		s.need(where, timeZone)
	}
}

var showsTimeOfDay = regexp.MustCompile(`TZ|OF|HH|MI|SS|[AP]\.?M`)

// zoneFree rewrites to_char of a date, which PostgreSQL takes through timestamptz,
// to go through timestamp where the format shows only the date and no zone is declared.
func (s *scope) zoneFree(at node, f *catalog.Function, args []value) (value, bool) {
	if f.QualifiedName() != ir.Builtin("to_char") || !args[0].typ.is("date") || s.isDeclared(timeZone) {
		return value{}, false
	}
	if patterns, constant := formatPatterns(args[1]); !constant || showsTimeOfDay.MatchString(patterns) {
		return value{}, false
	}
	midnight := s.convert(args[0], builtin("timestamp"), catalog.Explicit)
	v, _ := s.invoke(at, f.QualifiedName(), arguments{values: []value{midnight, args[1]}})
	return v, true
}
