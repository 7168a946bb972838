package rewrite

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// mapper copies one node. It visits the node's inputs, then its expressions, then the columns that it makes.
type mapper struct {
	input  func(plan.Rel) plan.Rel
	expr   func(ir.Expr) ir.Expr
	column func(*ir.Column) *ir.Column
}

func (m mapper) optional(e ir.Expr) ir.Expr {
	if e == nil {
		return nil
	}
	return m.expr(e)
}

func (m mapper) columns(columns []*ir.Column) []*ir.Column {
	return mapSlice(columns, m.column)
}

func mapSlice[T any](items []T, f func(T) T) []T {
	mapped := slices.Clone(items)
	for i, item := range mapped {
		mapped[i] = f(item)
	}
	return mapped
}

func (m mapper) item(item plan.Item) plan.Item {
	e := m.expr(item.Expr)
	if passed, ok := e.(*ir.Column); ok && item.Expr == ir.Expr(item.Column) {
		return plan.Item{Column: passed, Expr: passed}
	}
	return plan.Item{Column: m.column(item.Column), Expr: e}
}

func (m mapper) aggregateCall(call ir.AggregateCall) ir.AggregateCall {
	call.Args, call.Order, call.Filter = scalar.Map(call.Args, m.expr), scalar.MapOrder(call.Order, m.expr), m.optional(call.Filter)
	return call
}

func (m mapper) subquery(s plan.Subquery) plan.Subquery {
	s.Query = m.input(s.Query)
	s.Test, s.Order, s.Result = m.optional(s.Test), scalar.MapOrder(s.Order, m.expr), m.column(s.Result)
	return s
}

func (m mapper) aggregate(n plan.Aggregate) *plan.Aggregate {
	n.Input = m.input(n.Input)
	n.Keys = mapSlice(n.Keys, func(key plan.GroupKey) plan.GroupKey { key.Item = m.item(key.Item); return key })
	n.Calls = mapSlice(n.Calls, func(call plan.AggregateItem) plan.AggregateItem {
		call.Call, call.Column = m.aggregateCall(call.Call), m.column(call.Column)
		return call
	})
	n.Groupings = mapSlice(n.Groupings, func(g plan.Grouping) plan.Grouping { g.Column = m.column(g.Column); return g })
	return &n
}

func (m mapper) window(n plan.Window) *plan.Window {
	n.Input = m.input(n.Input)
	n.Calls = mapSlice(n.Calls, func(item plan.WindowItem) plan.WindowItem {
		call := &item.Call
		call.Args, call.Filter = scalar.Map(call.Args, m.expr), m.optional(call.Filter)
		call.Partition, call.Order = scalar.Map(call.Partition, m.expr), scalar.MapOrder(call.Order, m.expr)
		item.Column = m.column(item.Column)
		return item
	})
	return &n
}

func (m mapper) function(n plan.Function) *plan.Function {
	n.Calls = mapSlice(n.Calls, func(table ir.TableCall) ir.TableCall {
		call := *table.Call
		call.Args = scalar.Map(call.Args, m.expr)
		table.Call, table.Columns = &call, m.columns(table.Columns)
		return table
	})
	if n.Ordinality != nil {
		n.Ordinality = m.column(n.Ordinality)
	}
	return &n
}

func (m mapper) node(r plan.Rel) plan.Rel {
	switch r := r.(type) {
	case *plan.Scan:
		n := *r
		n.Columns = m.columns(n.Columns)
		return &n
	case *plan.Values:
		rows := mapSlice(r.Rows, func(row []ir.Expr) []ir.Expr { return scalar.Map(row, m.expr) })
		return &plan.Values{Rows: rows, Columns: m.columns(r.Columns)}
	case *plan.Function:
		return m.function(*r)
	case *plan.Filter:
		return &plan.Filter{Input: m.input(r.Input), Where: m.expr(r.Where)}
	case *plan.Project:
		return &plan.Project{Input: m.input(r.Input), Items: mapSlice(r.Items, m.item)}
	case *plan.Join:
		n := *r
		n.Left, n.Right, n.Subqueries, n.On = m.input(n.Left), m.input(n.Right), mapSlice(n.Subqueries, m.subquery), m.optional(n.On)
		return &n
	case *plan.Aggregate:
		return m.aggregate(*r)
	case *plan.Window:
		return m.window(*r)
	case *plan.Top:
		n := *r
		n.Input, n.Partition, n.Order = m.input(n.Input), scalar.Map(n.Partition, m.expr), scalar.MapOrder(n.Order, m.expr)
		return &n
	case *plan.SetOp:
		n := *r
		n.Left, n.Right, n.Columns = m.input(n.Left), m.input(n.Right), m.columns(n.Columns)
		return &n
	case *plan.WithSubquery:
		return &plan.WithSubquery{Input: m.input(r.Input), Subquery: m.subquery(r.Subquery)}
	}
	return r
}

func sameExpr(e ir.Expr) ir.Expr         { return e }
func sameColumn(c *ir.Column) *ir.Column { return c }

// deep applies expr and column all the way down.
func deep(r plan.Rel, expr func(ir.Expr) ir.Expr, column func(*ir.Column) *ir.Column) plan.Rel {
	m := mapper{expr: expr, column: column}
	m.input = func(input plan.Rel) plan.Rel { return m.node(input) }
	return m.node(r)
}

// Made returns every column that r or a node under it makes.
func Made(r plan.Rel) scalar.Set {
	made := scalar.Set{}
	deep(r, sameExpr, func(c *ir.Column) *ir.Column { made[c] = true; return c })
	return made
}

// outerReads returns the columns of outer that r reads, in order of first use.
func outerReads(r plan.Rel, outer scalar.Set) []*ir.Column {
	var exprs []ir.Expr
	deep(r, func(e ir.Expr) ir.Expr { exprs = append(exprs, e); return e }, sameColumn)
	return slices.DeleteFunc(ir.Columns(exprs...), func(c *ir.Column) bool { return !outer[c] })
}

// readsItself reports whether the node's own expressions read a column of outer.
func readsItself(r plan.Rel, outer scalar.Set) bool {
	reads := false
	mapper{
		input:  func(input plan.Rel) plan.Rel { return input },
		expr:   func(e ir.Expr) ir.Expr { reads = reads || outer.ReadBy(e); return e },
		column: sameColumn,
	}.node(r)
	return reads
}

// clone copies r with new columns, and returns how the old ones map to them. A
// relation that occurs twice in r is copied twice. Past the budget it gives up, and the view is refused.
func (w *rewriter) clone(r plan.Rel) (plan.Rel, scalar.Bindings) {
	fresh := scalar.Bindings{}
	m := mapper{expr: fresh.Apply, column: func(c *ir.Column) *ir.Column {
		made := scalar.Copy(c)
		fresh[c] = made
		return made
	}}
	m.input = func(input plan.Rel) plan.Rel {
		if w.budget--; w.budget < 0 {
			return &plan.Values{Columns: m.columns(plan.Columns(input))}
		}
		return m.node(input)
	}
	return m.input(r), fresh
}
