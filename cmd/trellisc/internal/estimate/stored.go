package estimate

import "github.com/trellisc/trellisc/ir"

// givenBy returns the side whose cells are the rows that n gives, if there is one.
func givenBy(n ir.Node) *ir.Side {
	switch n := n.(type) {
	case *ir.Group:
		return n.Results
	case *ir.Window:
		return n.Results
	case *ir.Top:
		return n.Results
	}
	return nil
}

// stored returns the sides that have a table.
func stored(view *ir.View) (sides []*ir.Side) {
	for _, n := range view.Nodes {
		if sides = append(sides, ir.Sides(n)...); givenBy(n) != nil {
			sides = append(sides, givenBy(n))
		}
	}
	return sides
}
