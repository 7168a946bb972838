package bind

import (
	"fmt"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

// prove reports whether a SQL function that is not declared IMMUTABLE is so all
// the same: its body binds, and reads no table, clock or undeclared setting.
func (s *scope) prove(where site, f *catalog.Function, args []value) bool {
	body := bodyOf(f)
	if body == nil || len(f.Settings) > 0 || s.proving[f] {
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
		Query:  &catalog.Query{Select: body, SearchPath: s.declared.SearchPath},
		readAt: &at, context: s.origin.context + "in function " + ir.QuoteIdent(f.Name) + ": ",
	})
	inner.entries, trial.parameterList = []*entry{{alias: f.Name, fields: parameters}}, parameters
	q := inner.query(body, asResult)
	if len(q.fields) == 1 && f.Result != nil && f.Result.Kind != catalog.Pseudo && !plain(f.Result).isRow() {
		inner.assign(q.fields[0].value, plain(f.Result), "RETURNS")
	}
	if s.copied = trial.copied; trial.failed || trial.readsClock || len(trial.tables) > 0 {
		return false
	}
	s.needs = append(s.needs, trial.needs...)
	return true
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
		statements := (&source.File{Text: f.Body}).Statements()
		if len(statements) != 1 {
			return nil
		}
		body, _ = statements[0].Parse() // one that does not parse proves nothing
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
