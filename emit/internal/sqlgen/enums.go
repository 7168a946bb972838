package sqlgen

import (
	"slices"
	"strings"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/internal/lib/naming"
	"github.com/trellisc/trellisc/ir"
)

// enums tracks what a view needs so that enum labels can be renamed under it.
type enums struct {
	// constants are bound once, at install, by a function each.
	constants []enumConstant
	names     *naming.Set
	// spelled are the enums whose labels end up in text, so that a rename calls for a build.
	spelled []ir.Name
}

type enumConstant struct {
	value *ir.Const
	name  sql.Text
}

func hasEnum(t ir.Type) bool {
	return t.Contains(func(part ir.Type) bool { return part.Kind == ir.EnumType })
}

func (g *generator) enumConstant(value *ir.Const) sql.Text {
	e := &g.enums
	at := slices.IndexFunc(e.constants, func(known enumConstant) bool { return ir.Equal(known.value, value) })
	if at < 0 {
		if e.names == nil {
			e.names = naming.NewSet(40)
		}
		at = len(e.constants)
		e.constants = append(e.constants, enumConstant{value, g.object("label", e.names.Take(naming.Slug(value.Value, "value")))})
	}
	return e.constants[at].name + "()"
}

func (e *enums) spell(t ir.Type) {
	t.Contains(func(part ir.Type) bool {
		if part.Kind == ir.EnumType && !slices.Contains(e.spelled, part.Name) {
			e.spelled = append(e.spelled, part.Name)
		}
		return false
	})
}

// noteSpelling finds the places where an enum becomes something else, or is made from it.
func (e *enums) noteSpelling(expr ir.Expr) {
	ir.Contains(expr, func(part ir.Expr) bool {
		switch part.(type) {
		case *ir.Call, *ir.Cast, *ir.Op, *ir.Row:
			for _, arg := range ir.Args(part) {
				if hasEnum(arg.Type()) != hasEnum(part.Type()) && !part.Type().Is("bool", "int4") {
					e.spell(arg.Type())
					e.spell(part.Type())
				}
			}
		}
		return false
	})
}

// enumBindings returns the objects for the enums that the SQL printed so far uses.
func (g *generator) enumBindings() sql.Text {
	var objects []sql.Text
	if len(g.enums.constants) > 0 {
		objects = append(objects, sql.Comment("Enum constants, bound here so that they follow a renamed label."))
	}
	for _, constant := range g.enums.constants {
		objects = append(objects, sql.Fill(`
CREATE FUNCTION {name}() RETURNS {type} LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN {value};`, sql.Args{
			"name": constant.name, "type": typeName(constant.value.Result), "value": sql.Text(ir.Printer{}.Expr(constant.value)),
		}))
	}
	if len(g.enums.spelled) == 0 {
		return sql.Lines(objects...)
	}
	slices.SortFunc(g.enums.spelled, func(a, b ir.Name) int { return strings.Compare(a.String(), b.String()) })
	taken := naming.NewSet(naming.MaxIdentifier)
	items := sql.Map(g.enums.spelled, func(name ir.Name) sql.Text {
		return "NULL::" + sql.Name(name) + " AS " + sql.Ident(taken.Take(name.Name))
	})
	return sql.Paragraphs(sql.Lines(objects...), createView(
		"The enums whose labels are stored as text. The audit rebuilds the view when one of them changes.",
		g.object("spelled"), sql.Select{Items: items}.Text()))
}
