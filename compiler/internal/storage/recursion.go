package storage

import (
	"slices"

	"github.com/trellisc/trellisc/ir"
)

// recursion stores a recursion's rows, and treats the sides that its step joins as a product would.
func (c *chooser) recursion(n *ir.Recursion) {
	// Only the deltas of the seed are ever read.
	c.node(n.Seed)
	for i := range n.Hops {
		hop := &n.Hops[i]
		if hop.Cells == nil {
			continue
		}
		keys, _ := hop.Cells.Gives()
		key, rest := keys[:len(hop.Key)], keys[len(hop.Key):]
		sumsMany := !c.repeats(hop.Cells, key) && !slices.ContainsFunc(rest, func(column *ir.Column) bool { return !column.Result.Few() })
		if len(key) > 0 && (c.overruled(hop.Cells) || !sumsMany) && c.lookUp(hop.Cells, nil, equal(key)) {
			hop.Forward = hop.Cells.Lookup
		} else {
			hop.Forward = c.stored(hop.Cells, equal(key))
		}
		var back request
		for j, e := range hop.Key {
			if column := ir.Plain(e); !slices.Contains(keysOf(back.by), column) {
				back.by = append(back.by, ir.LookupKey{Column: column, Sought: key[j].Result.Bare()})
			}
		}
		hop.Back = c.stored(n.Results, back)
	}
}

// stored returns a lookup of a table by as many of the keys as it can use, or of all its cells.
func (c *chooser) stored(side *ir.Side, r request) *ir.Lookup {
	r.by = slices.DeleteFunc(r.by, func(key ir.LookupKey) bool {
		kind := key.Sought.Base().Kind
		return kind == ir.ArrayType || kind == ir.CompositeType // unnest would take these apart
	})
	if lookup := inTable(side, r); lookup != nil {
		return c.keep(lookup)
	}
	return c.keep(inTable(side, request{}))
}
