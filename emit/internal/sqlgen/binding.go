package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/ir"
)

// PL/pgSQL looks names up whenever it plans a statement, so an overload, operator or cast made after the
// install could change what it calls. A plain view is bound once. Generated functions therefore see only
// pg_catalog, and this file says which expressions reach further. calls.go binds those at install.

func isUsers(name ir.Name) bool { return name.Schema != ir.CatalogSchema && name.Schema != "trellis" }

func hasDomain(t ir.Type) bool {
	return t.Contains(func(part ir.Type) bool { return part.Kind == ir.DomainType })
}

// element returns the type under all domains and arrays.
func element(t ir.Type) ir.Type {
	for t.Kind == ir.DomainType || t.Kind == ir.ArrayType {
		t = *t.Elem
	}
	return t
}

func hasUsersType(e ir.Expr) bool { return isUsers(element(e.Type()).Name) }

// isLookedUp reports whether values of t are names that are found through the search path.
func isLookedUp(t ir.Type) bool { return element(t).Is("regconfig", "regdictionary") }

// needsBinding reports whether e itself, apart from its operands, depends on something outside pg_catalog.
func needsBinding(e ir.Expr) bool {
	// A record cannot be a parameter, so what takes one is bound together with it.
	if slices.ContainsFunc(ir.Args(e), func(arg ir.Expr) bool { return !arg.Type().Storable() && needsBinding(arg) }) {
		return true
	}
	switch e := e.(type) {
	case *ir.Const:
		return !e.Null && (hasDomain(e.Result) || isLookedUp(e.Result))
	case *ir.Cast:
		from := e.Args[0]
		converts := element(from.Type()).Name != element(e.Result).Name
		return hasDomain(e.Result) || (converts && (hasUsersType(from) || hasUsersType(e) || looksUp(e)))
	case *ir.Call:
		return isUsers(e.Func) || slices.ContainsFunc(e.Args, hidesBinding)
	case *ir.Op:
		return operatorNeedsBinding(e.Operator, e.Args)
	case *ir.Quantified:
		return operatorNeedsBinding(e.Operator, e.Args)
	case *ir.Form:
		return impliesEquality(e) && !hasBuiltinEquality(e.Args[0], e.Args[1])
	}
	return false
}

// looksUp reports whether e is a cast that searches the path for every value.
func looksUp(e ir.Expr) bool {
	cast, ok := e.(*ir.Cast)
	return ok && isLookedUp(cast.Result) != isLookedUp(cast.Args[0].Type())
}

// hidesBinding reports whether an operand has an implicit cast that needs binding. The printer leaves those out.
func hidesBinding(arg ir.Expr) bool {
	cast, ok := arg.(*ir.Cast)
	return ok && cast.Implicit && (needsBinding(cast) || hidesBinding(cast.Args[0]))
}

func operatorNeedsBinding(operator ir.Name, args []ir.Expr) bool {
	if isUsers(operator) || slices.ContainsFunc(args, hidesBinding) || comparesExtension(operator, args) {
		return true
	}
	// A later cast could offer another operator, as for an enum beside a text. All enums share their comparisons.
	return !isComparison(operator) && slices.ContainsFunc(args, hasUsersType)
}

func isComparison(operator ir.Name) bool {
	return slices.Contains([]string{"=", "<>", "<", "<=", ">", ">="}, operator.Name)
}

// comparesExtension reports whether the compiler made up a comparison of an extension's values, which means their type's own.
func comparesExtension(operator ir.Name, args []ir.Expr) bool {
	return operator.Schema == ir.CatalogSchema && isComparison(operator) && isExtension(args[0].Type())
}

func impliesEquality(e *ir.Form) bool {
	return e.Kind == ir.NullIf || e.Kind == ir.DistinctFrom || e.Kind == ir.NotDistinctFrom
}

// hasBuiltinEquality reports whether the = that NULLIF and IS DISTINCT FROM imply is sure to be PostgreSQL's own.
func hasBuiltinEquality(left, right ir.Expr) bool {
	a, b := left.Type(), right.Type()
	integers := a.Is("int2", "int4", "int8") && b.Is("int2", "int4", "int8")
	same := a.Kind == ir.BaseType && a.Name == b.Name && a.Sortable && !a.Is("varchar")
	return (integers || same) && !hasUsersType(left) && !hidesBinding(left) && !hidesBinding(right)
}

func aggregateNeedsBinding(call ir.AggregateCall) bool {
	return isUsers(call.Func) || (call.Then != nil && isUsers(call.Then.Func)) || slices.ContainsFunc(call.Args, hidesBinding)
}
