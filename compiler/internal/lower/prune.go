package lower

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/rewrite"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// prune drops the left joins that these expressions do not read. Such a join only
// repeats rows, so the expressions take the same values, though not as often.
func prune(r plan.Rel, exprs []ir.Expr) (rest plan.Rel, dropped []*plan.Join) {
	read := ir.Columns(exprs...)
	var visit func(plan.Rel) plan.Rel
	visit = func(r plan.Rel) plan.Rel {
		switch r := r.(type) {
		case *plan.Filter:
			read = append(read, ir.Columns(r.Where)...)
			return &plan.Filter{Input: visit(r.Input), Where: r.Where}
		case *plan.Project:
			for _, item := range r.Items {
				if slices.Contains(read, item.Column) {
					read = append(read, ir.Columns(item.Expr)...)
				}
			}
			return &plan.Project{Input: visit(r.Input), Items: r.Items}
		case *plan.Function:
			for _, table := range r.Calls {
				read = append(read, ir.Columns(table.Call)...)
			}
		case *plan.Join:
			if r.Kind == plan.Left && !rewrite.Made(r.Right).ReadBy(scalar.Exprs(read)...) {
				dropped = append(dropped, r)
				return visit(r.Left)
			}
			read = append(read, ir.Columns(r.On)...)
			kept := *r
			kept.Right = visit(r.Right)
			kept.Left = visit(r.Left)
			return &kept
		}
		return r
	}
	return visit(r), dropped
}

// multiplies reports whether one of the dropped joins would pair each of its
// rows with many values of exprs within a group. rest is the input without those joins.
func multiplies(dropped []*plan.Join, rest plan.Rel, group, exprs []ir.Expr) bool {
	facts, kept := rewrite.FactsOf(rest), rewrite.Made(rest)
	return slices.ContainsFunc(dropped, func(j *plan.Join) bool {
		right := rewrite.Made(j.Right)
		picks := slices.DeleteFunc(ir.Columns(j.On), func(c *ir.Column) bool { return right[c] })
		if !kept.HasAll(picks) || rewrite.UniqueOn(j.Right, scalar.Conjuncts(j.On)) {
			return false
		}
		return !facts.Closure(append(picks, ir.Columns(group...)...)).HasAll(ir.Columns(exprs...))
	})
}

// isIdle reports whether a left join neither repeats a row nor gives anything that d reads.
func isIdle(j *plan.Join, d demand) bool {
	return j.Kind == plan.Left && !rewrite.Made(j.Right).ReadBy(d.exprs()...) && rewrite.UniqueOn(j.Right, scalar.Conjuncts(j.On))
}

// withoutIdle drops the inputs of an inner join that are always one row, and that d does not read.
func withoutIdle(rels []plan.Rel, d demand) []plan.Rel {
	needed := slices.DeleteFunc(slices.Clone(rels), func(r plan.Rel) bool {
		return rewrite.HasExactlyOneRow(r) && !rewrite.Made(r).ReadBy(d.exprs()...)
	})
	if len(needed) == 0 {
		return rels[:1]
	}
	return needed
}
