package rewrite

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// convertRecords moves a conversion such as array_to_json(array_agg(t)) from a
// projection into the aggregate under it, since an array of anonymous records cannot be stored.
func convertRecords(p *plan.Project) *plan.Project {
	input, having := p.Input, []ir.Expr(nil)
	if f, ok := input.(*plan.Filter); ok {
		input, having = f.Input, []ir.Expr{f.Where}
	}
	original, ok := input.(*plan.Aggregate)
	if !ok {
		return p
	}
	a := *original
	convert := func(part ir.Expr) ir.Expr {
		call, ok := part.(*ir.Call)
		if !ok || !call.Strict || len(call.Args) == 0 || !call.Result.Storable() || call.Args[0].Type().Storable() {
			return nil
		}
		at := slices.IndexFunc(a.Calls, func(item plan.AggregateItem) bool { return call.Args[0] == ir.Expr(item.Column) })
		if at < 0 || len(ir.Columns(call.Args[1:]...)) > 0 || scalar.Has[*ir.Clock](call) {
			return nil
		}
		item := a.Calls[at]
		item.Column, item.Call.Then = &ir.Column{Name: item.Column.Name, Result: call.Result}, call
		a.Calls = append(slices.Clone(a.Calls), item)
		return item.Column
	}
	items := plan.Each(p.Items, func(item plan.Item) plan.Item {
		item.Expr = ir.Rewrite(item.Expr, convert)
		return item
	})
	return &plan.Project{Input: filter(&a, having...), Items: items}
}
