package bind

import (
	"fmt"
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

// checkCast is checkCall for the conversion of one value to another.
func (s *scope) checkCast(from, to value) {
	where := site{at: from.at, what: fmt.Sprintf("the cast from %s to %s", from.typ, to.typ)}
	if to.expr.Type().Contains(isObjectName) {
		s.refuseObjectName(where.at, where.what)
		return
	}
	switch conversion := s.resolver().Convert(from.typ.Type, to.typ.Type, catalog.Explicit); conversion.Method {
	case resolve.ByFunction:
		if text, _ := textOf(from.expr); text != "0" || !to.typ.is("money") {
			s.checkCall(where, conversion.Function, []value{from}, to.expr.Type())
		}
	case resolve.ByText:
		s.checkOutput(where, from.expr.Type())
		s.checkText(where, to.expr.Type())
	}
}

func isObjectName(t ir.Type) bool {
	return t.Name.Schema == ir.CatalogSchema && strings.HasPrefix(t.Name.Name, "reg") && !t.Is("regconfig", "regdictionary")
}

func (s *scope) refuseObjectName(at node, what string) {
	s.refuse(at, what+" looks up a reg* name in the system catalogs, whose changes cannot be captured", "store the name as text, or the number as oid")
}

// checkOutput notes what printing a value of type t depends on.
func (s *scope) checkOutput(where site, t ir.Type) {
	if t.Contains(func(part ir.Type) bool { return part.Is("timestamptz") || (part.Is("record") && len(part.Fields) == 0) }) {
		s.need(site{where.at, where.what + ", which prints a timestamptz,"}, timeZone)
	}
	if t.Contains(func(part ir.Type) bool { return part.Is("money") }) {
		s.need(where, lcMonetary)
	}
	if t.Contains(isObjectName) {
		s.refuseObjectName(where.at, where.what)
	}
}

// checkInput notes what a function that reads values of type t from JSON depends on.
func (s *scope) checkInput(at node, function string, t ir.Type) {
	s.checkText(site{at, "function " + function}, t)
}

// checkText notes what reading a value of type t from text that is not known depends on.
func (s *scope) checkText(where site, t ir.Type) {
	if t.Contains(func(part ir.Type) bool { return part.Is("timestamptz", "timetz") }) {
		s.need(where, timeZone)
	}
	if t.Contains(func(part ir.Type) bool { return part.Is("money") }) {
		s.need(where, lcMonetary)
	}
}

var (
	relativeTime = regexp.MustCompile(`(?i)\b(now|today|yesterday|tomorrow)\b`)
	timeLiteral  = regexp.MustCompile(`[^",()\[\]{}]*\w[^",()\[\]{}]*`)
	// zonedTime matches a time that has an offset or a zone's name, or needs neither.
	zonedTime = regexp.MustCompile(`(?i)^\s*([-+]?infinity|epoch|empty|null|allballs)\s*$|` +
		`\d:\d[\d:.]*\s*([ap]m\s*)?([-+]\d[\d:]*|z|[a-z]+/[\w/+-]+|[a-z]{2,3}[tc]([-+]\d+)?)(\s+bc)?\s*$|\d\s+(z|utc|gmt|[a-z]+/[\w/+-]+)\s*$`)
	zeroAmount = regexp.MustCompile(`^0+$`)
)

// checkLiteral notes what reading text as type t depends on.
func (s *scope) checkLiteral(at node, text string, t ir.Type) {
	where := site{at, "the " + t.String() + " literal " + ir.QuoteLiteral(text)}
	has := func(names ...string) bool { return t.Contains(func(part ir.Type) bool { return part.Is(names...) }) }
	if word := relativeTime.FindString(text); word != "" && has("date", "time", "timetz", "timestamp", "timestamptz") {
		s.refuse(at, ir.QuoteLiteral(word)+" is read once, when the view is created, and would be read again at other times here",
			"write now(), current_date or current_date - 1, or a fixed time")
		return
	}
	zoneless := func(part string) bool { return !zonedTime.MatchString(part) }
	switch {
	case t.Contains(isObjectName):
		s.refuseObjectName(at, where.what)
	case has("timestamptz", "timetz") && slices.ContainsFunc(timeLiteral.FindAllString(text, -1), zoneless):
		s.need(site{at, where.what + ", which has no offset,"}, timeZone)
	case has("money") && !zeroAmount.MatchString(text):
		s.need(where, lcMonetary)
	}
}
