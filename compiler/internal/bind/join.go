package bind

import (
	"cmp"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

func (s *scope) join(j *pg.JoinExpr) item {
	left := s.fromItem(j.Larg)
	lateral := s
	if j.Jointype == pg.JoinType_JOIN_INNER || j.Jointype == pg.JoinType_JOIN_LEFT {
		lateral = s.seeing(slices.Concat(s.entries, left.entries))
	}
	right := lateral.fromItem(j.Rarg)
	if !s.within(j.Rarg, len(left.top().fields)+len(right.top().fields), maxJoinColumns, "a join can have at most %d columns", maintainAPart) {
		return failedItem("", nil)
	}
	s.checkAliases(j.Rarg, left.entries, right.entries)
	inputs := slices.Concat(left.entries, right.entries)

	join := &plan.Join{Left: left.rel, Right: right.rel, Span: s.origin.span(list(j.Rarg, j.Quals))}
	joined := &entry{isJoin: true, open: left.top().open || right.top().open}
	names := words(j.UsingClause)
	if j.IsNatural {
		names = commonNames(left.top(), right.top())
	}
	merged := s.using(j, join, names, left.top(), right.top())
	joined.fields = slices.Concat(merged, without(left.top().fields, names), without(right.top().fields, names))
	if j.Quals != nil {
		join.On = s.seeing(inputs).in(clause{name: "JOIN conditions"}).condition(j.Quals, "ON").expr
		join.Subqueries = s.level.subqueries(join.On)
	}
	s.extend(j.Jointype, join, left, right)

	if j.Alias != nil {
		joined.alias, joined.aliased = j.Alias.Aliasname, true
		joined.fields = s.renamed(joined.fields, words(j.Alias.Colnames), joined.open, j, ir.QuoteIdent(joined.alias))
		return item{rel: join, entries: []*entry{joined}, order: joinedOrder(left, right)}
	}
	if j.JoinUsingAlias != nil {
		inputs = append(inputs, &entry{alias: j.JoinUsingAlias.Aliasname, fields: merged})
		s.level.add(inputs[len(inputs)-1])
	}
	for _, e := range inputs {
		// No name reaches the columns of an inner join without an alias any more, and a long chain would keep each of them many times.
		if e.qualifiedOnly = true; e.alias == "" && e.isJoin {
			e.fields = nil
		}
	}
	return item{rel: join, entries: append(inputs, joined), order: joinedOrder(left, right)}
}

// extend gives a join its kind, and tells the entries that it can make NULL.
func (s *scope) extend(kind pg.JoinType, join *plan.Join, left, right item) {
	nullable := func(it item, input *plan.Rel) {
		s.level.extended = append(s.level.extended, input)
		for _, e := range it.entries {
			e.extended = cmp.Or(e.extended, input)
		}
	}
	switch kind {
	case pg.JoinType_JOIN_LEFT:
		join.Kind = plan.Left
		nullable(right, &join.Right)
	case pg.JoinType_JOIN_RIGHT:
		join.Kind, join.Left, join.Right = plan.Left, join.Right, join.Left
		nullable(left, &join.Right)
	case pg.JoinType_JOIN_FULL:
		join.Kind = plan.Full
		nullable(left, &join.Left)
		nullable(right, &join.Right)
	}
}

func commonNames(left, right *entry) []string {
	return slices.DeleteFunc(namesOf(left.fields), func(name string) bool { return len(right.lookup(name)) == 0 })
}

func without(fields []field, names []string) []field {
	return slices.DeleteFunc(slices.Clone(fields), func(f field) bool { return slices.Contains(names, f.name) })
}

// using sets the condition of a USING or NATURAL join, and returns its merged columns.
func (s *scope) using(j *pg.JoinExpr, join *plan.Join, names []string, left, right *entry) []field {
	var merged []field
	var conditions []value
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			s.invalid(j.Rarg, "column "+ir.QuoteIdent(name)+" appears more than once in USING", "")
			continue
		}
		l, r := s.usingColumn(j.Larg, name, left, "left"), s.usingColumn(j.Rarg, name, right, "right")
		equal := s.boolean(s.operator(j.Rarg, ir.Name{Name: "="}, l, r), "USING")
		conditions = append(conditions, equal)
		if !equal.bad() {
			equal = s.merge(j, l, r)
		}
		merged = append(merged, field{name: name, value: equal})
	}
	if len(conditions) > 0 {
		join.On = s.logic(j, ir.And, conditions...).expr
	}
	return merged
}

func (s *scope) usingColumn(at node, name string, side *entry, which string) value {
	switch found := side.lookup(name); {
	case len(found) == 1:
		return s.read(s, found[0], at)
	case len(found) > 1:
		return s.invalid(at, fmt.Sprintf("column %s is ambiguous on the %s of the join", ir.QuoteIdent(name), which), "join with ON instead")
	case side.open:
		return poison(at)
	}
	return s.invalid(at, fmt.Sprintf("column %s of USING does not exist on the %s of the join", ir.QuoteIdent(name), which),
		suggest(name, namesOf(side.fields)))
}

// merge returns the one column that USING makes of two.
func (s *scope) merge(j *pg.JoinExpr, l, r value) value {
	sides, t := s.unifyColumn(j.Rarg, "USING", []value{l, r})
	if t.Type == nil {
		return poison(j.Rarg)
	}
	for i, side := range sides {
		sides[i] = s.convert(side, t, catalog.Explicit)
	}
	merged := sides[0]
	switch {
	case j.Jointype == pg.JoinType_JOIN_FULL:
		merged = s.form(j.Rarg, ir.Coalesce, t, sides...)
	case j.Jointype == pg.JoinType_JOIN_RIGHT,
		j.Jointype == pg.JoinType_JOIN_INNER && sides[0].expr != l.expr && sides[1].expr == r.expr:
		merged = sides[1]
	}
	s.level.merged = append(s.level.merged, merged.expr)
	return merged
}
