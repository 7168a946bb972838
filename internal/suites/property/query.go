package property

import (
	"fmt"
	"slices"
)

// request says what query to generate.
type request struct {
	// depth is how many more levels of queries may nest in it.
	depth int
	// outer has the scopes of the enclosing queries that it should be correlated with, innermost last.
	outer []scope
	// classes, if given, are the classes of its columns.
	classes []*class
	// exact asks for columns that have one spelling even beside those of another query.
	exact bool
	// top is set for the outermost query of the view under test.
	top bool
	// view, if set, is told of the tables that the query joins.
	view *view
}

// within is the request for a subquery that can see s.
func (r request) within(s scope) request {
	return request{depth: r.depth - 1, outer: append(slices.Clone(r.outer), s)}
}

func (g *generator) query(r request) relation {
	if g.wide && r.depth > 0 && g.budget > 0 {
		switch roll := g.IntN(100); {
		case roll < 18:
			return g.withCTE(r)
		case roll < 32:
			return g.setOperation(r)
		}
	}
	return g.selectQuery(r)
}

func (g *generator) withCTE(r request) relation {
	name := g.name("cte")
	definition := g.query(request{depth: r.depth - 1})
	cte := relation{sql: name, columns: definition.columns}
	g.offer(cte)
	if g.chance(45) {
		g.unread = append(g.unread, cte)
	}
	g.budget = max(g.budget, len(g.unread))
	r.depth--
	body := g.selectQuery(r)
	isCTE := func(r relation) bool { return r.sql == name }
	g.named, g.unread = slices.DeleteFunc(g.named, isCTE), slices.DeleteFunc(g.unread, isCTE)
	hint := g.maybe(20, pick(g, "MATERIALIZED ", "NOT MATERIALIZED "))
	body.sql = optional(fmt.Sprintf("WITH %s AS %s(%s)\n", name, hint, definition.sql)) + body.sql
	return body
}

func (g *generator) setOperation(r request) relation {
	operator := pick(g, "UNION ALL", "UNION ALL", "UNION", "UNION", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL")
	r.depth, r.top, r.exact = r.depth-1, false, r.exact || operator != "UNION ALL"
	if r.classes == nil {
		r.classes = some(g, 1+g.IntN(2), []*class{integer, integer, integer, text, text, numeric})
	}
	left, right := g.query(r), g.query(r)
	columns := slices.Clone(left.columns)
	for i, c := range columns {
		columns[i].loose = !r.exact && c.class.spelling != ""
	}
	return relation{sql: "(" + left.sql + ")" + optional("\n"+operator+"\n("+right.sql+")"), columns: columns}
}

// block is a SELECT before its select list is settled.
type block struct {
	from source
	// clauses is the text from FROM to HAVING.
	clauses string
	// outputs is the natural select list, and scope what else it could read.
	outputs, scope scope
	grouped        bool
}

func (g *generator) selectQuery(r request) relation {
	b := g.block(r, !g.wide || g.chance(60))
	outputs := b.outputs
	if r.classes != nil {
		outputs = each(r.classes, func(c *class) expr { return g.scalarOf(c, slices.Concat(b.outputs, b.scope)) })
	} else if g.wide && g.chance(18) {
		outputs = g.windows(outputs)
	}
	picks := g.wide && g.chance(25)
	var items []string
	var columns scope
	for _, e := range outputs {
		e.loose = e.loose || r.exact && e.class.spelling != ""
		if picks || r.exact {
			e = e.exact()
		}
		name := g.name("c")
		items = append(items, e.sql+" AS "+name)
		columns = append(columns, expr{sql: name, class: e.class, loose: e.loose, link: e.link})
	}
	if sql, ok := g.terminal(b.from); ok && r.top && b.grouped && !picks && g.chance(50) {
		items = append(items, sql+" AS "+g.name("c"))
	}
	var head, tail string
	if picks {
		head, tail = g.pickRows(each(columns, sqlOf))
	} else if r.top {
		tail = g.maybe(10, "\nORDER BY 1"+g.direction())
	}
	return relation{sql: "SELECT " + head + list(", ", items) + b.clauses + tail, columns: columns}
}

// pickRows returns what goes before and after a select list to keep only some of its rows.
func (g *generator) pickRows(names []string) (head, tail string) {
	names = some(g, len(names), names)
	total := "\n" + g.orderBy(names)
	switch g.IntN(7) {
	case 0, 1:
		return optional("DISTINCT "), ""
	case 2, 3:
		return optional("DISTINCT ON (" + names[0] + ") "), total
	case 4:
		return "", optional(fmt.Sprintf("\n%s FETCH FIRST %d ROWS WITH TIES", g.orderBy(names[:1]), 1+g.IntN(3)))
	}
	return g.maybe(15, "DISTINCT "), optional(fmt.Sprintf("%s LIMIT %d%s", total, 1+g.IntN(4), g.maybe(25, " OFFSET 1")))
}

func (g *generator) block(r request, grouped bool) block {
	from := g.from(r)
	b := block{from: from, scope: from.scope(), clauses: "\nFROM " + from.sql + g.where(from, r), grouped: grouped}
	var extras scope
	if g.mayNest(r) && g.chance(30) {
		extras = append(extras, g.subquery(b.scope, r))
	}
	if len(from.risky) > 0 && (r.top || g.chance(70)) {
		extras = append(extras, some(g, 1+g.IntN(2), from.risky)...)
	}
	if grouped && g.wide && len(from.items) > 1 && g.chance(60) {
		extras = append(extras, g.acrossTables(from)...)
	}
	if grouped {
		return g.group(b, extras, r)
	}
	if g.chance(70) {
		b.outputs = some(g, 1, b.scope.where(func(e expr) bool { return e.link }))
	}
	for range 1 + g.IntN(3) {
		b.outputs = append(b.outputs, g.scalar(g.reach(from)))
	}
	if len(r.outer) > 0 && g.chance(20) {
		b.outputs = append(b.outputs, g.scalar(slices.Concat(b.scope, pick(g, r.outer...))))
	}
	b.outputs = append(b.outputs, extras...)
	return b
}

func (g *generator) mayNest(r request) bool { return g.wide && r.depth > 0 && g.budget > 0 }

func (g *generator) where(from source, r request) string {
	s := from.scope()
	conditions := slices.Concat(from.conditions, g.correlation(s, r.outer))
	if g.chance(30) {
		conditions = append(conditions, g.predicate(g.reach(from)))
	}
	if g.wide && len(from.items) > 1 && g.chance(25) {
		conditions = append(conditions, g.alternatives(from))
	}
	if g.wide && r.depth > 0 && g.chance(15) {
		conditions = append(conditions, g.existence(from, r))
	}
	if g.mayNest(r) && g.chance(35) {
		conditions = append(conditions, g.subqueryCondition(s, r))
	}
	if g.wide && len(from.risky) > 0 && g.chance(15) {
		conditions = append(conditions, pick(g, from.risky...).sql+" > 1")
	}
	if len(conditions) == 0 {
		return ""
	}
	return optional("\nWHERE " + list(" AND ", conditions))
}
