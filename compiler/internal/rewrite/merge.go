package rewrite

import (
	"reflect"
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// joinTotals left joins to outer the groups of a correlated aggregate. If an earlier subquery groups the same
// rows by the same keys, its group takes these calls too: a parent's count and sum of children need only one.
func (w *rewriter) joinTotals(outer plan.Rel, groups *plan.Aggregate, on []ir.Expr) plan.Rel {
	j := &plan.Join{Kind: plan.Left, Left: outer, Right: groups, On: scalar.And(on...), Span: groups.Span}
	// A missing group must mean the same as one whose rows all fail a FILTER.
	if slices.ContainsFunc(groups.Calls, func(item plan.AggregateItem) bool { return !nullOverNothing(item.Call) }) {
		return j
	}
	for r := outer; r != nil; r = preservedInput(r) {
		if earlier, ok := r.(*plan.Join); ok && w.totals[earlier] && absorb(earlier, groups, on) {
			return outer
		}
	}
	w.totals[j] = true
	return j
}

// preservedInput returns the input whose columns r hands on unchanged, or nil.
func preservedInput(r plan.Rel) plan.Rel {
	switch r := r.(type) {
	case *plan.Project:
		return r.Input
	case *plan.Filter:
		return r.Input
	case *plan.Join:
		if r.Kind != plan.Full {
			return r.Left
		}
	}
	return nil
}

func unfiltered(r plan.Rel) (plan.Rel, []ir.Expr) {
	if f, ok := r.(*plan.Filter); ok {
		return f.Input, scalar.Conjuncts(f.Where)
	}
	return r, nil
}

func without(conditions, others []ir.Expr) []ir.Expr {
	return slices.DeleteFunc(slices.Clone(conditions), func(e ir.Expr) bool { return scalar.Among(e, others) })
}

// absorb adds the calls of later to the group that j joins, if the two differ in no more than filters, which become FILTERs.
func absorb(j *plan.Join, later *plan.Aggregate, on []ir.Expr) bool {
	earlier := j.Right.(*plan.Aggregate)
	rows, ours := unfiltered(earlier.Input)
	laterRows, theirs := unfiltered(later.Input)
	form, columns := formOf(rows)
	laterForm, laterColumns := formOf(laterRows)
	if len(earlier.Keys) != len(later.Keys) || len(unbound(rows)) > 0 || len(unbound(laterRows)) > 0 || !reflect.DeepEqual(form, laterForm) {
		return false
	}
	same := scalar.Bindings{}
	for i, column := range laterColumns {
		same[column] = columns[i]
	}
	for i, key := range later.Keys {
		if same[key.Column] = earlier.Keys[i].Column; !ir.Equal(same.Apply(key.Expr), earlier.Keys[i].Expr) {
			return false
		}
	}
	on, theirs = scalar.Map(on, same.Apply), scalar.Map(theirs, same.Apply)
	onlyOurs, onlyTheirs := without(ours, theirs), without(theirs, ours)
	if len(without(on, scalar.Conjuncts(j.On)))+len(without(scalar.Conjuncts(j.On), on)) > 0 {
		return false
	}
	if differing := slices.Concat(onlyOurs, onlyTheirs); len(differing) > 0 && !mayDefer(differing, earlier, rows, slices.Concat(ours, theirs)) {
		return false
	}

	laterCalls := plan.Each(later.Calls, func(item plan.AggregateItem) plan.AggregateItem {
		item.Call = plan.Mapper{Expr: same.Apply}.AggregateCall(item.Call)
		return item
	})
	earlier.Input = filter(rows, without(ours, onlyOurs)...)
	earlier.Calls = append(restricted(earlier.Calls, onlyOurs), restricted(laterCalls, onlyTheirs)...)
	return true
}

// mayDefer reports whether some of the conditions on a group's rows can wait until its calls. They must have nothing to guard before that.
func mayDefer(deferred []ir.Expr, a *plan.Aggregate, rows plan.Rel, conditions []ir.Expr) bool {
	table, isTable := rows.(*plan.Scan)
	return isTable && scalar.IsFilterOn(scalar.And(deferred...), scalar.SetOf(table.Columns...)) &&
		!slices.ContainsFunc(conditions, scalar.CanFail) &&
		!slices.ContainsFunc(a.Keys, func(key plan.GroupKey) bool { return scalar.CanFail(key.Expr) })
}

// restricted puts conditions at the head of each call's FILTER.
func restricted(calls []plan.AggregateItem, conditions []ir.Expr) []plan.AggregateItem {
	return plan.Each(calls, func(item plan.AggregateItem) plan.AggregateItem {
		item.Call.Filter = scalar.And(slices.Concat(conditions, scalar.Conjuncts(item.Call.Filter))...)
		return item
	})
}
