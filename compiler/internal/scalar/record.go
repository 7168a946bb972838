package scalar

import (
	"slices"

	"github.com/trellisc/trellisc/ir"
)

// PickFields replaces each field that e takes from an anonymous record by its value, where e also builds the record.
func PickFields(e ir.Expr) ir.Expr {
	return ir.Rewrite(e, func(part ir.Expr) ir.Expr {
		field, ok := part.(*ir.Select)
		if !ok || field.Args[0].Type().Storable() {
			return nil
		}
		return pick(PickFields(field.Args[0]), field)
	})
}

func pick(record ir.Expr, field *ir.Select) ir.Expr {
	switch record := record.(type) {
	case *ir.Row:
		if at := slices.IndexFunc(record.Result.Fields, func(f ir.Field) bool { return f.Name == field.Field }); at >= 0 {
			return record.Args[at]
		}
	case *ir.Const:
		return Null(field.Result)
	case *ir.Case:
		args := slices.Clone(record.Args)
		for i := range args {
			if i%2 == 1 || i == len(args)-1 {
				args[i] = pick(args[i], field)
			}
		}
		return Case(field.Result, args...)
	}
	return &ir.Select{Operands: ir.Operands{Args: []ir.Expr{record}, Result: field.Result}, Field: field.Field}
}

// IsBlindField reports whether e takes a field of an anonymous record whose shape the server cannot tell from its expression.
func IsBlindField(e ir.Expr) bool {
	field, ok := e.(*ir.Select)
	if !ok || field.Args[0].Type().Storable() {
		return false
	}
	call, ok := field.Args[0].(*ir.Call)
	return !ok || slices.ContainsFunc(call.Args, func(arg ir.Expr) bool { return !arg.Type().Storable() })
}
