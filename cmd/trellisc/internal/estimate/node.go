package estimate

import (
	"maps"
	"slices"
	"strconv"

	"github.com/trellisc/trellisc/ir"
)

// node returns the rows that a node gives.
func (e *estimator) node(n ir.Node) relation {
	if known, done := e.relations[n]; done {
		return known
	}
	if side, isSide := n.(*ir.Side); isSide {
		return e.side(side)
	}
	// A node that is fed by itself finds this.
	rows := relation{rows: 1, values: map[*ir.Column]value{}}
	e.relations[n] = rows
	switch n := n.(type) {
	case *ir.Constant:
		rows.rows = max(1, float64(len(n.Rows)))
	case *ir.Product:
		rows = e.product(n)
	case *ir.Group:
		rows = e.group(n)
	case *ir.Window:
		rows = e.window(n)
	case *ir.Top:
		rows = e.top(n)
	case *ir.Extremes:
		rows = e.extremes(n)
	case *ir.Timed:
		rows = e.timed(n)
	case *ir.Recursion:
		rows = e.recursion(n)
	}
	e.relations[n] = rows
	if results := ir.Results(n); results != nil {
		e.relations[results] = rows
	}
	return rows
}

// product takes the join keys of the side with fewer to be among those of the other, as the planner does.
func (e *estimator) product(p *ir.Product) relation {
	a, b := e.side(p.A), e.side(p.B)
	keysA, keysB := a.of(keys(p.A)[:p.On]), b.of(keys(p.B)[:p.On])
	for i := range p.On {
		keysA[i].follows = append(keysA[i].follows, []*lineage{keysB[i].lineage})
		keysB[i].follows = append(keysB[i].follows, []*lineage{keysA[i].lineage})
	}
	distinctA, distinctB := combinations(keysA, a.rows), combinations(keysB, b.rows)
	matchedA, matchedB := min(1, distinctB/distinctA), min(1, distinctA/distinctB)
	rows := relation{rows: a.rows * b.rows / max(distinctA, distinctB), values: map[*ir.Column]value{}}
	maps.Copy(rows.values, a.values)
	maps.Copy(rows.values, b.values)
	for _, condition := range p.Residual {
		rows.rows *= rows.guess(condition)
	}
	if p.Semi || p.Anti {
		// Statistics cannot tell whether a few keys lack a match or none does.
		share := min(matchedA, rows.rows/a.rows)
		if p.Anti {
			share = max(1-share, unknownSelectivity)
		}
		rows = a.thinned(share)
		rows.reach = addReach(scaled(a.reach, 1, rows.rows), scaled(b.reach, max(1, rows.rows/b.rows), rows.rows))
		return rows
	}
	if p.NoB != nil {
		rows.rows, matchedA = max(rows.rows+a.rows*(1-matchedA), a.rows), 1
	}
	if p.NoA != nil {
		rows.rows, matchedB = max(rows.rows+b.rows*(1-matchedB), b.rows), 1
	}
	rows.rows = max(1, rows.rows)
	maps.Copy(rows.values, a.thinned(matchedA).values)
	maps.Copy(rows.values, b.thinned(matchedB).values)
	for _, item := range p.Computed {
		rows.values[item.Column] = e.value(rows, item.Expr)
	}
	// A bound that moves reaches only the cells between its old and its new place.
	meets := func(cells relation) float64 {
		if p.Band != nil && p.Band.Cancels {
			return 1
		}
		return max(1, rows.rows/cells.rows)
	}
	rows.reach = addReach(scaled(a.reach, meets(a), rows.rows), scaled(b.reach, meets(b), rows.rows))
	return rows
}

func (e *estimator) group(g *ir.Group) relation {
	totals := e.side(g.Totals)
	rows := relation{totals.rows, maps.Clone(totals.values), totals.reach}
	by := totals.of(keys(g.Totals))
	for _, item := range g.Finished {
		rows.values[item.Column] = unknown(item.Result, rows.rows, by...)
	}
	for _, pool := range g.Pools {
		cells := e.side(pool.Cells)
		for _, end := range []*ir.Column{pool.Least, pool.Greatest} {
			if end != nil {
				rows.values[end] = unknown(end.Result, rows.rows, by...)
			}
		}
		for _, collected := range pool.Collected {
			v := unknown(collected.Result, rows.rows, by...)
			if _, fixed := fixedWidth(collected.Result); !fixed && !collected.Result.Is("numeric") {
				v.width = compressed(max(1, cells.rows/rows.rows) * widthOf(e.evaluate(cells, collected.Call.Args)))
			}
			rows.values[collected.Column] = v
		}
		if len(pool.Collected) > 0 {
			addReach(e.read, scaled(cells.reach, cells.rows/rows.rows, cells.rows))
		}
	}
	return rows
}

// window expects a change to move half of its partition.
func (e *estimator) window(w *ir.Window) relation {
	cells := e.side(w.Cells)
	size := cells.rows / combinations(cells.of(w.Cells.Partition), cells.rows)
	rows := relation{cells.rows, maps.Clone(cells.values), scaled(cells.reach, max(1, size/2), cells.rows)}
	for _, call := range w.Calls {
		rows.values[call.Column] = unknown(call.Result, rows.rows, cells.of(keys(w.Cells))...)
	}
	addReach(e.read, scaled(cells.reach, size, cells.rows))
	return rows
}

func (e *estimator) top(t *ir.Top) relation {
	cells := e.side(t.Cells)
	partitions, limit := combinations(cells.of(t.Cells.Partition), cells.rows), cells.rows
	if t.Limit != nil {
		limit = unknownDistinct
		ir.Contains(t.Limit, func(part ir.Expr) bool {
			if constant, ok := part.(*ir.Const); ok {
				if number, err := strconv.ParseFloat(constant.Value, 64); err == nil {
					limit = number
				}
			}
			return false
		})
	}
	rows := cells.thinned(partitions * limit / cells.rows)
	for _, column := range t.Cells.Partition {
		rows.values[column] = cells.value(column)
	}
	rows.reach = scaled(cells.reach, 1, rows.rows)
	addReach(e.read, scaled(cells.reach, rows.rows/partitions, rows.rows))
	return rows
}

// extremes gives a row for each partition, which decides its ends.
func (e *estimator) extremes(n *ir.Extremes) relation {
	cells := e.side(n.Rows)
	by := slices.DeleteFunc(keys(n.Rows), func(key *ir.Column) bool {
		return slices.ContainsFunc(n.Ends, func(end ir.End) bool { return end.Key == key })
	})
	rows := relation{combinations(cells.of(by), cells.rows), maps.Clone(cells.values), nil}
	for _, end := range n.Ends {
		rows.values[end.Key] = value{unknown(end.Key.Result, 1, cells.of(by)...).lineage, min(rows.rows, cells.value(end.Key).distinct), cells.value(end.Key).width}
	}
	rows.reach = scaled(cells.reach, 1, rows.rows)
	return rows
}

// timed makes each edge the comparison that it stands for, so that the server can say how many rows pass it.
func (e *estimator) timed(t *ir.Timed) relation {
	cells := e.side(t.Cells)
	rows := relation{cells.rows, maps.Clone(cells.values), cells.reach}
	for _, edge := range t.Edges {
		rows.values[edge.Column] = e.value(cells, &ir.Op{
			Operands: ir.Operands{Args: []ir.Expr{edge.Key, edge.Bound}, Result: ir.Boolean}, Operator: ir.Builtin(edge.Operator),
		})
	}
	for _, reading := range t.Readings {
		rows.values[reading.Column] = unknown(reading.Result, 1)
	}
	return rows
}

// typicalLevels is how deep a recursion is taken to go, of which statistics say nothing.
const typicalLevels = 5

// recursion expects a few seeds to reach each cell that the step joins once, and many seeds to reach one cell per level each.
func (e *estimator) recursion(r *ir.Recursion) relation {
	seed := e.side(r.Seed)
	rows := relation{rows: seed.rows * typicalLevels, values: map[*ir.Column]value{}}
	for _, hop := range r.Joins() {
		rows.rows = max(rows.rows, e.side(hop.Cells).rows)
	}
	for i, key := range r.Results.Keys {
		first := seed.value(r.Seed.Keys[i].Column)
		if rows.values[key.Column] = first; r.Next[i] != ir.Expr(key.Column) {
			rows.values[key.Column] = unknown(key.Result, rows.rows)
		}
	}
	rows.reach = scaled(seed.reach, rows.rows/seed.rows, rows.rows)
	for _, hop := range r.Joins() {
		cells := e.side(hop.Cells)
		rows.reach = addReach(rows.reach, scaled(cells.reach, typicalLevels*rows.rows/cells.rows, rows.rows))
	}
	return rows
}

func keys(s *ir.Side) []*ir.Column {
	columns, _ := s.Gives()
	return columns
}
