package property

import (
	"fmt"
	"slices"
)

// grouping is a GROUP BY list, with what it lets the select list read.
type grouping struct {
	sql  string
	keys scope
}

// group aggregates a block. Each of the extras ends up in a key or in an argument.
func (g *generator) group(b block, extras scope, r request) block {
	var by grouping
	switch roll := g.IntN(100); {
	case roll < 15 || len(r.outer) > 0 && roll < 50:
	case roll < 25 && len(b.from.keyed) > 0:
		by = g.byPrimaryKey(pick(g, b.from.keyed...))
	case roll > 85 && g.wide:
		by = g.bySets(b.scope)
	case len(extras) > 0 && extras[0].hazard != nil && g.chance(25):
		by, extras = grouping{sql: extras[0].sql, keys: extras[:1]}, extras[1:]
	default:
		by = g.byExpressions(b.from)
	}
	var aggregates scope
	for range 1 + g.IntN(3) {
		aggregates = append(aggregates, g.aggregate(b.from))
	}
	b.scope = slices.Concat(by.keys, aggregates)
	// A key that is left out of the select list gives a target with duplicate rows.
	b.outputs = by.keys.where(func(expr) bool { return g.chance(88) })
	for _, e := range aggregates {
		b.outputs = append(b.outputs, g.vary(e, b.scope))
	}
	for _, e := range extras {
		b.outputs = append(b.outputs, g.aggregateOf(e, b.from))
	}
	b.outputs = append(b.outputs, g.groupOutputs(b.from, by, r)...)
	if by.sql != "" {
		b.clauses += optional("\nGROUP BY " + by.sql)
	}
	b.clauses += g.having(b, by, r)
	return b
}

// groupOutputs are the rarer things that a select list computes per group.
func (g *generator) groupOutputs(from source, by grouping, r request) (outputs scope) {
	if columns := by.columns(); len(columns) > 0 && g.mayNest(r) && g.chance(20) {
		outputs = append(outputs, g.subquery(columns, r))
	}
	for _, t := range from.keyed {
		if t.table.hazard == &hazards[0] && r.top && g.chance(50) {
			// It fails for a group whose rows are all bad, and for no single row.
			outputs = append(outputs, expr{sql: fmt.Sprintf("(100 / sum(%s.%s))", t.alias, t.table.hazard.name), class: integer})
		}
	}
	return outputs
}

// columns are the keys that a subquery may refer to.
func (by grouping) columns() scope { return by.keys.where(func(e expr) bool { return e.column }) }

func (g *generator) having(b block, by grouping, r request) string {
	if columns := by.columns(); len(columns) > 0 && g.mayNest(r) && g.chance(12) {
		return optional("\nHAVING " + g.subqueryCondition(columns, r))
	}
	// The aggregate is one that the select list may not have.
	s := append(slices.Clone(b.scope), g.aggregate(b.from))
	return g.maybe(22, "\nHAVING "+pick(g, g.predicate(s), g.test(s[len(s)-1], s), "count(*) > 1"))
}

func (g *generator) byExpressions(from source) grouping {
	var by grouping
	var parts []string
	for range 1 + g.IntN(5)/2 {
		s := g.reach(from)
		key := g.scalar(s)
		if links := s.where(func(e expr) bool { return e.link }); len(links) > 0 && g.chance(30) {
			key = pick(g, links...)
		}
		key = key.fixed()
		if g.chance(40) {
			key = key.exact()
		}
		parts = append(parts, key.sql)
		by.keys = append(by.keys, key.exact())
	}
	by.sql = list(", ", parts)
	return by
}

// byPrimaryKey lets the select list read the table's other columns.
func (g *generator) byPrimaryKey(t source) grouping {
	parts := each(t.table.key, func(name string) string { return t.alias + "." + name })
	keys := some(g, 1+g.IntN(3), t.scope())
	for i := range keys {
		keys[i].column = false
	}
	return grouping{sql: commas(parts), keys: keys}
}

// bySets uses distinct bare columns, because versions of PostgreSQL disagree on expressions over grouping sets.
func (g *generator) bySets(s scope) grouping {
	keys := some(g, 2, s.where(func(e expr) bool { return e.column && !e.loose && e.class != collection && e.class != money }))
	if len(keys) == 0 {
		return grouping{}
	}
	all, first, last := commas(each(keys, sqlOf)), keys[0].sql, keys[len(keys)-1].sql
	by := grouping{keys: keys, sql: either(pick(g,
		"ROLLUP ("+all+")", "CUBE ("+all+")", first+", ROLLUP ("+last+")",
		"GROUPING SETS (("+first+"), ("+last+"), ())", "GROUPING SETS (("+all+"), ("+first+"), ("+first+"))"), all)}
	if g.chance(50) {
		by.keys = append(by.keys, expr{sql: "grouping(" + all + ")", class: integer})
	}
	return by
}

// repeatedRollup is a view that selects a column twice, and groups the copies differently. It stands by itself,
// as the copies are told apart only by their aliases.
func (g *generator) repeatedRollup() string {
	t := pick(g, g.tables...)
	g.read = append(g.read, t)
	return optional(fmt.Sprintf("CREATE VIEW twice AS SELECT %s AS one, %[1]s AS other, count(*) AS n, sum(qty) AS total FROM %s GROUP BY %s;\n",
		pick(g, "label", "qty", "id"), t.name, pick(g, "one, ROLLUP (other)", "other, ROLLUP (one)", "ROLLUP (one, other)", "CUBE (1, 2)")))
}
