package lower

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/compiler/internal/storage"
	"github.com/trellisc/trellisc/ir"
)

// MIN and MAX ask for their argument as an end: a key of which only the least or greatest value matters.
// Joins hand that request down, and a source answers it with one cell where it would keep one per value.

// place returns the position of a key, and adds it if it is not there. An end shares a position with no other use.
func (d *demand) place(e ir.Expr, isEnd, greatest bool) int {
	for at, known := range d.keys {
		if direction, marked := d.ends[at]; marked == isEnd && (!isEnd || direction == greatest) && ir.Equal(known, e) {
			return at
		}
	}
	if isEnd {
		d.ends[len(d.keys)] = greatest
	}
	d.keys = append(d.keys, e)
	return len(d.keys) - 1
}

// end returns a new column for one end of e.
func (c *cells) end(e ir.Expr, greatest bool) *ir.Column {
	if c.ends == nil {
		c.ends = map[int]bool{}
	}
	c.ends[len(c.keys)] = greatest
	return c.addKey(columnFor(e), e, e.Type().Narrow() && len(c.keys) < maxIndexed)
}

// withoutRepeatedEnds drops each end that no source has answered and that another key holds too.
func (c *cells) withoutRepeatedEnds(feeds []ir.Feed, same scalar.Bindings) []ir.Feed {
	for at := len(c.keys) - 1; at >= 0; at-- {
		if _, isEnd := c.ends[at]; !isEnd {
			continue
		}
		for other, key := range c.side.Keys[:at] {
			differs := func(feed ir.Feed) bool { return !ir.Equal(feed.Keys[at], feed.Keys[other]) }
			if _, isEnd := c.ends[other]; !isEnd || slices.ContainsFunc(feeds, differs) {
				continue
			}
			same[c.side.Keys[at].Column] = key.Column
			c.keys, c.side.Keys = slices.Delete(slices.Clone(c.keys), at, at+1), slices.Delete(c.side.Keys, at, at+1)
			for i := range feeds {
				feeds[i].Keys = slices.Delete(slices.Clone(feeds[i].Keys), at, at+1)
			}
			break
		}
	}
	return feeds
}

// takesEnds reports whether the group asks for ends. One that reads all its rows for another aggregate gains nothing by it.
func (g *grouping) takesEnds() bool {
	return len(g.pools) > 0 && !slices.ContainsFunc(g.pools, func(p *pool) bool { return p.ends == nil })
}

func isOneTable(r plan.Rel) bool {
	switch r := r.(type) {
	case *plan.Filter:
		return isOneTable(r.Input)
	case *plan.Project:
		return isOneTable(r.Input)
	}
	_, isScan := r.(*plan.Scan)
	return isScan
}

// mergeEnds lets MIN and MAX of one value share a pool, where they are fed the same.
func (g *grouping) mergeEnds() {
	sameFeed := func(a, b ir.Feed) bool {
		return a.From == b.From && slices.EqualFunc(a.Keys, b.Keys, ir.Equal) && slices.EqualFunc(a.Where, b.Where, ir.Equal)
	}
	for _, p := range slices.Clone(g.pools) {
		at := slices.IndexFunc(g.pools, func(other *pool) bool {
			return p.Least != nil && other.Greatest != nil && other.Least == nil && slices.EqualFunc(p.feeds, other.feeds, sameFeed)
		})
		if at >= 0 {
			p.Greatest = g.pools[at].Greatest
			g.pools = slices.Delete(g.pools, at, at+1)
		}
	}
}

// extremes answers a demand with ends from a node that keeps just those. It returns nil if the source has no index to find the next by.
func (l *lowerer) extremes(source *ir.Source, d demand) []ir.Feed {
	if len(d.ends) == 0 || slices.ContainsFunc(d.exprs(), scalar.Has[*ir.Clock]) {
		return nil
	}
	n, c, above := &ir.Extremes{}, newCells(), demand{keys: slices.Clone(d.keys)}
	c.where = d.where
	for i, e := range d.keys {
		if _, isEnd := d.ends[i]; !isEnd && scalar.Has[*ir.Column](e) {
			above.keys[i] = c.key(e)
		}
	}
	c.side.Partition, _ = c.side.Gives()
	for i, e := range d.keys {
		if greatest, isEnd := d.ends[i]; isEnd {
			end := ir.End{Key: c.end(e, greatest), Greatest: greatest}
			above.keys[i], n.Ends = end.Key, append(n.Ends, end)
		}
	}
	for _, p := range d.partials {
		above.partials = append(above.partials, partial{Partial: ir.Partial{Of: c.partial(p)}})
	}
	c.side.Feeds, n.Rows = c.feeds(source), c.side
	if !storage.FindsEnds(l.view, n) {
		return nil
	}
	l.complete(c.side, source.Label()+"_rows")
	n.Results = &ir.Side{Keys: c.side.Keys, Partials: c.side.Partials, Partition: c.side.Partition}
	n.Results.Partitioned = slices.ContainsFunc(c.side.Keys[:len(c.side.Partition)], func(key ir.Key) bool { return !key.Indexed })
	n.Labelled = l.complete(n.Results, source.Label()+"_ends").Labelled
	l.add(n)
	return above.feeds(n)
}
