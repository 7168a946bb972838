package plan

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// Mapper copies one node. It visits the node's inputs, then its expressions, then the columns that it makes.
// A function that is nil leaves its parts alone, and none is ever given nil.
type Mapper struct {
	Input  func(Rel) Rel
	Expr   func(ir.Expr) ir.Expr
	Column func(*ir.Column) *ir.Column
}

// Map returns r with change applied to each of its expressions and those of the
// relations below it. A relation whose expressions change returns as they are is shared with r.
func Map(r Rel, change func(ir.Expr) ir.Expr) Rel {
	done, changes := map[Rel]Rel{}, 0
	m := Mapper{Expr: func(e ir.Expr) ir.Expr {
		changed := change(e)
		if changed != e {
			changes++
		}
		return changed
	}}
	m.Input = func(r Rel) Rel {
		if before := changes; done[r] == nil {
			if done[r] = m.Node(r); changes == before {
				done[r] = r
			}
		}
		if done[r] != r {
			changes++
		}
		return done[r]
	}
	return m.Input(r)
}

// Each returns a copy of items with f applied to each.
func Each[T any](items []T, f func(T) T) []T {
	mapped := slices.Clone(items)
	for i, item := range mapped {
		mapped[i] = f(item)
	}
	return mapped
}

func (m Mapper) input(r Rel) Rel {
	if m.Input == nil {
		return r
	}
	return m.Input(r)
}

func (m Mapper) expr(e ir.Expr) ir.Expr {
	if e == nil || m.Expr == nil {
		return e
	}
	return m.Expr(e)
}

func (m Mapper) column(c *ir.Column) *ir.Column {
	if c == nil || m.Column == nil {
		return c
	}
	return m.Column(c)
}

func (m Mapper) columns(columns []*ir.Column) []*ir.Column {
	return Each(columns, m.column)
}

func (m Mapper) item(item Item) Item {
	e := m.expr(item.Expr)
	if passed, ok := e.(*ir.Column); ok && item.Expr == ir.Expr(item.Column) {
		return Item{Column: passed, Expr: passed}
	}
	return Item{Column: m.column(item.Column), Expr: e}
}

// AggregateCall maps the expressions of a call.
func (m Mapper) AggregateCall(call ir.AggregateCall) ir.AggregateCall {
	call.Args, call.Order, call.Filter = scalar.Map(call.Args, m.expr), scalar.MapOrder(call.Order, m.expr), m.expr(call.Filter)
	return call
}

func (m Mapper) subquery(s Subquery) Subquery {
	s.Query = m.input(s.Query)
	s.Test, s.Order, s.Result = m.expr(s.Test), scalar.MapOrder(s.Order, m.expr), m.column(s.Result)
	return s
}

func (m Mapper) aggregate(n Aggregate) *Aggregate {
	n.Input = m.input(n.Input)
	n.Keys = Each(n.Keys, func(key GroupKey) GroupKey { key.Item = m.item(key.Item); return key })
	n.Calls = Each(n.Calls, func(call AggregateItem) AggregateItem {
		call.Call, call.Column = m.AggregateCall(call.Call), m.column(call.Column)
		return call
	})
	n.Groupings = Each(n.Groupings, func(g Grouping) Grouping { g.Column = m.column(g.Column); return g })
	return &n
}

// WindowCall maps the expressions of a call.
func (m Mapper) WindowCall(call ir.WindowCall) ir.WindowCall {
	call.Args, call.Filter = scalar.Map(call.Args, m.expr), m.expr(call.Filter)
	call.Partition, call.Order = scalar.Map(call.Partition, m.expr), scalar.MapOrder(call.Order, m.expr)
	return call
}

func (m Mapper) window(n Window) *Window {
	n.Input = m.input(n.Input)
	n.Calls = Each(n.Calls, func(item WindowItem) WindowItem {
		return WindowItem{Call: m.WindowCall(item.Call), Column: m.column(item.Column)}
	})
	return &n
}

// TableCall maps the arguments and the columns of a call.
func (m Mapper) TableCall(table ir.TableCall) ir.TableCall {
	call := *table.Call
	call.Args = scalar.Map(call.Args, m.expr)
	table.Call, table.Columns = &call, m.columns(table.Columns)
	return table
}

// Node returns the copy of r.
func (m Mapper) Node(r Rel) Rel {
	switch r := r.(type) {
	case *Scan:
		n := *r
		n.Columns = m.columns(n.Columns)
		return &n
	case *Values:
		rows := Each(r.Rows, func(row []ir.Expr) []ir.Expr { return scalar.Map(row, m.expr) })
		return &Values{Rows: rows, Columns: m.columns(r.Columns)}
	case *Function:
		return &Function{Calls: Each(r.Calls, m.TableCall), Ordinality: m.column(r.Ordinality), Span: r.Span}
	case *Filter:
		return &Filter{Input: m.input(r.Input), Where: m.expr(r.Where)}
	case *Project:
		return &Project{Input: m.input(r.Input), Items: Each(r.Items, m.item)}
	case *Join:
		n := *r
		n.Left, n.Right, n.Subqueries, n.On = m.input(n.Left), m.input(n.Right), Each(n.Subqueries, m.subquery), m.expr(n.On)
		return &n
	case *Aggregate:
		return m.aggregate(*r)
	case *Window:
		return m.window(*r)
	case *Top:
		n := *r
		n.Input, n.Partition, n.Order = m.input(n.Input), scalar.Map(n.Partition, m.expr), scalar.MapOrder(n.Order, m.expr)
		return &n
	case *SetOp:
		n := *r
		n.Left, n.Right, n.Columns = m.input(n.Left), m.input(n.Right), m.columns(n.Columns)
		return &n
	case *Recursive:
		n := *r
		n.Seed, n.Step, n.Columns = m.input(n.Seed), m.input(n.Step), m.columns(n.Columns)
		return &n
	case *Previous:
		n := *r
		n.Columns = m.columns(n.Columns)
		return &n
	case *WithSubquery:
		return &WithSubquery{Input: m.input(r.Input), Subquery: m.subquery(r.Subquery)}
	}
	return r
}
