package lower

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/rewrite"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// spread gives a key to a join such as team.id IN (game.home, game.away). Each row of many gets a copy
// for each distinct alternative, of which at most one can match a row of one. Many must not be preserved.
func spread(one, many plan.Rel, conditions []ir.Expr) (plan.Rel, []ir.Expr) {
	choice, at := rewrite.FindChoice(one, many, conditions)
	if at < 0 {
		return many, conditions
	}
	element := columnFor(choice.Among)
	element.Result = choice.Value.Type().Bare()
	elements := ir.TableCall{Call: scalar.Helper("distinct_elements", element.Result, choice.Among), Columns: []*ir.Column{element}}
	conditions = slices.Insert(slices.Clone(conditions), at+1, scalar.KeyEqual(choice.Value, element))
	if choice.Exact {
		conditions = slices.Delete(conditions, at, at+1)
	}
	return &plan.Join{Left: many, Right: &plan.Function{Calls: []ir.TableCall{elements}}}, conditions
}

// spreadAll applies spread to each pair of the inputs of an inner join.
func spreadAll(rels []plan.Rel, conditions []ir.Expr) []ir.Expr {
	if !slices.ContainsFunc(conditions, scalar.MayBeChoice) {
		return conditions
	}
	for i := range rels {
		for k := range rels {
			if i != k {
				rels[k], conditions = spread(rels[i], rels[k], conditions)
			}
		}
	}
	return conditions
}
