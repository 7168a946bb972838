package lower

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// A path, such as CYCLE keeps, is an array of anonymous records, which no table can hold. An array of the records'
// text serves as well where a query only appends to it, searches it, measures it and prints it.

var textArray = ir.ArrayOf(ir.Text)

func isPath(t ir.Type) bool { return t.Kind == ir.ArrayType && t.Elem.Kind == ir.PseudoType }

// spellPaths keeps the recursion's paths as text, and restates the demand for that.
// A use for which text will not do still reads the path itself, and is refused for it.
func (g *recursing) spellPaths(d demand) demand {
	spelled := speller{}
	for _, path := range slices.Clone(g.columns) {
		if isPath(path.Result) {
			spelled[path] = &ir.Column{Name: path.Name, Result: textArray}
		}
	}
	for _, path := range slices.Clone(g.columns) {
		if text := spelled[path]; text != nil {
			if next := spelled.text(g.next[path]); next != nil {
				g.columns, g.seed[text], g.next[text] = append(g.columns, text), scalar.Cast(g.seed[path], textArray), next
				continue
			}
			return d
		}
	}
	g.mapStep(spelled.uses)
	return d.mapped(spelled.uses)
}

// checkRecords refuses a column of records that is still needed as such. Neither its text nor its JSON would sort as it does.
func (g *recursing) checkRecords() {
	for _, column := range g.columns {
		if column.Result.Storable() {
			continue
		}
		what, remedy := "an anonymous record", "keep its fields as columns; for SEARCH BREADTH FIRST BY id, count a depth in the step and order by depth, id"
		if isPath(column.Result) {
			what, remedy = "an array of anonymous records", "build the path as an array, with ARRAY[id] in the seed and path || id in the step, and use that"
		}
		g.l.refuse(g.plan.Span, "column "+ir.QuoteIdent(column.Name)+" of recursive query "+ir.QuoteIdent(g.Query)+" is "+what+", which cannot be stored for this use", remedy)
		g.l.refusedRecords = true
	}
}

// speller leads from each path to the column of its text.
type speller map[*ir.Column]*ir.Column

// text returns a record or a path as text, or nil if that could tell equal ones apart.
func (s speller) text(e ir.Expr) ir.Expr {
	switch e := ir.Written(e).(type) {
	case *ir.Column:
		if text := s[e]; text != nil {
			return text
		}
	case *ir.Row:
		if !slices.ContainsFunc(e.Args, func(field ir.Expr) bool { return !field.Type().EqualMeansIdentical() }) {
			return scalar.Cast(e, ir.Text)
		}
	case *ir.Form:
		if args := s.texts(e.Args); args != nil && e.Kind == ir.Array {
			return scalar.Form(ir.Array, textArray, args...)
		}
	case *ir.Op:
		if args := s.texts(e.Args); args != nil && e.Operator == ir.Builtin("||") {
			return &ir.Op{Operator: e.Operator, Operands: ir.Operands{Args: args, Result: textArray}}
		}
	case *ir.Call:
		if args := s.texts(e.Args); args != nil && e.Func == ir.Builtin("array_append") {
			return &ir.Call{Func: e.Func, Operands: ir.Operands{Args: args, Result: textArray}}
		}
	}
	return nil
}

func (s speller) texts(exprs []ir.Expr) []ir.Expr {
	if texts := scalar.Map(exprs, s.text); !slices.Contains(texts, nil) {
		return texts
	}
	return nil
}

// uses restates the parts of e that search, measure or print a path.
func (s speller) uses(e ir.Expr) ir.Expr {
	return ir.Rewrite(e, func(part ir.Expr) ir.Expr {
		if !slices.ContainsFunc(ir.Args(part), func(arg ir.Expr) bool { return isPath(arg.Type()) }) {
			return nil
		}
		switch part := part.(type) {
		case *ir.Op:
			if op := *part; part.Operator == ir.Builtin("@>") {
				if op.Args = s.texts(part.Args); op.Args != nil {
					return &op
				}
			}
		case *ir.Quantified:
			if test := *part; part.Operator == ir.Builtin("=") || part.Operator == ir.Builtin("<>") {
				if test.Args = s.texts(part.Args); test.Args != nil {
					return &test
				}
			}
		case *ir.Call:
			call := *part
			if path := s.text(call.Args[0]); path != nil && (call.Func == ir.Builtin("cardinality") || call.Func == ir.Builtin("array_length")) {
				call.Args = append([]ir.Expr{path}, call.Args[1:]...)
				return &call
			}
		case *ir.Cast:
			if path := s.text(part.Args[0]); path != nil && part.Result.Is("text") {
				return scalar.Cast(path, ir.Text)
			}
		}
		return nil
	})
}
