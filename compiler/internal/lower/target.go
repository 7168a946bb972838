package lower

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/rewrite"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// target lowers the whole plan. What can fail is left for the target to compute, where it costs one value and not a row.
func (l *lowerer) target(root plan.Rel, columns []*ir.Column, outputs []plan.Output) {
	values, below := scalar.Exprs(columns), root
	for project, ok := below.(*plan.Project); ok; project, ok = below.(*plan.Project) {
		values, below = scalar.Map(values, l.inline(project)), project.Input
	}
	inputs := newCells()
	values = scalar.Map(values, func(e ir.Expr) ir.Expr { return storeParts(e, inputs) })

	feeds := l.lower(below, inputs.demand)
	feed := feeds[0]
	if len(feeds) == 1 {
		feed = l.withoutClock(feed, nil)
	}
	if _, direct := feed.From.(*ir.Source); direct || len(feeds) > 1 || len(feed.Expands) > 0 {
		if len(feeds) == 1 {
			feeds[0] = feed
		}
		l.add(l.connect(inputs.side, feeds, tableName(root)))
		keys, _ := inputs.side.Gives()
		feed = ir.Feed{From: inputs.side, Keys: scalar.Exprs(keys)}
	}
	answers := scalar.Bindings{}
	for i, key := range inputs.side.Keys {
		answers[key.Column] = feed.Keys[i]
	}

	target := ir.Target{From: feed.From, Where: feed.Where}
	for i, output := range outputs {
		e := answers.Apply(values[i])
		target.Columns = append(target.Columns, ir.Output{Name: output.Name, Type: output.Type, NotNull: output.NotNull, Expr: e, Fallible: scalar.CanFail(e)})
	}
	target.Key, target.Keyed = uniqueKey(root, columns, target)
	l.view.Target = target
	l.view.Concurrent = l.view.Concurrent && keyedByGroup(target)
}

// uniqueKey returns the fewest outputs that tell the view's rows apart, if they can be indexed.
func uniqueKey(root plan.Rel, columns []*ir.Column, target ir.Target) ([]int, bool) {
	facts := rewrite.FactsOf(root)
	var key []int
	for i, output := range target.Columns {
		if output.Type.Sortable && !output.Fallible {
			key = append(key, i)
		}
	}
	identifies := func(key []int) bool {
		picked := make([]*ir.Column, len(key))
		for i, index := range key {
			picked[i] = columns[index]
		}
		return facts.Identifies(picked)
	}
	if !identifies(key) {
		return nil, false
	}
	wide := func(i int) bool { return !target.Columns[i].Type.Narrow() }
	for _, dropWide := range []bool{true, false} {
		for at, index := range slices.Backward(slices.Clone(key)) {
			if without := slices.Delete(slices.Clone(key), at, at+1); wide(index) == dropWide && identifies(without) {
				key = without
			}
		}
	}
	// A row too long for the index would be held. GROUP BY asks for that key; DISTINCT over several long columns does not.
	group, grouped := target.From.(*ir.Group)
	asked := grouped && len(group.Finished)+len(group.Pools) > 0
	long := len(slices.DeleteFunc(slices.Clone(key), func(i int) bool { return !wide(i) }))
	if len(key) > maxIndexColumns || (long > 1 && !asked) {
		return nil, false
	}
	return key, true
}

// keyedByGroup reports whether the lock on a cell of T also covers one row of the target, and no other cell's.
func keyedByGroup(target ir.Target) bool {
	group, ok := target.From.(*ir.Group)
	if !ok || !target.Keyed {
		return false
	}
	return !slices.ContainsFunc(group.Totals.Keys, func(key ir.Key) bool {
		return !slices.ContainsFunc(target.Key, func(i int) bool { return target.Columns[i].Expr == ir.Expr(key.Column) })
	})
}
