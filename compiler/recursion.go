package compiler

import (
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

// refuseRecursion reports whether a plan has a recursive query, which lowering does not know.
func refuseRecursion(root plan.Rel, problems *diag.List) (found bool) {
	seen := map[plan.Rel]bool{}
	var m plan.Mapper
	m.Input = func(r plan.Rel) plan.Rel {
		if recursive, ok := r.(*plan.Recursive); ok && !seen[r] {
			found = true
			problems.Add(diag.Unsupported, recursive.Span,
				"recursive query "+ir.QuoteIdent(recursive.Name)+" cannot be maintained: one change can reach any number of its rows",
				"join a fixed number of levels, or keep the closure in a table")
		} else if !seen[r] {
			m.Node(r)
		}
		seen[r] = true
		return r
	}
	m.Input(root)
	return found
}
