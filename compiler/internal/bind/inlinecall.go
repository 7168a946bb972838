package bind

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// sharedCall is an inlined call whose value an equal one takes, which is how one in the select list matches one in GROUP BY.
type sharedCall struct {
	call   ir.Expr
	result value
}

// inlineValue binds an inlined call in an expression.
func (s *scope) inlineValue(call value) value {
	if s.clause.readsGroups() {
		if i := slices.IndexFunc(s.level.calls, func(other sharedCall) bool { return ir.Equal(other.call, call.expr) }); i >= 0 {
			return s.level.calls[i].result
		}
	}
	in, result := s.inline(call.invocation), poison(call.at)
	switch {
	case in == nil:
	case call.invocation.match.Function.ReturnsSet:
		result = s.inlineSet(call, in)
	default:
		result = s.inlineScalar(call.invocation, in)
	}
	if s.clause.readsGroups() {
		s.level.calls = append(s.level.calls, sharedCall{call.expr, result})
	}
	return result
}

// value returns what the function gives for a row of its body.
func (in *inlined) value(call *invocation) value {
	wanted := fieldsOf(call.result)
	switch {
	case call.result.is("record"):
		return in.unsupported(nil, "its result is an anonymous record, which cannot be stored", "call it in FROM, with LATERAL")
	case len(in.body.fields) == 1 && (!call.result.isRow() || in.body.fields[0].typ.Type == call.result.Type):
		return in.returned(in.body.fields[0].value, call.result)
	}
	values := in.result(call, wanted)
	if values == nil {
		return poison(call.at)
	}
	fields := slices.Clone(wanted)
	for i, v := range values {
		fields[i].value = v
	}
	return in.rowOf(call.at, call.result, fields)
}

// inlineScalar gives the first row of the body, or NULL. A body without FROM is an expression over its subqueries, and stays one.
func (s *scope) inlineScalar(call *invocation, in *inlined) value {
	v := in.value(call)
	if v.bad() {
		return poison(call.at)
	}
	subqueries, computed, isExpression := asExpression(in.body.rel)
	if isExpression && !slices.ContainsFunc(s.level.needed(in.args, nil), isSet) {
		v.expr = computed.Apply(v.expr)
	} else {
		only, item := s.project(field{name: call.match.Function.Name, value: v}, "")
		result, _ := s.project(only, "")
		query := &plan.Project{Input: in.first(), Items: []plan.Item{item}}
		subqueries, v = []plan.Subquery{{Kind: plan.Scalar, Result: result.column(), Query: query, Span: *in.origin.readAt}}, result.value
	}
	var earlier []ir.Expr
	for _, sub := range subqueries {
		passed := passing{standIns: in.standIns, args: slices.Concat(in.args, earlier)}
		s.level.postpone(&pending{result: value{expr: sub.Result}, subquery: &sub, passing: passed})
		earlier = append(earlier, sub.Result)
	}
	if len(in.called) > 0 {
		v.expr = scalar.Case(v.expr.Type(), scalar.And(in.called...), v.expr)
	}
	return value{expr: in.passing.apply(v.expr), typ: v.typ, at: call.at}
}

// asExpression takes apart a SELECT that has only a select list: its subqueries in order, and the values of its columns.
func asExpression(r plan.Rel) (subqueries []plan.Subquery, computed scalar.Bindings, ok bool) {
	project, ok := r.(*plan.Project)
	if !ok {
		return nil, nil, false
	}
	computed, r = scalar.Bindings{}, project.Input
	for _, item := range project.Items {
		computed[item.Column] = item.Expr
	}
	for with, ok := r.(*plan.WithSubquery); ok; with, ok = r.(*plan.WithSubquery) {
		subqueries, r = slices.Insert(subqueries, 0, with.Subquery), with.Input
	}
	values, ok := r.(*plan.Values)
	return subqueries, computed, ok && len(values.Columns) == 0 && len(values.Rows) == 1
}

// rows returns the function's rows as values over the body's, under new columns. A function that returns no set gives exactly one.
func (in *inlined) rows(call *invocation, values []value, fields []field) *query {
	q, isSet := &query{rel: in.body.rel}, call.match.Function.ReturnsSet
	if !isSet {
		q.rel = in.first()
	}
	if len(in.called) > 0 {
		q.rel = &plan.Filter{Input: q.rel, Where: scalar.And(in.called...)}
	}
	project := &plan.Project{Input: q.rel}
	for i, v := range values {
		project.Items = append(project.Items, plan.Item{Column: fields[i].column(), Expr: v.expr})
		in.clocked[fields[i].column()] = in.overClock(v.expr)
	}
	if q.rel, q.fields = project, fields; isSet {
		for _, key := range in.body.order {
			column := &ir.Column{Name: "sort_key", Result: key.Expr.Type()}
			project.Items = append(project.Items, plan.Item{Column: column, Expr: key.Expr})
			key.Expr = column
			q.order = append(q.order, key)
		}
	} else if !alwaysHasRow(project) {
		q.rel = &plan.Join{Kind: plan.Left, Left: plan.OneRow(), Right: project, Span: *in.origin.readAt}
	}
	return q
}

// inlineSet binds a set-returning call in a select list. Its rows are joined to those that it is called for.
func (s *scope) inlineSet(call value, in *inlined) value {
	fields, ok := s.resultFields(call, call.invocation.match.Function, call.invocation.match.Function.Name, "", nil)
	if !ok {
		return poison(call.at)
	}
	values := in.result(call.invocation, fields)
	if values == nil {
		return poison(call.at)
	}
	result := fields[0].value
	if call.typ.isRow() {
		result = s.rowOf(call.at, call.typ, fields)
	}
	return s.level.postpone(&pending{result: result, span: *in.origin.readAt, rows: in.rows(call.invocation, values, fields), passing: in.passing})
}

// inlineItem binds an inlined call in FROM, whose columns are e's. The last of them numbers the rows, if numbered is set.
func (s *scope) inlineItem(call *invocation, e *entry, numbered bool) item {
	fields := e.fields
	if numbered {
		fields = fields[:len(fields)-1]
	}
	in := s.inline(call)
	if in == nil {
		return failedItem(e.alias, nil)
	}
	values := in.result(call, fields)
	if values == nil {
		return failedItem(e.alias, nil)
	}
	q, span := in.rows(call, values, fields), *in.origin.readAt
	if q.rel = in.into(q.rel); numbered {
		number := plan.WindowItem{Column: e.fields[len(fields)].column(), Call: ir.WindowCall{Func: ir.Builtin("row_number"), Order: q.order}}
		q.rel, q.order = &plan.Window{Input: q.rel, Calls: []plan.WindowItem{number}, Span: span}, []ir.Order{{Expr: number.Column}}
	}
	if len(s.level.subqueries(in.args...)) > 0 {
		q.rel = &plan.Join{Left: s.level.attach(plan.OneRow(), in.args...), Right: q.rel, Span: span}
	}
	return item{rel: q.rel, entries: []*entry{e}, order: q.order, isCall: true}
}
