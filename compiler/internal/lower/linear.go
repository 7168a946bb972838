package lower

import (
	"slices"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

var spreads = []string{"variance", "var_samp", "var_pop", "stddev", "stddev_samp", "stddev_pop"}

// isLinear reports whether a built-in aggregate follows from sums, from which rows can be subtracted.
func isLinear(call ir.AggregateCall) bool {
	switch name := call.Func.Name; name {
	case "count", "bool_and", "bool_or", "every":
		return true
	case "sum", "avg":
		return isNumber(call.Args[0].Type()) || call.Args[0].Type().Is("interval", "money")
	default:
		return slices.Contains(spreads, name) && isNumber(call.Args[0].Type())
	}
}

func isNumber(t ir.Type) bool { return scalar.IsInteger(t) || t.Is("numeric", "float4", "float8") }

// measures asks for the partials of linear aggregates, and writes the expressions that finish them.
type measures struct {
	cells *cells
	// count is the group's n, where that counts the same rows as these partials.
	count  *ir.Column
	filter []ir.Expr
	view   *ir.View
	prefix string
}

// sum asks for the sum of a product, over the rows that pass the filter and where.
func (m measures) sum(name string, where []ir.Expr, factors ...ir.Expr) ir.Expr {
	p := partial{Partial: ir.Partial{Where: slices.Concat(m.filter, where), Factors: factors}, name: m.prefix + name, guards: len(m.filter)}
	if column := m.cells.partial(p); column != nil {
		return column
	}
	return m.count
}

func (m measures) countOf(name string, conditions ...ir.Expr) ir.Expr { return m.sum(name, conditions) }

func (m measures) finish(call ir.AggregateCall, result ir.Type) ir.Expr {
	if len(call.Args) == 0 {
		if len(m.filter) == 0 {
			return m.count
		}
		return m.countOf(columnFor(scalar.And(m.filter...)).Name + "_count")
	}
	x, name := call.Args[0], call.Func.Name
	stem := columnFor(x).Name + "_"
	switch {
	case name == "count":
		return m.values(x, stem)
	case name == "bool_or":
		return scalar.Case(ir.Boolean, scalar.Positive(m.countOf(stem+"count", scalar.Present(x))), scalar.Positive(m.countOf(stem+"true", x)))
	case name == "bool_and" || name == "every":
		count := m.countOf(stem+"count", scalar.Present(x))
		return scalar.Case(ir.Boolean, scalar.Positive(count), scalar.Compare(m.countOf(stem+"true", x), "=", count))
	case x.Type().Is("interval"):
		return m.intervals(name, x, stem)
	}

	if name != "sum" && name != "avg" {
		return m.spread(name, x, stem, result)
	}
	n := m.total(x, stem)
	switch {
	case name == "sum":
		return converted(n.total, result)
	case result.Is("float8"):
		// Unlike avg, the operator refuses a quotient that is too small for a float.
		least := scalar.Operator("*", ir.Numeric, n.count, scalar.Literal(leastDouble, ir.Numeric))
		total := scalar.Cast(scalar.Helper("without_underflow", ir.Numeric, n.total, least), ir.Double)
		return scalar.Operator("/", ir.Double, total, scalar.Cast(n.count, ir.Double))
	}
	return scalar.Cast(scalar.Operator("/", ir.Numeric, n.total, n.count), result.Bare())
}

// These round to the smallest positive float of each size.
const (
	leastDouble = "4e-324"
	leastReal   = "1e-45"
)

// converted gives an exact result the aggregate's type. What is too small for a float is zero, as in float arithmetic.
func converted(exact ir.Expr, result ir.Type) ir.Expr {
	switch {
	case result.Is("float8"):
		exact = scalar.Helper("without_underflow", ir.Numeric, exact, scalar.Literal(leastDouble, ir.Numeric))
	case result.Is("float4"):
		exact = scalar.Helper("without_underflow", ir.Numeric, exact, scalar.Literal(leastReal, ir.Numeric))
	}
	return scalar.Cast(exact, result.Bare())
}

// spread finishes a variance or a deviation. That of floats is the root of the variance as a float, so it is zero where that is.
func (m measures) spread(name string, x ir.Expr, stem string, result ir.Type) ir.Expr {
	n, sample := m.numbers(x, []term{{factors: []ir.Expr{x}}}, stem, true), scalar.True
	if strings.HasSuffix(name, "_pop") {
		sample = scalar.False
	}
	variance := converted(scalar.Helper("variance", ir.Numeric, n.count, n.total, n.squares, sample), result)
	switch {
	case !strings.HasPrefix(name, "stddev"):
		return variance
	case result.Is("float8"):
		return scalar.Builtin("sqrt", ir.Double, variance)
	}
	return scalar.Helper("deviation", ir.Numeric, variance)
}

// within returns m for the rows that take one arm of a CASE.
func (m measures) within(a arm) measures {
	m.filter = slices.Concat(m.filter, a.when)
	return m
}

func plus(t ir.Type, sum, next ir.Expr) ir.Expr {
	if sum == nil {
		return next
	}
	return scalar.Operator("+", t, sum, next)
}

// values counts the rows in which x has a value.
func (m measures) values(x ir.Expr, stem string) ir.Expr {
	arms := armsOf(x)
	if arms == nil || slices.ContainsFunc(arms, func(a arm) bool { return scalar.CanFail(a.value) }) {
		return m.countOf(stem+"count", scalar.Present(x))
	}
	var count ir.Expr
	for _, a := range arms {
		count = plus(ir.Bigint, count, m.within(a).countOf(columnFor(a.value).Name+"_count", scalar.Present(a.value)))
	}
	return count
}

// numbers describes the values of a numeric argument. total is NULL when there are none.
type numbers struct{ count, total, squares ir.Expr }

// total counts and sums x. The sums of the arms of a CASE add up to the same digits, NaN or infinity as their rows would.
func (m measures) total(x ir.Expr, stem string) numbers {
	arms := armsOf(x)
	if arms == nil {
		return m.numbers(x, termsOf(x, false), stem, false)
	}
	var all numbers
	for _, a := range arms {
		n := m.within(a).ofArm(a.value)
		if len(arms) == 1 {
			return n
		}
		all.count = plus(ir.Bigint, all.count, n.count)
		all.total = plus(ir.Numeric, all.total, scalar.Form(ir.Coalesce, ir.Numeric, n.total, scalar.Literal("0", ir.Numeric)))
	}
	all.total = scalar.Case(ir.Numeric, scalar.Positive(all.count), all.total)
	return all
}

func (m measures) ofArm(value ir.Expr) numbers {
	if _, literal := value.(*ir.Const); literal && bounded(value) {
		rows := m.countOf("rows")
		product := scalar.Operator("*", ir.Numeric, scalar.Cast(rows, ir.Numeric), value)
		return numbers{count: rows, total: scalar.Case(ir.Numeric, scalar.Positive(rows), product)}
	}
	return m.numbers(value, termsOf(value, true), columnFor(value).Name+"_", false)
}

// numbers keeps the sums of x's terms as numerics, which neither overflow nor drift. NaN and the
// infinities cannot be subtracted, so they are counted; so are the scales of the values, where they can vary.
func (m measures) numbers(x ir.Expr, terms []term, stem string, squared bool) numbers {
	operands := operandsOf(terms)
	present := scalar.Map(operands, scalar.Present)
	n := numbers{count: m.sum(stem+"count", present)}
	finite, special := m.specials(x, operands, stem, n.count)

	var scale ir.Expr
	switch t := x.Type(); {
	case t.Is("float4", "float8"):
		// The shortest text of a float is the same number each time, and a direct cast would round it to 15 digits.
		terms = []term{{factors: []ir.Expr{scalar.Cast(scalar.Cast(scalar.Cast(x, ir.Double), ir.Text), ir.Numeric)}}}
		m.view.Repeatable = false
	case t.Is("money"):
		terms = []term{{factors: []ir.Expr{scalar.Cast(x, ir.Numeric)}}}
	case t.Is("numeric"):
		scale = m.scale(x, terms[0].factors, finite, stem)
	case len(terms) > 1:
		finite = present // a NULL in one term takes the row out of all
	}
	rounded := func(sum, digits ir.Expr) ir.Expr {
		if scale == nil {
			return sum
		}
		return scalar.Builtin("round", ir.Numeric, sum, digits)
	}
	n.total = scalar.Case(ir.Numeric, scalar.Positive(n.count), rounded(m.sumOf(terms, stem+"sum", finite), scale))
	if special != nil {
		n.total = scalar.Form(ir.Coalesce, ir.Numeric, special, n.total)
	}
	if squared {
		n.squares = m.sum(stem+"squares", finite, terms[0].factors[0], terms[0].factors[0])
		if scale != nil {
			n.squares = rounded(n.squares, scalar.Operator("*", ir.Integer, scalar.Int(2), scale))
		}
	}
	return n
}

func (m measures) sumOf(terms []term, name string, where []ir.Expr) (total ir.Expr) {
	for _, t := range terms {
		switch sum := m.sum(name, where, t.factors...); {
		case !t.negative:
			total = plus(ir.Numeric, total, sum)
		case total == nil:
			total = scalar.Operator("-", ir.Numeric, sum)
		default:
			total = scalar.Operator("-", ir.Numeric, total, sum)
		}
	}
	return total
}

// specials returns the conditions for x being finite, and the value of its sum when some are not, else NULL.
func (m measures) specials(x ir.Expr, factors []ir.Expr, stem string, count ir.Expr) (finite []ir.Expr, sum ir.Expr) {
	if !x.Type().Is("numeric", "float4", "float8") {
		return nil, nil
	}
	literal := func(value string) ir.Expr { return scalar.Literal(value, x.Type().Bare()) }
	if !bounded(x) {
		is := func(name, value string) ir.Expr { return m.countOf(stem+name, scalar.Compare(x, "=", literal(value))) }
		finite = []ir.Expr{scalar.Compare(scalar.Builtin("abs", x.Type().Bare(), x), "<", literal("Infinity"))}
		return finite, scalar.Helper("special_sum", ir.Numeric, is("nans", "NaN"), is("above", "Infinity"), is("below", "-Infinity"))
	}
	for _, factor := range factors {
		if factor.Type().Is("numeric") {
			finite = append(finite, scalar.Compare(factor, "<>", literal("NaN")))
		} else {
			finite = append(finite, scalar.Present(factor))
		}
	}
	return finite, scalar.Case(ir.Numeric, scalar.Compare(m.sum(stem+"finite", finite), "<", count), literal("NaN"))
}

// scale returns the scale of a sum of x. The weights of a product's factors multiply to the weight of its scale.
func (m measures) scale(x ir.Expr, factors, finite []ir.Expr, stem string) ir.Expr {
	if digits, fixed := fixedScale(x); fixed {
		return scalar.Int(digits)
	}
	var weights []ir.Expr
	for _, factor := range factors {
		if factor.Type().Is("numeric") {
			weight := scalar.Helper("scale_weight", ir.Numeric, factor)
			weight.Strict = true
			weights = append(weights, weight)
		}
	}
	return scalar.Helper("widest_scale", ir.Integer, m.sum(stem+"scales", finite, weights...))
}

// intervals sums months, days and seconds apart, as PostgreSQL does. From version 17 an interval can be infinite.
func (m measures) intervals(name string, x ir.Expr, stem string) ir.Expr {
	isFinite := scalar.Builtin("isfinite", ir.Boolean, x)
	field := func(name string) ir.Expr {
		return scalar.Builtin("extract", ir.Numeric, scalar.Literal(name, ir.Text), x)
	}
	part := func(name string, value ir.Expr) ir.Expr { return m.sum(stem+name, []ir.Expr{isFinite}, value) }
	infinite := func(name, operator string) ir.Expr {
		return m.countOf(stem+name, scalar.Not(isFinite), scalar.Compare(field("epoch"), operator, scalar.Literal("0", ir.Numeric)))
	}
	count := m.countOf(stem+"count", scalar.Present(x))
	total := scalar.Form(ir.Coalesce, ir.Interval,
		scalar.Cast(scalar.Cast(scalar.Helper("special_sum", ir.Numeric, scalar.Int(0), infinite("above", ">"), infinite("below", "<")), ir.Text), ir.Interval),
		scalar.Case(ir.Interval, scalar.Positive(count), scalar.Helper("interval_sum", ir.Interval,
			part("months", scalar.Helper("interval_months", ir.Numeric, x)),
			part("days", field("day")),
			part("seconds", scalar.Helper("interval_seconds", ir.Numeric, x)))))
	if name == "avg" {
		return scalar.Operator("/", ir.Interval, total, scalar.Cast(count, ir.Double))
	}
	return total
}
