package bind

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/bind/resolve"
	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

func (s *scope) operation(e *pg.A_Expr) value {
	name := catalog.NameOf(e.Name)
	switch e.Kind {
	case pg.A_Expr_Kind_AEXPR_OP, pg.A_Expr_Kind_AEXPR_LIKE, pg.A_Expr_Kind_AEXPR_ILIKE, pg.A_Expr_Kind_AEXPR_SIMILAR:
		if e.Lexpr == nil {
			return s.operator(e, name, s.expr(e.Rexpr))
		}
		if link := e.Rexpr.GetSubLink(); e.Lexpr.GetRowExpr() != nil && link.GetSubLinkType() == pg.SubLinkType_EXPR_SUBLINK {
			return s.rowSublink(e, name, link)
		}
		return s.compare(e, name, s.operand(e.Lexpr), s.operand(e.Rexpr))
	case pg.A_Expr_Kind_AEXPR_OP_ANY, pg.A_Expr_Kind_AEXPR_OP_ALL:
		return s.quantified(e, name, s.expr(e.Lexpr), s.expr(e.Rexpr), e.Kind == pg.A_Expr_Kind_AEXPR_OP_ALL)
	case pg.A_Expr_Kind_AEXPR_DISTINCT, pg.A_Expr_Kind_AEXPR_NOT_DISTINCT:
		return s.distinctFrom(e)
	case pg.A_Expr_Kind_AEXPR_NULLIF:
		args, ok := s.equalityOperands(e, s.expr(e.Lexpr), s.expr(e.Rexpr))
		if !ok {
			return poison(e)
		}
		t := s.derived(args[0].typ.Type, args...)
		t.modifier = args[0].typ.modifier
		return s.form(e, ir.NullIf, t, args...)
	case pg.A_Expr_Kind_AEXPR_IN:
		return s.inList(e, name)
	}
	return s.between(e)
}

// operand is one side of a comparison. A written row is compared field by field.
type operand struct {
	value
	parts []value // nil unless it is written as a row
}

func (s *scope) operand(n *pg.Node) operand {
	o := operand{value: s.expr(n)}
	if row, ok := o.expr.(*ir.Row); ok && n.GetRowExpr() != nil {
		for i, f := range o.typ.fields {
			f.expr = row.Args[i]
			o.parts = append(o.parts, f.asWritten())
		}
	}
	return o
}

// repeated accounts for copies of an operand.
func (s *scope) repeated(o operand, copies int) operand {
	if v := s.repeat(o.value, copies); v.bad() {
		return operand{value: v}
	}
	return o
}

func (s *scope) compare(at node, name ir.Name, l, r operand) value {
	if l.parts != nil && r.parts != nil {
		return s.compareRows(at, name, l.parts, r.parts)
	}
	return s.operator(at, name, l.value, r.value)
}

// compareRows spells out a comparison of rows, in which the first pair that is not equal decides.
func (s *scope) compareRows(at node, name ir.Name, l, r []value) value {
	if len(l) != len(r) {
		return s.invalid(at, fmt.Sprintf("a row of %d values cannot be compared with one of %d", len(l), len(r)), "")
	}
	pair := func(operator string, i int) value {
		return s.boolean(s.operator(at, ir.Name{Schema: name.Schema, Name: operator}, l[i], r[i]), "a row comparison")
	}
	if len(l) == 1 {
		return pair(name.Name, 0)
	}
	switch name.Name {
	case "=", "<>":
		pairs := make([]value, len(l))
		for i := range l {
			pairs[i] = pair(name.Name, i)
		}
		return s.logic(at, map[string]ir.FormKind{"=": ir.And, "<>": ir.Or}[name.Name], pairs...)
	case "<", "<=", ">", ">=":
		rest := pair(name.Name, len(l)-1)
		for i := len(l) - 2; i >= 0; i-- {
			l[i], r[i] = s.repeat(l[i], 1), s.repeat(r[i], 1)
			rest = s.logic(at, ir.Or, pair(name.Name[:1], i), s.logic(at, ir.And, pair("=", i), rest))
		}
		return rest
	}
	return s.invalid(at, "rows cannot be compared with "+name.Name, "use =, <>, <, <=, > or >=")
}

// findOperator resolves an operator for operands of the given types, or reports why it cannot.
func (s *scope) findOperator(at node, name ir.Name, types ...*catalog.Type) (resolve.Match, bool) {
	match, err := s.resolver().Operator(name, types)
	written := name.Name + " " + plain(types[len(types)-1]).String()
	if len(types) == 2 {
		written = plain(types[0]).String() + " " + written
	}
	switch {
	case errors.Is(err, resolve.ErrNone):
		s.notFound(at, "operator "+written+" does not exist", "cast an operand to a type that the operator takes")
	case err != nil:
		s.invalid(at, "operator "+written+" is not unique", "cast the operands to the types that you mean")
	case match.Operator.Unknown != "" || match.Function == nil:
		s.undefined(at, "operator "+written, cmp.Or(match.Operator.Unknown, "its function is missing"))
	default:
		return match, true
	}
	return match, false
}

// operator applies a prefix or infix operator.
func (s *scope) operator(at node, name ir.Name, args ...value) value {
	v, _ := s.operatorOn(at, name, args)
	return v
}

// operatorOn also returns the operands as the operator takes them.
func (s *scope) operatorOn(at node, name ir.Name, args []value) (value, []value) {
	if anyBad(args) {
		return poison(at), nil
	}
	match, ok := s.findOperator(at, name, typesOf(args)...)
	if !ok {
		return poison(at), nil
	}
	args, t := s.applied(at, match, args)
	if t.Type == nil {
		return poison(at), nil
	}
	if match.Function.ReturnsSet {
		return s.unsupported(at, "operator "+name.Name+" returns a set", "call its function instead"), nil
	}
	op := &ir.Op{Operands: s.operands(t, args...), Operator: match.Operator.QualifiedName(), Strict: match.Function.Strict}
	if match.Operator.Equality {
		op.KeyType = s.keyType(args)
	}
	if _, strength := s.sharedCollation(args); strength == conflicting && t.is("bool") {
		s.requireCollation(value{at: at, typ: typ{strength: strength}})
	}
	s.checkCall(site{at: at, what: "operator " + name.Name + " on " + args[0].typ.String()}, match.Function, args, op.Result)
	return value{expr: op, typ: t, at: at}, args
}

// widerKeys lists, narrowest first, types that one operator family compares and that convert upward without loss.
var widerKeys = [][]string{{"int2", "int4", "int8"}, {"float4", "float8"}, {"date", "timestamp"}, {"name", "text"}}

// keyType returns the type under which the operands of a btree equality can be keys, or nil.
func (s *scope) keyType(args []value) *ir.Type {
	l, r := args[0].typ, args[1].typ
	common := l.Base()
	if common != r.Base() {
		i := slices.IndexFunc(widerKeys, func(family []string) bool { return l.is(family...) && r.is(family...) })
		if i < 0 {
			return nil
		}
		if slices.Index(widerKeys[i], r.Base().Name) > slices.Index(widerKeys[i], common.Name) {
			common = r.Base()
		}
	}
	key := s.irType(s.derived(common, args...))
	if !key.Sortable || !key.Storable() {
		return nil
	}
	return &key
}

// equalityOperands returns l and r as = takes them.
func (s *scope) equalityOperands(at node, l, r value) ([]value, bool) {
	equal, args := s.operatorOn(at, ir.Name{Name: "="}, []value{l, r})
	return args, !s.boolean(equal, "an equality").bad()
}

func (s *scope) distinctFrom(e *pg.A_Expr) value {
	kind, joined := ir.DistinctFrom, ir.Or
	if e.Kind == pg.A_Expr_Kind_AEXPR_NOT_DISTINCT {
		kind, joined = ir.NotDistinctFrom, ir.And
	}
	l, r := s.operand(e.Lexpr), s.operand(e.Rexpr)
	switch {
	case e.Rexpr.GetAConst().GetIsnull() && !l.typ.isRow():
		return s.nullTest(e, l.value, kind == ir.NotDistinctFrom)
	case e.Lexpr.GetAConst().GetIsnull() && !r.typ.isRow():
		return s.nullTest(e, r.value, kind == ir.NotDistinctFrom)
	case l.parts == nil || r.parts == nil:
		l.parts, r.parts = []value{l.value}, []value{r.value}
	case len(l.parts) != len(r.parts):
		return s.compareRows(e, ir.Name{Name: "="}, l.parts, r.parts)
	}
	pairs := make([]value, len(l.parts))
	for i := range pairs {
		args, ok := s.equalityOperands(e, l.parts[i], r.parts[i])
		if !ok {
			return poison(e)
		}
		pairs[i] = s.form(e, kind, builtin("bool"), args...)
	}
	return s.logic(e, joined, pairs...)
}

func (s *scope) between(e *pg.A_Expr) value {
	bounds := e.Rexpr.GetList().GetItems()
	if len(bounds) != 2 {
		return s.unrecognised(&pg.Node{Node: &pg.Node_AExpr{AExpr: e}})
	}
	symmetric := e.Kind == pg.A_Expr_Kind_AEXPR_BETWEEN_SYM || e.Kind == pg.A_Expr_Kind_AEXPR_NOT_BETWEEN_SYM
	lower, upper, within, either := ">=", "<=", ir.And, ir.Or
	if e.Kind == pg.A_Expr_Kind_AEXPR_NOT_BETWEEN || e.Kind == pg.A_Expr_Kind_AEXPR_NOT_BETWEEN_SYM {
		lower, upper, within, either = "<", ">", ir.Or, ir.And
	}
	v, low, high := s.repeated(s.operand(e.Lexpr), 3), s.operand(bounds[0]), s.operand(bounds[1])
	test := func(low, high operand) value {
		above := s.boolean(s.compare(e, ir.Name{Name: lower}, v, low), "BETWEEN")
		if above.bad() {
			return above
		}
		return s.logic(e, within, above, s.boolean(s.compare(e, ir.Name{Name: upper}, v, high), "BETWEEN"))
	}
	if !symmetric {
		return test(low, high)
	}
	low, high = s.repeated(low, 1), s.repeated(high, 1)
	return s.logic(e, either, test(low, high), test(high, low))
}

// inList binds IN (…). As in PostgreSQL, the items that read no column form one array if they can.
func (s *scope) inList(e *pg.A_Expr, name ir.Name) value {
	l, all := s.operand(e.Lexpr), name.Name == "<>"
	var items, varying []operand
	var fixed []value
	for _, n := range e.Rexpr.GetList().GetItems() {
		item := s.operand(n)
		if items = append(items, item); s.readsOwnColumn(item.expr) {
			varying = append(varying, item)
		} else {
			fixed = append(fixed, item.value)
		}
	}
	var tests []value
	if array, ok := s.listArray(e, l.value, fixed); ok {
		tests, items = append(tests, s.quantified(e, name, l.value, array, all)), varying
	}
	l = s.repeated(l, len(items))
	for _, item := range items {
		tests = append(tests, s.boolean(s.compare(e, name, l, item), "IN"))
	}
	if all {
		return s.logic(e, ir.And, tests...)
	}
	return s.logic(e, ir.Or, tests...)
}

func (s *scope) readsOwnColumn(e ir.Expr) bool {
	return slices.ContainsFunc(ir.Columns(e), func(c *ir.Column) bool { return s.level.owners[c] != nil || s.level.pending[c] != nil })
}

func (s *scope) listArray(at node, l value, items []value) (value, bool) {
	if len(items) < 2 || l.bad() || anyBad(items) {
		return value{}, false
	}
	common, misfit := s.resolver().Common(slices.Insert(typesOf(items), 0, l.typ.Type))
	if misfit >= 0 || common.Array == nil || resolve.Is(common, "record") {
		return value{}, false
	}
	elements := make([]value, len(items))
	for i, item := range items {
		elements[i] = s.coerce(item, common)
	}
	return s.form(at, ir.Array, s.derived(common.Array, elements...), elements...), true
}

// quantified binds l op ANY (array), or ALL.
func (s *scope) quantified(at node, name ir.Name, l, array value, all bool) value {
	if l.bad() || array.bad() {
		return poison(at)
	}
	element := s.null(array.at, array.typ)
	if !array.untyped() {
		if array.typ.Base().Kind != catalog.Array {
			return s.invalid(array.at, "ANY and ALL need an array or a subquery, not "+array.typ.String(), "")
		}
		element = s.null(array.at, s.derived(array.typ.Base().Elem, array))
	}
	test, args := s.operatorOn(at, name, []value{l, element})
	op, ok := test.expr.(*ir.Op)
	switch {
	case !ok:
		return poison(at)
	case !test.typ.is("bool") || args[1].typ.Array == nil:
		return s.invalid(at, "operator "+name.Name+" cannot be used with ANY or ALL on "+array.typ.String(), "")
	}
	if array = s.coerce(array, args[1].typ.Array); array.bad() {
		return array
	}
	return value{expr: &ir.Quantified{Operands: s.operands(test.typ, args[0], array), Operator: op.Operator, All: all}, typ: test.typ, at: at}
}
