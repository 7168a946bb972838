package rewrite

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// apply joins outer to sub, which may read outer's columns, so that in the result it does not.
func (w *rewriter) apply(kind plan.JoinKind, outer, sub plan.Rel, on []ir.Expr, span ir.Span) plan.Rel {
	join := func(right plan.Rel, conditions []ir.Expr) plan.Rel {
		return &plan.Join{Kind: kind, Left: outer, Right: right, On: scalar.And(slices.Concat(conditions, on)...), Span: span}
	}
	_, isFunction := sub.(*plan.Function)
	switch {
	case kind == plan.Inner && isOneRow(sub):
		return filter(outer, on...)
	case onlyComputes(sub) && (kind == plan.Inner || (kind == plan.Left && len(on) == 0)):
		// Written out, a constant or a reading of the clock needs no join, and a comparison with it can be an edge.
		if p, ok := sub.(*plan.Project); ok {
			outer = w.lift(outer, p, span)
		}
		return filter(outer, on...)
	case isFunction || !isLateral(sub, outer) || w.budget < 0:
		return join(sub, nil)
	case kind == plan.Full:
		w.problems.Add(diag.Unsupported, span, "a FULL JOIN cannot be maintained when a subquery in its ON reads both of its inputs",
			"write it as a LEFT JOIN, UNION ALL the rows of the right input for which NOT EXISTS a match")
		return join(sub, nil)
	case kind == plan.Inner || (kind == plan.Left && len(on) == 0 && HasExactlyOneRow(sub)):
		if lifted := w.lift(outer, sub, span); lifted != nil {
			return filter(lifted, on...)
		}
	case kind == plan.Left:
		if joined := w.leftFunction(outer, sub, on, span); joined != nil {
			return joined
		}
	}
	if pulled, conditions, ok := pull(sub, Made(outer)); ok {
		return join(pulled, conditions)
	}
	tagged, sameTag := w.overDomain(outer, sub, span)
	return join(tagged, []ir.Expr{sameTag})
}

// HasExactlyOneRow reports whether r gives one row whatever the tables hold.
func HasExactlyOneRow(r plan.Rel) bool {
	switch r := r.(type) {
	case *plan.Project:
		return HasExactlyOneRow(r.Input)
	case *plan.Aggregate:
		return len(r.Keys) == 0
	}
	return isOneRow(r)
}

// onlyComputes reports whether r is a SELECT without FROM or WHERE.
func onlyComputes(r plan.Rel) bool {
	if p, ok := r.(*plan.Project); ok {
		return onlyComputes(p.Input)
	}
	return isOneRow(r)
}

// lift moves the top of sub above its inner join with outer. It returns nil for an operator that cannot move.
func (w *rewriter) lift(outer, sub plan.Rel, span ir.Span) plan.Rel {
	switch r := sub.(type) {
	case *plan.Project:
		return &plan.Project{Input: w.apply(plan.Inner, outer, r.Input, nil, span), Items: r.Items}
	case *plan.Filter:
		return &plan.Filter{Input: w.apply(plan.Inner, outer, r.Input, nil, span), Where: r.Where}
	case *plan.Join:
		if r.Kind == plan.Full {
			return nil
		}
		return w.apply(r.Kind, w.apply(plan.Inner, outer, r.Left, nil, span), r.Right, scalar.Conjuncts(r.On), r.Span)
	case *plan.Aggregate:
		if len(r.Keys) == 0 {
			return w.total(outer, r)
		}
	}
	return nil
}

// leftFunction handles LEFT JOIN LATERAL of a function, perhaps under new names. It returns nil for anything else.
func (w *rewriter) leftFunction(outer, sub plan.Rel, on []ir.Expr, span ir.Span) plan.Rel {
	switch r := sub.(type) {
	case *plan.Join:
		if _, ok := r.Right.(*plan.Function); ok && isOneRow(r.Left) && r.Kind == plan.Inner && r.On == nil {
			return w.apply(plan.Left, outer, r.Right, on, span)
		}
	case *plan.Project:
		values, made := scalar.Bindings{}, Made(r.Input)
		for _, item := range r.Items {
			if !scalar.IsNullWhen(item.Expr, made) {
				return nil
			}
			values[item.Column] = item.Expr
		}
		if joined := w.leftFunction(outer, r.Input, scalar.Map(on, values.Apply), span); joined != nil {
			return &plan.Project{Input: joined, Items: r.Items}
		}
	}
	return nil
}

// total joins a correlated aggregate without GROUP BY. It becomes a grouped one, and
// a row of outer that meets no group gets the values that aggregates have over no rows.
func (w *rewriter) total(outer plan.Rel, a *plan.Aggregate) plan.Rel {
	grouped := *a
	grouped.Calls = plan.Each(a.Calls, func(item plan.AggregateItem) plan.AggregateItem {
		item.Column = scalar.Copy(item.Column)
		return item
	})
	marker := countRows("rows", nil)
	grouped.Calls = append(grouped.Calls, marker)

	right, on, ok := pullGrouped(&grouped, Made(outer))
	if !ok || len(right.Keys) == 0 {
		d := w.domain(outer, &grouped)
		right, on = w.groupedByTag(d, d.substitute(&grouped).(*plan.Aggregate)), []ir.Expr{d.sameTag()}
	}
	joined := w.joinTotals(outer, right, on)

	var items []plan.Item
	for i, item := range a.Calls {
		var value ir.Expr = grouped.Calls[i].Column
		switch name := item.Call.Func; {
		case name == ir.Builtin("count"), name == ir.Builtin("regr_count"):
			value = scalar.Form(ir.Coalesce, ir.Bigint, value, scalar.Literal("0", ir.Bigint))
		case !nullOverNothing(item.Call):
			empty := overNothing(item)
			joined = &plan.Join{Left: joined, Right: empty, Span: a.Span}
			value = scalar.Case(value.Type(), scalar.Present(marker.Column), value, empty.Calls[0].Column)
		}
		items = append(items, plan.Item{Column: item.Column, Expr: value})
	}
	return &plan.Project{Input: joined, Items: items}
}

func nullOverNothing(call ir.AggregateCall) bool {
	hypothetical := slices.Contains([]string{"rank", "dense_rank", "percent_rank", "cume_dist"}, call.Func.Name)
	return call.Func.Schema == "trellis" || (call.Func.Schema == ir.CatalogSchema && !hypothetical)
}

// overNothing returns an aggregate over no rows, for the server to say what its value is.
func overNothing(item plan.AggregateItem) *plan.Aggregate {
	nulls := &plan.Values{Rows: [][]ir.Expr{nil}}
	item.Column = scalar.Copy(item.Column)
	item.Call = plan.Mapper{Expr: func(e ir.Expr) ir.Expr {
		return ir.Rewrite(e, func(part ir.Expr) ir.Expr {
			if _, ok := part.(*ir.Column); ok {
				return scalar.Null(part.Type())
			}
			return nil
		})
	}}.AggregateCall(item.Call)
	return &plan.Aggregate{Input: filter(nulls, scalar.False), Calls: []plan.AggregateItem{item}, Span: item.Span}
}
