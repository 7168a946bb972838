package rewrite

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// maxSpelledOut bounds the parts of an argument that spellOutSums writes out.
const maxSpelledOut = 200

// spellOutSums writes into the arguments of sum, avg and count what a subquery in FROM computes for them.
// Lowering can then see which table each part comes from, and sum the parts before the join.
func spellOutSums(a *plan.Aggregate) *plan.Aggregate {
	a.Calls = plan.Each(a.Calls, func(item plan.AggregateItem) plan.AggregateItem {
		call := &item.Call
		if slices.Contains([]ir.Name{ir.Builtin("sum"), ir.Builtin("avg"), ir.Builtin("count")}, call.Func) && !call.Distinct {
			call.Args = scalar.Map(call.Args, func(e ir.Expr) ir.Expr { return spelledOut(e, a.Input) })
		}
		return item
	})
	return a
}

// spelledOut replaces the columns of e that r projects. It leaves those that an outer join can make NULL.
func spelledOut(e ir.Expr, r plan.Rel) ir.Expr {
	switch r := r.(type) {
	case *plan.Filter:
		return spelledOut(e, r.Input)
	case *plan.Project:
		if spelled := Values(r).Apply(e); !scalar.LargerThan(spelled, maxSpelledOut) {
			return spelledOut(spelled, r.Input)
		}
	case *plan.Join:
		if r.Kind == plan.Inner {
			e = spelledOut(e, r.Right)
		}
		if r.Kind != plan.Full {
			return spelledOut(e, r.Left)
		}
	}
	return e
}

// Values returns the expressions that a projection gives its columns.
func Values(p *plan.Project) scalar.Bindings {
	values := scalar.Bindings{}
	for _, item := range p.Items {
		values[item.Column] = item.Expr
	}
	return values
}
