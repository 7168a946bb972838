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
	conditions = slices.Insert(slices.Clone(conditions), at+1, choice.Equals(element))
	if choice.Exact {
		conditions = slices.Delete(conditions, at, at+1)
	}
	return &plan.Join{Left: many, Right: &plan.Function{Calls: []ir.TableCall{elements}}}, conditions
}

// spreadChoices applies spread to each pair of inner members that a condition offers a choice between.
func (t *joinTree) spreadChoices() {
	owners := ownersOf(t.members)
	for _, condition := range slices.Clone(t.where) {
		pair := owners.readBy(condition)
		if !scalar.MayBeChoice(condition) || len(pair) != 2 || pair[0].kind != plan.Inner || pair[1].kind != plan.Inner {
			continue
		}
		for i, one := range pair {
			many := pair[1-i]
			many.rel, t.where = spread(one.rel, many.rel, t.where)
			many.columns = rewrite.Made(many.rel)
		}
	}
}
