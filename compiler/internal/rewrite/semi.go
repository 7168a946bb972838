package rewrite

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// verdict is what WHERE asks of a subquery's result.
type verdict int

const (
	anyValue verdict = iota // the result is read as a value
	mustHold
	mustFail
)

func (v verdict) negated() verdict {
	switch v {
	case mustHold:
		return mustFail
	case mustFail:
		return mustHold
	}
	return v
}

// verdictOf returns the column that a condition is, or is the negation of, and what it asks of that.
func verdictOf(condition ir.Expr) (*ir.Column, verdict) {
	if form, ok := condition.(*ir.Form); ok && form.Kind == ir.Not {
		column, v := verdictOf(form.Args[0])
		return column, v.negated()
	}
	column, _ := condition.(*ir.Column)
	return column, mustHold
}

// where reduces a filter. A subquery that is one of its conditions may drop the rows itself, and the condition then goes.
func (w *rewriter) where(f *plan.Filter) plan.Rel {
	w.noteTwoValued(f.Where)
	conditions, results := scalar.Conjuncts(f.Where), subqueryResults(f.Input)
	for _, condition := range conditions {
		if column, v := verdictOf(condition); results[column] {
			w.verdicts[column] = v
		}
	}
	input := w.reduce(f.Input)
	return filter(input, slices.DeleteFunc(conditions, func(e ir.Expr) bool {
		column, v := verdictOf(e)
		return results[column] && w.enforced[column] && w.verdicts[column] == v
	})...)
}

// subqueryResults returns the results of the subqueries in r above which every row stands by itself.
func subqueryResults(r plan.Rel) scalar.Set {
	switch r := r.(type) {
	case *plan.Filter:
		return subqueryResults(r.Input)
	case *plan.Project:
		return subqueryResults(r.Input)
	case *plan.WithSubquery:
		results := subqueryResults(r.Input)
		results[r.Result] = true
		return results
	}
	return scalar.Set{}
}

// semiJoin keeps the rows of input for which query has a row, or has none. It returns nil unless that join has a key.
func (w *rewriter) semiJoin(input, query plan.Rel, v verdict, span ir.Span) plan.Rel {
	if v == anyValue {
		return nil
	}
	outer := Made(input)
	pulled, on, ok := pull(query, outer)
	if !ok {
		return nil
	}
	// The conditions that guard the subquery are in the same WHERE, so the join meets only rows that pass them.
	on, inner := scalar.Map(on, w.unguarded.Apply), Made(pulled)
	isKey := func(e ir.Expr) bool {
		_, _, _, ok := scalar.Equality(e, outer.Owns, inner.Owns)
		return ok
	}
	if _, choice := FindChoice(input, pulled, on); choice < 0 && !slices.ContainsFunc(on, isKey) {
		return nil
	}
	j := &plan.Join{Kind: plan.Semi, Left: input, Right: pulled, On: scalar.And(on...), Span: span}
	if v == mustFail {
		j.Kind = plan.Anti
	}
	return j
}
