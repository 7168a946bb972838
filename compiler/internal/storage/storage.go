// Package storage decides which sides of a lowered view have a table, and which are looked up when they are needed.
//
// It decides from structure alone: keys, types and the indexes that the schema declares. A needless lookup costs at
// most a build, and only when the other side changes, while a needless table costs a copy of its source. So a side is
// stored only where it sums many rows, or where no index leads to them.
package storage

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/internal/lib/naming"
	"github.com/trellisc/trellisc/ir"
)

// maxSteps bounds how many lookups one is made of. A side that would need more is stored, which ends the chain.
const maxSteps = 20

type chooser struct {
	view   *ir.View
	facts  map[question]facts
	labels *naming.Set
	// lacking is the index for want of which the latest lookup could not be made.
	lacking *ir.Saving
}

func newChooser(view *ir.View) *chooser {
	return &chooser{view: view, facts: map[question]facts{}, labels: naming.NewSet(52)}
}

// Choose completes a view: it marks the sides that are looked up, and says how.
func Choose(view *ir.View) {
	c := newChooser(view)
	for _, n := range view.Nodes {
		for _, side := range ir.Sides(n) {
			for i, feed := range side.Feeds {
				side.Feeds[i].Fallible = slices.ContainsFunc(feed.Exprs(), scalar.CanFail)
			}
		}
	}
	if view.Concurrent && (view.ReadSourcesOff || c.isTwoTableSum()) {
		return
	}
	for _, n := range view.Nodes {
		c.node(n)
	}
	// A lookup reads without a lock what other pages could be changing.
	view.Concurrent = view.Concurrent && len(view.Lookups) == 0
}

// isTwoTableSum reports whether the view joins two tables and aggregates the join key away.
// That keeps P, M, J and T, so that its pages can run side by side and a truncate costs only the cells.
func (c *chooser) isTwoTableSum() bool {
	nodes := slices.DeleteFunc(slices.Clone(c.view.Nodes), func(n ir.Node) bool {
		side, bare := n.(*ir.Side)
		return bare && side.Source() != nil
	})
	if len(nodes) != 2 || slices.ContainsFunc(c.view.Sources, c.mustLookUp) {
		return false
	}
	p, joins := nodes[0].(*ir.Product)
	group, groups := nodes[1].(*ir.Group)
	if !joins || !groups || p.Semi || p.Anti || isKeyless(p) || len(group.Totals.Feeds) != 1 {
		return false
	}
	keys, _ := group.Totals.Gives()
	return !c.given(p, below(group.Totals, scalar.SetOf(keys...))).columns.HasAll(joinKey(p, p.A))
}

func (c *chooser) mustLookUp(source *ir.Source) bool {
	return source != nil && slices.Contains(c.view.LookUp, source.Table)
}

// mayRead reports whether pages may read a source. A partitioned one is stored, so that a leaf that leaves costs only its cells.
func (c *chooser) mayRead(source *ir.Source) bool {
	return !c.view.ReadSourcesOff && !slices.Contains(c.view.Store, source.Table) && (source.Leaf == nil || c.mustLookUp(source))
}

// overruled reports whether the view's file asks for the source under a side to be looked up.
func (c *chooser) overruled(side *ir.Side) bool {
	if own, handed := side.Feeds[0].From.(*ir.Side); handed && len(side.Feeds) == 1 {
		side = own
	}
	return c.mustLookUp(side.Source())
}

func (c *chooser) node(n ir.Node) {
	switch n := n.(type) {
	case *ir.Side:
		// Nothing reads a side that only hands its deltas on, unless a lookup passes through it.
		n.LookedUp = n.Source() == nil || c.mayRead(n.Source())
	case *ir.Product:
		c.product(n)
	case *ir.Group:
		c.group(n)
	case *ir.Window:
		c.partitions(n.Cells)
		n.Results.LookedUp = true
	case *ir.Top:
		c.top(n)
	case *ir.Timed:
		c.timed(n)
	case *ir.Recursion:
		c.recursion(n)
	case *ir.Extremes:
		n.Rows.LookedUp = true
		for i, end := range n.Ends {
			n.Ends[i].Lookup = c.keep(c.end(n, end))
		}
	}
}

// try looks a side up in some ways, if all can be made and are good enough. Otherwise it stays stored.
func (c *chooser) try(side *ir.Side, enough func(*ir.Lookup) bool, requests ...request) []*ir.Lookup {
	side.LookedUp, c.lacking = true, nil
	var lookups []*ir.Lookup
	for _, r := range requests {
		lookup := c.find(side, r)
		if lookup == nil || size(lookup) > maxSteps || (enough != nil && !enough(lookup)) {
			side.LookedUp = false
			if c.lacking != nil {
				c.lacking.Side = side
				c.view.Savings = append(c.view.Savings, *c.lacking)
			}
			return nil
		}
		lookups = append(lookups, lookup)
	}
	for i, lookup := range lookups {
		lookups[i] = c.keep(lookup)
	}
	return lookups
}

func (c *chooser) lookUp(side *ir.Side, enough func(*ir.Lookup) bool, r request) bool {
	if lookups := c.try(side, enough, r); lookups != nil {
		side.Lookup = lookups[0]
	}
	return side.LookedUp
}

// partitions looks up a side that is read a whole partition at a time anyway.
func (c *chooser) partitions(side *ir.Side) bool {
	return !hasLooseKey(side) && c.lookUp(side, c.determines(side, side.Partition), alike(side.Partition))
}

// determines returns the test that a lookup's keys leave these columns no other value, so that it reads no more than it must.
func (c *chooser) determines(side *ir.Side, columns []*ir.Column) func(*ir.Lookup) bool {
	return func(lookup *ir.Lookup) bool {
		return c.given(side, scalar.SetOf(keysOf(lookup.By)...)).columns.HasAll(columns)
	}
}

// hasLooseKey reports whether a cell keeps one of several equal spellings of a key. Computed again, it could keep another.
func hasLooseKey(side *ir.Side) bool {
	return slices.ContainsFunc(side.Keys, func(key ir.Key) bool { return key.Indexed && !key.Result.EqualMeansIdentical() })
}

func (c *chooser) group(n *ir.Group) {
	readWhole := false
	for _, pool := range n.Pools {
		if len(pool.Collected) > 0 {
			readWhole = c.partitions(pool.Cells) || readWhole
		}
	}
	for _, pool := range n.Pools {
		if len(pool.Collected) == 0 && (readWhole || c.repeats(pool.Cells, pool.Cells.Partition)) {
			c.partitions(pool.Cells)
		}
	}
	keys, _ := n.Totals.Gives()
	if n.Results != nil {
		keys = n.Totals.Partition
		n.Results.LookedUp = isCertain(n)
	}
	if len(keys) > 0 && !hasLooseKey(n.Totals) && (readWhole || c.repeats(n.Totals, keys)) {
		c.lookUp(n.Totals, c.determines(n.Totals, keys), alike(keys))
	}
}

// repeats reports whether a side only repeats what feeds it: at most one row below has any one value of these keys.
func (c *chooser) repeats(side *ir.Side, keys []*ir.Column) bool {
	feed := side.Feeds[0]
	return len(side.Feeds) == 1 && len(feed.Expands) == 0 && c.given(feed.From, below(side, scalar.SetOf(keys...))).single
}

// isCertain reports whether evaluating a group again is sure to give the very row that it gave before.
func isCertain(n *ir.Group) bool {
	// Where cells are kept by spelling, a loose key is only the copy of an exact one.
	if len(n.Spelled) == 0 && hasLooseKey(n.Totals) {
		return false
	}
	for _, pool := range n.Pools {
		if hasLooseKey(pool.Cells) {
			return false
		}
		for _, collected := range pool.Collected {
			// These take their values in an order that cannot be given a tie-breaker.
			picks := collected.Call.Distinct || collected.Call.WithinGroup
			if picks && slices.ContainsFunc(pool.Cells.Keys, func(key ir.Key) bool { return !key.Result.EqualMeansIdentical() }) {
				return false
			}
		}
	}
	return true
}

func (c *chooser) top(n *ir.Top) {
	// The first rows of a whole view are few, and stored they can be found by any column.
	n.Results.LookedUp = len(n.Cells.Partition) > 0
	first := alike(n.Cells.Partition)
	first.prefix, first.withTies = true, true
	first.first = slices.DeleteFunc(slices.Clone(n.Cells.Sort), func(order ir.Order) bool {
		return slices.Contains(n.Cells.Partition, order.Expr.(*ir.Column))
	})
	if n.Limit != nil && len(first.first) > 0 && n.Cells.Source() != nil && c.canCut(n.Cells, first) {
		c.lookUp(n.Cells, nil, first)
	} else if len(n.Cells.Partition) > 0 {
		c.partitions(n.Cells)
	}
}

func (c *chooser) timed(n *ir.Timed) {
	if len(n.Readings) > 0 {
		if lookups := c.try(n.Cells, nil, request{}); lookups != nil {
			n.Cells.Lookup = lookups[0]
		}
		return
	}
	var requests []request
	for _, edge := range n.Edges {
		requests = append(requests, between(edge.Key, edge.Bound.Type()))
	}
	for i, lookup := range c.try(n.Cells, nil, requests...) {
		n.Edges[i].Lookup = lookup
	}
}

// FindsEnds reports whether the next value for each of a node's ends can be found by an index of its source.
func FindsEnds(view *ir.View, n *ir.Extremes) bool {
	c := newChooser(view)
	return !c.repeats(n.Rows, n.Rows.Partition) && !slices.ContainsFunc(n.Ends, func(end ir.End) bool { return c.end(n, end) == nil })
}

func (c *chooser) end(n *ir.Extremes, end ir.End) *ir.Lookup {
	r := alike(n.Rows.Partition)
	r.prefix, r.withTies = true, !end.Key.Result.EqualMeansIdentical()
	r.first = []ir.Order{{Expr: end.Key, Descending: end.Greatest, NullsFirst: end.Greatest}}
	if !c.canCut(n.Rows, r) {
		return nil
	}
	lookup := c.inSource(n.Rows, r)
	if lookup != nil {
		lookup.Where = append(lookup.Where, scalar.Present(keyExpr(n.Rows, n.Rows.Feeds[0], end.Key)))
	}
	return lookup
}
