package lower

import (
	"slices"
	"strconv"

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
	key, operator, bound := solved(op)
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

// solved returns the parts of a comparison. It turns now() - x < '1 day', in which every row's
// difference changes all the time, into x > now() - '24 hours', in which only the bound does.
func solved(op *ir.Op) (left ir.Expr, operator string, right ir.Expr) {
	left, operator, right = op.Args[0], op.Operator.Name, op.Args[1]
	if _, constant := left.(*ir.Const); constant {
		left, operator, right = right, mirrored[operator], left
	}
	difference, isOp := left.(*ir.Op)
	if _, constant := right.(*ir.Const); !constant || !isOp || difference.Operator != ir.Builtin("-") || len(difference.Args) != 2 {
		return left, operator, right
	}
	a, b, length := difference.Args[0], difference.Args[1], right
	switch {
	case a.Type().Is("date") && b.Type().Is("date") && right.Type().Is("int4"):
	case a.Type().Is("timestamp", "timestamptz") && b.Type().Is("timestamp", "timestamptz") && right.Type().Is("interval"):
		length = inHours(right)
	default:
		return left, operator, right
	}
	// The casts are spelled out, as the operands no longer stand beside each other.
	a, b = scalar.Cast(ir.Written(a), a.Type().Bare()), scalar.Cast(ir.Written(b), b.Type().Bare())
	if isReading(a) {
		return b, mirrored[operator], scalar.Operator("-", a.Type().Bare(), a, length)
	}
	return a, operator, scalar.Operator("+", b.Type().Bare(), b, length)
}

// inHours returns an equal interval that has no days or months, so that adding it ignores the calendar as comparing it does.
func inHours(length ir.Expr) ir.Expr {
	field := func(name string, hours int) ir.Expr {
		count := scalar.Builtin("date_part", ir.Double, scalar.Literal(name, ir.Text), length)
		return scalar.Operator("*", ir.Interval, count, scalar.Literal(strconv.Itoa(hours)+" hours", ir.Interval))
	}
	sum := scalar.Operator("-", ir.Interval, length, scalar.Builtin("date_trunc", ir.Interval, scalar.Literal("day", ir.Text), length))
	for _, part := range []ir.Expr{field("day", 24), field("month", 30*24), field("year", 360*24)} {
		sum = scalar.Operator("+", ir.Interval, sum, part)
	}
	return sum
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
