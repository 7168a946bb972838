package ddl

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

func (r *Replayer) createFunction(stmt *pg.CreateFunctionStmt) {
	f := &catalog.Function{Language: "sql", Result: catalog.Builtin("void")}
	r.setParameters(f, stmt.Parameters)
	switch {
	case len(f.Outputs) == 1 && !stmt.IsProcedure:
		f.Result = f.Outputs[0].Type
	case len(f.Outputs) > 0:
		f.Result = catalog.Builtin("record")
	case stmt.ReturnType != nil:
		f.Result = r.typeOf(stmt.ReturnType)
	}
	f.ReturnsSet = stmt.ReturnType.GetSetof()
	if stmt.IsProcedure {
		f.Kind = catalog.Procedure
	}
	r.setOptions(f, stmt.Options)
	Define(f, r.statement, stmt, r.pathOf(stmt))
	f.Definition.Pin(r.cat)
	r.addFunction(catalog.NameOf(stmt.Funcname), f)
}

// Define gives f what only the text of its CREATE FUNCTION has. The caller pins its Definition.
func Define(f *catalog.Function, statement source.Statement, stmt *pg.CreateFunctionStmt, path []string) {
	tokens := statement.Tokens()
	parameters := tokens[slices.IndexFunc(tokens, func(t source.Token) bool { return t.Is("(") })]
	f.Definition = &catalog.Query{Text: statement.File.Text[parameters.Start:statement.End], SearchPath: path}
	if f.SQLBody = stmt.SqlBody; f.SQLBody != nil {
		f.Definition.Names = nodesOf[*pg.RangeVar](f.SQLBody)
	}
	for _, node := range stmt.Parameters {
		if value := node.GetFunctionParameter().GetDefexpr(); value != nil {
			f.DefaultValues = append(f.DefaultValues, value)
		}
	}
}

func (r *Replayer) addFunction(name ir.Name, f *catalog.Function) {
	s := r.home(name)
	if s == nil {
		return
	}
	old := overload(s, name.Name, f.Args)
	if old != nil && !r.owns(&old.Object) {
		return
	}
	if old == nil && len(r.overloads(ir.Name{Name: name.Name}))+len(s.Functions[name.Name]) > 0 {
		r.doubtCalls(name.Name, "with other arguments was added")
	}
	f.Name = name.Name
	s.AddFunction(f)
}

func (r *Replayer) setParameters(f *catalog.Function, parameters []*pg.Node) {
	for _, node := range parameters {
		parameter := node.GetFunctionParameter()
		t, mode := r.typeOf(parameter.GetArgType()), parameter.GetMode()
		isOutput := mode == pg.FunctionParameterMode_FUNC_PARAM_OUT || mode == pg.FunctionParameterMode_FUNC_PARAM_TABLE
		if isOutput || mode == pg.FunctionParameterMode_FUNC_PARAM_INOUT {
			f.Outputs = append(f.Outputs, catalog.Output{Name: parameter.GetName(), Type: t})
		}
		if isOutput {
			continue
		}
		f.Args, f.ArgNames = append(f.Args, t), append(f.ArgNames, parameter.GetName())
		f.Variadic = mode == pg.FunctionParameterMode_FUNC_PARAM_VARIADIC
		if parameter.GetDefexpr() != nil {
			f.Defaults++
		}
	}
	if strings.Join(f.ArgNames, "") == "" {
		f.ArgNames = nil
	}
}

var volatilities = map[string]catalog.Volatility{"stable": catalog.Stable, "immutable": catalog.Immutable}

func (r *Replayer) setOptions(f *catalog.Function, options []*pg.Node) {
	for _, node := range options {
		switch option := node.GetDefElem(); option.GetDefname() {
		case "volatility":
			f.Volatility = volatilities[option.Arg.GetString_().GetSval()]
		case "strict":
			f.Strict = option.Arg.GetBoolean().GetBoolval()
		case "language":
			f.Language = strings.ToLower(option.Arg.GetString_().GetSval())
		case "window":
			f.Kind = catalog.WindowFunction
		case "as":
			f.Body = catalog.NameOf(option.Arg.GetList().GetItems()).Name
		case "set":
			r.setClause(f, option.Arg)
		}
	}
}

// setClause applies a SET or a RESET of a function.
func (r *Replayer) setClause(f *catalog.Function, node *pg.Node) {
	set := node.GetVariableSetStmt()
	name, kind := strings.ToLower(set.GetName()), set.GetKind()
	f.Settings = slices.DeleteFunc(f.Settings, func(other string) bool { return other == name || name == "" })
	if kind == pg.VariableSetKind_VAR_SET_VALUE || kind == pg.VariableSetKind_VAR_SET_CURRENT {
		f.Settings = append(f.Settings, name)
	}
	switch setting, given := SettingOf(node); {
	case !slices.Contains(f.Settings, "search_path"):
		f.SearchPath = nil
	case name == "search_path" && given:
		f.SearchPath = setting.Path()
	case name == "search_path":
		f.SearchPath = r.path
	}
}

func (r *Replayer) alterFunction(stmt *pg.AlterFunctionStmt) {
	if f := r.function(stmt.Func); f != nil && r.owns(&f.Object) {
		r.setOptions(f, stmt.Actions)
	}
}

func (r *Replayer) overloads(name ir.Name) []*catalog.Function {
	var functions []*catalog.Function
	for _, s := range r.cat.Search(r.path, name) {
		functions = append(functions, s.Functions[name.Name]...)
	}
	return functions
}

func overload(s *catalog.Schema, name string, args []*catalog.Type) *catalog.Function {
	return withArgs(s.Functions[name], args)
}

func withArgs(functions []*catalog.Function, args []*catalog.Type) *catalog.Function {
	for _, f := range functions {
		if slices.Equal(f.Args, args) {
			return f
		}
	}
	return nil
}

func (r *Replayer) typesOf(names []*pg.Node) []*catalog.Type {
	var types []*catalog.Type
	for _, name := range names {
		types = append(types, r.typeOf(name.GetTypeName()))
	}
	return types
}

// function returns the function that ALTER or DROP names, or nil.
func (r *Replayer) function(object *pg.ObjectWithArgs) *catalog.Function {
	functions := r.overloads(catalog.NameOf(object.GetObjname()))
	if object.GetArgsUnspecified() && len(functions) > 0 {
		return functions[0]
	}
	return withArgs(functions, r.typesOf(object.GetObjargs()))
}

// support returns the function that an aggregate or an operator names, or nil if that is not certain.
func (r *Replayer) support(name ir.Name, args []*catalog.Type) *catalog.Function {
	functions := r.overloads(name)
	if exact := withArgs(functions, args); exact != nil {
		return exact
	}
	functions = slices.DeleteFunc(functions, func(f *catalog.Function) bool { return len(f.Args) != len(args) })
	if len(functions) != 1 {
		return nil
	}
	return functions[0]
}

func (r *Replayer) unresolved(name ir.Name) string {
	return fmt.Sprintf("its function %s could not be identified at %s", name, r.place())
}

func (r *Replayer) createAggregate(stmt *pg.DefineStmt) {
	options := Options(stmt.Definition)
	f := &catalog.Function{Kind: catalog.Aggregate, Language: "internal", Volatility: catalog.Immutable}
	if stmt.Oldstyle {
		if base := options.typeName("basetype"); base != nil && !strings.EqualFold(catalog.NameOf(base.Names).Name, "any") {
			f.Args = []*catalog.Type{r.typeOf(base)}
		}
	} else {
		r.setParameters(f, stmt.Args[0].GetList().GetItems())
		if direct := int(stmt.Args[1].GetInteger().GetIval()); direct >= 0 {
			f.Kind, f.DirectArgs = catalog.OrderedSetAggregate, min(direct, len(f.Args))
		}
	}
	if f.Result = r.typeOf(options.typeName("stype", "stype1")); f.Result == nil {
		return
	}
	state := []*catalog.Type{f.Result}
	r.addSupport(f, options.name("sfunc", "sfunc1"), slices.Concat(state, f.Args[f.DirectArgs:]))
	if options.Find("finalfunc") != nil {
		args := slices.Concat(state, f.Args[:f.DirectArgs])
		if options.Bool("finalfunc_extra", false) {
			args = slices.Concat(state, f.Args)
		}
		if final := r.addSupport(f, options.name("finalfunc"), args); final != nil {
			if f.Result = final.Result; f.Result.Kind == catalog.Pseudo && !slices.Equal(final.Args, args) {
				f.Unknown = "its result type could not be worked out at " + r.place()
			}
		}
	}
	r.addFunction(catalog.NameOf(stmt.Defnames), f)
}

func (r *Replayer) addSupport(aggregate *catalog.Function, name ir.Name, args []*catalog.Type) *catalog.Function {
	f := r.support(name, args)
	if f == nil {
		aggregate.Unknown = r.unresolved(name)
	} else {
		aggregate.Support = append(aggregate.Support, f)
	}
	return f
}

func (r *Replayer) createOperator(stmt *pg.DefineStmt) {
	name, options := catalog.NameOf(stmt.Defnames), Options(stmt.Definition)
	o := &catalog.Operator{
		Object: catalog.Object{Name: name.Name},
		Left:   r.typeOf(options.typeName("leftarg")), Right: r.typeOf(options.typeName("rightarg")),
	}
	s := r.home(name)
	if s == nil || o.Right == nil || withOperands(s.Operators[o.Name], o.Left, o.Right) != nil {
		return
	}
	args := []*catalog.Type{o.Left, o.Right}
	if o.Left == nil {
		args = args[1:]
	}
	function := options.name("function", "procedure")
	if o.Function = withArgs(r.overloads(function), args); o.Function == nil {
		o.Unknown = r.unresolved(function)
	}
	s.AddOperator(o)
}

func withOperands(operators []*catalog.Operator, left, right *catalog.Type) *catalog.Operator {
	for _, o := range operators {
		if o.Left == left && o.Right == right {
			return o
		}
	}
	return nil
}

// operator returns the operator that ALTER or DROP names, or nil.
func (r *Replayer) operator(object *pg.ObjectWithArgs) *catalog.Operator {
	name, operands := catalog.NameOf(object.GetObjname()), r.typesOf(object.GetObjargs())
	for _, s := range r.cat.Search(r.path, name) {
		if o := withOperands(s.Operators[name.Name], operands[0], operands[1]); o != nil {
			return o
		}
	}
	return nil
}

var castContexts = map[pg.CoercionContext]catalog.CastContext{
	pg.CoercionContext_COERCION_IMPLICIT:   catalog.Implicit,
	pg.CoercionContext_COERCION_ASSIGNMENT: catalog.Assignment,
	pg.CoercionContext_COERCION_EXPLICIT:   catalog.Explicit,
}

func (r *Replayer) createCast(stmt *pg.CreateCastStmt) {
	cast := &catalog.Cast{
		From: r.typeOf(stmt.Sourcetype), To: r.typeOf(stmt.Targettype),
		Context: castContexts[stmt.Context], InOut: stmt.Inout,
	}
	if r.cat.Cast(cast.From, cast.To) != nil {
		return
	}
	if stmt.Func != nil {
		if cast.Function = r.function(stmt.Func); cast.Function == nil {
			name := catalog.NameOf(stmt.Func.Objname)
			cast.Function = &catalog.Function{
				Object: catalog.Object{Schema: cast.To.Schema, Name: name.Name, Unknown: r.unresolved(name)},
				Args:   []*catalog.Type{cast.From}, Result: cast.To,
			}
		}
	}
	r.cat.Casts = append(r.cat.Casts, cast)
}
