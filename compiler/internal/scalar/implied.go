package scalar

import (
	"slices"

	"github.com/trellisc/trellisc/ir"
)

// Disjuncts splits a condition at its ORs.
func Disjuncts(e ir.Expr) []ir.Expr {
	form, ok := e.(*ir.Form)
	if !ok || form.Kind != ir.Or {
		return []ir.Expr{e}
	}
	var arms []ir.Expr
	for _, arg := range form.Args {
		arms = append(arms, Disjuncts(arg)...)
	}
	return arms
}

// Factored returns the conjuncts of a condition, with what all arms of an OR share taken out of it:
// (a AND b) OR (a AND c) gives a, and b OR c.
func Factored(condition ir.Expr) []ir.Expr {
	var conjuncts []ir.Expr
	for _, conjunct := range Conjuncts(condition) {
		conjuncts = append(conjuncts, factoredOr(conjunct)...)
	}
	return conjuncts
}

func factoredOr(or ir.Expr) []ir.Expr {
	disjuncts := Disjuncts(or)
	if len(disjuncts) == 1 {
		return disjuncts
	}
	var arms [][]ir.Expr
	for _, arm := range disjuncts {
		arms = append(arms, Factored(arm))
	}
	var shared, keys []ir.Expr
	for _, e := range arms[0] {
		switch op, _ := e.(*ir.Op); {
		case slices.ContainsFunc(arms[1:], func(arm []ir.Expr) bool { return !Among(e, arm) }):
		case !CanFail(e):
			shared = append(shared, e)
		case op != nil && op.KeyType != nil:
			// It stays in the arms, where it may guard and be guarded. Its copy follows them, for a join to use as a key.
			keys = append(keys, e)
		}
	}
	if len(shared) == 0 {
		return append([]ir.Expr{or}, keys...)
	}
	var rest []ir.Expr
	for _, arm := range arms {
		if arm = slices.DeleteFunc(arm, func(e ir.Expr) bool { return Among(e, shared) }); len(arm) == 0 {
			return shared
		}
		rest = append(rest, And(arm...))
	}
	return slices.Concat(shared, []ir.Expr{Or(rest...)}, keys)
}

// Among reports whether a condition is one of these. An equality may be written either way round.
func Among(condition ir.Expr, conditions []ir.Expr) bool {
	op, _ := condition.(*ir.Op)
	return slices.ContainsFunc(conditions, func(e ir.Expr) bool {
		other, _ := e.(*ir.Op)
		return ir.Equal(condition, e) || (op != nil && other != nil && op.KeyType != nil && other.KeyType != nil &&
			op.Operator == other.Operator && ir.Equal(op.Args[0], other.Args[1]) && ir.Equal(op.Args[1], other.Args[0]))
	})
}

// IsFilterOn reports whether a condition reads only these columns, and is free to move: it neither fails nor reads the clock.
func IsFilterOn(condition ir.Expr, columns Set) bool {
	return columns.Owns(condition) && !CanFail(condition) && !Has[*ir.Clock](condition)
}

// Implied returns a filter on these columns that is true wherever the condition is, or nil if it knows none.
func Implied(condition ir.Expr, columns Set) ir.Expr {
	if IsFilterOn(condition, columns) {
		return condition
	}
	form, ok := condition.(*ir.Form)
	if !ok || (form.Kind != ir.And && form.Kind != ir.Or) {
		return nil
	}
	var parts []ir.Expr
	for _, arg := range form.Args {
		part := Implied(arg, columns)
		if part == nil && form.Kind == ir.Or {
			return nil
		}
		if part != nil && !Among(part, parts) {
			parts = append(parts, part)
		}
	}
	if form.Kind == ir.Or && len(parts) > 1 {
		return Or(parts...)
	}
	return And(parts...)
}
