package ir

import (
	"fmt"
	"slices"
)

// Recursion is a query of WITH RECURSIVE. Its rows are those of Seed, and those that the step derives from any of its rows.
// The step takes one row through Hops, tests Where and computes Next. All three read that row by the keys of Results.
type Recursion struct {
	Labelled
	// Query is the name that the view's query gives it.
	Query string
	// Distinct is set for UNION. The step then takes each row once, and n counts the ways in which it was derived.
	Distinct bool
	// The keys of Seed, and Next, are parallel to the keys of Results.
	Seed    *Side
	Hops    []Hop
	Where   []Expr
	Next    []Expr
	Results *Side
}

// HopKind says what becomes of a row that a hop finds no match for, or several.
type HopKind int

// The kinds of hop, named after the joins that they are.
const (
	HopInner HopKind = iota
	HopLeft
	HopSemi
	HopAnti
)

// Hop joins a row of a recursion to the cells of a side or, if Cells is nil, to the rows of Expand.
type Hop struct {
	Kind  HopKind
	Cells *Side
	// Key holds what the leading keys of Cells must equal. Each is a key of Results, perhaps under a cast that Plain sees through.
	Key []Expr
	// Residual holds the rest of the condition. It may read earlier hops.
	Residual []Expr
	Expand   Expand
	// Forward finds the cells that some rows can meet, and Back the rows that some cells can meet.
	Forward, Back *Lookup
}

// Gives implements Node.
func (r *Recursion) Gives() (keys, partials []*Column) { return r.Results.Gives() }

// Joins returns the hops that have a side.
func (r *Recursion) Joins() []Hop {
	return slices.DeleteFunc(slices.Clone(r.Hops), func(hop Hop) bool { return hop.Cells == nil })
}

func (r *Recursion) sides() []*Side {
	sides := []*Side{r.Seed}
	for _, hop := range r.Joins() {
		sides = append(sides, hop.Cells)
	}
	return sides
}

func (r *Recursion) headline() string {
	keys, _ := r.Gives()
	if r.Distinct {
		return fmt.Sprintf("recursion %s: distinct rows of %s", r.Label(), columnList(keys))
	}
	return fmt.Sprintf("recursion %s: rows of %s", r.Label(), columnList(keys))
}

func (o *outline) recursion(r *Recursion) {
	var p Printer
	o.line(2, "starts from %s, and from each row derives", r.Seed.Label())
	for _, hop := range r.Hops {
		if hop.Cells == nil {
			o.line(3, "expanded by %s", joinMap(hop.Expand.Calls, ", ", func(c TableCall) string { return p.Expr(c.Call) }))
			continue
		}
		kind := map[HopKind]string{HopInner: "inner", HopLeft: "left", HopSemi: "semi", HopAnti: "anti"}[hop.Kind]
		o.line(3, "%s join to %s on (%s)", kind, hop.Cells.Label(), joinMap(hop.Key, ", ", p.Expr))
		if len(hop.Residual) > 0 {
			o.line(4, "matching where %s", conditionList(hop.Residual))
		}
	}
	if len(r.Where) > 0 {
		o.line(3, "where %s", conditionList(r.Where))
	}
	for i, key := range r.Results.Keys {
		o.item(3, key.Column, p.Expr(r.Next[i]))
	}
}

func (r *Recursion) warnings() (found []string) {
	for _, hop := range r.Joins() {
		if len(hop.Key) == 0 {
			found = append(found, fmt.Sprintf("warning: no equality joins %s to %s, so a change to it reads all of %[2]s", hop.Cells.Label(), r.Label()))
		}
	}
	return found
}
