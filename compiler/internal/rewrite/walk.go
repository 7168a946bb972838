package rewrite

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// deep applies expr and column all the way down.
func deep(r plan.Rel, expr func(ir.Expr) ir.Expr, column func(*ir.Column) *ir.Column) plan.Rel {
	below := func(input plan.Rel) plan.Rel { return deep(input, expr, column) }
	return plan.Mapper{Input: below, Expr: expr, Column: column}.Node(r)
}

// Made returns every column that r or a node under it makes.
func Made(r plan.Rel) scalar.Set {
	made := scalar.Set{}
	deep(r, nil, func(c *ir.Column) *ir.Column { made[c] = true; return c })
	return made
}

// outerReads returns the columns of outer that r reads, in order of first use.
func outerReads(r plan.Rel, outer scalar.Set) []*ir.Column {
	var exprs []ir.Expr
	deep(r, func(e ir.Expr) ir.Expr { exprs = append(exprs, e); return e }, nil)
	return slices.DeleteFunc(ir.Columns(exprs...), func(c *ir.Column) bool { return !outer[c] })
}

// readsItself reports whether the node's own expressions read a column of outer.
func readsItself(r plan.Rel, outer scalar.Set) bool {
	reads := false
	plan.Mapper{Expr: func(e ir.Expr) ir.Expr { reads = reads || outer.ReadBy(e); return e }}.Node(r)
	return reads
}

// clone copies r with new columns, and returns how the old ones map to them. A
// relation that occurs twice in r is copied twice. Past the budget it gives up, and the view is refused.
func (w *rewriter) clone(r plan.Rel) (plan.Rel, scalar.Bindings) {
	fresh := scalar.Bindings{}
	m := plan.Mapper{Expr: fresh.Apply, Column: func(c *ir.Column) *ir.Column {
		made := scalar.Copy(c)
		fresh[c] = made
		return made
	}}
	m.Input = func(input plan.Rel) plan.Rel {
		if w.budget--; w.budget < 0 {
			return &plan.Values{Columns: plan.Each(plan.Columns(input), m.Column)}
		}
		return m.Node(input)
	}
	return m.Input(r), fresh
}
