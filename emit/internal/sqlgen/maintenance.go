package sqlgen

import (
	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// routines returns the views and functions that maintain the hidden tables and the target.
func (g *generator) routines() sql.Text {
	return sql.Paragraphs(
		sql.Paragraphs(sql.Map(g.view.Nodes, g.node)...),
		g.lookupFunctions(), g.target().steps(), g.propagateFunction(), g.applyFunction(), g.buildFunctions(),
		g.verifyFunction(), g.repairFunction())
}

func (g *generator) node(n ir.Node) sql.Text {
	parts := sql.Map(ir.Sides(n), g.side)
	switch n := n.(type) {
	case *ir.Constant:
		parts = append(parts, g.constant(n))
	case *ir.Product:
		parts = append(parts, g.joiner(n).objects())
	case *ir.Timed:
		parts = append(parts, g.timed(n))
	case *ir.Extremes:
		parts = append(parts, g.extremes(n))
	case *ir.Recursion:
		parts = append(parts, g.recurser(n).objects())
	case *ir.Window, *ir.Top:
		parts = append(parts, g.reevaluated(n))
	case *ir.Group:
		if n.Results != nil {
			parts = append(parts, g.reevaluated(n))
		} else {
			parts = append(parts, g.linearGroup(n))
		}
	}
	return sql.Paragraphs(parts...)
}

// relation is something to select a side's cells from.
type relation struct {
	text sql.Text
	// flat is set when its rows are not added up by key, so that its sums may have any numeric type. With ones, each counts once.
	flat, ones bool
	// searched is set for a table in which a few keys are to be found by its index.
	searched bool
}

// state says where the cells of sides are to be read: in their tables and views, in arrays, or in a build's statement.
type state func(*ir.Side) relation

func (g *generator) applied(side *ir.Side) relation { return relation{text: g.rows(side)} }

// definition returns the branches that give all of a node's rows from the cells of its sides, at a time.
func (g *generator) definition(n ir.Node, cells state, time sql.Text) []branch {
	switch n := n.(type) {
	case *ir.Product:
		j := g.joiner(n)
		return j.all(cells(n.A), cells(n.B))
	case *ir.Recursion:
		return g.recurser(n).all(cells)
	case *ir.Timed:
		return []branch{g.timedBranch(n, cells(n.Cells), time, "")}
	case *ir.Group:
		if n.Results == nil {
			return []branch{g.groupBranch(n, cells(n.Totals))}
		}
	}
	return []branch{g.evaluation(n, cells)}
}

func (g *generator) verifyFunction() sql.Text {
	return sql.Function{
		Comment: "Compares every table with its definition, under the view's settings.",
		Name:    g.object("verify"), Params: []sql.Text{"_view integer"}, Returns: "SETOF trellis.difference", Options: " STABLE" + g.pinned(),
		Body: "RETURN QUERY SELECT * FROM trellis.differences(_view);",
	}.Text()
}
