package bind

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/bind/resolve"
	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

// typed returns v, as text if it is an untyped literal.
func (s *scope) typed(v value) value {
	if v.untyped() {
		return s.typeLiteral(v, builtin("text"))
	}
	return v
}

// coerce adds the cast that PostgreSQL adds by itself where t is wanted. It is known to exist.
func (s *scope) coerce(v value, t *catalog.Type) value {
	switch {
	case v.bad() || v.typ.Type == t:
		return v
	case resolve.Is(t, "any"):
		return s.typed(v)
	case resolve.Is(t, "record") && v.typ.isRow(), resolve.Is(t, "_record") && v.typ.Kind == catalog.Array:
		return v
	}
	return s.convert(v, plain(t), catalog.Implicit)
}

// assign converts the argument of a clause, such as WHERE or LIMIT, to the type that the clause takes.
func (s *scope) assign(v value, t typ, keyword string) value {
	if !v.bad() && !s.resolver().CanCoerce(v.typ.Type, t.Type, catalog.Assignment) {
		return s.invalid(v.at, fmt.Sprintf("the argument of %s must be of type %s, not %s", keyword, t, v.typ), "")
	}
	return s.convert(v, t, catalog.Assignment)
}

// cast is a cast that the query writes.
func (s *scope) cast(at node, v value, t typ) value {
	switch {
	case v.bad() || t.Type == nil:
		return poison(at)
	case t.Kind == catalog.Pseudo && (v.typ.Type == t.Type || (t.is("record") && v.typ.isRow())):
		return v
	case t.Kind == catalog.Pseudo && !t.is("record"):
		return s.unsupported(at, "a cast to pseudo-type "+t.String()+" is not supported", "cast to a type that a column can have")
	case !s.resolver().CanCoerce(v.typ.Type, t.Type, catalog.Explicit):
		return s.invalid(at, fmt.Sprintf("type %s cannot be cast to %s", v.typ, t), "")
	}
	if !v.untyped() {
		v.at = at
	}
	return s.convert(v, t, catalog.Explicit)
}

// convert applies a cast that is known to exist.
func (s *scope) convert(v value, t typ, context catalog.CastContext) value {
	switch {
	case v.bad() || (v.typ.Type == t.Type && v.typ.modifier.Equal(t.modifier)):
		return v
	case v.untyped():
		return s.typeLiteral(v, declaredAs(catalog.Use{Type: t.Type, Modifier: t.modifier}))
	case v.typ.is("record") && t.isRow():
		return s.castRow(v, t)
	}
	// Dumps of old databases spell the clock as 'now'::text::date.
	if text, _ := textOf(v.expr); text == "now" && v.typ.is("text") && t.is(timeTypes...) {
		return s.convert(s.clock(v.at), t, catalog.Explicit)
	}
	result := s.derived(t.Type, v)
	result.modifier = t.modifier
	if own := collationOf(t.Type); t.Kind == catalog.Domain && own != nil && own != catalog.DefaultCollation() {
		result.collation, result.strength = own, implicit
	}
	if text, ok := textOf(v.expr); ok && context != catalog.Implicit && resolve.Is(v.typ.Type, "int4") && t.Kind == catalog.Base && t.is("int8", "numeric", "float8") {
		return s.constant(v.at, result, text)
	}
	if t.Category == catalog.StringCategory && s.resolver().Convert(v.typ.Type, t.Type, context).Method == resolve.ByText {
		v = anonymous(v)
	}
	cast := value{expr: &ir.Cast{Operands: s.operands(result, v), Implicit: context == catalog.Implicit}, typ: result, at: v.at}
	s.checkCast(v, cast)
	return cast
}

// castRow makes a value of a composite type from an anonymous record.
func (s *scope) castRow(v value, t typ) value {
	row, ok := v.expr.(*ir.Row)
	if !ok {
		return s.unsupported(v.at, "only ROW(…) can be cast from record to "+t.String(), "list the fields in ROW(…)")
	}
	wanted := fieldsOf(t)
	if len(wanted) != len(row.Args) {
		return s.invalid(v.at, fmt.Sprintf("type %s has %d fields, but the row has %d", t, len(wanted), len(row.Args)), "")
	}
	args := make([]value, len(wanted))
	for i, f := range v.typ.fields {
		f.expr, f.at = row.Args[i], v.at
		args[i] = s.cast(v.at, f.asWritten(), wanted[i].typ)
	}
	if anyBad(args) {
		return poison(v.at)
	}
	return value{expr: &ir.Row{Operands: s.operands(t, args...)}, typ: t, at: v.at}
}

func (s *scope) typeCast(e *pg.TypeCast) value {
	t := s.namedType(e.TypeName)
	if array := e.Arg.GetAArrayExpr(); array != nil && t.Type != nil && t.Base().Kind == catalog.Array {
		return s.cast(e, s.array(array, t.base()), t)
	}
	if t.Type == nil && e.Arg.GetAArrayExpr() != nil {
		return poison(e)
	}
	v := s.expr(e.Arg)
	if t.is("unknown") && v.untyped() {
		return v
	}
	return s.cast(e, v, t)
}

// unify converts values to the type that they share, as CASE, UNION and their like do.
// If there is none, all are poison.
func (s *scope) unify(at node, keyword string, values []value) ([]value, typ) {
	unified := slices.Repeat([]value{poison(at)}, len(values))
	if anyBad(values) {
		return unified, typ{}
	}
	common, misfit := s.resolver().Common(typesOf(values))
	if misfit >= 0 {
		s.invalid(values[misfit].at, fmt.Sprintf("%s cannot match types %s and %s", keyword, plain(common), values[misfit].typ), "cast one to the other's type")
		return unified, typ{}
	}
	coerced := make([]value, len(values))
	for i, v := range values {
		if coerced[i] = s.coerce(v, common); coerced[i].bad() {
			return unified, typ{}
		}
	}
	t := s.derived(common, coerced...)
	if !slices.ContainsFunc(coerced, func(v value) bool { return !v.typ.modifier.Equal(coerced[0].typ.modifier) }) {
		t.modifier = coerced[0].typ.modifier
	}
	return coerced, t
}

// unifyColumn is unify for values that become one column. Its casts are not implicit,
// as a value may take the column's place in an operand, where PostgreSQL would not add them again.
func (s *scope) unifyColumn(at node, keyword string, values []value) ([]value, typ) {
	unified, t := s.unify(at, keyword, values)
	for i, v := range unified {
		unified[i] = spelledOut(v)
	}
	return unified, t
}

// spelledOut returns v with an explicit cast in place of an implicit one.
func spelledOut(v value) value {
	if cast, ok := v.expr.(*ir.Cast); ok && cast.Implicit {
		v.expr = &ir.Cast{Operands: cast.Operands}
	}
	return v
}
