package lower

import (
	"slices"
	"strconv"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// alternatives returns the values of which e is one, if it is a choice among values.
func alternatives(e ir.Expr) []ir.Expr {
	switch e := e.(type) {
	case *ir.Case:
		return scalar.CaseResults(e)
	case *ir.Form:
		if e.Kind == ir.NullIf {
			return e.Args[:1]
		}
		return e.Args
	}
	return nil
}

// bounded reports whether x is an integer or a numeric that cannot be infinite. It may still be NaN.
func bounded(x ir.Expr) bool {
	t := x.Type().Base()
	if scalar.IsInteger(t) || !t.Is("numeric") || len(t.Modifiers) > 0 {
		return scalar.IsInteger(t) || t.Is("numeric")
	}
	allBounded := func(args []ir.Expr) bool {
		return len(args) > 0 && !slices.ContainsFunc(args, func(arg ir.Expr) bool { return !bounded(arg) })
	}
	switch e := x.(type) {
	case *ir.Const:
		return !strings.Contains(strings.ToLower(e.Value), "inf")
	case *ir.Cast:
		return allBounded(e.Args)
	case *ir.Op:
		return e.Operator.Schema == ir.CatalogSchema && allBounded(e.Args)
	case *ir.Call:
		return e.Func.Schema == ir.CatalogSchema && slices.Contains([]string{"round", "trunc", "abs", "floor", "ceil"}, e.Func.Name) && allBounded(e.Args)
	}
	return allBounded(alternatives(x))
}

// fixedScale returns the scale of x, if all its finite values have the same.
func fixedScale(x ir.Expr) (int, bool) {
	t := x.Type().Base()
	switch {
	case scalar.IsInteger(t), t.Is("numeric") && len(t.Modifiers) == 1:
		return 0, true
	case !t.Is("numeric"):
		return 0, false
	case len(t.Modifiers) == 2:
		digits, err := strconv.Atoi(t.Modifiers[1])
		return max(digits, 0), err == nil
	}
	switch e := x.(type) {
	case *ir.Const:
		_, fraction, _ := strings.Cut(e.Value, ".")
		return len(fraction), !e.Null && strings.Trim(e.Value, "-.0123456789") == ""
	case *ir.Cast:
		return fixedScale(e.Args[0])
	case *ir.Op:
		return operatorScale(e)
	}
	var scales []int
	for _, value := range alternatives(x) {
		if constant, ok := value.(*ir.Const); ok && constant.Null {
			continue
		}
		digits, fixed := fixedScale(value)
		if !fixed || (len(scales) > 0 && digits != scales[0]) {
			return 0, false
		}
		scales = append(scales, digits)
	}
	if len(scales) == 0 {
		return 0, false
	}
	return scales[0], true
}

func operatorScale(op *ir.Op) (int, bool) {
	first, firstFixed := fixedScale(op.Args[0])
	last, lastFixed := fixedScale(op.Args[len(op.Args)-1])
	switch op.Operator {
	case ir.Builtin("+"), ir.Builtin("-"):
		return max(first, last), firstFixed && lastFixed
	case ir.Builtin("*"):
		return first + last, firstFixed && lastFixed
	}
	return 0, false
}
