package bind

import (
	"maps"
	"slices"
	"strings"

	"github.com/trellisc/trellisc/ir"
)

func (set columnSet) all(exprs []ir.Expr) bool {
	return !slices.ContainsFunc(exprs, func(e ir.Expr) bool { return !set.neverNull(e) })
}

// neverNull reports whether e has a value whenever the columns of the set do.
func (set columnSet) neverNull(e ir.Expr) bool {
	switch e := e.(type) {
	case *ir.Column:
		return set[e]
	case *ir.Const:
		return !e.Null
	case *ir.Clock, *ir.Row:
		return true
	case *ir.Collate:
		return set.all(e.Args)
	case *ir.Cast:
		return set.all(e.Args) && castKeepsValue(e.Args[0].Type(), e.Result)
	case *ir.Op:
		return set.all(e.Args) && operatorGivesValue(e)
	case *ir.Call:
		return isBuiltin(e.Func, alwaysGiveValue...) && !e.Variadic || (set.all(e.Args) && callGivesValue(e))
	case *ir.Quantified:
		array, listed := e.Args[1].(*ir.Form)
		return listed && array.Kind == ir.Array && isBuiltin(e.Operator, comparisons...) && set.neverNull(e.Args[0]) &&
			set.all(array.Args) && !slices.ContainsFunc(array.Args, func(arg ir.Expr) bool { return arg.Type().Kind == ir.ArrayType })
	case *ir.Case:
		return set.caseNeverNull(e)
	case *ir.Form:
		return set.formNeverNull(e)
	}
	return false
}

func (set columnSet) caseNeverNull(e *ir.Case) bool {
	rest := columnSet{}
	rest.add(set)
	for i := 0; i+1 < len(e.Args); i += 2 {
		taken := maps.Clone(rest)
		if taken.assume(e.Args[i]); !taken.neverNull(e.Args[i+1]) {
			return false
		}
		if test, ok := e.Args[i].(*ir.Form); ok && test.Kind == ir.IsNull {
			rest.assumeValue(test.Args[0])
		}
	}
	return rest.neverNull(e.Args[len(e.Args)-1])
}

func (set columnSet) formNeverNull(e *ir.Form) bool {
	switch e.Kind {
	case ir.And, ir.Or, ir.Not:
		return set.all(e.Args)
	case ir.Coalesce, ir.Greatest, ir.Least:
		return slices.ContainsFunc(e.Args, set.neverNull)
	}
	return e.Kind != ir.NullIf
}

// assume adds the columns that cannot be NULL where a condition is true.
func (set columnSet) assume(condition ir.Expr) {
	form, _ := condition.(*ir.Form)
	switch {
	case form == nil:
		if test, ok := condition.(*ir.Quantified); ok && !test.All && isBuiltin(test.Operator, comparisons...) {
			condition = test.Args[0]
		}
		set.assumeValue(condition)
	case form.Kind == ir.And, form.Kind == ir.IsTrue:
		for _, arg := range form.Args {
			set.assume(arg)
		}
	case form.Kind == ir.Or:
		set.assumeEither(form.Args)
	case form.Kind == ir.IsNotNull, form.Kind == ir.IsFalse:
		set.assumeValue(form.Args[0])
	case form.Kind == ir.Not:
		if inner, ok := form.Args[0].(*ir.Form); ok && inner.Kind == ir.IsNull {
			form = inner
		}
		set.assumeValue(form.Args[0])
	}
}

func (set columnSet) assumeEither(conditions []ir.Expr) {
	counts := map[*ir.Column]int{}
	for _, condition := range conditions {
		implied := columnSet{}
		implied.assume(condition)
		for column := range implied {
			counts[column]++
		}
	}
	for column, count := range counts {
		set[column] = set[column] || count == len(conditions)
	}
	maps.DeleteFunc(set, func(_ *ir.Column, notNull bool) bool { return !notNull })
}

// assumeValue adds the columns that cannot be NULL where e is not.
func (set columnSet) assumeValue(e ir.Expr) {
	strict := false
	switch e := e.(type) {
	case *ir.Column:
		set[e] = true
	case *ir.Op:
		strict = e.Strict
	case *ir.Call:
		strict = e.Strict
	case *ir.Cast:
		strict = isBuiltinType(e.Args[0].Type()) && isBuiltinType(e.Result)
	case *ir.Collate:
		strict = true
	}
	if strict {
		for _, arg := range ir.Args(e) {
			set.assumeValue(arg)
		}
	}
}

// isBuiltinType reports whether no user's cast can apply to t.
func isBuiltinType(t ir.Type) bool { return t.Base().Name.Schema == ir.CatalogSchema }

// castKeepsValue reports whether a cast never turns a value into NULL, as one from a JSON null can.
func castKeepsValue(from, to ir.Type) bool {
	if to.Is("text", "varchar") {
		return isBuiltinType(from) || from.Base().Kind == ir.EnumType
	}
	return (from.Bare().String() == to.Bare().String() || (isBuiltinType(from) && isBuiltinType(to))) && isScalar(from)
}

// isScalar reports whether t is one of the plain types, whose operators and casts give NULL only for NULL.
func isScalar(t ir.Type) bool {
	return t.Base().Kind == ir.EnumType || t.Is("bool", "int2", "int4", "int8", "numeric", "float4", "float8", "money", "oid",
		"text", "varchar", "bpchar", "name", "bytea", "uuid", "date", "time", "timestamp", "timestamptz", "interval")
}

var (
	comparisons     = []string{"=", "<>", "<", "<=", ">", ">=", "~~", "!~~", "~~*", "!~~*", "~", "!~", "~*", "!~*"}
	alwaysGiveValue = []string{
		"concat", "json_build_object", "jsonb_build_object", "json_build_array", "jsonb_build_array", "num_nulls", "num_nonnulls", "quote_nullable", "pi",
	}
	giveValueForValues = []string{
		"abs", "round", "trunc", "floor", "ceil", "ceiling", "sign", "sqrt", "power", "exp", "ln", "log", "mod", "div", "width_bucket",
		"lower", "upper", "initcap", "length", "char_length", "octet_length", "btrim", "ltrim", "rtrim", "lpad", "rpad", "left", "right",
		"substr", "replace", "regexp_replace", "translate", "reverse", "repeat", "split_part", "strpos", "position", "starts_with", "md5", "encode",
		"concat_ws", "format", "to_json", "to_jsonb", "date_trunc", "date_bin", "date", "age", "timezone", "make_date", "make_interval",
	}
)

func operatorGivesValue(e *ir.Op) bool {
	return e.Operator.Schema == ir.CatalogSchema && e.Operator.Name != "@@" &&
		!slices.ContainsFunc(e.Args, func(arg ir.Expr) bool { return !isScalar(arg.Type()) })
}

func callGivesValue(e *ir.Call) bool {
	if isBuiltin(e.Func, "extract", "date_part") {
		// The other fields of an infinite time are NULL.
		field, _ := textOf(e.Args[0])
		return slices.Contains([]string{"epoch", "year", "isoyear", "decade", "century"}, strings.ToLower(field))
	}
	return isBuiltin(e.Func, giveValueForValues...) && !e.Variadic &&
		!slices.ContainsFunc(e.Args, func(arg ir.Expr) bool { return !isScalar(arg.Type()) })
}
