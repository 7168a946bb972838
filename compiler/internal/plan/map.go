package plan

import "github.com/trellisc/trellisc/ir"

// Map returns r with change applied to each of its expressions and those of
// the relations below it. Parts that change leaves alone are shared with r.
// Change must return its argument to leave it alone, and is never given nil.
func Map(r Rel, change func(ir.Expr) ir.Expr) Rel {
	m := &mapper{change: change, done: map[Rel]Rel{}}
	return m.rel(r)
}

// MapWindowCall returns call with change applied to its expressions.
func MapWindowCall(call ir.WindowCall, change func(ir.Expr) ir.Expr) ir.WindowCall {
	return (&mapper{change: change}).windowCall(call)
}

// MapTableCall returns call with change applied to its arguments.
func MapTableCall(call ir.TableCall, change func(ir.Expr) ir.Expr) ir.TableCall {
	return (&mapper{change: change}).tableCall(call)
}

type mapper struct {
	change  func(ir.Expr) ir.Expr
	done    map[Rel]Rel
	changes int
}

func each[T any](items []T, change func(T) T) []T {
	if items == nil {
		return nil
	}
	changed := make([]T, len(items))
	for i, item := range items {
		changed[i] = change(item)
	}
	return changed
}

func (m *mapper) rel(r Rel) Rel {
	if m.done[r] == nil {
		before := m.changes
		if m.done[r] = m.copy(r); m.changes == before {
			m.done[r] = r
		}
	}
	if m.done[r] != r {
		m.changes++
	}
	return m.done[r]
}

func (m *mapper) copy(r Rel) Rel {
	switch r := r.(type) {
	case *Values:
		return &Values{Columns: r.Columns, Rows: each(r.Rows, m.exprs)}
	case *Function:
		return &Function{Calls: each(r.Calls, m.tableCall), Ordinality: r.Ordinality, Span: r.Span}
	case *Filter:
		return &Filter{Input: m.rel(r.Input), Where: m.expr(r.Where)}
	case *Project:
		return &Project{Input: m.rel(r.Input), Items: each(r.Items, m.item)}
	case *WithSubquery:
		return &WithSubquery{Input: m.rel(r.Input), Subquery: m.subquery(r.Subquery)}
	case *Join:
		c := *r
		c.Left, c.Right, c.On, c.Subqueries = m.rel(r.Left), m.rel(r.Right), m.expr(r.On), each(r.Subqueries, m.subquery)
		return &c
	case *Aggregate:
		c := *r
		c.Input = m.rel(r.Input)
		c.Keys = each(r.Keys, func(key GroupKey) GroupKey { key.Item = m.item(key.Item); return key })
		c.Calls = each(r.Calls, func(item AggregateItem) AggregateItem { item.Call = m.aggregateCall(item.Call); return item })
		return &c
	case *Window:
		calls := each(r.Calls, func(item WindowItem) WindowItem { item.Call = m.windowCall(item.Call); return item })
		return &Window{Input: m.rel(r.Input), Calls: calls, Span: r.Span}
	case *Top:
		c := *r
		c.Input, c.Partition, c.Order = m.rel(r.Input), m.exprs(r.Partition), each(r.Order, m.order)
		return &c
	case *SetOp:
		c := *r
		c.Left, c.Right = m.rel(r.Left), m.rel(r.Right)
		return &c
	}
	return r
}

func (m *mapper) expr(e ir.Expr) ir.Expr {
	if e == nil {
		return nil
	}
	changed := m.change(e)
	if changed != e {
		m.changes++
	}
	return changed
}

func (m *mapper) exprs(exprs []ir.Expr) []ir.Expr { return each(exprs, m.expr) }

func (m *mapper) item(item Item) Item { return Item{Column: item.Column, Expr: m.expr(item.Expr)} }

func (m *mapper) order(key ir.Order) ir.Order {
	key.Expr = m.expr(key.Expr)
	return key
}

func (m *mapper) subquery(sub Subquery) Subquery {
	sub.Query, sub.Test, sub.Order = m.rel(sub.Query), m.expr(sub.Test), each(sub.Order, m.order)
	return sub
}

func (m *mapper) aggregateCall(call ir.AggregateCall) ir.AggregateCall {
	call.Args, call.Order, call.Filter = m.exprs(call.Args), each(call.Order, m.order), m.expr(call.Filter)
	return call
}

func (m *mapper) windowCall(call ir.WindowCall) ir.WindowCall {
	call.Args, call.Filter = m.exprs(call.Args), m.expr(call.Filter)
	call.Partition, call.Order = m.exprs(call.Partition), each(call.Order, m.order)
	return call
}

func (m *mapper) tableCall(call ir.TableCall) ir.TableCall {
	changed := *call.Call
	changed.Args = m.exprs(changed.Args)
	call.Call = &changed
	return call
}
