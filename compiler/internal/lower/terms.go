package lower

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// An argument is taken apart into at most maxTerms arms or terms, as each has partials of its own.
const (
	maxTerms    = 8
	maxCaseSize = 1000
)

// spansTables reports whether e reads several tables. The clock counts as one.
func spansTables(e ir.Expr) bool {
	columns := ir.Columns(e)
	return slices.ContainsFunc(columns, func(c *ir.Column) bool { return c.Of != columns[0].Of }) || (len(columns) > 0 && !timeless(e))
}

// arm is one value of a CASE, with the conditions under which it is chosen.
type arm struct {
	when  []ir.Expr
	value ir.Expr
}

// armsOf takes apart a CASE over several tables, so that each value can be summed before their join, as under a FILTER.
// It returns nil for anything else, and where the CASE may be what keeps one of its parts from failing.
func armsOf(x ir.Expr) []arm {
	if _, isCase := x.(*ir.Case); !isCase || scalar.LargerThan(x, maxCaseSize) || !spansTables(x) {
		return nil
	}
	arms := slices.DeleteFunc(choices(x, nil), func(a arm) bool { return scalar.IsNullWhen(a.value, nil) && !scalar.CanFail(a.value) })
	fails := func(a arm) bool {
		return slices.ContainsFunc(a.when, scalar.CanFail) || slices.ContainsFunc(operandsOf(termsOf(a.value, true)), mayFail)
	}
	varies := func(a arm) bool { return scalar.Has[*ir.Column](a.value) }
	if len(arms) > maxTerms || !slices.ContainsFunc(arms, varies) || slices.ContainsFunc(arms, fails) {
		return nil
	}
	return arms
}

// mayFail is CanFail, and also true of a computed constant, which CanFail leaves to fail for all rows.
func mayFail(e ir.Expr) bool {
	_, literal := ir.Written(e).(*ir.Const)
	return scalar.CanFail(e) || (!literal && !scalar.Has[*ir.Column](e))
}

func choices(x ir.Expr, when []ir.Expr) []arm {
	c, isCase := x.(*ir.Case)
	if !isCase {
		return []arm{{when, x}}
	}
	var arms []arm
	for i, value := range scalar.CaseResults(c) {
		chosen := when
		if 2*i+1 < len(c.Args) {
			chosen = slices.Concat(when, scalar.Conjuncts(c.Args[2*i]))
			when = append(slices.Clip(when), scalar.Form(ir.IsNotTrue, ir.Boolean, c.Args[2*i]))
		}
		arms = append(arms, choices(standalone(value), chosen)...)
	}
	return arms
}

// standalone returns a value of a CASE as it is summed outside it, where the server would no longer convert it.
func standalone(value ir.Expr) ir.Expr {
	cast, converts := value.(*ir.Cast)
	if !converts {
		return value
	}
	if number, literal := scalar.IntValue(cast.Args[0]); literal && number == 0 && cast.Result.Is("float4", "float8") {
		return cast.Args[0]
	}
	if integer := unwidened(value); integer != value || !cast.Implicit {
		return integer
	}
	return scalar.Cast(ir.Written(value), cast.Result.Bare())
}

// term is a product that is added to a sum, or taken from it.
type term struct {
	negative bool
	factors  []ir.Expr
}

// termsOf writes exact arithmetic over several tables as a sum of products whose factors each read one,
// so that those can be summed before their join. With all set, arithmetic on integers is taken apart within a table too.
func termsOf(x ir.Expr, all bool) []term {
	if _, fixed := fixedScale(x); fixed && bounded(x) {
		terms := multipliedOut(x, all)
		if (len(terms) > 1 || all) && len(terms) <= maxTerms && !slices.ContainsFunc(operandsOf(terms), scalar.CanFail) {
			return terms
		}
	}
	if bounded(x) && spansTables(x) && timeless(x) {
		return []term{{factors: multiplied(x)}}
	}
	return []term{{factors: []ir.Expr{x}}}
}

// operandsOf returns the distinct factors of some terms.
func operandsOf(terms []term) []ir.Expr {
	var operands []ir.Expr
	for _, t := range terms {
		for _, factor := range t.factors {
			if !slices.ContainsFunc(operands, func(known ir.Expr) bool { return ir.Equal(known, factor) }) {
				operands = append(operands, factor)
			}
		}
	}
	return operands
}

// unwidened strips a cast of an integer to a type that holds it exactly.
func unwidened(x ir.Expr) ir.Expr {
	cast, ok := x.(*ir.Cast)
	if ok && scalar.IsInteger(cast.Args[0].Type()) && !scalar.FailsItself(cast) && len(cast.Result.Modifiers) == 0 && cast.Result.Is("int8", "numeric") {
		return cast.Args[0]
	}
	return x
}

// exactOperator returns x if it applies one of these operators to integers or numerics.
func exactOperator(x ir.Expr, names ...string) *ir.Op {
	op, ok := x.(*ir.Op)
	inexact := func(e ir.Expr) bool { return !scalar.IsInteger(e.Type()) && !e.Type().Is("numeric") }
	if !ok || op.Operator.Schema != ir.CatalogSchema || !slices.Contains(names, op.Operator.Name) || slices.ContainsFunc(op.Args, inexact) {
		return nil
	}
	return op
}

func multiplied(x ir.Expr) []ir.Expr {
	if op := exactOperator(x, "*"); op != nil {
		return append(multiplied(op.Args[0]), multiplied(op.Args[1])...)
	}
	return []ir.Expr{unwidened(x)}
}

// multipliedOut stops at one term more than maxTerms.
func multipliedOut(x ir.Expr, all bool) []term {
	x = unwidened(x)
	op := exactOperator(x, "+", "-", "*")
	if apart := spansTables(x) || (all && scalar.CanFail(x)); op == nil || !apart {
		return []term{{factors: []ir.Expr{x}}}
	}
	var first, terms []term
	if len(op.Args) == 2 {
		first = multipliedOut(op.Args[0], all)
	}
	for _, last := range multipliedOut(op.Args[len(op.Args)-1], all) {
		if op.Operator.Name != "*" {
			terms = append(terms, term{last.negative != (op.Operator.Name == "-"), last.factors})
			continue
		}
		for _, t := range first {
			terms = append(terms, term{t.negative != last.negative, slices.Concat(t.factors, last.factors)})
		}
	}
	if op.Operator.Name != "*" {
		terms = append(first, terms...)
	}
	return terms[:min(len(terms), maxTerms+1)]
}
