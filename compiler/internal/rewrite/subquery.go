package rewrite

import (
	"slices"
	"strconv"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// subquery joins a subquery to input, so that each row of input gains its result and stays one row.
func (w *rewriter) subquery(input plan.Rel, s plan.Subquery) plan.Rel {
	columns := plan.Columns(s.Query)
	query := w.reduce(s.Query)
	v := w.verdicts[s.Result]
	var result ir.Expr
	switch s.Kind {
	case plan.Scalar:
		input, result = w.scalar(input, query, columns[0], s.Span)
	case plan.Exists:
		input, result = w.exists(input, withoutOutputs(query), v, s.Span)
	case plan.Any:
		input, result = w.any(input, query, s.Test, w.twoValued[s.Result], v, s.Span)
	case plan.All:
		input, result = w.any(input, query, negation(s.Test), false, v.negated(), s.Span)
		result = scalar.Not(result)
	case plan.ArrayOf:
		t := s.Result.Result
		items := plan.AggregateItem{Span: s.Span, Column: scalar.Copy(s.Result), Call: ir.AggregateCall{
			Func: ir.Builtin("array_agg"), Args: []ir.Expr{columns[0]}, Order: s.Order,
		}}
		input, result = w.aggregated(input, query, s.Span, items), scalar.Form(ir.Coalesce, t, items.Column, scalar.Literal("{}", t))
	}
	_, w.enforced[s.Result] = result.(*ir.Const)
	return project(input, []*ir.Column{s.Result}, []ir.Expr{result})
}

// aggregated joins to each row of input some aggregates over all of query's rows for it.
func (w *rewriter) aggregated(input, query plan.Rel, span ir.Span, calls ...plan.AggregateItem) plan.Rel {
	return w.apply(plan.Inner, input, &plan.Aggregate{Input: query, Calls: calls, Span: span}, nil, span)
}

func (w *rewriter) scalar(input, query plan.Rel, value *ir.Column, span ir.Span) (plan.Rel, ir.Expr) {
	if FactsOf(query).AtMostOneRow() {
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

func (w *rewriter) exists(input, query plan.Rel, v verdict, span ir.Span) (plan.Rel, ir.Expr) {
	if joined := w.semiJoin(input, query, v, span); joined != nil {
		return joined, scalar.Literal(strconv.FormatBool(v == mustHold), ir.Boolean)
	}
	if joined, found := w.existsByExtreme(input, query, span); joined != nil {
		return joined, found
	}
	count := countRows("witnesses", nil)
	return w.aggregated(input, query, span, count), scalar.Positive(count.Column)
}

// existsByExtreme handles a subquery that is tied to its outer row by equalities and one <, <=, > or >=. Some row passes
// that comparison if the least or the greatest does, so a group per key replaces the pairs of rows. It returns nil for any other.
func (w *rewriter) existsByExtreme(input, query plan.Rel, span ir.Span) (plan.Rel, ir.Expr) {
	outer := Made(input)
	pulled, conditions, ok := pull(query, outer)
	inner := Made(pulled)
	groups := func(e ir.Expr) bool {
		_, _, _, isKey := scalar.Equality(e, outer.Owns, inner.Owns)
		return isKey || !inner.ReadBy(e)
	}
	others := slices.DeleteFunc(slices.Clone(conditions), groups)
	if !ok || len(others) != 1 || scalar.CanFail(others[0]) {
		return nil, nil
	}
	op, isOp := others[0].(*ir.Op)
	if !isOp || !scalar.IsComparison(op) || op.Operator.Name == "=" || op.Operator.Name == "<>" {
		return nil, nil
	}
	theirs := slices.IndexFunc(op.Args, inner.Owns)
	if theirs < 0 || inner.ReadBy(op.Args[1-theirs]) || scalar.Has[*ir.Clock](op.Args[theirs]) {
		return nil, nil
	}
	value, name := scalar.Cast(ir.Written(op.Args[theirs]), op.Args[theirs].Type().Bare()), "max"
	if !value.Type().Is("int2", "int4", "int8", "numeric", "float4", "float8", "date", "time", "timestamp", "timestamptz") {
		return nil, nil
	}
	if strings.HasPrefix(op.Operator.Name, "<") == (theirs == 0) {
		name = "min"
	}
	extreme := plan.AggregateItem{
		Span: span, Column: &ir.Column{Name: name, Result: value.Type().Bare()},
		Call: ir.AggregateCall{Func: ir.Builtin(name), Args: []ir.Expr{value}},
	}
	test := *op
	test.Args = slices.Clone(op.Args)
	test.Args[theirs] = extreme.Column
	rows := filter(pulled, slices.DeleteFunc(conditions, func(e ir.Expr) bool { return e == others[0] })...)
	return w.aggregated(input, rows, span, extreme), scalar.And(scalar.Present(extreme.Column), scalar.Present(op.Args[1-theirs]), &test)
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
func (w *rewriter) any(input, query plan.Rel, test ir.Expr, twoValued bool, v verdict, span ir.Span) (plan.Rel, ir.Expr) {
	again, fresh := w.clone(query)
	input, found := w.exists(input, filter(query, scalar.Conjuncts(test)...), v, span)
	if twoValued || v == mustHold {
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
		input, unknown = w.exists(input, filter(again, scalar.Form(ir.IsNull, ir.Boolean, test)), anyValue, span)
	}
	if ir.Equal(found, scalar.False) {
		return input, scalar.Case(ir.Boolean, unknown, scalar.Null(ir.Boolean), scalar.False)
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
