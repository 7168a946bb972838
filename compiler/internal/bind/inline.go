package bind

import (
	"fmt"
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/bind/resolve"
	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// invocation is a call of a SQL function whose result can change while its arguments do not.
// It is inlined: the function's body takes its place, once it is known whether it stands in FROM.
type invocation struct {
	match  resolve.Match
	args   arguments // converted to the types of the parameters
	result typ
	at     node
}

// passing is how arguments reach a body. The body reads stand-ins, as an argument may yet be
// replaced by a grouped column, or hold an aggregate or a subquery that has no place in the plan so far.
type passing struct {
	standIns []*ir.Column
	args     []ir.Expr
}

// apply puts the arguments in the place of their stand-ins. A field of a table's row becomes its column.
func (p passing) apply(e ir.Expr) ir.Expr {
	argument := func(e ir.Expr) ir.Expr {
		if column, ok := e.(*ir.Column); ok && slices.Contains(p.standIns, column) {
			return p.args[slices.Index(p.standIns, column)]
		}
		return nil
	}
	return ir.Rewrite(e, func(part ir.Expr) ir.Expr {
		if selected, ok := part.(*ir.Select); ok {
			if row, built := argument(selected.Args[0]).(*ir.Row); built {
				return row.Args[slices.IndexFunc(row.Result.Fields, func(f ir.Field) bool { return f.Name == selected.Field })]
			}
		}
		return argument(part)
	})
}

func (p passing) into(r plan.Rel) plan.Rel {
	if len(p.standIns) == 0 {
		return r
	}
	return plan.Map(r, p.apply)
}

// inlined is a function's body, bound for one call.
type inlined struct {
	*scope // of the body
	body   *query
	passing
	// called holds, for a STRICT function, the conditions under which it runs at all.
	called []ir.Expr
}

// inline binds the body of a call. It returns nil after a problem.
func (s *scope) inline(call *invocation) *inlined {
	f, name := call.match.Function, "function "+ir.QuoteIdent(call.match.Function.Name)
	switch s.copied += provingCost; {
	case s.proving[f]:
		s.unsupported(call.at, name+" calls itself, so its body cannot be written into the view", "write it with WITH RECURSIVE")
	case ownSetting(f) != "":
		s.unsupported(call.at, name+" sets "+ownSetting(f)+" for itself, so its body cannot be written into the view",
			"remove its SET clause, and put the SET before the view")
	case call.result.is("void"):
		s.unsupported(call.at, name+" returns no value", "leave the call out")
	case !s.within(call.at, s.copied, maxCopied, "the view grows past %d terms when the functions that it calls are written out", maintainAPart):
	case s.prepare != nil && !s.prepare(s.bodyOf(f)):
		s.failed = true
	default:
		return s.bindInlined(call)
	}
	return nil
}

func (s *scope) bindInlined(call *invocation) *inlined {
	f, in := call.match.Function, &inlined{}
	args := s.passed(call)
	if anyBad(args) {
		return nil
	}
	parameters, known := make([]field, len(args)), len(s.references)
	collation, _ := s.sharedCollation(call.args.values)
	for i, arg := range args {
		t := declaredAs(catalog.Use{Type: arg.typ.Type, Collation: collation})
		t.fields = arg.typ.fields
		if arg = s.collatedAs(spelledOut(arg), t); len(ir.Columns(arg.expr)) > 0 {
			standIn := s.newColumn(call.at, parameterName(f, i), "", t)
			s.clocked[standIn.column()] = s.overClock(arg.expr)
			in.standIns, in.args, arg = append(in.standIns, standIn.column()), append(in.args, s.repeat(arg, 1).expr), standIn.value
		}
		parameters[i] = field{name: parameterName(f, i), value: value{expr: arg.expr, typ: t}}
		if constant, ok := arg.expr.(*ir.Const); f.Strict && (!ok || constant.Null) {
			in.called = append(in.called, scalar.Present(arg.expr))
		}
	}
	s.inlining.functions[f] = true
	defer s.enter(f)()
	defer s.inlining.begin()()
	in.scope = s.newScope(s.originIn(f, call.at, s.bodyOf(f), parameters))
	in.body = in.query(in.origin.Select, asList)
	if s.references = s.references[:known]; in.body.open || anyBad(valuesOf(in.body.fields)) {
		return nil
	}
	return in
}

// passed returns the value of each parameter, with named, variadic and missing arguments put in their places.
func (s *scope) passed(call *invocation) []value {
	f, given := call.match.Function, call.args.values
	if last := len(f.Args) - 1; f.Variadic && !call.args.variadic && len(given) > last {
		rest := slices.Clone(given[last:])
		for i, v := range rest {
			rest[i] = spelledOut(v)
		}
		given = append(given[:last:last], s.form(call.at, ir.Array, s.derived(call.match.Concrete(f.Args[last]), rest...), rest...))
	}
	args := make([]value, len(f.Args))
	for i, v := range given {
		if call.args.names != nil && call.args.names[i] != "" {
			i = slices.Index(f.ArgNames, call.args.names[i])
		}
		args[i] = v
	}
	for i, arg := range args {
		if arg.expr == nil {
			args[i] = s.defaultOf(call, i)
		}
	}
	return args
}

func (s *scope) defaultOf(call *invocation, i int) value {
	f := call.match.Function
	defer s.inlining.begin()()
	definition := s.newScope(s.originIn(f, call.at, f.Definition, nil)).in(clause{name: "a default"})
	v, t := definition.expr(f.DefaultValues[i-len(f.Args)+f.Defaults]), call.match.Concrete(f.Args[i])
	if resolve.IsPolymorphic(f.Args[i]) && !v.bad() && (t == nil || (!v.untyped() && v.typ.Type != t)) {
		return definition.unsupported(nil, "the type of a polymorphic parameter depends on its default", "give that argument")
	}
	return definition.assign(v, plain(t), "DEFAULT")
}

// collatedAs gives a value the collation of a type that it otherwise has.
func (s *scope) collatedAs(v value, t typ) value {
	if v.bad() || t.collation == nil || (v.typ.collation != nil && v.typ.collation.Object == t.collation.Object) {
		return v
	}
	return value{expr: &ir.Collate{Operands: s.operands(t, v), Collation: t.collation.QualifiedName()}, typ: t, at: v.at}
}

// returned converts a column of the body to the type that the function declares for it.
func (in *inlined) returned(v value, t typ) value {
	if v = in.collatedAs(in.assign(v, t, "RETURNS"), t); !v.bad() {
		v.typ = t
	}
	return v
}

// result returns the body's columns as values of the wanted ones. Where the function
// returns a row, its body may give that as one column. It returns nil after a problem.
func (in *inlined) result(call *invocation, wanted []field) []value {
	given := valuesOf(in.body.fields)
	if in.givesRow(call, wanted) {
		row := given[0]
		if given = valuesOf(in.spread(row)); row.typ.is("record") && call.result.Base().Kind == catalog.Composite {
			in.unsupported(nil, "its body gives a record that would have to be cast to "+call.result.String(), "select the fields one by one")
			return nil
		}
	}
	if len(given) != len(wanted) {
		in.invalid(nil, fmt.Sprintf("its body gives %d columns, but it returns %d", len(given), len(wanted)), "")
		return nil
	}
	for i, v := range given {
		given[i] = in.returned(v, wanted[i].typ)
	}
	if anyBad(given) {
		return nil
	}
	return given
}

func (in *inlined) givesRow(call *invocation, wanted []field) bool {
	if len(in.body.fields) != 1 || !call.result.isRow() {
		return false
	}
	only := in.body.fields[0].typ
	return only.Type == call.result.Type || (only.isRow() && (len(wanted) > 1 || call.result.is("record")))
}

// first returns the body's first row, if it has one.
func (in *inlined) first() plan.Rel {
	if givesOneAtMost(in.body.rel) {
		return in.body.rel
	}
	return &plan.Top{Input: in.body.rel, Order: in.body.order, Limit: &ir.Const{Result: ir.Bigint, Value: "1"}, Span: *in.origin.readAt}
}

func givesOneAtMost(r plan.Rel) bool {
	switch r := r.(type) {
	case *plan.Project:
		return givesOneAtMost(r.Input)
	case *plan.Filter:
		return givesOneAtMost(r.Input)
	case *plan.WithSubquery:
		return givesOneAtMost(r.Input)
	case *plan.Aggregate:
		return len(r.Keys) == 0 && r.Sets == nil
	case *plan.Values:
		return len(r.Rows) == 1
	case *plan.Top:
		limit, _ := scalar.IntValue(r.Limit)
		return limit == 1 && len(r.Partition) == 0 && !r.WithTies
	}
	return false
}
