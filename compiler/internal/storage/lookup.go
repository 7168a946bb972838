package storage

import (
	"slices"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/internal/lib/naming"
	"github.com/trellisc/trellisc/ir"
)

// request asks for a lookup. It is answered by one that uses as many of the keys as it can, and at least one if there are any.
type request struct {
	by    []ir.LookupKey
	match ir.Match
	// prefix, first and withTies are as in ir.Lookup.
	prefix, withTies bool
	first            []ir.Order
}

func equal(columns []*ir.Column) request {
	var r request
	for _, column := range columns {
		r.by = append(r.by, ir.LookupKey{Column: column, Sought: column.Result.Bare()})
	}
	return r
}

func alike(columns []*ir.Column) request {
	r := equal(columns)
	r.match = ir.MatchAlike
	return r
}

// between asks for the cells whose key lies between two values of a type. An integer is sought by whole bounds.
func between(key *ir.Column, bound ir.Type) request {
	if scalar.IsInteger(key.Result) && !scalar.IsInteger(bound) {
		bound = ir.Bigint
	}
	return request{by: []ir.LookupKey{{Column: key, Sought: bound.Bare()}}, match: ir.MatchBetween}
}

func keysOf(by []ir.LookupKey) []*ir.Column {
	columns := make([]*ir.Column, len(by))
	for i, key := range by {
		columns[i] = key.Column
	}
	return columns
}

// isPassable reports whether values of t can be passed in an array and compared by built-in operators.
func isPassable(t ir.Type) bool {
	base := t.Base()
	return t.Sortable && !t.Nondeterministic && (base.Kind == ir.EnumType || (base.Kind == ir.BaseType && base.Name.Schema == ir.CatalogSchema))
}

// through returns r for the node below, where rename gives each key's column there, or nil to leave it out.
// It also returns which of r's keys each of the new ones is.
func (r request) through(rename func(*ir.Column) *ir.Column) (request, map[*ir.Column]ir.LookupKey) {
	lower, origin := request{match: r.match}, map[*ir.Column]ir.LookupKey{}
	for _, key := range r.by {
		column := rename(key.Column)
		if _, repeated := origin[column]; column != nil && !repeated && isPassable(key.Sought) && isPassable(key.Result) {
			lower.by, origin[column] = append(lower.by, ir.LookupKey{Column: column, Sought: key.Sought}), key
		}
	}
	return lower, origin
}

// via returns the lookup of n that is made of one lookup of a node below.
func (c *chooser) via(n, lower ir.Node, r request, rename func(*ir.Column) *ir.Column) *ir.Lookup {
	asked, origin := r.through(rename)
	if len(asked.by) == 0 && len(r.by) > 0 {
		return nil
	}
	step := c.find(lower, asked)
	if step == nil {
		return nil
	}
	lookup := &ir.Lookup{Of: n, Match: r.match, Steps: []*ir.Lookup{step}}
	for _, key := range step.By {
		lookup.By = append(lookup.By, origin[key.Column])
	}
	return lookup
}

// among returns the renaming that keeps the keys of a side.
func among(side *ir.Side) func(*ir.Column) *ir.Column {
	keys, _ := side.Gives()
	return func(column *ir.Column) *ir.Column {
		if slices.Contains(keys, column) {
			return column
		}
		return nil
	}
}

// find returns a lookup of what a node has given, or nil if that would take a scan.
func (c *chooser) find(n ir.Node, r request) *ir.Lookup {
	switch n := n.(type) {
	case *ir.Side:
		return c.inSide(n, r)
	case *ir.Constant:
		return &ir.Lookup{Of: n, By: r.by, Match: r.match}
	case *ir.Product:
		return c.inProduct(n, r)
	case *ir.Timed:
		return c.via(n, n.Cells, r, among(n.Cells))
	case *ir.Group:
		if n.Results == nil {
			return c.via(n, n.Totals, r, among(n.Totals))
		}
	}
	results := ir.Results(n)
	if results == nil {
		return nil
	}
	if !results.LookedUp {
		return inTable(results, r)
	}
	return c.inPartitions(n, r)
}

func (c *chooser) inSide(side *ir.Side, r request) *ir.Lookup {
	if !side.LookedUp {
		return inTable(side, r)
	}
	if side.Source() != nil {
		return c.inSource(side, r)
	}
	var lookup *ir.Lookup
	for _, feed := range side.Feeds {
		own := c.via(side, feed.From, r, func(column *ir.Column) *ir.Column { return plainKey(side, feed, column) })
		if own == nil || (lookup != nil && !slices.Equal(keysOf(own.By), keysOf(lookup.By))) {
			return nil
		}
		if lookup != nil {
			own.Steps = append(lookup.Steps, own.Steps...)
		}
		lookup = own
	}
	return lookup
}

func keyExpr(side *ir.Side, feed ir.Feed, column *ir.Column) ir.Expr {
	return feed.Keys[slices.IndexFunc(side.Keys, func(key ir.Key) bool { return key.Column == column })]
}

// plainKey returns the column of a feed's node that a key of its side is, or nil.
func plainKey(side *ir.Side, feed ir.Feed, column *ir.Column) *ir.Column {
	plain := ir.Plain(keyExpr(side, feed, column))
	if given, _ := feed.From.Gives(); !slices.Contains(given, plain) {
		return nil
	}
	return plain
}

// inTable returns a lookup of stored cells. Only a hash index has room for any value, and it finds no NULL.
func inTable(side *ir.Side, r request) *ir.Lookup {
	lookup := &ir.Lookup{Of: side, By: r.by, Match: r.match}
	if len(r.by) == 0 || ownIndexServes(lookup) {
		return lookup
	}
	lookup.By = slices.DeleteFunc(slices.Clone(r.by), func(key ir.LookupKey) bool { return !key.Result.Short() })
	if len(lookup.By) == 0 && r.match == ir.MatchEqual && r.by[0].Result.Hashable {
		lookup.By = r.by[:1]
	}
	if len(lookup.By) == 0 && r.match == ir.MatchBetween && r.by[0].Result.Is("numeric") {
		lookup.By = r.by
	}
	if len(lookup.By) == 0 {
		return nil
	}
	return lookup
}

// ownIndexServes reports whether the unique index of a stored side leads with what a lookup seeks.
func ownIndexServes(lookup *ir.Lookup) bool {
	side, by := lookup.Of.(*ir.Side), scalar.SetOf(keysOf(lookup.By)...)
	if side.Partitioned {
		return lookup.Match != ir.MatchBetween && len(side.Partition) > 0 && by.HasAll(side.Partition)
	}
	first := slices.IndexFunc(side.Keys, func(key ir.Key) bool { return key.Indexed })
	return first >= 0 && by[side.Keys[first].Column] && (len(by) == 1 || !side.Keys[first].Result.Few())
}

// inProduct starts from the side that has the keys, and prefers A, which holds the facts.
func (c *chooser) inProduct(p *ir.Product, r request) *ir.Lookup {
	var best *ir.Lookup
	for _, side := range ir.Sides(p) {
		padding, rest := p.NoA, other(p, side)
		if side == p.B {
			padding = p.NoB
		}
		unmatchedFound := padding != nil && (r.match == ir.MatchAlike || len(r.by) == 0)
		if unmatchedFound || (side == p.B && (p.Semi || p.Anti)) || !canMeet(p, rest) {
			continue
		}
		lookup := c.via(p, side, r, func(column *ir.Column) *ir.Column {
			if padding[column] != nil {
				return nil // an unmatched row has a value there too
			}
			return among(side)(column)
		})
		if lookup != nil && (best == nil || (!c.given(p, scalar.SetOf(keysOf(best.By)...)).single && len(lookup.By) > len(best.By))) {
			best = lookup
		}
	}
	return best
}

// canMeet reports whether the cells of one side of a product can be found for those of the other.
func canMeet(p *ir.Product, side *ir.Side) bool {
	return !side.LookedUp || p.Band == nil || p.Band.Side != side
}

// inPartitions returns the lookup of a node that evaluates the partitions again. It reads its sides as its own pages do.
func (c *chooser) inPartitions(n ir.Node, r request) *ir.Lookup {
	first := ir.Sides(n)[0]
	needed := scalar.Set{}
	for _, side := range ir.Sides(n) {
		for i, column := range side.Partition {
			if !side.LookedUp || slices.Contains(keysOf(side.Lookup.By), column) {
				needed[first.Partition[i]] = true
			}
		}
	}
	lookup := &ir.Lookup{Of: n, Match: r.match}
	for _, key := range r.by {
		if needed[key.Column] && isPassable(key.Sought) && key.Sought.String() == key.Result.Bare().String() {
			lookup.By = append(lookup.By, key)
		}
	}
	if r.match == ir.MatchBetween || len(lookup.By) < len(needed) || (len(lookup.By) == 0 && len(r.by) > 0) {
		return nil
	}
	return lookup
}

// size counts the lookups that one is made of, with those by which its products meet their other side.
func size(lookup *ir.Lookup) int {
	if lookup == nil {
		return 0
	}
	total := 1
	for _, step := range lookup.Steps {
		total += size(step)
		if p, joins := lookup.Of.(*ir.Product); joins {
			total += size(other(p, step.Of.(*ir.Side)).Lookup)
		}
	}
	return total
}

// keep enters a lookup and its steps in the view, and returns it, or the same one if that is there.
func (c *chooser) keep(lookup *ir.Lookup) *ir.Lookup {
	if lookup == nil {
		return nil
	}
	for i, step := range lookup.Steps {
		lookup.Steps[i] = c.keep(step)
	}
	if at := slices.IndexFunc(c.view.Lookups, func(known *ir.Lookup) bool { return isSame(known, lookup) }); at >= 0 {
		return c.view.Lookups[at]
	}
	by := keysOf(lookup.By)
	if side, isSide := lookup.Of.(*ir.Side); isSide && !side.LookedUp && len(by) > 0 && !ownIndexServes(lookup) &&
		!slices.ContainsFunc(side.Sought, func(known []*ir.Column) bool { return slices.Equal(known, by) }) {
		side.Sought = append(side.Sought, by)
	}
	lookup.Name = c.labels.Take(naming.Slug(describe(lookup), "cells"))
	c.view.Lookups = append(c.view.Lookups, lookup)
	return lookup
}

func isSame(a, b *ir.Lookup) bool {
	sameKey := func(a, b ir.LookupKey) bool { return a.Column == b.Column && a.Sought.String() == b.Sought.String() }
	return a.Of == b.Of && a.Match == b.Match && a.Prefix == b.Prefix && slices.EqualFunc(a.By, b.By, sameKey) &&
		slices.EqualFunc(a.First, b.First, ir.Order.Equal) && slices.Equal(a.Steps, b.Steps)
}

// describe returns the words that a lookup is named by.
func describe(lookup *ir.Lookup) string {
	words := []string{lookup.Of.Label()}
	if lookup.Prefix {
		words = []string{"first", lookup.Of.Label()}
	}
	if len(lookup.By) > 0 && !strings.HasSuffix(lookup.Of.Label(), "_by_"+lookup.By[0].Name) {
		words = append(words, "by", lookup.By[0].Name)
	}
	return strings.Join(words, "_")
}
