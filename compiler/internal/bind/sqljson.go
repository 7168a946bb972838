package bind

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

// sqlJSON binds the SQL/JSON constructors that a plain function can stand for, and refuses all other syntax.
func (s *scope) sqlJSON(n *pg.Node) value {
	switch e := n.GetNode().(type) {
	case *pg.Node_JsonObjectConstructor:
		object := e.JsonObjectConstructor
		var args []*pg.JsonValueExpr
		for _, pair := range object.Exprs {
			args = append(args, keyAndValue(pair.GetJsonKeyValue())...)
		}
		if object.AbsentOnNull || object.Unique {
			return s.unsupported(n, "JSON_OBJECT with ABSENT ON NULL or WITH UNIQUE KEYS is not supported", "use json_strip_nulls(json_build_object(…))")
		}
		return s.jsonCall(n, "_build_object", args, &pg.JsonAggConstructor{Output: object.Output, Location: object.Location})
	case *pg.Node_JsonArrayConstructor:
		array := e.JsonArrayConstructor
		var args []*pg.JsonValueExpr
		for _, element := range array.Exprs {
			args = append(args, element.GetJsonValueExpr())
		}
		if array.AbsentOnNull && len(args) > 0 {
			return s.unsupported(n, "JSON_ARRAY that leaves out NULLs is not supported", "add NULL ON NULL, or use json_build_array")
		}
		return s.jsonCall(n, "_build_array", args, &pg.JsonAggConstructor{Output: array.Output, Location: array.Location})
	case *pg.Node_JsonArrayAgg:
		agg := e.JsonArrayAgg
		return s.jsonCall(n, "_agg"+suffix(agg.AbsentOnNull, "_strict"), []*pg.JsonValueExpr{agg.Arg}, agg.Constructor)
	case *pg.Node_JsonObjectAgg:
		agg := e.JsonObjectAgg
		name := "_object_agg" + suffix(agg.Unique, "_unique") + suffix(agg.AbsentOnNull, "_strict")
		return s.jsonCall(n, name, keyAndValue(agg.Arg), agg.Constructor)
	case *pg.Node_JsonArrayQueryConstructor:
		return s.unsupported(n, "JSON_ARRAY over a query is not supported", "use json_agg in a scalar subquery")
	case *pg.Node_JsonIsPredicate:
		return s.unsupported(n, "IS JSON is not supported", "wrap the test in an IMMUTABLE function")
	}
	return s.unrecognised(n)
}

func keyAndValue(pair *pg.JsonKeyValue) []*pg.JsonValueExpr {
	return []*pg.JsonValueExpr{{RawExpr: pair.Key}, pair.Value}
}

func suffix(wanted bool, text string) string {
	if wanted {
		return text
	}
	return ""
}

// jsonCall calls the json or jsonb function whose name ends in name, as the constructor's RETURNING asks.
func (s *scope) jsonCall(at node, name string, args []*pg.JsonValueExpr, how *pg.JsonAggConstructor) value {
	family := "json"
	if how.Output != nil {
		t := s.namedType(how.Output.TypeName)
		if t.Type == nil {
			return poison(at)
		}
		if family = t.Name; !t.is("json", "jsonb") || t.Kind != catalog.Base {
			return s.unsupported(at, "RETURNING "+t.String()+" is not supported", "return json or jsonb, and cast the result")
		}
	}
	call := &pg.FuncCall{AggOrder: how.AggOrder, AggFilter: how.AggFilter, Over: how.Over, Location: how.Location}
	for _, arg := range args {
		if arg.Format.GetFormatType() > pg.JsonFormatType_JS_FORMAT_DEFAULT {
			return s.unsupported(at, "FORMAT JSON is not supported", "cast the value to json")
		}
		call.Args = append(call.Args, arg.RawExpr)
	}
	call.Funcname = []*pg.Node{pg.MakeStrNode(ir.CatalogSchema), pg.MakeStrNode(family + name)}
	v := s.call(call)
	// Without RETURNING, one jsonb argument makes the result jsonb.
	if how.Output == nil && s.readsJSONB(v) {
		return s.unsupported(at, "a SQL/JSON constructor over jsonb needs RETURNING here", "add RETURNING jsonb")
	}
	return v
}

// readsJSONB reports whether the call that gave v has a jsonb argument.
func (s *scope) readsJSONB(v value) bool {
	args := ir.Args(v.expr)
	if p := s.level.pending[field{value: v}.column()]; p != nil {
		args = p.inputs()
	}
	return slices.ContainsFunc(args, func(arg ir.Expr) bool { return arg != nil && arg.Type().Is("jsonb") })
}
