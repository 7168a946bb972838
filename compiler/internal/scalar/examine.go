package scalar

import (
	"slices"
	"strconv"

	"github.com/trellisc/trellisc/ir"
)

// Set is a set of columns.
type Set map[*ir.Column]bool

// SetOf returns the set of these columns.
func SetOf(columns ...*ir.Column) Set {
	set := Set{}
	for _, column := range columns {
		set[column] = true
	}
	return set
}

// ReadBy reports whether any of the expressions reads a column of s.
func (s Set) ReadBy(exprs ...ir.Expr) bool {
	return slices.ContainsFunc(ir.Columns(exprs...), func(c *ir.Column) bool { return s[c] })
}

// Owns reports whether e reads columns of s and no others.
func (s Set) Owns(e ir.Expr) bool {
	columns := ir.Columns(e)
	return len(columns) > 0 && s.HasAll(columns)
}

// Meets reports whether s holds any column of other.
func (s Set) Meets(other Set) bool {
	for column := range other {
		if s[column] {
			return true
		}
	}
	return false
}

// HasAll reports whether s holds all these columns.
func (s Set) HasAll(columns []*ir.Column) bool {
	return !slices.ContainsFunc(columns, func(c *ir.Column) bool { return !s[c] })
}

// Has reports whether any part of e is a T.
func Has[T ir.Expr](e ir.Expr) bool {
	return ir.Contains(e, func(part ir.Expr) bool {
		_, ok := part.(T)
		return ok
	})
}

// IntValue returns the value of an integer constant.
func IntValue(e ir.Expr) (int, bool) {
	if cast, ok := e.(*ir.Cast); ok && IsInteger(cast.Result) {
		return IntValue(cast.Args[0])
	}
	constant, ok := e.(*ir.Const)
	if !ok || constant.Null {
		return 0, false
	}
	value, err := strconv.Atoi(constant.Value)
	return value, err == nil
}

// IsInteger reports whether t is smallint, integer or bigint.
func IsInteger(t ir.Type) bool { return t.Is("int2", "int4", "int8") }

// IsText reports whether t is a string type.
func IsText(t ir.Type) bool { return t.Is("text", "varchar", "bpchar", "name") }

// IsComparison reports whether op is one of the six built-in comparisons.
func IsComparison(op *ir.Op) bool {
	return op.Operator.Schema == ir.CatalogSchema && slices.Contains([]string{"=", "<>", "<", "<=", ">", ">="}, op.Operator.Name)
}

// Equality splits a condition that can be a join key into the operand that left owns and the other.
func Equality(e ir.Expr, left, right func(ir.Expr) bool) (ofLeft, ofRight ir.Expr, key ir.Type, ok bool) {
	op, isOp := e.(*ir.Op)
	if !isOp || op.KeyType == nil || !op.KeyType.Sortable || !op.KeyType.Storable() {
		return nil, nil, key, false
	}
	for _, first := range []int{0, 1} {
		if a, b := op.Args[first], op.Args[1-first]; left(a) && right(b) {
			return a, b, *op.KeyType, true
		}
	}
	return nil, nil, key, false
}

// IsNullWhen reports whether e is certainly NULL when the columns of nulls are.
func IsNullWhen(e ir.Expr, nulls Set) bool {
	null := func(arg ir.Expr) bool { return IsNullWhen(arg, nulls) }
	switch e := e.(type) {
	case *ir.Column:
		return nulls[e]
	case *ir.Const:
		return e.Null
	case *ir.Call:
		return e.Strict && slices.ContainsFunc(e.Args, null) && !takesVariadic(e)
	case *ir.Op:
		return e.Strict && slices.ContainsFunc(e.Args, null)
	case *ir.Cast, *ir.Collate, *ir.Select, *ir.Subscript:
		return null(ir.Args(e)[0])
	case *ir.Case:
		return all(CaseResults(e), null)
	case *ir.Form:
		switch e.Kind {
		case ir.Not, ir.NullIf:
			return null(e.Args[0])
		case ir.And, ir.Or, ir.Coalesce, ir.Greatest, ir.Least:
			return all(e.Args, null)
		}
	}
	return false
}

// takesVariadic reports whether a call may gather its arguments into an array, which is not NULL when one of them is.
func takesVariadic(call *ir.Call) bool {
	return call.Func.Schema != ir.CatalogSchema && len(call.Args) > 0
}

// CaseResults returns the values that a CASE can give.
func CaseResults(e *ir.Case) []ir.Expr {
	var results []ir.Expr
	for i, arg := range e.Args {
		if i%2 == 1 || i == len(e.Args)-1 {
			results = append(results, arg)
		}
	}
	return results
}

// Rejects reports whether a condition is certainly not true when the columns of nulls are NULL.
func Rejects(condition ir.Expr, nulls Set) bool {
	rejects := func(arg ir.Expr) bool { return Rejects(arg, nulls) }
	switch e := condition.(type) {
	case *ir.Quantified:
		return !e.All && e.Operator.Schema == ir.CatalogSchema && IsNullWhen(e.Args[0], nulls)
	case *ir.Form:
		switch e.Kind {
		case ir.And:
			return slices.ContainsFunc(e.Args, rejects)
		case ir.Or:
			return all(e.Args, rejects)
		case ir.IsNotNull, ir.IsTrue, ir.IsFalse:
			return IsNullWhen(e.Args[0], nulls)
		}
	}
	return IsNullWhen(condition, nulls)
}

func all(exprs []ir.Expr, holds func(ir.Expr) bool) bool {
	return !slices.ContainsFunc(exprs, func(e ir.Expr) bool { return !holds(e) })
}

// LargerThan reports whether e, written out, has more than limit parts. It stops counting there.
func LargerThan(e ir.Expr, limit int) bool {
	return ir.Contains(e, func(ir.Expr) bool {
		limit--
		return limit < 0
	})
}
