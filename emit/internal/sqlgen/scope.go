package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// scope prints expressions in a place where certain columns are in sight.
type scope struct {
	g       *generator
	columns map[*ir.Column]sql.Text
	clock   sql.Text
}

func (g *generator) scope() *scope { return &scope{g: g, columns: map[*ir.Column]sql.Text{}} }

// see brings the columns of a row into sight.
func (s *scope) see(alias sql.Text, row *shape) *scope {
	for column := range row.names {
		s.columns[column] = alias + "." + row.name(column)
	}
	return s
}

// printer writes SQL that names nothing outside pg_catalog, trellis and the view's own schema.
func (s *scope) printer() ir.Printer { return ir.Printer{Leaf: s.spell, Branch: s.spell} }

func (s *scope) spell(e ir.Expr) string {
	switch e := e.(type) {
	case *ir.Column:
		return string(s.columns[e])
	case *ir.Clock:
		return string(s.clock)
	case *ir.Const:
		if !e.Null && hasEnum(e.Result) && !hasDomain(e.Result) {
			return string(s.g.enumConstant(e))
		}
	}
	if needsBinding(e) {
		return string(s.bind(e))
	}
	return ""
}

func (s *scope) expr(e ir.Expr) sql.Text {
	s.g.enums.noteSpelling(e)
	return sql.Text(s.printer().Expr(e))
}

func (s *scope) atom(e ir.Expr) sql.Text {
	s.g.enums.noteSpelling(e)
	return sql.Text(s.printer().Atom(e))
}

func (s *scope) conditions(exprs []ir.Expr) []sql.Text {
	return sql.Map(exprs, func(e ir.Expr) sql.Text {
		s.g.enums.noteSpelling(e)
		return sql.Text(s.printer().Conjunct(e))
	})
}

// value prints e for storing in a hidden column, which has no domain: one could refuse NULL.
func (s *scope) value(e ir.Expr) sql.Text {
	if hasDomain(e.Type()) {
		return s.atom(e) + "::" + typeName(e.Type().Bare())
	}
	return s.expr(e)
}

func (s *scope) aggregate(call ir.Collected) sql.Text {
	s.g.enums.noteSpelling(&ir.Call{Operands: ir.Operands{Args: call.Call.Args, Result: call.Result}})
	if aggregateNeedsBinding(call.Call) {
		return s.bindAggregate(call)
	}
	return sql.Text(s.printer().Aggregate(call.Call))
}

func (s *scope) window(call ir.Windowed) sql.Text {
	s.g.enums.noteSpelling(&ir.Call{Operands: ir.Operands{Args: call.Call.Args, Result: call.Result}})
	return sql.Text(s.printer().Window(call.Call))
}

// windows brings a node's window functions into sight, over the rows of from, and returns what to select them from.
func (s *scope) windows(n *ir.Window, from sql.Text) sql.Text {
	for _, call := range n.Calls {
		s.columns[call.Column] = s.window(call)
	}
	if slices.ContainsFunc(n.Calls, func(call ir.Windowed) bool { return isUsers(call.Call.Func) }) {
		return s.bindWindows(n, from)
	}
	return from
}
