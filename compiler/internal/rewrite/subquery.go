package rewrite

import (
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// subquery joins a subquery to input, so that each row of input gains its result and stays one row.
func (w *rewriter) subquery(input plan.Rel, s plan.Subquery) plan.Rel {
	columns := plan.Columns(s.Query)
	query := w.reduce(s.Query)
	var result ir.Expr
	switch s.Kind {
	case plan.Scalar:
		input, result = w.scalar(input, query, columns[0], s.Span)
	case plan.Exists:
		input, result = w.exists(input, withoutOutputs(query), s.Span)
	case plan.Any:
		input, result = w.any(input, query, s.Test, w.twoValued[s.Result], s.Span)
	case plan.All:
		input, result = w.any(input, query, negation(s.Test), false, s.Span)
		result = scalar.Not(result)
	case plan.ArrayOf:
		t := s.Result.Result
		items := plan.AggregateItem{Span: s.Span, Column: scalar.Copy(s.Result), Call: ir.AggregateCall{
			Func: ir.Builtin("array_agg"), Args: []ir.Expr{columns[0]}, Order: s.Order,
		}}
		input, result = w.aggregated(input, query, s.Span, items), scalar.Form(ir.Coalesce, t, items.Column, scalar.Literal("{}", t))
	}
	return project(input, []*ir.Column{s.Result}, []ir.Expr{result})
}

// aggregated joins to each row of input some aggregates over all of query's rows for it.
func (w *rewriter) aggregated(input, query plan.Rel, span ir.Span, calls ...plan.AggregateItem) plan.Rel {
	return w.apply(plan.Inner, input, &plan.Aggregate{Input: query, Calls: calls, Span: span}, nil, span)
}

func (w *rewriter) scalar(input, query plan.Rel, value *ir.Column, span ir.Span) (plan.Rel, ir.Expr) {
	if facts := FactsOf(query); facts.Keyed && len(facts.Key) == 0 {
		return w.apply(plan.Left, input, query, nil, span), value
	}
	if pulled, on, ok := pull(query, Made(input)); ok && UniqueOn(pulled, on) {
		return &plan.Join{Kind: plan.Left, Left: input, Right: pulled, On: scalar.And(on...), Span: span}, value
	}
	count := countRows("rows", nil)
	some := plan.AggregateItem{Span: span, Column: &ir.Column{Name: value.Name, Result: value.Result.Base()}, Call: ir.AggregateCall{
		Func: scalar.Trellis("any_of"), Args: []ir.Expr{value},
	}}
	return w.aggregated(input, query, span, count, some), scalar.Helper("only_value", some.Column.Result, count.Column, some.Column)
}

func (w *rewriter) exists(input, query plan.Rel, span ir.Span) (plan.Rel, ir.Expr) {
	count := countRows("witnesses", nil)
	return w.aggregated(input, query, span, count), scalar.Positive(count.Column)
}

// withoutOutputs strips what cannot change whether a query has a row.
func withoutOutputs(query plan.Rel) plan.Rel {
	switch r := query.(type) {
	case *plan.Project:
		return withoutOutputs(r.Input)
	case *plan.Top:
		if limit, ok := scalar.IntValue(r.Limit); ok && limit > 0 && r.Offset == nil {
			return withoutOutputs(r.Input)
		}
	}
	return query
}

// any gives true if test holds for a row of query, else NULL if it is NULL for one, else false.
func (w *rewriter) any(input, query plan.Rel, test ir.Expr, twoValued bool, span ir.Span) (plan.Rel, ir.Expr) {
	again, fresh := w.clone(query)
	input, found := w.exists(input, filter(query, scalar.Conjuncts(test)...), span)
	if twoValued {
		return input, found
	}
	test, inner := fresh.Apply(test), Made(again)
	var unknown ir.Expr
	if ours, theirs, _, ok := scalar.Equality(test, func(e ir.Expr) bool { return !inner.ReadBy(e) }, inner.Owns); ok {
		// An equality is NULL when an operand is, so two counts spare a comparison of every pair.
		rows, nulls := countRows("rows", nil), countRows("nulls", scalar.Not(scalar.Present(theirs)))
		input = w.aggregated(input, again, span, rows, nulls)
		unknown = scalar.Or(scalar.Positive(nulls.Column), scalar.And(scalar.Positive(rows.Column), scalar.Not(scalar.Present(ours))))
	} else {
		input, unknown = w.exists(input, filter(again, scalar.Form(ir.IsNull, ir.Boolean, test)), span)
	}
	return input, scalar.Case(ir.Boolean, found, scalar.True, unknown, scalar.Null(ir.Boolean), scalar.False)
}

// negation returns NOT test, as an equality where it can, since <> ALL is another way to write NOT IN.
func negation(test ir.Expr) ir.Expr {
	op, ok := test.(*ir.Op)
	if ok && op.Operator == ir.Builtin("<>") {
		left, right := op.Args[0].Type(), op.Args[1].Type()
		if left.Sortable && left.Bare().String() == right.Bare().String() && left.Collation == right.Collation {
			return scalar.KeyEqual(op.Args[0], op.Args[1])
		}
	}
	return scalar.Not(test)
}
