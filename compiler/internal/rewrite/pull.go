package rewrite

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// pull takes the conditions that read outer out of r, so that they can be a join's.
// It fails when r reads outer in any other way.
func pull(r plan.Rel, outer scalar.Set) (plan.Rel, []ir.Expr, bool) {
	if len(outerReads(r, outer)) == 0 {
		return r, nil, true
	}
	switch r := r.(type) {
	case *plan.Filter:
		input, pulled, ok := pull(r.Input, outer)
		local, correlated := splitCorrelated(r.Where, outer)
		return filter(input, local...), append(pulled, correlated...), ok
	case *plan.Project:
		input, pulled, ok := pull(r.Input, outer)
		return &plan.Project{Input: input, Items: r.Items}, pulled, ok && !readsItself(r, outer)
	case *plan.Join:
		return pullJoin(*r, outer)
	case *plan.Aggregate:
		grouped, pulled, ok := pullGrouped(r, outer)
		return grouped, pulled, ok && len(r.Keys) > 0
	case *plan.Top:
		top := *r
		input, pulled, keys, ok := pullKeys(r, r.Input, outer)
		top.Input, top.Partition = input, slices.Concat(r.Partition, keys)
		return &top, pulled, ok
	case *plan.Window:
		window := *r
		input, pulled, keys, ok := pullKeys(r, r.Input, outer)
		window.Input = input
		return partitioned(&window, keys), pulled, ok
	}
	return r, nil, false
}

func splitCorrelated(condition ir.Expr, outer scalar.Set) (local, correlated []ir.Expr) {
	for _, conjunct := range scalar.Conjuncts(condition) {
		if outer.ReadBy(conjunct) {
			correlated = append(correlated, conjunct)
		} else {
			local = append(local, conjunct)
		}
	}
	return local, correlated
}

func pullJoin(j plan.Join, outer scalar.Set) (plan.Rel, []ir.Expr, bool) {
	left, fromLeft, leftOK := pull(j.Left, outer)
	right, fromRight, rightOK := pull(j.Right, outer)
	local, fromOn := splitCorrelated(j.On, outer)
	j.Left, j.Right, j.On = left, right, scalar.And(local...)
	// A condition can leave any other join only from the side that keeps its rows.
	movable := j.Kind == plan.Inner || (j.Kind != plan.Full && len(fromRight)+len(fromOn) == 0)
	return &j, slices.Concat(fromLeft, fromRight, fromOn), leftOK && rightOK && movable
}

// pullKeys pulls the conditions out of the input of a node that works on groups of
// rows. They must pick whole groups: keys holds the input's side of each equality.
func pullKeys(node, input plan.Rel, outer scalar.Set) (pulledFrom plan.Rel, conditions, keys []ir.Expr, ok bool) {
	pulledFrom, conditions, ok = pull(input, outer)
	inner := Made(pulledFrom)
	for _, condition := range conditions {
		if !inner.ReadBy(condition) {
			continue
		}
		_, theirs, key, isKey := scalar.Equality(condition,
			func(e ir.Expr) bool { return !inner.ReadBy(e) }, func(e ir.Expr) bool { return !outer.ReadBy(e) })
		if !isKey {
			return input, nil, nil, false
		}
		keys = append(keys, scalar.KeyOf(theirs, key))
	}
	return pulledFrom, conditions, keys, ok && !readsItself(node, outer)
}

// pullGrouped also groups by the input's side of each correlated equality, and restates the equalities over those keys.
func pullGrouped(a *plan.Aggregate, outer scalar.Set) (*plan.Aggregate, []ir.Expr, bool) {
	input, conditions, keys, ok := pullKeys(a, a.Input, outer)
	if !ok {
		return a, nil, false
	}
	grouped, inner := *a, Made(input)
	grouped.Input, grouped.Keys = input, slices.Clone(a.Keys)
	for i, condition := range conditions {
		if !inner.ReadBy(condition) {
			continue
		}
		op := *condition.(*ir.Op)
		theirs := slices.IndexFunc(op.Args, func(e ir.Expr) bool { return inner.ReadBy(e) })
		column := &ir.Column{Name: ir.Columns(keys[0])[0].Name, Result: keys[0].Type()}
		grouped.Keys = append(grouped.Keys, plan.GroupKey{Item: plan.Item{Column: column, Expr: keys[0]}})
		op.Args = slices.Clone(op.Args)
		op.Args[theirs], conditions[i], keys = column, &op, keys[1:]
	}
	return &grouped, conditions, true
}

// partitioned adds keys to the partition of each of a window's calls.
func partitioned(window *plan.Window, keys []ir.Expr) *plan.Window {
	window.Calls = plan.Each(window.Calls, func(item plan.WindowItem) plan.WindowItem {
		item.Call.Partition = slices.Concat(keys, item.Call.Partition)
		return item
	})
	return window
}
