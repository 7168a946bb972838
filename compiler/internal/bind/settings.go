package bind

import (
	"slices"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/ir"
)

// setting is a configuration parameter that a view must declare if it depends on it.
type setting struct {
	name    string // as PostgreSQL spells it
	example string // a statement that declares it
}

var (
	timeZone         = setting{"TimeZone", "SET TIME ZONE 'UTC';"}
	lcMonetary       = setting{"lc_monetary", "SET lc_monetary = 'C';"}
	lcNumeric        = setting{"lc_numeric", "SET lc_numeric = 'C';"}
	lcTime           = setting{"lc_time", "SET lc_time = 'C';"}
	textSearchConfig = setting{"default_text_search_config", "SET default_text_search_config = 'pg_catalog.english';"}
)

// need is an expression that depends on a setting which the view does not declare.
type need struct {
	setting setting
	span    ir.Span
	what    string
	// excused is set for the time zone in an expression over the clock.
	excused bool
}

func (b *binder) isDeclared(wanted setting) bool {
	return slices.ContainsFunc(b.declared.Settings, func(s ir.Setting) bool { return strings.EqualFold(s.Name, wanted.name) })
}

func (s *scope) need(where site, wanted setting) {
	if !s.typesOnly && !s.isDeclared(wanted) {
		s.needs = append(s.needs, need{setting: wanted, span: s.origin.span(where.at), what: s.origin.context + where.what})
	}
}

// excuse lets the needs from first on, which arose within v, take the database's time zone if v is over the clock.
func (b *binder) excuse(first int, v value) {
	if first >= len(b.needs) || (!v.bad() && !b.overClock(v.expr)) {
		return
	}
	for i := first; i < len(b.needs); i++ {
		b.needs[i].excused = b.needs[i].excused || (b.needs[i].setting == timeZone && b.readsClock)
	}
}

// settle reports the settings that the view should have declared, and returns those that it runs under.
func (b *binder) settle() ir.Declared {
	declared, warned := b.declared, false
	var refused []need
	for _, n := range b.needs {
		switch {
		case n.excused && !warned:
			warned = true
			declared.Settings = append(slices.Clone(declared.Settings), ir.Setting{Name: timeZone.name})
			slices.SortFunc(declared.Settings, func(a, b ir.Setting) int { return strings.Compare(a.Name, b.Name) })
			b.report(diag.Warning, n.span, n.what+" depends on the time zone, so the view will keep the one that the database has at install",
				"to choose it, put `"+n.setting.example+"` or another zone before the view")
		case !n.excused && !slices.ContainsFunc(refused, n.overlaps):
			refused = append(refused, n)
			b.report(diag.Unsupported, n.span, n.what+" depends on "+n.setting.describe()+", which differs between sessions", n.setting.remedy())
		}
	}
	return declared
}

func (n need) overlaps(other need) bool {
	return n.setting == other.setting && n.span.File == other.span.File && n.span.Start < other.span.End && other.span.Start < n.span.End
}

func (s setting) describe() string {
	if s == timeZone {
		return "the time zone"
	}
	return s.name
}

func (s setting) remedy() string {
	remedy := "declare it before the view, as in `" + s.example + "`"
	switch s {
	case timeZone:
		return remedy + ", or convert with AT TIME ZONE first"
	case textSearchConfig:
		return remedy + ", or pass a configuration as the first argument"
	}
	return remedy
}
