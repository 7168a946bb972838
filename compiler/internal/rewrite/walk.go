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

// unbound returns the columns that r reads and does not make, in order of first use.
func unbound(r plan.Rel) []*ir.Column {
	var columns []*ir.Column
	known := scalar.Set{}
	deep(r, func(e ir.Expr) ir.Expr {
		for _, c := range ir.Columns(e) {
			if !known[c] {
				known[c], columns = true, append(columns, c)
			}
		}
		return e
	}, func(c *ir.Column) *ir.Column { known[c] = true; return c })
	return columns
}

// outerReads returns the columns of outer that r reads, in order of first use.
func outerReads(r plan.Rel, outer scalar.Set) []*ir.Column {
	return slices.DeleteFunc(unbound(r), func(c *ir.Column) bool { return !outer[c] })
}

// isLateral reports whether r reads a column of outer. In a chain of joins outer is all that came before, so it is walked only if need be.
func isLateral(r, outer plan.Rel) bool {
	return len(unbound(r)) > 0 && len(outerReads(r, Made(outer))) > 0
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
		fresh[c], w.reread[made] = made, w.reread[c]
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
