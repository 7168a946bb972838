package property

import (
	"fmt"
	"slices"
)

// relation is a table, a view, a CTE or a query. The sql of each column is its name.
type relation struct {
	sql     string
	columns scope
	// table is set for a table.
	table *table
}

// source is a FROM clause, or a part of one.
type source struct {
	sql string
	// items has the columns of each FROM item.
	items []scope
	// conditions belong in WHERE.
	conditions []string
	// risky are expressions that fail on bad rows.
	risky scope
	// table and alias are set while the source is one table.
	table *table
	alias string
	// keyed has the tables with a primary key.
	keyed []source
}

func (s source) scope() scope { return slices.Concat(s.items...) }

// reach is what one expression may read. In the core tier that is one side of the join.
func (g *generator) reach(from source) scope {
	if g.wide && g.chance(50) {
		return from.scope()
	}
	return pick(g, from.items...)
}

func (s source) with(other source, sql string) source {
	return source{
		sql: sql, items: slices.Concat(s.items, other.items),
		risky: slices.Concat(s.risky, other.risky), keyed: slices.Concat(s.keyed, other.keyed),
	}
}

// aliased gives a relation a name of its own.
func (g *generator) aliased(r relation) source {
	s := source{table: r.table, alias: g.name("r")}
	s.sql = r.sql + " AS " + s.alias
	var columns scope
	for _, c := range r.columns {
		c.sql, c.column = s.alias+"."+c.sql, true
		if c.hazard == nil {
			columns = append(columns, c)
			continue
		}
		risky := c.into(integer, c.hazard.use)
		risky.hazard = c.hazard
		s.risky = append(s.risky, risky)
	}
	s.items = []scope{columns}
	if r.table != nil {
		g.read = append(g.read, r.table)
	}
	if r.table != nil && r.table.key != nil {
		s.keyed = []source{s}
	}
	return s
}

// from is a whole FROM clause.
func (g *generator) from(r request) source {
	from := g.item(r)
	if !g.wide {
		if g.chance(75) {
			return g.lastJoin(from, r)
		}
		return from
	}
	if g.chance(30) {
		from = g.dimensions(from, r)
	}
	for g.budget > 0 && g.chance(55) {
		switch roll := g.IntN(100); {
		case roll < 12 && r.depth > 0:
			from = g.lateral(from, r)
		case roll < 20:
			from = g.unnest(from)
		case roll < 30:
			nested := g.join(g.item(r), g.item(r))
			nested.sql = "(" + nested.sql + ")"
			from = g.join(from, nested)
		case roll < 40:
			return g.lastJoin(from, r)
		default:
			from = g.join(from, g.item(r))
		}
	}
	return from
}

// lastJoin may use a comma, after which ON could no longer see the items before it.
func (g *generator) lastJoin(left source, r request) source {
	right := g.item(r)
	if g.chance(12) || g.wide {
		joined := left.with(right, left.sql+optional(", "+right.sql))
		joined.conditions = []string{g.equality(left.scope(), right.scope())}
		return joined
	}
	return g.join(left, right)
}

// item is one FROM item.
func (g *generator) item(r request) source {
	g.budget--
	switch roll := g.IntN(100); {
	case len(g.unread) > 0:
		next := g.unread[0]
		g.unread = g.unread[1:]
		return g.aliased(next)
	case roll < 20 && len(g.named) > 0:
		return g.aliased(pick(g, g.named...))
	case roll < 45 && g.wide && r.depth > 0 && g.budget >= 0:
		inner := request{depth: r.depth - 1, view: r.view}
		if g.chance(30) {
			inner.outer = r.outer
		}
		g.budget++
		return g.aliased(g.derived(inner))
	case roll > 95 && g.wide:
		return g.valuesList()
	}
	t := g.nextTable()
	if r.view != nil {
		r.view.sources = append(r.view.sources, t)
	}
	return g.aliased(t.relation())
}

// nextTable takes turns in the core tier, where a table is joined to itself only if it is the only one.
func (g *generator) nextTable() *table {
	if g.wide {
		return pick(g, g.tables...)
	}
	return g.tables[g.serial%len(g.tables)]
}

func (g *generator) derived(r request) relation {
	inner := g.query(r)
	inner.sql = "(" + inner.sql + ")"
	return inner
}

func (g *generator) valuesList() source {
	rows := []string{"(1, 'a')", "(2, 'b')", "(2, NULL)", "(3, 'a')", "(NULL::integer, 'B')", "(1, 'a')"}
	s := g.aliased(relation{
		sql:     "(VALUES " + commas(some(g, 2+g.IntN(4), rows)) + ")",
		columns: scope{{sql: "n", class: integer, link: true}, {sql: "word", class: text}},
	})
	s.sql += " (n, word)"
	return s
}

func (g *generator) join(left, right source) source {
	kind := pick(g, "", "LEFT ")
	if g.wide {
		kind = pick(g, "", "", "", "LEFT ", "LEFT ", "LEFT ", "RIGHT ", "FULL ", "FULL ")
		if g.chance(5) {
			return left.with(right, left.sql+optional("\nCROSS JOIN "+right.sql))
		}
	}
	head := "\n" + optional(kind) + "JOIN " + right.sql
	if left.table != nil && right.table != nil && g.chance(20) {
		return g.joinUsing(left, right, kind, head)
	}
	return left.with(right, left.sql+optional(head+" ON "+g.on(left.scope(), right.scope(), kind)))
}

func (g *generator) on(left, right scope, kind string) string {
	conditions := []string{g.equality(left, right)}
	// PostgreSQL itself runs a FULL JOIN only on an equality.
	if g.wide && kind != "FULL " && g.chance(12) {
		conditions[0] = g.crossCondition(left, right)
	}
	if g.chance(12) {
		conditions = append(conditions, g.equality(left, right))
	}
	if g.chance(25) {
		conditions = append(conditions, g.predicate(pick(g, left, right, right)))
	}
	if g.wide && g.chance(15) {
		conditions = append(conditions, g.crossCondition(left, right))
	}
	return list(" AND ", conditions)
}

// joinUsing joins two tables by column name, and makes the merged column available.
func (g *generator) joinUsing(left, right source, kind, head string) source {
	at := g.IntN(3)
	name := left.table.columns[at].name
	merged, other := left.items[0][at], right.items[0][at]
	if other.class == numeric {
		merged = other
	}
	sql := left.sql + head + " USING (" + name + ")"
	switch {
	case !g.wide:
		merged.sql = name
	case g.chance(50):
		alias := g.name("u")
		sql, merged.sql = sql+" AS "+alias, alias+"."+name
	default:
		return g.joinNatural(left, right, kind, at)
	}
	joined := left.with(right, sql)
	// It may be a COALESCE or a cast, which a subquery cannot match to a group key.
	merged.column = false
	joined.items[0] = append(slices.Clone(joined.items[0]), merged)
	return joined
}

// joinNatural renames the right table's columns, all but one, so that the join finds matches.
func (g *generator) joinNatural(left, right source, kind string, at int) source {
	names := each(right.table.columns, func(column) string { return g.name("n") })
	names[at] = right.table.columns[at].name
	renamed := right.table.relation()
	for i, c := range renamed.columns {
		renamed.columns[i].sql = names[slices.IndexFunc(right.table.columns, func(own column) bool { return own.name == c.sql })]
	}
	renamed.table = nil
	right = g.aliased(renamed)
	return left.with(right, fmt.Sprintf("%s\nNATURAL %sJOIN %s (%s)", left.sql, optional(kind), right.sql, commas(names)))
}

func (g *generator) lateral(left source, r request) source {
	right := g.aliased(g.derived(r.within(left.scope())))
	join := pick(g, "\nCROSS JOIN LATERAL %s", "\nLEFT JOIN LATERAL %s ON true")
	sql := fmt.Sprintf(join, right.sql)
	if g.chance(20) {
		sql = "\nLEFT JOIN LATERAL " + right.sql + " ON " + g.predicate(right.scope())
	}
	return left.with(right, left.sql+optional(sql))
}

func (g *generator) unnest(left source) source {
	g.budget--
	s := left.scope()
	argument := fmt.Sprintf("ARRAY[%s, %s]", g.scalarOf(integer, s).sql, g.scalarOf(integer, s).sql)
	if arrays := s.of(array); len(arrays) > 0 {
		argument = pick(g, arrays...).sql
	}
	r := relation{sql: "unnest(" + argument + ")", columns: scope{{sql: "element", class: integer, link: true}}}
	if g.chance(30) {
		r.sql += " WITH ORDINALITY"
		r.columns = append(r.columns, expr{sql: "place", class: integer, link: true})
	}
	right := g.aliased(r)
	right.sql += " (" + commas(each(r.columns, sqlOf)) + ")"
	return left.with(right, left.sql+optional(fmt.Sprintf(pick(g, "\nCROSS JOIN %s", "\nLEFT JOIN LATERAL %s ON true"), right.sql)))
}
