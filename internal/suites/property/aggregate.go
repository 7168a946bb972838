package property

import (
	"fmt"
	"slices"
)

// summable are the classes that sum accepts.
var summable = []*class{integer, huge, numeric, float, interval, money}

// aggregate is an aggregate call over the rows of a FROM clause.
func (g *generator) aggregate(from source) expr {
	s := g.reach(from)
	if g.chance(15) {
		return expr{sql: "count(*)" + g.filter(from), class: integer, link: true}
	}
	argument := pick(g, s...)
	if measures := s.of(summable...); len(measures) > 0 && g.chance(70) {
		// Every table has several integers, which would crowd out the rest.
		argument = pick(g, slices.Concat(measures, measures.where(func(e expr) bool { return e.class != integer }))...)
	}
	return g.aggregateOf(g.vary(argument, s), from)
}

// aggregateOf is an aggregate call with a given argument.
func (g *generator) aggregateOf(e expr, from source) expr {
	var call expr
	var pickedSpelling bool
	switch roll := g.IntN(100); {
	case !g.wide || roll < 45 || e.class == collection:
		call = g.linear(e, "")
	case roll < 57:
		call = g.linear(e.exact(), optional("DISTINCT "))
	case roll < 80 && e.class.extremes:
		call, pickedSpelling = e.into(e.class, pick(g, "min(%s)", "max(%s)")), e.loose
		call.link = e.link
	default:
		call = g.holistic(e.exact().fixed(), g.reach(from))
	}
	call.sql += g.filter(from)
	if pickedSpelling {
		return call.into(call.class, call.class.spelling)
	}
	return call
}

func (g *generator) filter(from source) string {
	return g.maybe(20, " FILTER (WHERE "+g.predicate(g.reach(from))+")")
}

// linear is a count, a sum or an average. Averages of floats are inexact, so they are left to terminal.
func (g *generator) linear(e expr, distinct string) expr {
	if !slices.Contains(summable, e.class) || g.chance(15) {
		return expr{sql: "count(" + distinct + e.sql + ")", class: integer, link: true}
	}
	result := e.class
	if result == integer || result == huge {
		result = numeric
	}
	if result != float && result != money && g.chance(35) {
		return expr{sql: "avg(" + distinct + e.sql + ")", class: result, loose: true}
	}
	return expr{sql: "sum(" + distinct + e.sql + ")", class: result, loose: result.spelling != "" && e.class != integer}
}

// holistic is an aggregate that needs more than a count and a sum. Its argument has one spelling.
func (g *generator) holistic(e expr, s scope) expr {
	order := e.sql + g.direction()
	within := " WITHIN GROUP (ORDER BY " + order + ")"
	if g.chance(30) {
		order = pick(g, s...).sql + ", " + order
	}
	choices := []expr{{sql: "percentile_disc(0.5)" + within, class: e.class}, {sql: "mode()" + within, class: e.class}}
	if e.class != array {
		choices = append(choices, e.into(collection, "array_agg(%s ORDER BY %s)", order), e.into(collection, "array_agg(DISTINCT %s ORDER BY %[1]s)"))
	}
	spread := expr{sql: pick(g, "variance", "var_pop", "stddev", "stddev_pop") + "(" + e.sql + ")", class: numeric, loose: true}
	switch e.class {
	case integer:
		choices = append(choices, spread, spread,
			e.into(integer, pick(g, "bit_or(%s)", "bit_and(%s)")),
			expr{sql: "percentile_cont(0.5)" + within, class: float, loose: true},
			e.into(collection, "jsonb_agg(%s ORDER BY %s)", order),
			e.into(collection, "jsonb_object_agg(coalesce(%[2]s, ''), %[1]s ORDER BY %[1]s)", g.scalarOf(text, s).sql),
			e.into(boolean, pick(g, "bool_and(%s > 0)", "bool_or(%s > 2)")))
	case numeric:
		choices = append(choices, spread, spread)
	case text:
		choices = append(choices, e.into(text, "string_agg(%s, ',' ORDER BY %s)", order),
			e.into(text, "string_agg(DISTINCT %s, ',' ORDER BY %[1]s)"), e.into(collection, "jsonb_agg(%s ORDER BY %s)", order))
	case boolean:
		return e.into(boolean, pick(g, "bool_and(%s)", "bool_or(%s)", "every(%s)"))
	}
	return pick(g, choices...)
}

// terminal is an aggregate that only the view's own select list may show: it is inexact, or has no equality.
func (g *generator) terminal(from source) (sql string, ok bool) {
	s := g.reach(from)
	if tiny := s.of(tinyType.class); g.wide && len(tiny) > 0 {
		return pick(g, "var_pop", "var_samp", "stddev") + "(" + pick(g, tiny...).sql + ")", true
	}
	if floats := s.of(float); len(floats) > 0 {
		name := "avg"
		if g.wide {
			name = pick(g, "avg", "avg", "var_pop", "stddev")
		}
		return name + "(" + pick(g, floats...).sql + ")" + g.filter(from), true
	}
	if plain := s.of(integer, text); g.wide && len(plain) > 0 && g.chance(20) {
		return fmt.Sprintf("json_agg(json_build_object('x', %s) ORDER BY %[1]s)", pick(g, plain...).sql), true
	}
	return "", false
}

func (g *generator) direction() string {
	return pick(g, "", "", " DESC", " NULLS FIRST", " DESC NULLS LAST")
}

func (g *generator) orderBy(keys []string) string {
	return "ORDER BY " + commas(each(keys, func(key string) string { return key + g.direction() }))
}

// windows adds window functions to a select list, whose values it gives one spelling.
func (g *generator) windows(outputs scope) scope {
	outputs = each(outputs, func(e expr) expr { return e.exact().fixed() })
	all := outputs
	for range 1 + g.IntN(2) {
		all = append(all, g.peerWindow(outputs))
	}
	if g.chance(55) {
		all = append(all, g.positionalWindow(outputs))
	}
	return all
}

func (g *generator) partition(s scope) string {
	if g.chance(30) {
		return ""
	}
	return optional("PARTITION BY " + pick(g, s...).sql + " ")
}

// peerWindow treats rows that tie alike, so any order will do.
func (g *generator) peerWindow(s scope) expr {
	key := pick(g, s...)
	over := " OVER (" + g.partition(s)
	order := g.orderBy([]string{key.sql})
	if g.chance(40) {
		return expr{sql: pick(g, "rank()", "dense_rank()") + over + order + ")", class: integer, link: true}
	}
	frames := []string{"", order, order + " GROUPS BETWEEN 1 PRECEDING AND CURRENT ROW", order + " RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"}
	if key.class == integer {
		frames = append(frames, order+" RANGE BETWEEN 1 PRECEDING AND 2 FOLLOWING")
	}
	call := g.windowAggregate(pick(g, s...))
	call.sql += over + pick(g, frames...) + ")"
	return call
}

// positionalWindow orders by the whole select list, so only identical rows tie.
// A select list may have just one, or those rows could be numbered differently by each.
func (g *generator) positionalWindow(s scope) expr {
	over := " OVER (" + g.partition(s) + g.orderBy(each(some(g, len(s), s), sqlOf))
	e := pick(g, s...)
	var call expr
	switch g.IntN(3) {
	case 0:
		call = expr{sql: pick(g, "row_number()", "row_number()", "ntile(3)"), class: integer, link: true}
	case 1:
		call = e.into(e.class, pick(g, "lag(%s)", "lead(%s, 2)", "first_value(%s)"))
	default:
		call = g.windowAggregate(e)
		over += pick(g, " ROWS UNBOUNDED PRECEDING", " ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING")
	}
	call.sql += over + ")"
	return call
}

func (g *generator) windowAggregate(e expr) expr {
	if e.class.extremes && g.chance(30) {
		return e.into(e.class, pick(g, "min(%s)", "max(%s)"))
	}
	return g.linear(e, "")
}
