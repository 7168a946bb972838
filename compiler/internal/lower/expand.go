package lower

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/rewrite"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// expand answers a demand on a join with set-returning functions. They keep no state, so they become a step of each feed.
func (l *lowerer) expand(j *plan.Join, function *plan.Function, d demand) []ir.Feed {
	returned := rewrite.Made(function)
	below := newCells()
	// What is computed from the functions' rows may not be computed for a row that has none.
	inputs := func(e ir.Expr) ir.Expr {
		return hoist(e, false, func(part ir.Expr) *cells {
			if returned.ReadBy(part) {
				return nil
			}
			return below
		})
	}
	step := ir.Expand{Ordinality: function.Ordinality, Outer: j.Kind == plan.Left}
	where := d.where
	if step.Outer {
		step.On = inputs(j.On)
	} else {
		where = append(scalar.Conjuncts(j.On), where...)
	}
	step.Calls = function.Calls
	step = mapExpand(step, func(e ir.Expr) ir.Expr { return e }, inputs)

	above := demand{keys: scalar.Map(d.keys, inputs)}
	for _, condition := range where {
		if returned.ReadBy(condition) {
			above.where = append(above.where, inputs(condition))
		} else {
			below.where = append(below.where, condition)
		}
	}
	for _, p := range d.partials {
		if returned.ReadBy(p.pieces()...) || slices.ContainsFunc(p.pieces(), scalar.CanFail) {
			above.partials = append(above.partials, p.mapped(inputs))
		} else {
			above.partials = append(above.partials, partial{Partial: ir.Partial{Of: below.partial(p)}})
		}
	}
	// A feed's functions cannot read the clock, so its readings come to them as columns.
	readings := func(e ir.Expr) ir.Expr {
		return ir.Rewrite(e, func(part ir.Expr) ir.Expr {
			if isReading(part) {
				return below.key(part)
			}
			return nil
		})
	}
	step = mapExpand(step, readings, readings)

	var feeds []ir.Feed
	for _, feed := range l.lower(j.Left, below.demand) {
		if slices.ContainsFunc(feed.Keys, scalar.Has[*ir.Clock]) {
			feed = l.withoutClock(feed, below.side.Partials)
		}
		feeds = append(feeds, extend(feed, below.side, step, above))
	}
	return feeds
}

// mapExpand applies one function to a step's condition and another to its calls' arguments.
func mapExpand(step ir.Expand, on, argument func(ir.Expr) ir.Expr) ir.Expand {
	step.Calls = plan.Each(step.Calls, plan.Mapper{Expr: argument}.TableCall)
	step.On = on(step.On)
	return step
}

// extend adds a step to a feed, and has it answer the demand above, which reads the feed's answer by the columns of names.
func extend(feed ir.Feed, names *ir.Side, step ir.Expand, above demand) ir.Feed {
	values := scalar.Bindings{}
	for i, key := range names.Keys {
		values[key.Column] = feed.Keys[i]
	}
	extended := above.mapped(values.Apply).feeds(feed.From)[0]
	extended.Expands = append(slices.Clone(feed.Expands), mapExpand(step, values.Apply, values.Apply))
	extended.Where = slices.Concat(feed.Where, extended.Where)
	for i, p := range extended.Partials {
		if at := slices.Index(names.Partials, p.Of); at >= 0 {
			extended.Partials[i] = feed.Partials[at]
		}
	}
	return extended
}
