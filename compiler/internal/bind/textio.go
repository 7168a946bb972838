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
		s.checkReading(where, from.expr, to.expr.Type())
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

// checkReading notes what reading the text that e gives as type t depends on.
func (s *scope) checkReading(where site, e ir.Expr, t ir.Type) {
	if text, constant := textOf(e); constant {
		s.checkLiteral(where.at, text, t)
		return
	}
	s.checkText(where, t)
	for _, text := range resultLiterals(e) {
		s.checkRelative(where.at, text, t)
	}
}

// resultLiterals returns the constants that can become part of the text that e gives.
func resultLiterals(e ir.Expr) []string {
	if text, constant := textOf(e); constant {
		return []string{text}
	}
	if op, ok := e.(*ir.Op); e.Type().Is("bool") || (ok && op.Operator.Name != "||") {
		return nil
	}
	var texts []string
	for _, arg := range ir.Args(e) {
		texts = append(texts, resultLiterals(arg)...)
	}
	return texts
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
	timeTypes    = []string{"date", "time", "timetz", "timestamp", "timestamptz"}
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
	if !s.checkRelative(at, text, t) {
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

// checkRelative refuses text such as 'today' where it is read as a time, and then reports false.
func (s *scope) checkRelative(at node, text string, t ir.Type) bool {
	word := relativeTime.FindString(text)
	if word == "" || !t.Contains(func(part ir.Type) bool { return part.Is(timeTypes...) }) {
		return true
	}
	s.refuse(at, "the time "+ir.QuoteLiteral(word)+" depends on when it is read", "write now(), current_date or current_date - 1, or a fixed time")
	return false
}
