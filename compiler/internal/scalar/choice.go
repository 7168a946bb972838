package scalar

import (
	"slices"

	"github.com/trellisc/trellisc/ir"
)

// Choice says that a condition can hold only where Value equals an element of the array Among.
type Choice struct {
	Value, Among ir.Expr
	// Exact is set when the condition says no more than that.
	Exact bool

	operator ir.Name
}

// Equals compares Value with one element, by the condition's own operator.
func (c Choice) Equals(element ir.Expr) ir.Expr {
	equality := KeyEqual(c.Value, element).(*ir.Op)
	equality.Operator = c.operator
	return equality
}

// MayBeChoice is a quick test that ChoiceOf can only succeed after.
func MayBeChoice(condition ir.Expr) bool {
	form, isForm := condition.(*ir.Form)
	_, isQuantified := condition.(*ir.Quantified)
	return isQuantified || (isForm && form.Kind == ir.Or)
}

// ChoiceOf recognises value = ANY (array), and an OR whose arms each equate one value with
// another. The value must read only the columns of one, and the alternatives only those of many.
func ChoiceOf(condition ir.Expr, one, many Set) (Choice, bool) {
	safe := func(e ir.Expr) bool { return many.Owns(e) && !CanFail(e) && !Has[*ir.Clock](e) }
	switch e := condition.(type) {
	case *ir.Quantified:
		key, array := e.Args[0].Type().Bare(), e.Args[1].Type().Bare()
		if e.All || e.Operator != equalityOf(key) || !one.Owns(e.Args[0]) || !safe(e.Args[1]) || array.Kind != ir.ArrayType ||
			!isListable(key) || array.Elem.String() != key.String() || array.Collation != key.Collation {
			return Choice{}, false
		}
		return Choice{Value: Cast(ir.Written(e.Args[0]), key), Among: Cast(ir.Written(e.Args[1]), array), Exact: true, operator: e.Operator}, true
	case *ir.Form:
		if e.Kind != ir.Or {
			break
		}
		arms := Disjuncts(e)
		for _, first := range Conjuncts(arms[0]) {
			if value, _, key, ok := Equality(first, one.Owns, safe); ok && isListable(key) {
				if choice, ok := choiceIn(arms, value, key, safe); ok {
					return choice, true
				}
			}
		}
	}
	return Choice{}, false
}

// isListable reports whether values of t can be the elements of an array, and be told apart there as a join's key would.
func isListable(t ir.Type) bool {
	return t.Kind != ir.ArrayType && t.Kind != ir.CompositeType && t.Sortable && !t.Nondeterministic
}

// equalityOf names the = of a type, which an extension puts beside it.
func equalityOf(t ir.Type) ir.Name {
	if t.Kind == ir.BaseType {
		return ir.Name{Schema: t.Name.Schema, Name: "="}
	}
	return ir.Builtin("=")
}

func choiceIn(arms []ir.Expr, value ir.Expr, key ir.Type, safe func(ir.Expr) bool) (Choice, bool) {
	var alternatives []ir.Expr
	exact := true
	for _, arm := range arms {
		conjuncts := Conjuncts(arm)
		exact = exact && len(conjuncts) == 1
		if !slices.ContainsFunc(conjuncts, func(e ir.Expr) bool {
			_, other, own, ok := Equality(e, func(e ir.Expr) bool { return ir.Equal(e, value) }, safe)
			if ok = ok && own.String() == key.String() && own.Collation == key.Collation; ok {
				alternatives = append(alternatives, KeyOf(ir.Written(other), key))
			}
			return ok
		}) {
			return Choice{}, false
		}
	}
	among := Form(ir.Array, ir.ArrayOf(key.Bare()), alternatives...)
	return Choice{Value: KeyOf(ir.Written(value), key), Among: among, Exact: exact, operator: equalityOf(key)}, true
}
