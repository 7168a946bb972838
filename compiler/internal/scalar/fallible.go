package scalar

import (
	"slices"
	"strings"

	"github.com/trellisc/trellisc/ir"
)

// CanFail reports whether ordinary data could make e raise an error. Such an
// expression is not evaluated on rows that the query itself would spare it.
// Overflow at the far ends of numeric and of the calendar does not count.
func CanFail(e ir.Expr) bool { return ir.Contains(e, FailsItself) }

// ParsesText reports whether e turns text or JSON into another type, which
// queries often do only for the rows that another table marks as suitable.
func ParsesText(e ir.Expr) bool {
	return ir.Contains(e, func(part ir.Expr) bool {
		cast, ok := part.(*ir.Cast)
		return ok && FailsItself(cast) && (IsText(cast.Args[0].Type()) || cast.Args[0].Type().Is("json", "jsonb"))
	})
}

var totalFunctions = []string{
	"date", "to_char", "lower", "upper", "length", "btrim", "concat",
	"round", "floor", "ceil", "trunc", "isfinite", "num_nonnulls", "cardinality", "jsonb_typeof", "json_typeof", "array_length",
	"string_to_array",
}

// takeUnits are total unless a unit or a time zone, which they take as text, comes from a row.
var takeUnits = []string{"date_trunc", "extract", "date_part", "timezone"}

// FailsItself is CanFail for the outermost step of e alone.
func FailsItself(e ir.Expr) bool {
	if !Has[*ir.Column](e) && !Has[*ir.Clock](e) {
		return false // it fails for all rows or none
	}
	switch e := e.(type) {
	case *ir.Call:
		if e.Func.Schema == "trellis" {
			return e.Func.Name == "only_value" || e.Func.Name == "interval_sum"
		}
		total := slices.Contains(totalFunctions, e.Func.Name) || (e.Func.Name == "abs" && !IsInteger(e.Result))
		if slices.Contains(takeUnits, e.Func.Name) {
			total = !slices.ContainsFunc(e.Args, func(arg ir.Expr) bool { return IsText(arg.Type()) && Has[*ir.Column](arg) })
		}
		return e.Func.Schema != ir.CatalogSchema || !total
	case *ir.Op:
		return !totalOperator(e)
	case *ir.Quantified:
		if e.Operator.Schema == ir.CatalogSchema {
			return strings.Contains(e.Operator.Name, "~") && Has[*ir.Column](e.Args[1]) // a pattern can be invalid
		}
		return e.Operator != equalityOf(e.Args[0].Type().Bare())
	case *ir.Form:
		return e.Kind == ir.Array && len(e.Args) > 1 && e.Args[0].Type().Base().Kind == ir.ArrayType // their lengths can differ
	case *ir.Cast:
		return !widens(e.Args[0].Type(), e.Result)
	}
	return false
}

func totalOperator(op *ir.Op) bool {
	if op.KeyType != nil || IsComparison(op) {
		return true
	}
	if op.Operator.Schema != ir.CatalogSchema {
		return false
	}
	last, _ := ir.Written(op.Args[len(op.Args)-1]).(*ir.Const)
	switch op.Operator.Name {
	case "+", "-", "*":
		return op.Result.Is("numeric", "timestamp", "timestamptz")
	case "/", "%":
		return last != nil && slices.ContainsFunc([]byte(last.Value), func(digit byte) bool { return digit >= '1' && digit <= '9' })
	case "~~", "!~~", "~~*", "!~~*", "~", "~*", "!~", "!~*":
		return last != nil
	case "->", "->>", "#>", "#>>", "@>", "<@", "&&", "?":
		return true
	case "||":
		return IsText(op.Result)
	}
	return false
}

// widenings lists, for a type, those that can hold all its values.
var widenings = map[string][]string{
	"int2": {"int4", "int8", "numeric", "float4", "float8"}, "int4": {"int8", "numeric", "float4", "float8", "bool"},
	"int8": {"numeric", "float4", "float8"}, "float4": {"float8"}, "bool": {"int4"}, "money": {"numeric"},
	"date": {"timestamp", "timestamptz"}, "timestamp": {"date", "timestamptz"}, "timestamptz": {"date", "timestamp"},
}

func widens(from, to ir.Type) bool {
	switch {
	case to.Kind == ir.DomainType:
		return false
	case IsText(to):
		return true
	case len(to.Modifiers) > 0:
		return false
	}
	return from.Bare().String() == to.String() || (from.Is(from.Base().Name.Name) && to.Is(widenings[from.Base().Name.Name]...))
}
