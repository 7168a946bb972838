package storage

import (
	"maps"
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// facts is what follows for a node's rows when some of its keys have one value. Only costs rest on
// them, so a key that the schema declares and the server lacks makes a view slower and never wrong.
type facts struct {
	// columns have one value too. For a product they include the keys of its sides.
	columns scalar.Set
	// single is set when one stored cell or source row is all that there is to read.
	single bool
}

type question struct {
	node  ir.Node
	given string // a byte for each of its keys
}

// given returns the facts of a node, for one value of those of its keys that are in known.
func (c *chooser) given(n ir.Node, known scalar.Set) facts {
	keys, _ := n.Gives()
	asked, flags := scalar.Set{}, make([]byte, len(keys))
	for i, key := range keys {
		if known[key] {
			asked[key], flags[i] = true, 1
		}
	}
	// A side's facts change when it is chosen to be looked up, and those of other nodes are asked only after that.
	if side, isSide := n.(*ir.Side); isSide {
		return c.ofSide(side, asked)
	}
	q := question{n, string(flags)}
	if _, answered := c.facts[q]; !answered {
		c.facts[q] = c.derive(n, asked)
	}
	return facts{maps.Clone(c.facts[q].columns), c.facts[q].single}
}

func (c *chooser) derive(n ir.Node, known scalar.Set) facts {
	keys, _ := n.Gives()
	all := facts{scalar.SetOf(keys...), true}
	switch n := n.(type) {
	case *ir.Source:
		if slices.ContainsFunc(n.Unique, func(key []string) bool { return hasNames(known, key) }) {
			return all
		}
	case *ir.Constant:
		if len(n.Rows) <= 1 {
			return all
		}
	case *ir.Product:
		return c.ofProduct(n, known)
	case *ir.Group:
		f := c.given(n.Totals, known)
		if totals, _ := n.Totals.Gives(); f.columns.HasAll(totals) {
			return all
		}
		return facts{columns: f.columns}
	case *ir.Extremes:
		f := c.given(n.Rows, known)
		if f.columns.HasAll(n.Rows.Partition) {
			return all
		}
		return facts{columns: f.columns}
	case *ir.Top:
		f := c.given(n.Cells, known)
		if limit, fixed := scalar.IntValue(n.Limit); fixed && limit <= 1 && !n.WithTies && f.columns.HasAll(n.Cells.Partition) {
			return all
		}
		return facts{columns: f.columns}
	case *ir.Recursion:
		return c.given(n.Results, known)
	case *ir.Window:
		return facts{columns: c.given(n.Cells, known).columns}
	case *ir.Timed:
		if f := c.given(n.Cells, known); !f.single {
			return f
		}
		return all
	}
	return facts{columns: known}
}

func hasNames(columns scalar.Set, names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool {
		for column := range columns {
			if column.Name == name {
				return false
			}
		}
		return true
	})
}

// below returns the columns of a side's one feeder that these of its keys are.
func below(side *ir.Side, known scalar.Set) scalar.Set {
	columns := scalar.Set{}
	for i, key := range side.Keys {
		if column := ir.Plain(side.Feeds[0].Keys[i]); column != nil && known[key.Column] {
			columns[column] = true
		}
	}
	return columns
}

func (c *chooser) ofSide(side *ir.Side, known scalar.Set) facts {
	var under facts
	if len(side.Feeds) == 1 && len(side.Feeds[0].Expands) == 0 {
		under = c.given(side.Feeds[0].From, below(side, known))
		for i, key := range side.Keys {
			known[key.Column] = known[key.Column] || under.columns.HasAll(ir.Columns(side.Feeds[0].Keys[i]))
		}
	}
	keys, _ := side.Gives()
	return facts{known, under.single || (!side.LookedUp && known.HasAll(keys))}
}

func (c *chooser) ofProduct(p *ir.Product, known scalar.Set) facts {
	// learn takes in what one side tells, and says whether the other side's join key gained by it.
	learn := func(side *ir.Side, tellsOther bool) (single, gained bool) {
		f := c.given(side, known)
		for column, isKnown := range f.columns {
			known[column] = known[column] || isKnown
		}
		for i, key := range joinKey(p, side) {
			if theirs := joinKey(p, other(p, side))[i]; tellsOther && known[key] && !known[theirs] {
				known[theirs], gained = true, true
			}
		}
		return f.single, gained
	}
	// The NULLs of an unmatched row say nothing of the side that it was preserved from.
	singleA, _ := learn(p.A, p.NoA == nil)
	singleB, gained := learn(p.B, p.NoB == nil && !p.Semi && !p.Anti)
	if gained {
		singleA, _ = learn(p.A, false)
	}
	for _, item := range p.Computed {
		known[item.Column] = known[item.Column] || known.HasAll(ir.Columns(item.Expr))
	}
	return facts{known, singleA && (singleB || p.WitnessB != nil && p.NoB == nil)}
}
