package bind

import (
	"cmp"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/ir"
)

// maxGroupingSets is PostgreSQL's own limit.
const maxGroupingSets = 4096

// grouping is a bound GROUP BY.
type grouping struct {
	keys []field
	sets [][]int // indexes into keys
	// broken is set when a key has a problem, so that it is not known what is grouped.
	broken bool
}

func (sel *selection) bindGroupBy() {
	sets := [][]int{{}}
	for _, n := range sel.stmt.GroupClause {
		sets = sel.product(n, sets, sel.groupingSets(n))
	}
	for _, set := range sets {
		set = slices.Compact(slices.Sorted(slices.Values(set)))
		repeated := slices.ContainsFunc(sel.groupBy.sets, func(earlier []int) bool { return slices.Equal(earlier, set) })
		if !repeated || !sel.stmt.GroupDistinct {
			sel.groupBy.sets = append(sel.groupBy.sets, set)
		}
	}
}

func (sel *selection) product(at node, left, right [][]int) [][]int {
	if len(left)*len(right) > maxGroupingSets {
		sel.invalid(at, fmt.Sprintf("GROUP BY has more than %d grouping sets", maxGroupingSets), "")
		sel.groupBy.broken = true
		return left
	}
	var sets [][]int
	for _, l := range left {
		for _, r := range right {
			sets = append(sets, slices.Concat(l, r))
		}
	}
	return sets
}

// groupingSets returns the sets that one item of GROUP BY stands for.
func (sel *selection) groupingSets(n *pg.Node) [][]int {
	set := n.GetGroupingSet()
	if set == nil {
		return [][]int{sel.groupKeys(n)}
	}
	sets := [][]int{{}}
	switch set.Kind {
	case pg.GroupingSetKind_GROUPING_SET_ROLLUP:
		for _, part := range set.Content {
			sets = slices.Insert(sets, 0, slices.Concat(sets[0], sel.groupKeys(part)))
		}
	case pg.GroupingSetKind_GROUPING_SET_CUBE:
		for _, part := range set.Content {
			sets = sel.product(n, sets, [][]int{sel.groupKeys(part), {}})
		}
	case pg.GroupingSetKind_GROUPING_SET_SETS:
		sets = nil
		for _, part := range set.Content {
			if len(sets) <= maxGroupingSets {
				sets = append(sets, sel.groupingSets(part)...)
			}
		}
	}
	return sets
}

// groupKeys binds an expression, or a list of them in parentheses.
func (sel *selection) groupKeys(n *pg.Node) []int {
	if row := n.GetRowExpr(); row != nil && row.RowFormat == pg.CoercionForm_COERCE_IMPLICIT_CAST {
		var keys []int
		for _, part := range row.Args {
			keys = append(keys, sel.groupKeys(part)...)
		}
		return keys
	}
	key := sel.groupKey(n)
	if key.bad() {
		sel.groupBy.broken = true
		return nil
	}
	i := slices.IndexFunc(sel.groupBy.keys, func(f field) bool { return ir.Equal(f.expr, key.expr) })
	if i < 0 {
		sel.requireEquality(key.value, "GROUP BY")
		i, sel.groupBy.keys = len(sel.groupBy.keys), append(sel.groupBy.keys, key)
	}
	return []int{i}
}

func (sel *selection) groupKey(n *pg.Node) field {
	i, ok := sel.namedTarget(n, "GROUP BY")
	if !ok {
		return field{value: poison(n)}
	}
	if i < 0 {
		key := field{value: sel.typed(sel.in(clause{name: "GROUP BY", sets: true}).expr(n))}
		key.name, _ = sel.columnName(n)
		if i = slices.IndexFunc(sel.targets, func(f field) bool { return ir.Equal(f.expr, key.expr) }); i >= 0 && key.column() == nil {
			key.name = sel.targets[i].name
		}
		key.name = cmp.Or(key.name, "key")
		return key
	}
	key := field{name: sel.targets[i].name, value: sel.target(i)}
	for _, p := range sel.level.needed([]ir.Expr{key.expr}, nil) {
		if p.subquery == nil && p.set == nil {
			return field{value: sel.invalid(n, "GROUP BY cannot use an aggregate or a window function", "")}
		}
	}
	return key
}
