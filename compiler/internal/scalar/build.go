// Package scalar builds and examines the typed expressions that rewriting and lowering work on.
package scalar

import (
	"slices"
	"strconv"

	"github.com/trellisc/trellisc/ir"
)

// True and False are the boolean constants.
var (
	True  = Literal("true", ir.Boolean)
	False = Literal("false", ir.Boolean)
)

// Literal returns a constant.
func Literal(value string, t ir.Type) ir.Expr { return &ir.Const{Result: t, Value: value} }

// Int returns an integer constant.
func Int(value int) ir.Expr { return Literal(strconv.Itoa(value), ir.Integer) }

// Null returns the NULL of a type.
func Null(t ir.Type) ir.Expr { return &ir.Const{Result: t, Null: true} }

// Operator applies a strict built-in operator.
func Operator(name string, result ir.Type, args ...ir.Expr) ir.Expr {
	return &ir.Op{Operands: ir.Operands{Args: args, Result: result}, Operator: ir.Builtin(name), Strict: true}
}

// Compare applies a built-in comparison.
func Compare(left ir.Expr, operator string, right ir.Expr) ir.Expr {
	return Operator(operator, ir.Boolean, left, right)
}

// KeyEqual compares two values of one sortable type, in a way that a join can use as its key.
func KeyEqual(left, right ir.Expr) ir.Expr {
	key := left.Type().Bare()
	return &ir.Op{Operands: ir.Operands{Args: []ir.Expr{left, right}, Result: ir.Boolean}, Operator: ir.Builtin("="), Strict: true, KeyType: &key}
}

// Builtin calls a strict function of pg_catalog.
func Builtin(name string, result ir.Type, args ...ir.Expr) *ir.Call {
	return &ir.Call{Operands: ir.Operands{Args: args, Result: result}, Func: ir.Builtin(name), Strict: true}
}

// Trellis names a function of the trellis schema.
func Trellis(name string) ir.Name { return ir.Name{Schema: "trellis", Name: name} }

// Helper calls a function of the trellis schema.
func Helper(name string, result ir.Type, args ...ir.Expr) *ir.Call {
	return &ir.Call{Operands: ir.Operands{Args: args, Result: result}, Func: Trellis(name)}
}

// Cast converts e to a type, unless its base has it already.
func Cast(e ir.Expr, t ir.Type) ir.Expr {
	if e.Type().Bare().String() == t.String() {
		return e
	}
	return &ir.Cast{Operands: ir.Operands{Args: []ir.Expr{e}, Result: t}}
}

// Form builds an expression that SQL writes with keywords.
func Form(kind ir.FormKind, result ir.Type, args ...ir.Expr) ir.Expr {
	return &ir.Form{Operands: ir.Operands{Args: args, Result: result}, Kind: kind}
}

// Not negates a condition.
func Not(e ir.Expr) ir.Expr {
	if ir.Equal(e, True) {
		return False
	}
	return Form(ir.Not, ir.Boolean, e)
}

// Or joins conditions with OR.
func Or(conditions ...ir.Expr) ir.Expr { return Form(ir.Or, ir.Boolean, conditions...) }

// And joins conditions with AND. It returns nil for none.
func And(conditions ...ir.Expr) ir.Expr {
	switch len(conditions) {
	case 0:
		return nil
	case 1:
		return conditions[0]
	}
	return Form(ir.And, ir.Boolean, conditions...)
}

// Conjuncts splits a condition at its ANDs, and drops the constant true.
func Conjuncts(e ir.Expr) []ir.Expr {
	if e == nil || ir.Equal(e, True) {
		return nil
	}
	form, ok := e.(*ir.Form)
	if !ok || form.Kind != ir.And {
		return []ir.Expr{e}
	}
	var conjuncts []ir.Expr
	for _, arg := range form.Args {
		conjuncts = append(conjuncts, Conjuncts(arg)...)
	}
	return conjuncts
}

// Present is true when e has a value. IS NOT NULL would also look into a composite's fields.
func Present(e ir.Expr) ir.Expr {
	if kind := e.Type().Base().Kind; kind == ir.CompositeType || kind == ir.PseudoType {
		count := Builtin("num_nonnulls", ir.Integer, e)
		count.Strict = false
		return Compare(count, "=", Int(1))
	}
	return Form(ir.IsNotNull, ir.Boolean, e)
}

// Case takes conditions and results in turn, and an optional last result for ELSE.
func Case(result ir.Type, args ...ir.Expr) ir.Expr {
	if len(args)%2 == 0 {
		args = append(slices.Clone(args), Null(result))
	}
	return &ir.Case{Operands: ir.Operands{Args: args, Result: result}}
}

// Guarded is e where all conditions hold, and otherwise NULL without evaluating e.
func Guarded(conditions []ir.Expr, e ir.Expr) ir.Expr {
	if len(conditions) == 0 {
		return e
	}
	return Case(e.Type().Base(), And(conditions...), e)
}

// KeyOf returns one operand of an equality as a value of its key type.
func KeyOf(operand ir.Expr, key ir.Type) ir.Expr {
	e := Cast(operand, key.Bare())
	if e.Type().Collation == key.Collation {
		return e
	}
	collation := key.Collation
	if collation == (ir.Name{}) {
		collation = ir.Builtin("default")
	}
	return &ir.Collate{Operands: ir.Operands{Args: []ir.Expr{e}, Result: key}, Collation: collation}
}

// Bindings replaces columns by expressions.
type Bindings map[*ir.Column]ir.Expr

// Apply returns e with the columns replaced.
func (b Bindings) Apply(e ir.Expr) ir.Expr {
	return ir.Rewrite(e, func(part ir.Expr) ir.Expr {
		if column, ok := part.(*ir.Column); ok {
			return b[column]
		}
		return nil
	})
}

// Map applies f to each expression.
func Map(exprs []ir.Expr, f func(ir.Expr) ir.Expr) []ir.Expr {
	var mapped []ir.Expr
	for _, e := range exprs {
		mapped = append(mapped, f(e))
	}
	return mapped
}

// MapOrder applies f to each key of an ORDER BY.
func MapOrder(keys []ir.Order, f func(ir.Expr) ir.Expr) []ir.Order {
	mapped := slices.Clone(keys)
	for i := range mapped {
		mapped[i].Expr = f(mapped[i].Expr)
	}
	return mapped
}

// Exprs returns columns as expressions.
func Exprs(columns []*ir.Column) []ir.Expr {
	var exprs []ir.Expr
	for _, column := range columns {
		exprs = append(exprs, column)
	}
	return exprs
}

// Copy returns a new column like c.
func Copy(c *ir.Column) *ir.Column {
	fresh := *c
	return &fresh
}

// Positive is the condition that a count is above zero.
func Positive(count ir.Expr) ir.Expr { return Compare(count, ">", Int(0)) }
