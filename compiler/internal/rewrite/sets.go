package rewrite

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// setOp turns the set operations into counts, per distinct row, of its copies on either side.
func (w *rewriter) setOp(s *plan.SetOp) plan.Rel {
	left := branch{exprs: scalar.Exprs(plan.Columns(s.Left)), rel: w.reduce(s.Left)}
	right := branch{exprs: scalar.Exprs(plan.Columns(s.Right)), rel: w.reduce(s.Right)}
	if s.Kind == plan.Union && s.All {
		return unionAll(s.Columns, []branch{left, right})
	}
	rows := plan.Each(s.Columns, scalar.Copy)
	distinct := &plan.Aggregate{Span: s.Span}
	for i, column := range s.Columns {
		distinct.Keys = append(distinct.Keys, plan.GroupKey{Item: plan.Item{Column: column, Expr: rows[i]}})
	}
	if s.Kind == plan.Union {
		distinct.Input = unionAll(rows, []branch{left, right})
		return distinct
	}

	isLeft := &ir.Column{Name: "is_left", Result: ir.Boolean}
	left.exprs, right.exprs = append(left.exprs, scalar.True), append(right.exprs, scalar.False)
	distinct.Input = unionAll(append(rows, isLeft), []branch{left, right})
	distinct.Calls = []plan.AggregateItem{countRows("lefts", isLeft), countRows("rights", scalar.Not(isLeft))}
	distinct.Calls[0].Spells = true // the result's rows are the left input's
	lefts, rights := distinct.Calls[0].Column, distinct.Calls[1].Column
	switch {
	case s.Kind == plan.Intersect && s.All:
		return repeat(distinct, scalar.Form(ir.Least, ir.Bigint, lefts, rights))
	case s.Kind == plan.Intersect:
		return filter(distinct, scalar.Positive(lefts), scalar.Positive(rights))
	case s.All:
		return repeat(distinct, scalar.Operator("-", ir.Bigint, lefts, rights))
	}
	return filter(distinct, scalar.Not(scalar.Positive(rights)))
}

// repeat gives each row of input a number of times.
func repeat(input plan.Rel, times ir.Expr) plan.Rel {
	return expand(input, scalar.Builtin("generate_series", ir.Bigint, scalar.Int(1), times), &ir.Column{Name: "copy", Result: ir.Bigint})
}

func expand(input plan.Rel, call *ir.Call, column *ir.Column) plan.Rel {
	return &plan.Join{Left: input, Right: &plan.Function{Calls: []ir.TableCall{{Call: call, Columns: []*ir.Column{column}}}}}
}

// groupingSets groups one copy of each row for each set, with the keys outside the
// set made NULL. An empty set has a row even without input, so it is an aggregate of its own.
func (w *rewriter) groupingSets(a *plan.Aggregate) plan.Rel {
	var keyed [][]int
	var branches []branch
	for _, set := range a.Sets {
		if len(set) > 0 {
			keyed = append(keyed, set)
		} else {
			branches = append(branches, w.grandTotal(a))
		}
	}
	if len(keyed) > 0 {
		branches = slices.Insert(branches, 0, w.keyedSets(a, keyed))
	}
	return unionAll(plan.Columns(a), branches)
}

// plainCopy returns a copy of a with reduced input and without its sets.
func (w *rewriter) plainCopy(a *plan.Aggregate) *plan.Aggregate {
	cloned, _ := w.clone(a)
	plain, ok := cloned.(*plan.Aggregate)
	if !ok { // over budget
		return &plan.Aggregate{Input: cloned, Keys: a.Keys, Calls: a.Calls}
	}
	plain.Input, plain.Sets, plain.Groupings = w.reduce(plain.Input), nil, nil
	return spellOutSums(plain)
}

func (w *rewriter) grandTotal(a *plan.Aggregate) branch {
	total := w.plainCopy(a)
	var exprs []ir.Expr
	for _, key := range total.Keys {
		exprs = append(exprs, scalar.Null(key.Column.Result))
	}
	total.Keys = nil
	exprs = append(exprs, scalar.Exprs(plan.Columns(total))...)
	for _, grouping := range a.Groupings {
		exprs = append(exprs, groupingMask(grouping, nil))
	}
	return branch{total, exprs}
}

func (w *rewriter) keyedSets(a *plan.Aggregate, sets [][]int) branch {
	grouped := w.plainCopy(a)
	exprs := scalar.Exprs(plan.Columns(grouped))
	set := &ir.Column{Name: "grouping_set", Result: ir.Integer}
	grouped.Input = expand(grouped.Input, scalar.Builtin("generate_series", ir.Integer, scalar.Int(1), scalar.Int(len(sets))), set)
	grouped.Keys = slices.Clone(grouped.Keys)
	for i := range grouped.Keys {
		var within []ir.Expr
		for number, members := range sets {
			if slices.Contains(members, i) {
				within = append(within, scalar.Compare(set, "=", scalar.Int(number+1)))
			}
		}
		switch key := &grouped.Keys[i]; len(within) {
		case len(sets):
		case 0:
			key.Expr = scalar.Null(key.Column.Result)
		default:
			key.Expr = scalar.Guarded([]ir.Expr{scalar.Or(within...)}, key.Expr)
		}
	}
	groupedSet := scalar.Copy(set)
	grouped.Keys = append(grouped.Keys, plan.GroupKey{Item: plan.Item{Column: groupedSet, Expr: set}})
	for _, grouping := range a.Groupings {
		var arms []ir.Expr
		for number, members := range sets {
			arms = append(arms, scalar.Compare(groupedSet, "=", scalar.Int(number+1)), groupingMask(grouping, members))
		}
		exprs = append(exprs, scalar.Case(ir.Integer, arms...))
	}
	return branch{grouped, exprs}
}

// groupingMask is the value of GROUPING in one set: a bit for each of its keys that the set lacks.
func groupingMask(grouping plan.Grouping, set []int) ir.Expr {
	mask := 0
	for _, key := range grouping.Keys {
		mask <<= 1
		if !slices.Contains(set, key) {
			mask |= 1
		}
	}
	return scalar.Int(mask)
}
