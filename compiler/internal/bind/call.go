package bind

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/bind/resolve"
	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

// arguments are the bound arguments of a call.
type arguments struct {
	values   []value
	names    []string // empty unless one is named
	variadic bool
}

func isAggregateSyntax(call *pg.FuncCall) bool {
	return call.AggStar || call.AggDistinct || call.AggWithinGroup || call.AggFilter != nil || len(call.AggOrder) > 0
}

func (s *scope) call(call *pg.FuncCall) value {
	if call.Over != nil {
		return s.windowCall(call)
	}
	if isAggregateSyntax(call) || s.namesAggregate(catalog.NameOf(call.Funcname)) {
		return s.aggregateCall(call)
	}
	return s.asColumn(s.plainCall(call))
}

func (s *scope) overloads(name ir.Name) []*catalog.Function {
	var all []*catalog.Function
	for _, schema := range s.catalog.Search(s.origin.SearchPath, name) {
		all = append(all, schema.Functions[name.Name]...)
	}
	return all
}

func (s *scope) namesAggregate(name ir.Name) bool {
	return slices.ContainsFunc(s.overloads(name), func(f *catalog.Function) bool { return f.Kind == catalog.Aggregate })
}

func (s *scope) arguments(call *pg.FuncCall) arguments {
	args := arguments{variadic: call.FuncVariadic}
	names := make([]string, len(call.Args))
	for i, n := range call.Args {
		if named := n.GetNamedArgExpr(); named != nil {
			n, names[i], args.names = named.Arg, named.Name, names
		}
		v := s.expr(n)
		if args.names != nil && names[i] == "" {
			v = s.invalid(n, "a positional argument cannot follow a named one", "")
		}
		args.values = append(args.values, v)
	}
	return args
}

// plainCall binds a call that is no aggregate or window call. The function is nil if it turns out to be a cast or a field.
func (s *scope) plainCall(call *pg.FuncCall) (value, *catalog.Function) {
	return s.invoke(call, catalog.NameOf(call.Funcname), s.arguments(call))
}

// apply calls a function of one row, as t.f does.
func (s *scope) apply(at node, name ir.Name, row value) value {
	return s.asColumn(s.invoke(at, name, arguments{values: []value{row}}))
}

func (s *scope) resolveCall(name ir.Name, args arguments) (resolve.Match, error) {
	return s.resolver().Function(resolve.Call{Name: name, Args: typesOf(args.values), ArgNames: args.names, Variadic: args.variadic})
}

// isAttribute reports whether row.name calls a function.
func (s *scope) isAttribute(name string, row value) bool {
	if row.bad() {
		return true
	}
	match, err := s.resolveCall(ir.Name{Name: name}, arguments{values: []value{row}})
	return err == nil && match.Function.Kind == catalog.PlainFunction
}

func (s *scope) invoke(at node, name ir.Name, args arguments) (value, *catalog.Function) {
	if anyBad(args.values) {
		s.checkName(at, name)
		return poison(at), nil
	}
	match, err := s.resolveCall(name, args)
	if len(args.values) == 1 && args.names == nil && !match.Exact {
		if t := s.castByCall(name, args.values[0]); t != nil {
			return s.cast(at, args.values[0], plain(t)), nil
		}
		if row := args.values[0]; err != nil && row.typ.isRow() && slices.Contains(namesOf(fieldsOf(row.typ)), name.Name) {
			return s.selectField(at, row, name.Name), nil
		}
	}
	if !s.found(at, name, args, err) {
		return poison(at), nil
	}
	return s.matched(at, match, args), match.Function
}

// matched builds the call of a plain function.
func (s *scope) matched(at node, match resolve.Match, args arguments) value {
	f := match.Function
	switch name := ir.QuoteIdent(f.Name); f.Kind {
	case catalog.Procedure:
		return s.invalid(at, name+" is a procedure", "")
	case catalog.WindowFunction:
		return s.invalid(at, "window function "+name+" needs an OVER clause", "")
	case catalog.OrderedSetAggregate:
		return s.invalid(at, "ordered-set aggregate "+name+" needs WITHIN GROUP", "")
	case catalog.Aggregate:
		return s.invalid(at, "aggregate functions are not allowed in "+s.clause.name, "")
	}
	if v, ok := s.zoneFree(at, f, args.values); ok {
		return v
	}
	values, t := s.applied(at, match, args.values)
	if t.Type == nil {
		return poison(at)
	}
	if v, ok := s.clockCall(at, f, values); ok {
		return v
	}
	if len(f.Outputs) > 1 {
		t.fields = s.outputFields(match)
	}
	call := &ir.Call{Operands: s.operands(t, values...), Func: f.QualifiedName(), ArgNames: args.names, Variadic: args.variadic}
	// A NULL among variadic arguments is an element of an array that is not NULL.
	call.Strict = f.Strict && (!f.Variadic || args.variadic)
	result, where := value{expr: call, typ: t, at: at}, site{at: at, what: "function " + ir.QuoteIdent(f.Name)}
	switch args.values = values; {
	case s.typesOnly || s.bodyOf(f) == nil:
		s.checkCall(where, f, values, call.Result)
	case s.vet(f) != "" || s.losesPath(f) || (f.Volatility != catalog.Immutable && !s.prove(where, f, values)):
		result.invocation = &invocation{match: match, args: args, result: t, at: at}
	default:
		note(&s.inlining, s.inlining.calls, f)
	}
	return result
}

func (s *scope) outputFields(match resolve.Match) []field {
	var fields []field
	for i, output := range match.Function.Outputs {
		t := cmp.Or(match.Concrete(output.Type), output.Type)
		fields = append(fields, field{name: cmp.Or(output.Name, fmt.Sprintf("column%d", i+1)), value: value{typ: plain(t)}})
	}
	return fields
}

// applied converts arguments to the parameters of an overload, and returns its result type. That has no Type after a problem.
func (s *scope) applied(at node, match resolve.Match, args []value) ([]value, typ) {
	f := match.Function
	if f.Unknown != "" || f.Result == nil {
		return nil, s.undefined(at, "function "+ir.QuoteIdent(f.Name), cmp.Or(f.Unknown, "it has no result type")).typ
	}
	types := append(slices.Clone(match.Params), f.Result)
	for i, t := range types {
		if types[i] = match.Concrete(t); types[i] == nil {
			return nil, s.invalid(at, "the arguments do not tell which type "+t.Name+" stands for", "cast them to the types that you mean").typ
		}
		if !s.known(at, types[i]) {
			return nil, typ{}
		}
	}
	for _, output := range f.Outputs {
		if !s.known(at, output.Type) {
			return nil, typ{}
		}
	}
	converted := make([]value, len(args))
	for i, arg := range args {
		converted[i] = s.coerce(arg, types[i])
	}
	if anyBad(converted) {
		return nil, typ{}
	}
	if f.Schema.IsBuiltin() && !resolve.IsPolymorphic(f.Result) && match.Operator == nil {
		for i := range converted {
			converted[i] = anonymous(converted[i])
		}
	}
	return converted, s.derived(types[len(args)], converted...)
}

// castByCall returns the type that a call such as text(n) casts to, or nil if it is not such a call.
func (s *scope) castByCall(name ir.Name, arg value) *catalog.Type {
	t := s.catalog.Type(s.origin.SearchPath, name)
	if t == nil || t.Kind == catalog.Composite {
		return nil
	}
	conversion := s.resolver().Convert(arg.typ.Type, t, catalog.Explicit)
	sameLevel := conversion.From == arg.typ.Base()
	if arg.untyped() || (sameLevel && (conversion.Method == resolve.Relabel || (conversion.Method == resolve.ByText && !arg.typ.isRow()))) {
		return t
	}
	return nil
}

// checkName reports a function that exists for no arguments at all.
func (s *scope) checkName(at node, name ir.Name) bool {
	if len(s.overloads(name)) > 0 || s.catalog.Type(s.origin.SearchPath, name) != nil {
		return true
	}
	names := namesIn(s, name, func(in *catalog.Schema) map[string][]*catalog.Function { return in.Functions })
	s.notFound(at, "function "+name.String()+" does not exist", suggest(name.Name, names))
	return false
}

// found reports whether a call resolved, and says why if it did not.
func (s *scope) found(at node, name ir.Name, args arguments, err error) bool {
	if err == nil {
		return true
	}
	overloads := s.overloads(name)
	if i := slices.IndexFunc(overloads, func(f *catalog.Function) bool { return f.Unknown != "" }); i >= 0 {
		s.undefined(at, "function "+name.String(), overloads[i].Unknown)
		return false
	}
	message := "function " + signature(name.Name, typesOf(args.values)) + " " + err.Error()
	switch {
	case errors.Is(err, resolve.ErrAmbiguous):
		s.invalid(at, message, "cast the arguments to the types that you mean")
	case s.checkName(at, name):
		s.notFound(at, message, overloadHint(overloads, len(args.values)))
	}
	return false
}

const maxListedOverloads = 4

func overloadHint(overloads []*catalog.Function, arity int) string {
	var all, sameArity []string
	for _, f := range overloads {
		if all = append(all, signature(f.Name, f.Args)); len(f.Args) == arity {
			sameArity = append(sameArity, signature(f.Name, f.Args))
		}
	}
	if len(sameArity) > 0 {
		all = sameArity
	}
	if len(all) == 0 || len(all) > maxListedOverloads {
		return "cast the arguments to types that it takes"
	}
	return "cast the arguments to fit " + strings.Join(all, " or ")
}

func signature(name string, types []*catalog.Type) string {
	spelled := make([]string, len(types))
	for i, t := range types {
		spelled[i] = plain(t).String()
	}
	return ir.QuoteIdent(name) + "(" + strings.Join(spelled, ", ") + ")"
}

// asColumn returns a call's value. That of a set-returning call is a pending column.
func (s *scope) asColumn(result value, f *catalog.Function) value {
	call, isCall := result.expr.(*ir.Call)
	switch isSet := isCall && f != nil && f.ReturnsSet; {
	case isSet && !s.clause.sets:
		return s.invalid(result.at, "set-returning functions are not allowed in "+s.clause.name, "call the function in FROM, with LATERAL")
	case result.invocation != nil:
		return s.inlineValue(result)
	case !isSet:
		return result
	}
	for _, p := range s.level.created {
		if p.set != nil && ir.Equal(p.set.Call, call) {
			return p.result
		}
	}
	fields, ok := s.resultFields(result, f, f.Name, "", nil)
	if !ok || len(fields) == 0 {
		return poison(result.at)
	}
	column := s.rowOf(result.at, result.typ, fields)
	if !result.typ.isRow() {
		column = fields[0].value
	}
	return s.level.postpone(&pending{result: column, span: s.origin.span(result.at), set: &ir.TableCall{Call: call, Columns: columnsOf(fields)}})
}
