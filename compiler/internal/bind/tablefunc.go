package bind

import (
	"cmp"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

// functionItem binds functions in FROM, which are always lateral.
func (s *scope) functionItem(from *pg.RangeFunction) item {
	s = s.in(clause{name: "functions in FROM"})
	written := writtenCalls(from)
	first, _ := s.columnName(written[0].call)
	e := &entry{alias: cmp.Or(from.Alias.GetAliasname(), first)}
	if written[0].call.GetFuncCall() == nil {
		return s.expressionItem(from, written, e)
	}
	function := &plan.Function{Span: s.origin.span(from)}
	var calls []ir.Expr
	var inlined *invocation
	for _, w := range written {
		name, _ := s.columnName(w.call)
		if len(written) == 1 {
			name = e.alias
		}
		result, f := s.tableCall(w.call)
		call, isCall := result.expr.(*ir.Call)
		if !isCall && !result.bad() && len(written) == 1 {
			return s.expressionItem(from, written, e)
		}
		if inlined = result.invocation; inlined != nil && len(written) > 1 {
			s.unsupported(w.call, "a function that reads tables or the clock cannot stand beside others in ROWS FROM", "call each WITH ORDINALITY, and join them on that")
			return failedItem(first, from.Alias)
		}
		if !isCall && !result.bad() {
			s.unsupported(w.call, "ROWS FROM can list only plain function calls", "move it to the select list")
		}
		if !isCall {
			return failedItem(first, from.Alias)
		}
		fields, ok := s.resultFields(result, f, name, e.alias, w.definitions)
		if !ok {
			return failedItem(first, from.Alias)
		}
		function.Calls = append(function.Calls, ir.TableCall{Call: call, Columns: columnsOf(fields), Defined: len(w.definitions) > 0})
		e.fields, calls = append(e.fields, fields...), append(calls, call)
		e.scalar = len(written) == 1 && !from.Ordinality && !result.typ.isRow()
		if len(written) == 1 && !from.Ordinality && result.typ.Kind == catalog.Composite {
			e.rowType = result.typ.Type
		}
	}
	ordinality := s.newColumn(from, "ordinality", e.alias, builtin("int8"))
	if s.level.numbered[ordinality.column()] = function; from.Ordinality {
		e.fields, function.Ordinality = append(e.fields, ordinality), ordinality.column()
	}
	e.fields = s.renamed(e.fields, words(from.Alias.GetColnames()), false, from, ir.QuoteIdent(e.alias))
	if nameColumns(function, e); inlined != nil {
		return s.inlineItem(inlined, e, from.Ordinality)
	}
	it := item{rel: function, entries: []*entry{e}, order: []ir.Order{{Expr: ordinality.expr}}}
	if it.isCall = len(s.level.subqueries(calls...)) == 0; !it.isCall {
		it.rel = &plan.Join{Left: s.level.attach(plan.OneRow(), calls...), Right: function, Span: function.Span}
	}
	return it
}

// nameColumns gives a function's columns the names of the alias, unless a definition list needs its own.
func nameColumns(function *plan.Function, e *entry) {
	if !slices.ContainsFunc(function.Calls, func(c ir.TableCall) bool { return c.Defined }) {
		for _, f := range e.fields {
			f.column().Name = f.name
		}
	}
}

func columnsOf(fields []field) []*ir.Column {
	columns := make([]*ir.Column, len(fields))
	for i, f := range fields {
		columns[i] = f.column()
	}
	return columns
}

type writtenCall struct {
	call        *pg.Node
	definitions []*pg.Node
}

// writtenCalls lists the functions of an item. unnest(a, b) is short for one unnest of each.
func writtenCalls(from *pg.RangeFunction) []writtenCall {
	var calls []writtenCall
	for _, pair := range from.Functions {
		parts := pair.GetList().GetItems()
		w := writtenCall{call: parts[0], definitions: slices.Concat(parts[1].GetList().GetItems(), from.Coldeflist)}
		call := w.call.GetFuncCall()
		if len(call.GetArgs()) < 2 || catalog.NameOf(call.Funcname) != (ir.Name{Name: "unnest"}) || len(w.definitions) > 0 {
			calls = append(calls, w)
			continue
		}
		for _, arg := range call.Args {
			calls = append(calls, writtenCall{call: pg.MakeFuncCallNode(call.Funcname, []*pg.Node{arg}, call.Location)})
		}
	}
	return calls
}

// tableCall binds a call that may return a set, without making a column of it.
func (s *scope) tableCall(n *pg.Node) (value, *catalog.Function) {
	call := n.GetFuncCall()
	if call == nil || isAggregateSyntax(call) || call.Over != nil {
		return s.expr(n), nil
	}
	needs := len(s.needs)
	result, f := s.plainCall(call)
	s.excuse(needs, result)
	return result, f
}

// expressionItem binds an item such as current_date or coalesce(…), which gives one row.
func (s *scope) expressionItem(from *pg.RangeFunction, written []writtenCall, e *entry) item {
	v := s.typed(s.expr(written[0].call))
	if len(written) > 1 || from.Ordinality || len(written[0].definitions) > 0 || v.typ.isRow() {
		s.unsupported(from, "this expression is not supported as a FROM item", "write it as LATERAL (SELECT …)")
		return failedItem(e.alias, nil)
	}
	f, computed := s.project(field{name: e.alias, value: v}, e.alias)
	e.fields, e.scalar = s.renamed([]field{f}, words(from.Alias.GetColnames()), false, from, ir.QuoteIdent(e.alias)), true
	return item{rel: &plan.Project{Input: s.level.attach(plan.OneRow(), v.expr), Items: []plan.Item{computed}}, entries: []*entry{e}}
}

// resultFields returns new columns for what a call gives when it is read as a table.
func (s *scope) resultFields(result value, f *catalog.Function, name, alias string, definitions []*pg.Node) ([]field, bool) {
	var parts []field
	shapeless := result.typ.is("record") && len(f.Outputs) < 2
	switch {
	case shapeless && len(definitions) == 0:
		s.invalid(result.at, "a function that returns record needs a column definition list", "add AS t (name type, …)")
		return nil, false
	case shapeless:
		if parts = s.definedFields(definitions); anyBad(valuesOf(parts)) {
			return nil, false
		}
	case len(definitions) > 0:
		s.invalid(result.at, "only a function that returns record takes a column definition list", "leave out the types")
		return nil, false
	case result.typ.isRow():
		parts = fieldsOf(result.typ)
	case len(f.Outputs) == 1 && f.Outputs[0].Name != "":
		parts = []field{{name: f.Outputs[0].Name, value: result}}
	default:
		parts = []field{{name: name, value: result}}
	}
	fields := make([]field, len(parts))
	for i, part := range parts {
		fields[i] = s.newColumn(result.at, part.name, alias, part.typ)
		s.clocked[fields[i].column()] = s.overClock(result.expr)
		if shapeless && f.Schema.IsBuiltin() {
			s.checkInput(result.at, f.Name, fields[i].expr.Type())
		}
	}
	return fields, true
}

func (s *scope) definedFields(definitions []*pg.Node) []field {
	var fields []field
	for _, n := range definitions {
		definition := n.GetColumnDef()
		t := s.namedType(definition.TypeName)
		if definition.CollClause != nil && t.Type != nil {
			t = s.collated(definition.CollClause, t)
		}
		fields = append(fields, field{name: definition.Colname, value: value{typ: t}})
	}
	return fields
}
