package bind

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

// prove reports whether a function that is not declared IMMUTABLE is so all
// the same: its body binds, and reads no table, clock or undeclared setting.
func (s *scope) prove(where site, f *catalog.Function, args []value) bool {
	if len(f.Settings) > 0 || s.proving[f] {
		return false
	}
	parameters, ok := s.parameters(f, args)
	if !ok {
		return false
	}
	trial := newBinder(s.catalog, s.declared, &diag.List{})
	trial.depth, trial.copied, trial.proving, trial.vetted = s.depth+1, s.copied+provingCost, s.proving, s.vetted
	if trial.copied > maxCopied {
		return false
	}
	s.proving[f] = true
	defer delete(s.proving, f)

	// A body in quotes is resolved when it runs, under the view's search path.
	at := s.origin.span(where.at)
	inner := trial.newScope(&origin{
		Query:  &catalog.Query{SearchPath: s.declared.SearchPath},
		readAt: &at, context: s.origin.context + "in function " + ir.QuoteIdent(f.Name) + ": ",
	})
	trial.parameterList = parameters
	if f.Language == "plpgsql" {
		ok = inner.bindRoutine(f)
	} else {
		ok = inner.bindBody(f)
	}
	if s.copied = trial.copied; !ok || trial.failed || trial.readsClock || len(trial.tables) > 0 {
		return false
	}
	s.needs = append(s.needs, trial.needs...)
	return true
}

func (s *scope) bindBody(f *catalog.Function) bool {
	body := bodyOf(f)
	if body == nil {
		return false
	}
	s.declare(f, s.parameterList)
	if q := s.query(body, asResult); len(q.fields) == 1 && f.Result != nil && f.Result.Kind != catalog.Pseudo && !plain(f.Result).isRow() {
		s.assign(q.fields[0].value, plain(f.Result), "RETURNS")
	}
	return true
}

// bindRoutine binds each expression of a PL/pgSQL body, and its conversion to the type of what takes it.
func (s *scope) bindRoutine(f *catalog.Function) bool {
	r, ok := readRoutine(f.Body)
	if !ok || f.Result == nil || f.Result.Kind == catalog.Pseudo {
		return false
	}
	variables := slices.Clone(s.parameterList)
	for _, variable := range r.variables {
		cast := parseSelect("SELECT NULL::" + variable[1]).GetTargetList()
		if len(cast) != 1 {
			return false
		}
		variables = append(variables, s.newColumn(nil, variable[0], "", s.expr(cast[0].GetResTarget().Val).typ))
	}
	types := map[string]typ{"": builtin("bool"), "return": plain(f.Result)}
	for _, variable := range variables {
		if variable.name != "" {
			types[variable.name] = variable.typ
		}
	}
	targets := parseSelect(r.query()).GetTargetList()
	if s.failed || len(targets) == 0 || len(targets) != len(r.exprs) {
		return false
	}
	s.declare(f, variables)
	for i, e := range r.exprs {
		if types[e.into].Type == nil {
			return false
		}
		s.cast(targets[i], s.expr(targets[i].GetResTarget().Val), types[e.into])
	}
	return true
}

// declare brings a function's variables into sight, and the fields of those that are rows.
func (s *scope) declare(f *catalog.Function, variables []field) {
	s.entries = []*entry{{alias: f.Name, fields: variables}}
	for _, variable := range variables {
		if variable.typ.isRow() && variable.name != "" {
			e := &entry{alias: variable.name, qualifiedOnly: true}
			for _, part := range fieldsOf(variable.typ) {
				e.fields = append(e.fields, s.newColumn(nil, part.name, e.alias, part.typ))
			}
			s.entries = append(s.entries, e)
		}
	}
}

// parseSelect returns the one SELECT that text consists of, or nil.
func parseSelect(text string) *pg.SelectStmt {
	statements := (&source.File{Text: text}).Statements()
	if len(statements) != 1 {
		return nil
	}
	tree, _ := statements[0].Parse() // what does not parse proves nothing
	return tree.GetSelectStmt()
}

// provingCost is what each proof adds to the count of copied terms, so that functions which call others many times stay bounded.
const provingCost = 100

// bodyOf returns the one SELECT that a SQL function consists of, or nil.
func bodyOf(f *catalog.Function) *pg.SelectStmt {
	body := f.SQLBody
	switch {
	case f.Language != "sql" && body == nil:
		return nil
	case body == nil:
		return parseSelect(f.Body)
	case body.GetReturnStmt() != nil:
		return &pg.SelectStmt{TargetList: []*pg.Node{pg.MakeResTargetNodeWithVal(body.GetReturnStmt().Returnval, -1)}}
	}
	for len(body.GetList().GetItems()) == 1 {
		body = body.GetList().Items[0]
	}
	return body.GetSelectStmt()
}

// parameters returns columns that stand for a function's parameters.
func (s *scope) parameters(f *catalog.Function, args []value) ([]field, bool) {
	fields := make([]field, len(f.Args))
	for i, t := range f.Args {
		if t.Kind == catalog.Pseudo {
			if f.Variadic || len(f.Args) != 1 || len(args) != 1 {
				return nil, false
			}
			t = args[0].typ.Type
		}
		name := ""
		if i < len(f.ArgNames) {
			name = f.ArgNames[i]
		}
		fields[i] = s.newColumn(nil, name, "", plain(t))
	}
	return fields, true
}

func (s *scope) parameter(ref *pg.ParamRef) value {
	if ref.Number < 1 || int(ref.Number) > len(s.parameterList) {
		return s.invalid(ref, fmt.Sprintf("there is no parameter $%d: a view takes none", ref.Number), filterOnRead)
	}
	return s.parameterList[ref.Number-1].value
}
