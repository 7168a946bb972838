package lower

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// isReading reports whether e is a value of the time alone.
func isReading(e ir.Expr) bool {
	return scalar.Has[*ir.Clock](e) && !scalar.Has[*ir.Column](e) && e.Type().Storable()
}

func timeless(e ir.Expr) bool { return !scalar.Has[*ir.Clock](e) }

// timing is a product with the clock under construction.
type timing struct {
	*ir.Timed
	cells *cells
}

// withoutClock returns a feed that gives the same and does not read the clock: what
// does not depend on the time is stored, and a node that knows the time follows it.
func (l *lowerer) withoutClock(feed ir.Feed, partials []*ir.Column) ir.Feed {
	if !slices.ContainsFunc(feed.Exprs(), scalar.Has[*ir.Clock]) {
		return feed
	}
	d, t := demandOf(feed, partials), timing{&ir.Timed{}, newCells()}
	above := demand{keys: scalar.Map(d.keys, func(e ir.Expr) ir.Expr { return t.hoist(e, true) })}
	for _, condition := range d.where {
		if timeless(condition) {
			t.cells.where = append(t.cells.where, condition)
		} else {
			above.where = append(above.where, t.hoist(condition, true))
		}
	}
	for _, p := range d.partials {
		above.partials = append(above.partials, t.split(p))
	}
	stored, _ := t.cells.side.Gives()
	t.Keys = slices.DeleteFunc(ir.Columns(above.exprs()...), func(c *ir.Column) bool { return !slices.Contains(stored, c) })

	below := t.cells.feeds(feed.From)
	below[0].Expands = feed.Expands
	t.Cells = l.connect(t.cells.side, below, feed.From.Label()+"_by_time")
	t.Labelled = l.label(feed.From.Label() + "_now")
	l.add(t.Timed)
	l.view.Concurrent, l.view.Repeatable = false, false
	return above.feeds(t.Timed)[0]
}

// split keeps a partial in the cells as far as it does not depend on the time.
func (t timing) split(p partial) partial {
	stored := p.only(timeless)
	rest := p.only(scalar.Has[*ir.Clock])
	if len(rest.pieces()) > 0 && slices.ContainsFunc(p.pieces(), scalar.CanFail) {
		stored, rest = p.only(func(ir.Expr) bool { return false }), p
	}
	rest = rest.mapped(func(e ir.Expr) ir.Expr { return t.hoist(e, false) })
	rest.Of = t.cells.partial(stored)
	return rest
}

// hoist rewrites e to read the node's columns.
func (t timing) hoist(e ir.Expr, whole bool) ir.Expr {
	return ir.Rewrite(e, func(part ir.Expr) ir.Expr {
		if timeless(part) {
			return hoist(part, whole && part == e, t.cells.into)
		}
		if isReading(part) {
			return t.reading(part)
		}
		if op, ok := part.(*ir.Op); ok {
			return t.edge(op, whole && part == e)
		}
		return nil
	})
}

func (t timing) reading(e ir.Expr) ir.Expr {
	at := slices.IndexFunc(t.Readings, func(known ir.Item) bool { return ir.Equal(known.Expr, e) })
	if at < 0 {
		at, t.Readings = len(t.Readings), append(t.Readings, ir.Item{Column: &ir.Column{Name: "now", Result: e.Type()}, Expr: e})
	}
	return t.Readings[at].Column
}

var mirrored = map[string]string{"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "=", "<>": "<>"}

// edge returns the column for a comparison of a stored value with the time, or nil if op is not one.
func (t timing) edge(op *ir.Op, whole bool) ir.Expr {
	if !scalar.IsComparison(op) {
		return nil
	}
	key, operator, bound := op.Args[0], op.Operator.Name, op.Args[1]
	if isReading(key) {
		key, operator, bound = bound, mirrored[operator], key
	}
	ordered := key.Type().Narrow() || key.Type().Is("numeric", "float8", "interval")
	if !isReading(bound) || !neverNull(bound) || !timeless(key) || !ordered || (scalar.CanFail(key) && !whole) {
		return nil
	}
	edge := ir.Edge{Key: t.cells.key(key), Operator: operator, Bound: bound}
	at := slices.IndexFunc(t.Edges, func(known ir.Edge) bool {
		return known.Key == edge.Key && known.Operator == operator && ir.Equal(known.Bound, bound)
	})
	if at < 0 {
		edge.Column = &ir.Column{Name: edge.Key.Name + "_test", Result: ir.Boolean}
		at, t.Edges = len(t.Edges), append(t.Edges, edge)
	}
	return t.Edges[at].Column
}

// neverNull reports whether a reading is plain built-in arithmetic on the time.
func neverNull(e ir.Expr) bool {
	return !ir.Contains(e, func(part ir.Expr) bool {
		switch part := part.(type) {
		case *ir.Clock, *ir.Cast:
			return false
		case *ir.Const:
			return part.Null
		case *ir.Op:
			return !slices.Contains([]string{"+", "-", "*", "/"}, part.Operator.Name) || part.Operator.Schema != ir.CatalogSchema
		case *ir.Call:
			names := []string{"date_trunc", "extract", "date_part", "timezone", "date", "make_interval", "floor", "round"}
			return !slices.Contains(names, part.Func.Name) || part.Func.Schema != ir.CatalogSchema
		}
		return true
	})
}

// chooseClockTick sets how often workers advance the clock, where the view's file does
// not: each second if a tick touches only the cells that cross an edge, else each minute.
func (l *lowerer) chooseClockTick() {
	if l.view.ClockTick != "" {
		return
	}
	for _, n := range l.view.Nodes {
		timed, ok := n.(*ir.Timed)
		if !ok {
			continue
		}
		if slices.ContainsFunc(timed.Readings, func(r ir.Item) bool { return !r.Result.Is("date") }) {
			l.view.ClockTick = "1 minute"
			return
		}
		l.view.ClockTick = "1 second"
	}
}
