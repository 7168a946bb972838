package lower

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// results returns the side that stores the rows given by a node that evaluates partitions again.
func (l *lowerer) results(columns, partition []*ir.Column, label string) *ir.Side {
	side := &ir.Side{Partitioned: true, Partition: partition}
	for _, column := range slices.Concat(partition, columns) {
		if key := (ir.Key{Column: column}); !slices.Contains(side.Keys, key) {
			side.Keys = append(side.Keys, key)
		}
	}
	for i, key := range side.Keys {
		side.Keys[i].Indexed = key.Result.Narrow() && i < maxIndexed
	}
	l.view.Concurrent = false
	return l.complete(side, label)
}

// partitioned returns cells that are read by these partition keys.
func partitioned(keys []ir.Expr) *cells {
	c := newCells()
	c.side.Partitioned = true
	for _, e := range keys {
		if column := c.key(e); !slices.Contains(c.side.Partition, column) {
			c.side.Partition = append(c.side.Partition, column)
		}
	}
	return c
}

// passing restates a demand over the keys of c, which it extends by the columns that the demand reads, other than own.
func passing(d demand, c *cells, own scalar.Set) demand {
	return d.mapped(func(e ir.Expr) ir.Expr {
		return ir.Rewrite(e, func(part ir.Expr) ir.Expr {
			if column, ok := part.(*ir.Column); ok && !own[column] {
				return c.key(column)
			}
			return nil
		})
	})
}

func (l *lowerer) checkFixed(span ir.Span, what string, exprs ...ir.Expr) {
	if slices.ContainsFunc(exprs, func(e ir.Expr) bool { return scalar.Has[*ir.Clock](e) || scalar.Has[*ir.Column](e) }) {
		l.refuse(span, what+" must be a constant", "number the rows with row_number() and compare the number in WHERE")
	}
}

func (l *lowerer) top(t *plan.Top, d demand) []ir.Feed {
	l.checkFixed(t.Span, "LIMIT or OFFSET", t.Limit, t.Offset)
	c, name := partitioned(t.Partition), tableName(t)
	for _, order := range t.Order {
		order.Expr = c.key(order.Expr)
		if !slices.ContainsFunc(c.side.Sort, func(known ir.Order) bool { return known.Expr == order.Expr }) {
			c.side.Sort = append(c.side.Sort, order)
		}
	}
	above := passing(d, c, nil)
	n := &ir.Top{Limit: t.Limit, Offset: t.Offset, WithTies: t.WithTies}
	n.Cells = l.connect(c.side, l.lower(firstRowsSuffice(t), c.demand), name+"_sorted")
	n.Results = l.results(ir.Columns(above.exprs()...), c.side.Partition, name+"_first")
	n.Labelled = n.Results.Labelled
	l.view.Repeatable = false // which of several tied rows makes the cut is anyone's choice
	l.add(n)
	return above.feeds(n)
}

// sameSort reports whether one order of the rows serves two window calls.
func sameSort(a, b ir.WindowCall) bool {
	return slices.EqualFunc(a.Partition, b.Partition, ir.Equal) &&
		(len(a.Order) == 0 || len(b.Order) == 0 || slices.EqualFunc(a.Order, b.Order, ir.Order.Equal))
}

// window makes a node for the calls that share a partition and an order, over the window of the remaining calls.
func (l *lowerer) window(w *plan.Window, d demand) []ir.Feed {
	read := scalar.SetOf(ir.Columns(d.exprs()...)...)
	var calls []plan.WindowItem
	rest := &plan.Window{Input: w.Input, Span: w.Span}
	for _, item := range w.Calls {
		switch {
		case !read[item.Column]:
		case !slices.ContainsFunc(calls, func(other plan.WindowItem) bool { return !sameSort(item.Call, other.Call) }):
			calls = append(calls, item)
		default:
			rest.Calls = append(rest.Calls, item)
		}
	}
	if len(calls) == 0 {
		return l.lower(w.Input, d)
	}
	var input plan.Rel = rest
	if len(rest.Calls) == 0 {
		input = firstRanksSuffice(w.Input, calls, d.where)
	}

	c, name, own := partitioned(calls[0].Call.Partition), tableName(w), scalar.Set{}
	n := &ir.Window{}
	for _, item := range calls {
		own[item.Column] = true
		n.Calls = append(n.Calls, ir.Windowed{Column: item.Column, Call: l.storedCall(item.Call, c, w.Span)})
	}
	above := passing(d, c, own)
	n.Cells = l.connect(c.side, l.lower(input, c.demand), name+"_partitions")
	n.Results = l.results(ir.Columns(above.exprs()...), c.side.Partition, name+"_window")
	n.Labelled = n.Results.Labelled
	l.view.Repeatable = false // the order of tied rows can show in the result
	l.add(n)
	return above.feeds(n)
}

// storedCall restates a call over the keys of c, for evaluation within one partition.
func (l *lowerer) storedCall(call ir.WindowCall, c *cells, span ir.Span) ir.WindowCall {
	filter := scalar.Conjuncts(call.Filter)
	stored := func(e ir.Expr) ir.Expr {
		if !e.Type().Storable() {
			return storeParts(e, c)
		}
		if !scalar.Has[*ir.Column](e) && timeless(e) {
			return e
		}
		return c.key(e)
	}
	call.Partition, call.Order = nil, scalar.MapOrder(call.Order, stored)
	call.Args = scalar.Map(call.Args, func(e ir.Expr) ir.Expr { return stored(guard(filter, ir.Written(e))) })
	if call.Filter != nil {
		call.Filter = stored(call.Filter)
	}
	if call.Frame != nil {
		l.checkFixed(span, "the offset of a window frame", call.Frame.Start.Offset, call.Frame.End.Offset)
	}
	return call
}

// ranksBy returns the order of these calls if all are ranks in that one order, whose values follow from the rows before.
func ranksBy(calls []plan.WindowItem) ([]ir.Order, bool) {
	order := calls[0].Call.Order
	for _, item := range calls {
		call := item.Call
		isRank := slices.Contains([]ir.Name{ir.Builtin("row_number"), ir.Builtin("rank"), ir.Builtin("dense_rank")}, call.Func)
		if !isRank || !slices.EqualFunc(call.Order, order, ir.Order.Equal) || !slices.EqualFunc(call.Partition, calls[0].Call.Partition, ir.Equal) {
			return nil, false
		}
	}
	return order, len(order) > 0
}

// firstRanksSuffice cuts a window's input to the first rows of each partition when WHERE keeps only low ranks.
func firstRanksSuffice(input plan.Rel, calls []plan.WindowItem, where []ir.Expr) plan.Rel {
	order, ok := ranksBy(calls)
	if !ok {
		return input
	}
	for _, condition := range where {
		op, isOp := condition.(*ir.Op)
		if !isOp || !scalar.IsComparison(op) || !slices.Contains([]string{"=", "<", "<="}, op.Operator.Name) {
			continue
		}
		at := slices.IndexFunc(calls, func(item plan.WindowItem) bool { return op.Args[0] == ir.Expr(item.Column) })
		if limit, fixed := scalar.IntValue(op.Args[1]); fixed && limit > 0 && at >= 0 && calls[at].Call.Func.Name != "dense_rank" {
			return &plan.Top{
				Input: input, Partition: calls[at].Call.Partition, Order: order,
				Limit: scalar.Int(limit), WithTies: calls[at].Call.Func.Name == "rank",
			}
		}
	}
	return input
}

// firstRowsSuffice returns the input of a LIMIT. If that ranks all rows in the order
// that LIMIT starts with, as a leaderboard does, it is cut to the first rows before it ranks them.
func firstRowsSuffice(t *plan.Top) plan.Rel {
	limit, fixed := scalar.IntValue(t.Limit)
	if !fixed || limit <= 0 || t.Offset != nil || len(t.Partition) > 0 {
		return t.Input
	}
	var cut func(r plan.Rel, wanted []ir.Order) plan.Rel
	cut = func(r plan.Rel, wanted []ir.Order) plan.Rel {
		switch r := r.(type) {
		case *plan.Project:
			values := scalar.Bindings{}
			for _, item := range r.Items {
				values[item.Column] = item.Expr
			}
			return &plan.Project{Input: cut(r.Input, scalar.MapOrder(wanted, values.Apply)), Items: r.Items}
		case *plan.Window:
			order, ok := ranksBy(r.Calls)
			if ok && len(r.Calls[0].Call.Partition) == 0 && startsWith(wanted, order, r.Calls) {
				return &plan.Window{Input: &plan.Top{Input: r.Input, Order: order, Limit: t.Limit, WithTies: true}, Calls: r.Calls, Span: r.Span}
			}
		}
		return r
	}
	return cut(t.Input, t.Order)
}

// startsWith reports whether wanted starts with the order of some ranks, or with one of those ranks.
func startsWith(wanted, order []ir.Order, ranks []plan.WindowItem) bool {
	if len(wanted) >= len(order) && slices.EqualFunc(wanted[:len(order)], order, ir.Order.Equal) {
		return true
	}
	return len(wanted) > 0 && !wanted[0].Descending &&
		slices.ContainsFunc(ranks, func(item plan.WindowItem) bool { return wanted[0].Expr == ir.Expr(item.Column) })
}
