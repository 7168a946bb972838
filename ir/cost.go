package ir

import (
	"fmt"
	"slices"
	"strings"
)

// costs lists what a change to one row of a source touches, node by node.
func (o *outline) costs(v *View, source *Source) {
	o.line(2, "a change to %s touches", source.Table)
	reached := map[Node]bool{source: true}
	for _, n := range v.Nodes {
		for _, side := range Sides(n) {
			if slices.ContainsFunc(side.Feeds, func(f Feed) bool { return reached[f.From] }) {
				reached[n] = true
				o.line(3, "%s", touch(n, side))
			}
		}
	}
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

// holdsKey reports whether these expressions of a side's feed include its source's whole primary key.
func (s *Side) holdsKey(exprs []Expr) bool {
	source := s.Source()
	return source != nil && len(source.Key) > 0 &&
		!slices.ContainsFunc(source.Key, func(c *Column) bool { return !slices.Contains(Columns(exprs...), c) })
}

// lookedUp reports whether a side of p has one cell for each join key.
func (p *Product) lookedUp(side *Side) bool {
	key := side.Feeds[0].Keys[:p.On]
	return len(p.beyondKey(side)) == 0 || side.holdsKey(key) || side.picksGroup(key)
}

func touch(n Node, side *Side) string {
	own := "its cell in " + side.Label()
	switch n := n.(type) {
	case *Product:
		other := n.other(side)
		switch {
		case n.lookedUp(other):
			return own + ", and the one it meets in " + other.Label()
		case n.keyless():
			return own + ", and every cell of " + other.Label()
		}
		return own + ", and for its key a cell of " + other.Label() + " per " + columnList(n.beyondKey(other))
	case *Group:
		for _, pool := range n.Pools {
			if pool.Cells == side && len(pool.Collected) > 0 {
				return own + ", and reads all its group's cells there"
			} else if pool.Cells == side {
				return own + ", and probes its index"
			}
		}
	case *Window:
		return own + ", and reads all its partition's cells there"
	case *Top:
		return own + ", and reads the first cells of its partition there"
	}
	return own
}

// advice returns warnings about the size of the view's state and the reach of its
// changes, and the indexes on its sources that would make a recompute cheap.
func (v *View) advice() []string {
	var advice []string
	for _, n := range v.Nodes {
		advice = append(advice, warnings(n)...)
	}
	for _, index := range v.RecomputeIndexes() {
		advice = append(advice, "hint: a recompute is cheap with "+index)
	}
	return advice
}

func warnings(n Node) []string {
	var found []string
	warn := func(format string, args ...any) { found = append(found, "warning: "+fmt.Sprintf(format, args...)) }
	product, joins := n.(*Product)
	for _, side := range Sides(n) {
		source := side.Source()
		if source == nil || (joins && product.lookedUp(side)) {
			continue
		}
		keys := side.Feeds[0].Keys
		timestamped := slices.ContainsFunc(keys, func(e Expr) bool { return is[*Column](e) && e.Type().Is("timestamp", "timestamptz") })
		if side.holdsKey(keys) || timestamped {
			warn("%s keeps about a cell per row of %s", side.Label(), source.Table)
		}
	}
	switch n := n.(type) {
	case *Product:
		for _, side := range Sides(n) {
			other := n.other(side)
			if !n.lookedUp(other) && (n.keyless() || other.holdsKey(other.Feeds[0].Keys)) {
				warn("a change to %s can fan out to many cells of %s", side.Label(), other.Label())
			}
		}
	case *Window:
		if _, cut := n.Cells.Feeds[0].From.(*Top); len(n.Cells.Partition) == 0 && !cut {
			warn("%s has no PARTITION BY, so every change reads all of %s", n.Label(), n.Cells.Label())
		}
	case *Timed:
		if len(n.Readings) > 0 {
			warn("every cell of %s changes with %s", n.Cells.Label(), Printer{}.Expr(n.Readings[0].Expr))
		}
	}
	return found
}

// RecomputeIndexes returns a CREATE INDEX statement for each set of source columns by which
// a recompute looks rows up, other than a primary key. Ordinary pages need none.
func (v *View) RecomputeIndexes() []string {
	var indexes []string
	for _, n := range v.Nodes {
		for _, side := range Sides(n) {
			var columns []string
			for i, key := range side.Keys {
				if !slices.Contains(side.Locators, key.Column) {
					continue
				}
				if column, plain := side.Feeds[0].Keys[i].(*Column); plain && !slices.Contains(columns, QuoteIdent(column.Name)) {
					columns = append(columns, QuoteIdent(column.Name))
				}
			}
			if len(columns) == 0 || side.holdsKey(side.Feeds[0].Keys) {
				continue
			}
			index := fmt.Sprintf("CREATE INDEX ON %s (%s);", side.Source().Table, strings.Join(columns, ", "))
			if !slices.Contains(indexes, index) {
				indexes = append(indexes, index)
			}
		}
	}
	return indexes
}
