package bind

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/bind/resolve"
	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

// aggregateCall binds a call that has the syntax or the name of an aggregate.
func (s *scope) aggregateCall(written *pg.FuncCall) value {
	name, references := catalog.NameOf(written.Funcname), len(s.references)
	inside := s.in(clause{name: "the arguments of an aggregate"})
	args := inside.arguments(written)
	direct := len(args.values)
	order, keys := inside.sortKeys(written.AggOrder)
	if written.AggWithinGroup {
		args.values = append(args.values, keys...)
	}
	filter := s.aggregateFilter(written)
	if anyBad(args.values) || anyBad(keys) {
		s.level.grouped = s.level.grouped || s.clause.aggregates
		s.claimReferences(references)
		s.checkName(written, name)
		return poison(written)
	}
	match, err := s.resolveCall(name, args)
	if err == nil && match.Function.Kind == catalog.PlainFunction && !isAggregateSyntax(written) {
		return s.asColumn(s.matched(written, match, args), match.Function)
	}
	own := s.claimReferences(references)
	if !own {
		s.references = s.references[:references]
		return s.parent.forSubquery(written, func(outer *scope) value { return outer.aggregateCall(written) })
	}
	s.level.grouped = s.level.grouped || s.clause.aggregates
	if !s.found(written, name, args, err) || !s.checkAggregate(written, match.Function, args) {
		return poison(written)
	}
	values, t := s.aggregateArguments(written, match, args.values, direct)
	if t.Type == nil {
		return poison(written)
	}
	call := ir.AggregateCall{
		Func: match.Function.QualifiedName(), Args: exprsOf(values[:direct]), Order: order, Filter: filter,
		Variadic: args.variadic, Distinct: written.AggDistinct, WithinGroup: written.AggWithinGroup,
	}
	for i, v := range values[direct:] {
		call.Order[i].Expr = v.expr
	}
	if call.WithinGroup && len(ir.Columns(call.Args...)) > 0 {
		s.refuse(list(written.Args...), "the arguments before WITHIN GROUP must be constants", "compute the aggregate for each value that you need, and choose with CASE")
	}
	if call.Distinct {
		s.checkDistinct(values, keys)
	} else if len(order) == 0 && dependsOnOrder(match.Function) {
		call.Order = s.level.inputOrder()
	}
	return s.aggregated(written, call, t)
}

// forSubquery binds an aggregate or GROUPING that is written in a subquery but reads none of its columns, and so belongs to a query around it.
func (s *scope) forSubquery(written node, bind func(*scope) value) value {
	nested := false
	catalog.Walk(written.ProtoReflect(), func(part node) {
		_, isSubquery := part.(*pg.SubLink)
		nested = nested || isSubquery
	})
	if nested {
		return s.unsupported(written, "an aggregate that belongs to an outer query cannot hold a subquery", "compute it in the outer query, in a subquery in FROM")
	}
	return bind(s)
}

func (s *scope) aggregateFilter(written *pg.FuncCall) ir.Expr {
	if written.AggFilter == nil {
		return nil
	}
	return s.in(clause{name: "FILTER", aggregates: written.Over != nil}).condition(written.AggFilter, "FILTER").expr
}

// claimReferences marks the latest references as aggregated. It reports whether
// the aggregate belongs to this query, and not to an outer one that it alone reads.
func (s *scope) claimReferences(first int) bool {
	own, outer := false, false
	for i := first; i < len(s.references); i++ {
		ref := &s.references[i]
		ref.aggregated = ref.aggregated || ref.level == s.level
		own, outer = own || ref.level == s.level, outer || s.isOuter(ref.level)
	}
	return own || !outer
}

func (s *scope) isOuter(l *level) bool {
	for outer := s.parent; outer != nil; outer = outer.parent {
		if outer.level == l {
			return true
		}
	}
	return false
}

func (s *scope) checkAggregate(written *pg.FuncCall, f *catalog.Function, args arguments) bool {
	switch name := ir.QuoteIdent(f.Name); {
	case f.Kind == catalog.WindowFunction:
		s.invalid(written, "window function "+name+" needs an OVER clause", "")
	case f.Kind != catalog.Aggregate && f.Kind != catalog.OrderedSetAggregate:
		s.invalid(written, name+" is not an aggregate, so it takes no *, DISTINCT, ORDER BY or FILTER", "")
	case f.Kind == catalog.OrderedSetAggregate && !written.AggWithinGroup:
		s.invalid(written, "ordered-set aggregate "+name+" needs WITHIN GROUP", "")
	case f.Kind == catalog.Aggregate && written.AggWithinGroup:
		s.invalid(written, name+" is not an ordered-set aggregate, so it takes no WITHIN GROUP", "")
	case written.AggWithinGroup && len(written.Args) != f.DirectArgs && (!f.Variadic || len(written.Args) != len(written.AggOrder)):
		s.invalid(written, name+" has the wrong number of arguments before WITHIN GROUP", "")
	case len(args.values) == 0 && !written.AggStar:
		s.invalid(written, "an aggregate without arguments is called as "+name+"(*)", "")
	case args.names != nil:
		s.invalid(written, "an aggregate takes no named arguments", "")
	case !s.clause.aggregates:
		s.invalid(written, "aggregate functions are not allowed in "+s.clause.name, aggregateHints[s.clause.name])
	default:
		return true
	}
	return false
}

var aggregateHints = map[string]string{
	"WHERE":                         "move the condition to HAVING",
	"the arguments of an aggregate": "compute the inner aggregate in a subquery in FROM",
}

// aggregateArguments converts the arguments of an aggregate, used as such or over a window.
func (s *scope) aggregateArguments(written *pg.FuncCall, match resolve.Match, args []value, direct int) ([]value, typ) {
	f := match.Function
	if written.AggWithinGroup && f.Variadic && 2*direct == len(args) {
		for i := range direct {
			pair, _ := s.unify(written, "WITHIN GROUP", []value{args[direct+i], args[i]})
			args[direct+i], args[i] = pair[0], pair[1]
		}
	}
	if f.QualifiedName() == ir.Builtin("count") && len(args) == 1 && args[0].rowOf != nil && !written.AggDistinct {
		args[0] = s.presence(args[0])
	}
	if anyBad(args) {
		return nil, typ{}
	}
	args, t := s.applied(written, match, args)
	if t.Type != nil {
		s.checkCall(site{at: written, what: "function " + ir.QuoteIdent(f.Name)}, f, args, s.irType(t))
	}
	return args, t
}

func (s *scope) checkDistinct(args, keys []value) {
	for _, arg := range args {
		if s.requireEquality(arg, "DISTINCT"); arg.expr.Type().Hashable && !arg.expr.Type().Sortable {
			s.invalid(arg.at, "values of type "+arg.typ.String()+" cannot be sorted, as DISTINCT in an aggregate needs", "cast it to text")
		}
	}
	for _, key := range keys {
		if !slices.ContainsFunc(args, func(arg value) bool { return ir.Equal(asTyped(arg.expr), key.expr) || ir.Equal(arg.expr, key.expr) }) {
			s.invalid(key.at, "with DISTINCT, an aggregate's ORDER BY can use only its arguments", "")
		}
	}
}

// asTyped returns e as the query wrote it, without an implicit cast.
func asTyped(e ir.Expr) ir.Expr {
	if cast, ok := e.(*ir.Cast); ok && cast.Implicit {
		return cast.Args[0]
	}
	return e
}

// dependsOnOrder reports whether an aggregate's result can depend on the order of its rows.
func dependsOnOrder(f *catalog.Function) bool {
	return !f.Schema.IsBuiltin() || strings.HasPrefix(f.Name, "json") || slices.Contains([]string{"array_agg", "string_agg", "xmlagg"}, f.Name)
}

// aggregated returns the column of an aggregate call, which equal calls share.
func (s *scope) aggregated(at node, call ir.AggregateCall, t typ) value {
	for _, p := range s.level.created {
		if other := p.aggregate; other != nil && other.Func == call.Func && other.Distinct == call.Distinct && other.Variadic == call.Variadic &&
			sameExprs(other.Args, call.Args) && sameOrder(other.Order, call.Order) && ir.Equal(other.Filter, call.Filter) {
			return p.result
		}
	}
	result := s.newColumn(at, call.Func.Name, "", t)
	s.clocked[result.column()] = slices.ContainsFunc(call.Args, s.overClock)
	return s.level.postpone(&pending{result: result.value, span: s.origin.span(at), aggregate: &call})
}

func sameExprs(a, b []ir.Expr) bool { return slices.EqualFunc(a, b, ir.Equal) }

func sameOrder(a, b []ir.Order) bool { return slices.EqualFunc(a, b, ir.Order.Equal) }

func orderExprs(order []ir.Order) []ir.Expr {
	exprs := make([]ir.Expr, len(order))
	for i, key := range order {
		exprs[i] = key.Expr
	}
	return exprs
}

func aggregateInputs(call *ir.AggregateCall) []ir.Expr {
	return slices.Concat(call.Args, orderExprs(call.Order), []ir.Expr{call.Filter})
}

const maxGroupingArguments = 31

func (s *scope) groupingCall(e *pg.GroupingFunc) value {
	references := len(s.references)
	args := s.in(clause{name: "GROUPING"}).exprs(e.Args)
	switch own := s.claimReferences(references); {
	case anyBad(args):
		return poison(e)
	case !own:
		s.references = s.references[:references]
		return s.parent.forSubquery(e, func(outer *scope) value { return outer.groupingCall(e) })
	case !s.clause.aggregates:
		return s.invalid(e, "GROUPING is not allowed in "+s.clause.name, "")
	case len(args) > maxGroupingArguments:
		return s.invalid(e, fmt.Sprintf("GROUPING takes at most %d arguments", maxGroupingArguments), "")
	}
	s.level.grouped = true
	for _, p := range s.level.created {
		if sameExprs(p.grouping, exprsOf(args)) {
			return p.result
		}
	}
	return s.level.postpone(&pending{result: s.newColumn(e, "grouping", "", builtin("int4")).value, grouping: exprsOf(args)})
}
