package property

import (
	"fmt"
	"slices"
	"strings"
)

// The shapes in this file are those that the compiler rewrites, which chance alone would seldom make.

// dimensions looks up some tables by their id, each from the table before it or from an earlier one.
func (g *generator) dimensions(from source, r request) source {
	byID := slices.DeleteFunc(slices.Clone(g.tables), func(t *table) bool { return !slices.Equal(t.key, []string{"id"}) })
	if len(byID) == 0 {
		return from
	}
	for range 2 + g.IntN(2) {
		owner := from.items[len(from.items)-1]
		if g.chance(25) {
			owner = pick(g, from.items...)
		}
		links := owner.where(func(e expr) bool { return e.link })
		if len(links) == 0 {
			break
		}
		t := pick(g, byID...)
		if r.view != nil {
			r.view.sources = append(r.view.sources, t)
		}
		g.budget--
		next := g.aliased(t.relation())
		on := fmt.Sprintf("%s.id = %s%s", next.alias, pick(g, links...).sql, g.maybe(20, " AND "+g.predicate(next.scope())))
		from = from.with(next, from.sql+optional("\n"+g.maybe(50, "LEFT ")+"JOIN "+next.sql+" ON "+on))
	}
	return from
}

// alternatives is an OR whose arms each test two tables, and may share a condition.
func (g *generator) alternatives(from source) string {
	items := some(g, 2, from.items)
	shared := fixed(g.maybe(50, pick(g, g.equality(items[0], items[1]), g.predicate(items[0]))+" AND "))
	arms := make([]string, 2+g.IntN(2))
	for i := range arms {
		arms[i] = "(" + shared + g.predicate(items[0]) + g.maybe(85, " AND "+g.predicate(items[1])) + ")"
	}
	return "(" + strings.Join(arms, " OR ") + ")"
}

// existence asks for a row of a table that has the same key, and often for one that differs or comes later.
func (g *generator) existence(from source, r request) string {
	inner, outer := g.item(request{view: r.view}), g.reach(from)
	conditions := []string{g.equality(inner.scope(), outer)}
	if g.chance(60) {
		conditions = append(conditions, g.crossCondition(inner.scope(), outer))
	}
	if g.chance(40) {
		conditions = append(conditions, g.predicate(inner.scope()))
	}
	return fmt.Sprintf("%sEXISTS (SELECT FROM %s WHERE %s)", g.maybe(40, "NOT "), inner.sql, list(" AND ", conditions))
}

// acrossTables is a number to sum that takes its parts from two tables: a CASE, or exact arithmetic. There may be none.
func (g *generator) acrossTables(from source) scope {
	items := some(g, 2, from.items)
	values, others := items[0].of(integer, numeric, float, money), items[1].of(integer, numeric)
	if len(values) == 0 {
		return nil
	}
	e := pick(g, slices.Concat(values, values.of(numeric, float), values.of(numeric))...)
	if exact := values.of(integer, numeric); len(exact) > 0 && len(others) > 0 && g.chance(35) {
		operands := scope{pick(g, exact...), pick(g, others...), pick(g, exact...)}
		e = expr{class: integer}
		if len(operands.of(numeric)) > 0 {
			e = expr{class: numeric, loose: true}
		}
		format := pick(g, "(%s * %s - %s)", "(%s * (%s + %s))", "(%s - %s + %s + 1)", "(- (%s + %s) * %s)")
		e.sql = fmt.Sprintf(format, operands[0].sql, operands[1].sql, operands[2].sql)
		if g.chance(70) {
			return scope{e}
		}
	}
	second := g.maybe(30, " WHEN "+g.predicate(pick(g, items...))+" THEN "+g.compute(e, items[0]).sql)
	otherwise := g.maybe(70, " ELSE "+g.operand(e, items[0]))
	return scope{e.apply("CASE WHEN %[2]s THEN %[1]s%[3]s%[4]s END", g.predicate(items[1]), second, otherwise)}
}
