package property

import (
	"fmt"
	"slices"
)

// correlation ties a subquery's rows to the query around it, and sometimes to one further out.
func (g *generator) correlation(s scope, outer []scope) (conditions []string) {
	for i, around := range outer {
		if innermost := i == len(outer)-1; !innermost && g.chance(50) {
			continue
		}
		if g.chance(80) {
			conditions = append(conditions, g.equality(s, around))
		} else {
			conditions = append(conditions, g.crossCondition(s, around))
		}
		if g.chance(15) {
			conditions = append(conditions, pick(g, g.crossCondition(s, around), g.predicate(around)))
		}
	}
	return conditions
}

// subquery is a subquery that stands for a value.
func (g *generator) subquery(s scope, r request) expr {
	if g.chance(30) {
		return expr{sql: g.quantified(s, r), class: boolean}
	}
	return g.scalarSubquery(s, r)
}

// subqueryCondition is a condition that has a subquery in it.
func (g *generator) subqueryCondition(s scope, r request) string {
	if g.chance(25) {
		return g.test(g.scalarSubquery(s, r), s)
	}
	condition := g.quantified(s, r)
	switch g.IntN(8) {
	case 0:
		return either("("+condition+" OR "+g.predicate(s)+")", condition)
	case 1:
		return either("("+condition+pick(g, " IS NOT TRUE)", " IS NOT FALSE)"), condition)
	}
	return condition
}

// nested is the request for a subquery that is correlated by the given chance.
func (g *generator) nested(s scope, r request, percent int) request {
	if g.chance(percent) {
		return r.within(s)
	}
	return request{depth: r.depth - 1}
}

// quantified is an EXISTS, IN, ANY or ALL.
func (g *generator) quantified(s scope, r request) string {
	comparable := s.where(func(e expr) bool { return e.class.literals != nil })
	if len(comparable) == 0 || g.chance(40) {
		inner := g.nested(s, r, 90)
		body := "SELECT 1" + g.block(inner, false).clauses
		if g.chance(30) {
			body = g.query(inner).sql
		}
		return either("("+pick(g, "EXISTS", "NOT EXISTS")+" ("+body+"))", "true")
	}
	if common := comparable.of(integer, text); len(common) > 0 && g.chance(80) {
		comparable = common
	}
	operands := some(g, 1+g.IntN(6)/5, comparable)
	inner := g.nested(s, r, 40)
	inner.classes = each(operands, func(e expr) *class { return e.class })
	left, operator := operands[0].sql, pick(g, "IN", "IN", "NOT IN", "NOT IN", "= ANY", "> ANY", "<> ALL", ">= ALL", "< ALL")
	if len(operands) > 1 {
		left, operator = "("+commas(each(operands, sqlOf))+")", pick(g, "IN", "NOT IN")
	}
	return either(fmt.Sprintf("(%s %s (%s))", left, operator, g.query(inner).sql), "true")
}

// scalarSubquery has one row at most: it aggregates, takes the first row or looks up a primary key.
func (g *generator) scalarSubquery(s scope, r request) expr {
	byID := slices.DeleteFunc(slices.Clone(g.tables), func(t *table) bool { return !slices.Equal(t.key, []string{"id"}) })
	if len(byID) > 0 && g.chance(15) {
		g.budget--
		from := g.aliased(pick(g, byID...).relation())
		e := g.scalar(from.scope())
		return g.enclose(e, fmt.Sprintf("%s FROM %s WHERE %s.id = %s", e.sql, from.sql, from.alias, g.scalarOf(integer, s).sql))
	}
	inner := g.nested(s, r, 80)
	b := g.block(inner, false)
	if g.chance(25) {
		e := pick(g, b.outputs...).exact()
		return g.enclose(e, e.sql+b.clauses+"\n"+g.orderBy([]string{pick(g, b.scope...).sql, "1"})+" LIMIT 1")
	}
	e := g.aggregate(b.from)
	if own := b.scope.of(integer); len(inner.outer) > 0 && len(own) > 0 && g.chance(15) {
		e = pick(g, own...).into(numeric, "sum(%s + %s)", g.scalarOf(integer, s).sql)
	}
	return g.enclose(e, e.sql+b.clauses+g.maybe(10, "\nHAVING count(*) > 1"))
}

// enclose makes a scalar subquery whose value is e.
func (g *generator) enclose(e expr, body string) expr {
	e.sql, e.column, e.hazard = "(SELECT "+body+")", false, nil
	if e.class != collection {
		e.sql = either(e.sql, g.constant(e.class).sql)
	}
	return e
}
