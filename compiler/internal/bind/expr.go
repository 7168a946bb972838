package bind

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

// expr binds an expression. The result may be an untyped literal.
func (s *scope) expr(n *pg.Node) value {
	if !s.within(n, len(s.level.created), maxParts, "the query has more than %d aggregates, window calls and subqueries", maintainAPart) {
		return poison(n)
	}
	needs := len(s.needs)
	v := s.dispatch(n)
	if n.GetBoolExpr() == nil {
		s.excuse(needs, v)
	}
	v.at = n
	return v
}

func (s *scope) exprs(nodes []*pg.Node) []value {
	values := make([]value, len(nodes))
	for i, n := range nodes {
		values[i] = s.expr(n)
	}
	return values
}

func (s *scope) dispatch(n *pg.Node) value {
	switch e := n.GetNode().(type) {
	case *pg.Node_ColumnRef:
		return s.columnRef(e.ColumnRef)
	case *pg.Node_AConst:
		return s.literal(e.AConst)
	case *pg.Node_ParamRef:
		return s.parameter(e.ParamRef)
	case *pg.Node_AExpr:
		return s.operation(e.AExpr)
	case *pg.Node_FuncCall:
		return s.call(e.FuncCall)
	case *pg.Node_TypeCast:
		return s.typeCast(e.TypeCast)
	case *pg.Node_CollateClause:
		return s.collate(e.CollateClause)
	case *pg.Node_AIndirection:
		return s.indirection(e.AIndirection)
	case *pg.Node_SubLink:
		return s.sublink(e.SubLink)
	case *pg.Node_GroupingFunc:
		return s.groupingCall(e.GroupingFunc)
	case *pg.Node_SqlvalueFunction:
		return s.keywordValue(e.SqlvalueFunction)
	}
	return s.construct(n)
}

// construct binds the expressions that SQL writes with keywords.
func (s *scope) construct(n *pg.Node) value {
	switch e := n.GetNode().(type) {
	case *pg.Node_BoolExpr:
		return s.boolExpr(e.BoolExpr)
	case *pg.Node_NullTest:
		return s.nullTest(n, s.expr(e.NullTest.Arg), e.NullTest.Nulltesttype == pg.NullTestType_IS_NULL)
	case *pg.Node_BooleanTest:
		kind := booleanTests[e.BooleanTest.Booltesttype]
		return s.form(n, kind, builtin("bool"), s.condition(e.BooleanTest.Arg, string(kind)))
	case *pg.Node_CaseExpr:
		return s.caseExpr(e.CaseExpr)
	case *pg.Node_CoalesceExpr:
		return s.choice(n, ir.Coalesce, e.CoalesceExpr.Args)
	case *pg.Node_MinMaxExpr:
		return s.choice(n, extremeKinds[e.MinMaxExpr.Op], e.MinMaxExpr.Args)
	case *pg.Node_AArrayExpr:
		return s.array(e.AArrayExpr, typ{})
	case *pg.Node_RowExpr:
		return s.row(e.RowExpr)
	case *pg.Node_XmlExpr, *pg.Node_XmlSerialize:
		return s.unsupported(n, "XML constructors and predicates are not supported", "wrap the expression in an IMMUTABLE function")
	case *pg.Node_SetToDefault:
		return s.invalid(n, "DEFAULT is not allowed in a query", "")
	}
	return s.sqlJSON(n)
}

var (
	logicKinds = map[pg.BoolExprType]ir.FormKind{
		pg.BoolExprType_AND_EXPR: ir.And, pg.BoolExprType_OR_EXPR: ir.Or, pg.BoolExprType_NOT_EXPR: ir.Not,
	}
	extremeKinds = map[pg.MinMaxOp]ir.FormKind{pg.MinMaxOp_IS_GREATEST: ir.Greatest, pg.MinMaxOp_IS_LEAST: ir.Least}
	booleanTests = map[pg.BoolTestType]ir.FormKind{
		pg.BoolTestType_IS_TRUE: ir.IsTrue, pg.BoolTestType_IS_NOT_TRUE: ir.IsNotTrue,
		pg.BoolTestType_IS_FALSE: ir.IsFalse, pg.BoolTestType_IS_NOT_FALSE: ir.IsNotFalse,
		pg.BoolTestType_IS_UNKNOWN: ir.IsNull, pg.BoolTestType_IS_NOT_UNKNOWN: ir.IsNotNull,
	}
)

func (s *scope) condition(n *pg.Node, keyword string) value { return s.boolean(s.expr(n), keyword) }

func (s *scope) boolean(v value, keyword string) value { return s.assign(v, builtin("bool"), keyword) }

func (s *scope) boolExpr(e *pg.BoolExpr) value {
	kind := logicKinds[e.Boolop]
	args := make([]value, len(e.Args))
	for i, n := range e.Args {
		args[i] = s.condition(n, string(kind))
	}
	return s.form(e, kind, builtin("bool"), args...)
}

func (s *scope) nullTest(at node, v value, isNull bool) value {
	kind := ir.IsNotNull
	if isNull {
		kind = ir.IsNull
	}
	return s.form(at, kind, builtin("bool"), anonymous(s.typed(v)))
}

// choice binds COALESCE, GREATEST or LEAST.
func (s *scope) choice(at node, kind ir.FormKind, nodes []*pg.Node) value {
	keyword := strings.ToUpper(string(kind))
	args, t := s.unify(at, keyword, s.exprs(nodes))
	v := s.form(at, kind, t, args...)
	if kind == ir.Coalesce {
		s.forbidSets(at, keyword, args)
	} else if !v.bad() && !v.expr.Type().Sortable {
		return s.invalid(at, fmt.Sprintf("%s cannot compare values of type %s", keyword, t), "")
	}
	return v
}

func (s *scope) forbidSets(at node, keyword string, args []value) {
	if slices.ContainsFunc(s.level.created, isSet) && slices.ContainsFunc(s.level.needed(exprsOf(args), nil), isSet) {
		s.invalid(at, "set-returning functions are not allowed in "+keyword, "call the function in FROM, with LATERAL")
	}
}

func (s *scope) caseExpr(e *pg.CaseExpr) value {
	var subject value
	if e.Arg != nil {
		subject = s.repeat(s.typed(s.expr(e.Arg)), len(e.Args))
	}
	// ELSE comes first, as it has the most say in the result's type.
	results := []value{s.null(e, builtin("unknown"))}
	var tests []value
	for _, n := range e.Args {
		test := s.expr(n.GetCaseWhen().Expr)
		if e.Arg != nil {
			test = s.operator(test.at, ir.Name{Name: "="}, subject, test)
		}
		tests, results = append(tests, s.boolean(test, "WHEN")), append(results, s.expr(n.GetCaseWhen().Result))
	}
	if e.Defresult != nil {
		results[0] = s.expr(e.Defresult)
	}
	results, t := s.unify(e, "CASE", results)
	var args []value
	for i, test := range tests {
		args = append(args, test, results[i+1])
	}
	if args = append(args, results[0]); anyBad(args) {
		return poison(e)
	}
	s.forbidSets(e, "CASE", args)
	return value{expr: &ir.Case{Operands: s.operands(t, args...)}, typ: t}
}

// array binds ARRAY[…]. Under a cast, target is the array type that it is cast to.
func (s *scope) array(e *pg.A_ArrayExpr, target typ) value {
	elements := make([]value, len(e.Elements))
	for i, n := range e.Elements {
		if inner := n.GetAArrayExpr(); inner != nil {
			elements[i] = s.array(inner, target)
		} else {
			elements[i] = s.expr(n)
		}
	}
	if anyBad(elements) {
		return poison(e)
	}
	if target.Type != nil {
		want := target
		if !slices.ContainsFunc(elements, func(v value) bool { return v.typ.Kind == catalog.Array }) {
			want.Type = target.Elem
		}
		if len(elements) == 0 {
			return s.form(e, ir.Array, plain(target.Type))
		}
		for i, v := range elements {
			elements[i] = s.cast(v.at, v, want)
		}
	}
	if len(elements) == 0 {
		return s.invalid(e, "the type of an empty array is not known", "cast it, as in ARRAY[]::integer[]")
	}
	elements, t := s.unify(e, "ARRAY", elements)
	return s.form(e, ir.Array, s.arrayType(e, t), elements...).orPoison()
}

func (v value) orPoison() value {
	if v.bad() {
		return poison(v.at)
	}
	return v
}

// arrayType returns the type of an array built from values of type t, which may be arrays themselves.
func (s *scope) arrayType(at node, t typ) typ {
	switch {
	case t.Type == nil || t.Kind == catalog.Array:
	case t.Array == nil:
		return s.invalid(at, "type "+t.String()+" has no array type", "").typ
	default:
		t.Type = t.Array
	}
	return t
}

func (s *scope) collate(e *pg.CollateClause) value {
	v := s.typed(s.expr(e.Arg))
	if v.bad() {
		return v
	}
	t := s.collated(e, v.typ)
	if t.Type == nil {
		return poison(e)
	}
	return value{expr: &ir.Collate{Operands: s.operands(t, v), Collation: t.collation.QualifiedName()}, typ: t}
}

// collated returns t with the collation that a clause names. Its Type is nil if that fails.
func (s *scope) collated(clause *pg.CollateClause, t typ) typ {
	name := catalog.NameOf(clause.Collname)
	switch t.collation = s.catalog.Collation(s.origin.SearchPath, name); {
	case collationOf(t.Type) == nil:
		return s.invalid(clause, "type "+t.String()+" has no collation", "").typ
	case t.collation == nil:
		names := namesIn(s, name, func(in *catalog.Schema) map[string]*catalog.Collation { return in.Collations })
		return s.notFound(clause, "collation "+name.String()+" does not exist", suggest(name.Name, names)).typ
	case t.collation.Unknown != "":
		return s.undefined(clause, "collation "+name.String(), t.collation.Unknown).typ
	}
	t.strength = explicit
	return t
}
