package sqlgen

import (
	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// storage returns the hidden tables and their indexes.
func (g *generator) storage() sql.Text {
	g.routines()
	return sql.Paragraphs(g.tables...)
}

// routines returns the views and functions that maintain the hidden tables and the target.
func (g *generator) routines() sql.Text {
	g.tables = nil
	return sql.Paragraphs(
		sql.Paragraphs(sql.Map(g.view.Nodes, g.node)...),
		g.target().steps(), g.propagateFunction(), g.applyFunction(), g.buildFunction(), g.verifyFunction(), g.repairFunction())
}

func (g *generator) keep(table sql.Text) sql.Text {
	g.tables = append(g.tables, table)
	return ""
}

func (g *generator) node(n ir.Node) sql.Text {
	switch n := n.(type) {
	case *ir.Constant:
		return g.constant(n)
	case *ir.Side:
		return g.ownedSide(n, "The cells of "+origin(n)+".")
	case *ir.Product:
		return g.product(n)
	case *ir.Group:
		if n.Results != nil {
			return g.pooledGroup(n)
		}
		return g.linearGroup(n)
	case *ir.Window:
		return g.window(n)
	case *ir.Top:
		return g.top(n)
	case *ir.Timed:
		return g.timed(n)
	}
	return ""
}

// registerTables returns the calls that enter the hidden tables in the registry.
func (g *generator) registerTables() (calls []sql.Text) {
	home := sql.Literal(g.home)
	for _, table := range g.hiddenTables() {
		args := []sql.Text{
			home, sql.Literal(table.label), sql.Literal(table.suffix),
			"identity => " + sql.Literals(table.identity), "partials => " + sql.Literals(table.partials),
		}
		if side := table.fed; side != nil {
			args = append(args, "source => "+sql.Literal(side.Source().Label()), "locators => "+sql.Literals(g.shape(side).plainNames(side.Locators)))
		}
		calls = append(calls, "trellis.add_table("+sql.Commas(args[:3])+",\n"+sql.Indent(wrapped(args[3:], ", "))+")")
	}
	return calls
}
