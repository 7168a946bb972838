package property

import (
	"fmt"
	"slices"
	"strings"
)

// expr is a typed expression that can stand as an operand without further parentheses.
type expr struct {
	sql   string
	class *class
	// loose is set if it can have equal values that print differently.
	loose bool
	// link is set if its values are likely to match those of other links.
	link bool
	// column is set for a bare column.
	column bool
	// hazard is set for a column that only a failing expression may read.
	hazard *hazard
}

// scope is what an expression may be built from.
type scope []expr

func (s scope) where(keep func(expr) bool) scope {
	return slices.DeleteFunc(slices.Clone(s), func(e expr) bool { return !keep(e) })
}

func (s scope) of(classes ...*class) scope {
	return s.where(func(e expr) bool { return slices.Contains(classes, e.class) })
}

func sqlOf(e expr) string { return e.sql }

// apply wraps e in a format that keeps its class.
func (e expr) apply(format string, args ...any) expr {
	sql := fmt.Sprintf(format, append([]any{e.sql}, args...)...)
	return expr{sql: either(sql, e.sql), class: e.class, loose: e.loose || e.class.spelling != ""}
}

// into wraps e in a format that gives a value of another class, with one spelling.
func (e expr) into(c *class, format string, args ...any) expr {
	return expr{sql: fmt.Sprintf(format, append([]any{e.sql}, args...)...), class: c}
}

// exact gives equal values one spelling, so that it does not matter which is picked.
func (e expr) exact() expr {
	if !e.loose {
		return e
	}
	return e.into(e.class, e.class.spelling)
}

func (e expr) fixed() expr {
	e.sql = fixed(e.sql)
	return e
}

// literal may be untyped, so it needs an operand of its class beside it.
func (g *generator) literal(c *class) string {
	if c.literals == nil {
		return "NULL"
	}
	return pick(g, c.literals...)
}

func (g *generator) constant(c *class) expr {
	if c == integer {
		return expr{sql: g.literal(c), class: c}
	}
	return expr{sql: g.literal(c) + "::" + c.cast, class: c}
}

// operand is something to combine with e: another value of its class, or a literal.
func (g *generator) operand(e expr, s scope) string {
	peers := s.of(e.class).where(func(peer expr) bool { return peer.sql != e.sql })
	if len(peers) > 0 && e.class != collection && g.chance(50) {
		return pick(g, peers...).sql
	}
	return g.literal(e.class)
}

// scalar is one of the scope's values, or an expression over it that never fails.
func (g *generator) scalar(s scope) expr { return g.vary(pick(g, s...), s) }

func (g *generator) vary(e expr, s scope) expr {
	for i := 0; i < 2 && g.chance(30); i++ {
		if g.chance(70) {
			e = g.compute(e, s)
		} else {
			e = g.convert(e, s)
		}
	}
	return e
}

// scalarOf is a scalar of one class.
func (g *generator) scalarOf(c *class, s scope) expr {
	candidates := s.of(c)
	if len(candidates) == 0 {
		if integers := s.of(integer); c == numeric && len(integers) > 0 {
			return pick(g, integers...).into(numeric, "(%s * 1.5)")
		}
		return g.constant(c)
	}
	e := pick(g, candidates...)
	if g.chance(25) {
		return g.compute(e, s)
	}
	return e
}

// compute builds on e within its class.
func (g *generator) compute(e expr, s scope) expr {
	if e.class == collection {
		return e
	}
	if g.chance(55) {
		switch e.class {
		case integer:
			if g.chance(35) {
				return e.apply(pick(g, "(%s %% 2)", "(%s / 2)", "abs(%s)", "(- %s)"))
			}
			return e.apply(pick(g, "(%s + %s)", "(%s - %s)", "(%s * %s)", "(%s / nullif(%s, 0))"), g.operand(e, s))
		case numeric:
			if g.chance(25) {
				return e.apply(pick(g, "round(%s, 1)", "abs(%s)", "(%s / 3)"))
			}
			other := g.scalarOf(pick(g, integer, numeric), s)
			return e.apply(pick(g, "(%s + %s)", "(%s - %s)", "(%s * %s)", "(%s * %s)", "(%s / nullif(%s, 0))"), other.sql)
		case float:
			return e.apply(pick(g, "(%s + %s)", "(%s - %s)", "(2 * %s + %s)"), g.operand(e, s))
		case text:
			if g.chance(30) {
				return e.apply("(%s || %s)", g.operand(e, s))
			}
			return e.apply(pick(g, "lower(%s)", "upper(%s)", "left(%s, 1)"))
		case interval, money:
			return e.apply(pick(g, "(%s * 2)", "(%s + %[1]s)"))
		case date:
			return e.apply("(%s + 1)")
		case timestamp:
			return e.apply(pick(g, "date_trunc('month', %s)", "(%s + interval '1 hour')"))
		case instant:
			g.zoned = true
			return e.apply(pick(g, "date_trunc('day', %s)", "(%s + interval '1 day')"))
		}
	}
	if g.chance(35) {
		return e.apply("CASE WHEN %[2]s THEN %[1]s%[3]s END", g.predicate(s), g.maybe(70, " ELSE "+g.operand(e, s)))
	}
	return e.apply(pick(g, "coalesce(%s, %s)", "coalesce(%s, %s)", "nullif(%s, %s)", "greatest(%s, %s)", "least(%s, %s)"), g.operand(e, s))
}

// convert builds on e, giving another class.
func (g *generator) convert(e expr, s scope) expr {
	switch e.class {
	case integer:
		return pick(g, e.into(text, "%s::text"), e.into(numeric, "(%s * 0.5)"), e.into(numeric, "%s::numeric(20,3)"), e.into(float, "%s::float8"))
	case text:
		return e.into(integer, "length(%s)")
	case boolean:
		return e.into(integer, "%s::integer")
	case date:
		return pick(g, e.into(numeric, "extract(year FROM %s)"), e.into(timestamp, "%s::timestamp"))
	case timestamp:
		return e.into(date, "%s::date")
	case instant:
		g.zoned = true
		return pick(g, e.into(date, "%s::date"), e.into(timestamp, "(%s AT TIME ZONE 'Asia/Tokyo')"), e.into(text, "to_char(%s, 'YYYY-MM')"))
	case array:
		return pick(g, e.into(integer, "cardinality(%s)"), e.into(integer, "(%s)[1]"))
	case document:
		return pick(g, e.into(text, "(%s ->> 'b')"), e.into(integer, "(%s ->> 'a')::integer"))
	}
	return expr{sql: g.test(e, s), class: boolean}
}

// predicate is a condition in parentheses.
func (g *generator) predicate(s scope) string {
	if times := s.of(date, timestamp, instant); g.wide && len(times) > 0 && g.chance(30) {
		return g.clockTest(pick(g, times...))
	}
	test := g.test(pick(g, s...), s)
	if g.chance(20) {
		other := g.test(g.scalar(s), s)
		return either(fmt.Sprintf(pick(g, "(%s OR %s)", "(%s OR %s)", "(NOT (%s AND %s))", "((%s OR %s) IS NOT FALSE)"), test, other), test)
	}
	return test
}

// test is a condition on e, in parentheses. Most hold for most rows, which keeps results from being empty.
func (g *generator) test(e expr, s scope) string {
	switch roll := g.IntN(100); {
	case roll < 15 || e.class.literals == nil:
		return "(" + e.sql + pick(g, " IS NOT NULL)", " IS NOT NULL)", " IS NULL)")
	case e.class == boolean:
		return fmt.Sprintf(pick(g, "(%s)", "(%s)", "(NOT %s)", "(%s IS NOT TRUE)"), e.sql)
	case roll < 25:
		return fmt.Sprintf("(%s %s (%s))", e.sql, pick(g, "IN", "NOT IN"), commas(some(g, 2, e.class.literals)))
	case roll < 35 && e.class == text:
		return "(" + e.sql + pick(g, " LIKE 'a%')", " NOT ILIKE 'b')", " ~ '^[ab]')")
	case roll < 35 && e.class == integer:
		return "(" + e.sql + " BETWEEN 1 AND 5)"
	}
	return fmt.Sprintf("(%s %s %s)", e.sql, pick(g, "=", "<>", "<>", "<", "<=", ">", ">=", ">=", "IS DISTINCT FROM"), g.operand(e, s))
}

// clockTest compares with the present, which is years from any stored time.
func (g *generator) clockTest(e expr) string {
	g.zoned = true
	if e.class == date && g.chance(30) {
		return "(current_date - " + e.sql + " > 30)"
	}
	present := pick(g, "now()", "now() - interval '30 days'", "current_date", "current_date - 7",
		"date_trunc('month', now())", "current_timestamp - interval '15 years'", "localtimestamp")
	return fmt.Sprintf("(%s %s %s)", e.sql, pick(g, "<", "<=", ">", ">="), present)
}

// pair picks a comparable value from each scope, preferring those likely to be equal.
func (g *generator) pair(left, right scope) (a, b expr) {
	var likely, possible [][2]expr
	for _, a := range left {
		for _, b := range right {
			switch {
			case a.link && b.link:
				likely = append(likely, [2]expr{a, b})
			case a.class == b.class && a.class.literals != nil && columnName(a) == columnName(b):
				possible = append(possible, slices.Repeat([][2]expr{{a, b}}, 6)...)
			case a.class == b.class && a.class.literals != nil:
				possible = append(possible, [2]expr{a, b})
			}
		}
	}
	if len(likely) == 0 || len(possible) > 0 && g.chance(35) {
		likely = possible
	}
	if len(likely) == 0 {
		const nullness = "(%s IS NULL)"
		return pick(g, left...).into(boolean, nullness), pick(g, right...).into(boolean, nullness)
	}
	chosen := pick(g, likely...)
	return chosen[0], chosen[1]
}

func columnName(e expr) string {
	_, name, _ := strings.Cut(e.sql, ".")
	return name
}

// equality is a condition that a join can hash on.
func (g *generator) equality(left, right scope) string {
	a, b := g.pair(left, right)
	if g.chance(15) {
		a = g.compute(a, scope{a})
	}
	if g.chance(50) {
		a, b = b, a
	}
	return a.sql + " = " + b.sql
}

// crossCondition is any other condition over both scopes.
func (g *generator) crossCondition(left, right scope) string {
	a, b := g.pair(left, right)
	condition := fmt.Sprintf("%s %s %s", a.sql, pick(g, "<", "<=", ">", ">=", "<>", "IS NOT DISTINCT FROM"), b.sql)
	if g.chance(20) {
		return either("("+condition+" OR "+g.predicate(slices.Concat(left, right))+")", condition)
	}
	return condition
}
