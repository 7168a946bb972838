package bind

import (
	"cmp"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/ir"
)

// grouping is a bound GROUP BY.
type grouping struct {
	keys []field
	// targets is parallel to keys: the column of the select list that each is, or -1.
	// Under grouping sets, a value that is selected twice can be two keys, which are NULL in different sets.
	targets []int
	sets    [][]int // indexes into keys
	hasSets bool    // there is a ROLLUP, a CUBE or GROUPING SETS
	// broken is set when a key has a problem, so that it is not known what is grouped.
	broken bool
}

func (sel *selection) bindGroupBy() {
	sel.groupBy.hasSets = slices.ContainsFunc(sel.stmt.GroupClause, func(item *pg.Node) bool { return item.GetGroupingSet() != nil })
	sets := [][]int{{}}
	for _, n := range sel.stmt.GroupClause {
		if !sel.stopped {
			sets = sel.product(n, sets, sel.groupingSets(n))
		}
	}
	seen := map[string]bool{}
	for _, set := range sets {
		if sel.stmt.GroupDistinct {
			if seen[fmt.Sprint(set)] {
				continue
			}
			seen[fmt.Sprint(set)] = true
		}
		sel.groupBy.sets = append(sel.groupBy.sets, set)
	}
}

// union returns the keys of two sets, sorted and each once.
func union(a, b []int) []int {
	keys := slices.Concat(a, b)
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (sel *selection) fitsSets(at node, count int) bool {
	fits := sel.within(at, count, maxGroupingSets, "GROUP BY has more than %d grouping sets", "roll up fewer columns")
	sel.groupBy.broken = sel.groupBy.broken || !fits
	return fits
}

func (sel *selection) product(at node, left, right [][]int) [][]int {
	if !sel.fitsSets(at, len(left)*len(right)) {
		return left
	}
	var sets [][]int
	for _, l := range left {
		for _, r := range right {
			sets = append(sets, union(l, r))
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
			if sel.fitsSets(n, len(set.Content)+1) {
				sets = slices.Insert(sets, 0, union(sets[0], sel.groupKeys(part)))
			}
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
	key, target := sel.groupKey(n)
	if key.bad() || !sel.fitsTargets(n, len(sel.groupBy.keys)) {
		sel.groupBy.broken = true
		return nil
	}
	hasSets := sel.groupBy.hasSets
	for i, earlier := range sel.groupBy.keys {
		if ir.Equal(earlier.expr, key.expr) && (!hasSets || sel.groupBy.targets[i] == target) {
			if hasSets {
				sel.checkPrintedKey(n, key)
			}
			return []int{i}
		}
	}
	sel.requireEquality(key.value, "GROUP BY")
	sel.groupBy.keys, sel.groupBy.targets = append(sel.groupBy.keys, key), append(sel.groupBy.targets, target)
	return []int{len(sel.groupBy.keys) - 1}
}

// checkPrintedKey refuses a key that a plain view repeats, if it is selected twice. A dump or a server
// prints the same text whether the view groups by one of the two columns or by both.
func (sel *selection) checkPrintedKey(n *pg.Node, key field) {
	copies := slices.DeleteFunc(slices.Clone(sel.targets[:sel.visible]), func(f field) bool { return !ir.Equal(f.expr, key.expr) })
	if i, _ := sel.namedTarget(n, "GROUP BY"); sel.origin.Pinned != nil && len(copies) > 1 && i < 0 {
		sel.refuse(n, "the view selects this value twice, and its text does not say which of the two is grouped here",
			"write the view's query into the maintained view, with positions in GROUP BY")
	}
}

// groupKey returns a key, and the index of the target that it is, or -1.
func (sel *selection) groupKey(n *pg.Node) (field, int) {
	i, ok := sel.namedTarget(n, "GROUP BY")
	if !ok {
		return field{value: poison(n)}, -1
	}
	if i < 0 {
		key := field{value: sel.typed(sel.in(clause{name: "GROUP BY", sets: true}).expr(n))}
		key.name, _ = sel.columnName(n)
		if i = slices.IndexFunc(sel.targets, func(f field) bool { return ir.Equal(f.expr, key.expr) }); i >= 0 && key.column() == nil {
			key.name = sel.targets[i].name
		}
		key.name = cmp.Or(key.name, "key")
		return key, i
	}
	key := field{name: sel.targets[i].name, value: sel.target(i)}
	for _, p := range sel.level.needed([]ir.Expr{key.expr}, nil) {
		if p.subquery == nil && !isSet(p) {
			return field{value: sel.invalid(n, "GROUP BY cannot use an aggregate or a window function", "")}, -1
		}
	}
	return key, i
}

// alike reports whether two keys are in the same sets.
func (g grouping) alike(a, b int) bool {
	return !slices.ContainsFunc(g.sets, func(set []int) bool { return slices.Contains(set, a) != slices.Contains(set, b) })
}
