package ir

import "slices"

// costs lists what a change to one row of a source touches, node by node.
func (o *outline) costs(v *View, source *Source) {
	o.line(2, "a change to %s touches", source.Table)
	reached := map[Node]bool{source: true}
	for _, n := range v.Nodes {
		said := ""
		for _, side := range Sides(n) {
			if slices.ContainsFunc(side.Feeds, func(f Feed) bool { return reached[f.From] }) {
				reached[n] = true
				if touched := touch(n, side); touched != "" && touched != said {
					o.line(3, "%s", touched)
					said = touched
				}
			}
		}
	}
	o.line(3, "the rows of the target that those give")
}

// beyondKey returns the keys of a product's side that follow the join key.
func (p *Product) beyondKey(side *Side) []*Column {
	keys, _ := side.Gives()
	return keys[p.On:]
}

func (p *Product) other(side *Side) *Side {
	if side == p.A {
		return p.B
	}
	return p.A
}

// keyless reports whether the product has no equality, so that every cell meets every other.
func (p *Product) keyless() bool { return len(Columns(p.B.Feeds[0].Keys[:p.On]...)) == 0 }

// picksGroup reports whether a side is fed by constants, or by an aggregate whose whole GROUP BY these expressions read.
func (s *Side) picksGroup(exprs []Expr) bool {
	group, grouped := s.Feeds[0].From.(*Group)
	_, constant := s.Feeds[0].From.(*Constant)
	return len(s.Feeds) == 1 && (constant ||
		(grouped && !slices.ContainsFunc(group.Totals.Keys, func(key Key) bool { return !slices.Contains(Columns(exprs...), key.Column) })))
}

// holdsKey reports whether these expressions of a side's feed include a whole key of its source.
func (s *Side) holdsKey(exprs []Expr) bool {
	lacks := func(name string) bool {
		return !slices.ContainsFunc(exprs, func(e Expr) bool { return Plain(e) != nil && Plain(e).Name == name })
	}
	source := s.Source()
	return source != nil && slices.ContainsFunc(source.Unique, func(key []string) bool { return !slices.ContainsFunc(key, lacks) })
}

// single reports whether a side of p has one cell for each join key.
func (p *Product) single(side *Side) bool {
	key := side.Feeds[0].Keys[:p.On]
	return len(p.beyondKey(side)) == 0 || side.holdsKey(key) || side.picksGroup(key)
}

// touch says what a delta of one of n's sides costs, or nothing where it only passes through.
func touch(n Node, side *Side) string {
	var parts []string
	if !side.LookedUp {
		parts = append(parts, "its cell in "+side.Label())
	}
	switch n := n.(type) {
	case *Product:
		parts = append(parts, n.meets(n.other(side)))
	case *Group:
		for _, pool := range n.Pools {
			if pool.Cells == side && (len(pool.Collected) > 0 || side.LookedUp) {
				parts = append(parts, "all its group's cells in "+side.Label())
			} else if pool.Cells == side {
				parts = append(parts, "an end of its index")
			}
		}
	case *Window:
		parts = append(parts, "all its partition's cells in "+side.Label())
	case *Top:
		if side.LookedUp && !side.Lookup.Prefix {
			parts = append(parts, "all its partition's cells in "+side.Label())
		} else {
			parts = append(parts, "the first cells of its partition in "+side.Label())
		}
	case *Recursion:
		parts = append(parts, "the rows of "+n.Label()+" that follow from it")
	case *Extremes:
		parts = append(parts, "its cell in "+n.Label(), "the source only if it removes a least or greatest value")
	}
	return joinMap(parts, ", and ", func(part string) string { return part })
}

// meets says which cells of a side a change to the other one reads.
func (p *Product) meets(side *Side) string {
	switch {
	case p.single(side) || (side == p.B && (p.Semi || p.Anti) && len(p.Residual) == 0):
		return "the one it meets in " + side.Label()
	case p.Band != nil && p.Band.Side == side && p.Band.Cancels:
		return "the cells of " + side.Label() + " between its old and new value"
	case p.keyless():
		return "every cell of " + side.Label()
	}
	return "for its key a cell of " + side.Label() + " per " + columnList(p.beyondKey(side))
}
