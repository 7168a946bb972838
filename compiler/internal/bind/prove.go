package bind

import (
	"cmp"
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/bind/resolve"
	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/diag"
)

// prove reports whether a function that is not declared IMMUTABLE is so all
// the same: its body binds, and reads no table, clock or undeclared setting.
func (s *scope) prove(where site, f *catalog.Function, args []value) bool {
	if ownSetting(f) != "" || s.proving[f] || s.unproven[f] {
		return false
	}
	proven := s.tryBody(where, f, args)
	// A failure is kept, or each function in a chain would double the trials of the last. Types may decide it anew.
	s.unproven[f] = !proven && !slices.ContainsFunc(f.Args, resolve.IsPolymorphic)
	return proven
}

func (s *scope) tryBody(where site, f *catalog.Function, args []value) bool {
	parameters, ok := s.parameters(f, args)
	if !ok {
		return false
	}
	trial := newBinder(s.catalog, s.declared, &diag.List{})
	trial.depth, trial.copied, trial.proving, trial.vetted, trial.bodies = s.depth+1, s.copied+provingCost, s.proving, s.vetted, s.bodies
	if trial.copied > maxCopied {
		return false
	}
	trial.runPath, trial.unproven = s.runPath, s.unproven
	defer trial.enter(f)()

	inner := trial.newScope(s.originIn(f, where.at, cmp.Or(s.bodyOf(f), &catalog.Query{SearchPath: s.bodyPath(f)}), parameters))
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
	body := s.origin.Select
	if body == nil {
		return false
	}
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
	variables := slices.Clone(s.origin.parameters)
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
	s.origin.parameters = variables
	for i, e := range r.exprs {
		if types[e.into].Type == nil {
			return false
		}
		s.cast(targets[i], s.expr(targets[i].GetResTarget().Val), types[e.into])
	}
	return true
}

// provingCost is what each proof and each inlined call adds to the count of copied terms, so that functions which call others many times stay bounded.
const provingCost = 100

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
		fields[i] = s.newColumn(nil, parameterName(f, i), "", plain(t))
	}
	return fields, true
}
