package cli

import (
	"slices"

	"github.com/trellisc/trellisc/ir"
)

// suggestions are CREATE INDEX statements for the sources.
type suggestions struct {
	// saving would have a view keep less, and recompute only make a recompute cheap.
	saving, recompute []string
}

func suggestIndexes(program *ir.Program) (s suggestions) {
	add := func(list *[]string, indexes []string) {
		for _, index := range indexes {
			if !slices.Contains(s.saving, index) && !slices.Contains(s.recompute, index) {
				*list = append(*list, index)
			}
		}
	}
	for _, view := range program.Views {
		add(&s.saving, view.SavingIndexes())
	}
	for _, view := range program.Views {
		add(&s.recompute, view.RecomputeIndexes())
	}
	return s
}

// printIndexes is called only when something was written, so that a build that changes nothing stays quiet.
func (a *app) printIndexes(s suggestions) {
	list := func(hint string, indexes []string) {
		if len(indexes) > 0 {
			a.note("hint: %s", hint)
		}
		for _, index := range indexes {
			a.note("  %s", index)
		}
	}
	list("with these indexes in the schema, rows are looked up rather than stored; 'trellisc explain' says which", s.saving)
	list("these indexes make a recompute or a release cheap; ordinary changes do not need them", s.recompute)
}
