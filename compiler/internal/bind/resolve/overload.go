package resolve

import (
	"errors"
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

// The ways in which a call can fail to mean one overload.
var (
	ErrNone      = errors.New("does not exist")
	ErrAmbiguous = errors.New("is not unique")
)

// Match is the overload that a call means.
type Match struct {
	Function *catalog.Function
	Operator *catalog.Operator // nil for a function call
	// Params are the declared types, parallel to the call's arguments.
	Params []*catalog.Type
	*Instance
	Exact bool // the arguments have exactly the declared types

	spread    bool // a variadic parameter was expanded
	ambiguous bool
}

// Call is what decides a function call's overload.
type Call struct {
	Name ir.Name
	Args []*catalog.Type
	// ArgNames is parallel to Args, or empty if no argument is named.
	ArgNames []string
	Variadic bool // the last argument is marked VARIADIC
}

// Function resolves a function call.
func (r Resolver) Function(call Call) (Match, error) {
	// A schema that defines a function which recent servers have built in was
	// written for an older server, where its own is the one that is called.
	candidates := r.functions(call, false)
	if match, err := r.choose(call.Args, candidates); err == nil && !match.Function.Schema.IsBuiltin() {
		return match, nil
	}
	return r.choose(call.Args, r.functions(call, true))
}

func (r Resolver) functions(call Call, recent bool) []Match {
	var candidates []Match
	for _, schema := range r.Catalog.Search(r.Path, call.Name) {
		for _, f := range schema.Functions[call.Name.Name] {
			if next, ok := parameters(f, call); ok && (recent || !f.Recent) {
				candidates = addCandidate(candidates, next)
			}
		}
	}
	return candidates
}

// addCandidate keeps one of the candidates that look the same to the call.
func addCandidate(candidates []Match, next Match) []Match {
	i := slices.IndexFunc(candidates, func(m Match) bool { return slices.Equal(m.Params, next.Params) })
	switch {
	case i < 0:
		return append(candidates, next)
	case candidates[i].Function.Schema != next.Function.Schema: // the earlier schema wins
	case candidates[i].spread == next.spread:
		candidates[i].ambiguous = true
	case candidates[i].spread:
		candidates[i] = next
	}
	return candidates
}

// parameters lines f's parameters up with the call's arguments.
func parameters(f *catalog.Function, call Call) (Match, bool) {
	match, given := Match{Function: f}, len(call.Args)
	switch {
	case len(call.ArgNames) > 0:
		params, ok := namedParameters(f, call)
		match.Params = params
		return match, ok && (!f.Variadic || call.Variadic)
	case f.Variadic && !call.Variadic && len(f.Args) > 0 && given >= len(f.Args):
		last := len(f.Args) - 1
		match.Params = slices.Concat(f.Args[:last], slices.Repeat([]*catalog.Type{variadicElem(f.Args[last])}, given-last))
		match.spread = true
	case given <= len(f.Args) && given >= len(f.Args)-f.Defaults:
		match.Params = f.Args[:given]
	default:
		return match, false
	}
	return match, true
}

func variadicElem(t *catalog.Type) *catalog.Type {
	switch {
	case t.Kind == catalog.Array:
		return t.Elem
	case Is(t, "anyarray"):
		return catalog.Builtin("anyelement")
	case Is(t, "anycompatiblearray"):
		return catalog.Builtin("anycompatible")
	}
	return t
}

func namedParameters(f *catalog.Function, call Call) ([]*catalog.Type, bool) {
	var params []*catalog.Type
	given := make([]bool, len(f.Args))
	for position, name := range call.ArgNames {
		if name != "" {
			position = slices.Index(f.ArgNames, name)
		}
		if position < 0 || position >= len(given) || given[position] {
			return nil, false
		}
		given[position] = true
		params = append(params, f.Args[position])
	}
	return params, !slices.Contains(given[:max(0, len(given)-f.Defaults)], false)
}

// Operator resolves an operator with one or two operands.
func (r Resolver) Operator(name ir.Name, args []*catalog.Type) (Match, error) {
	var candidates []Match
	for _, schema := range r.Catalog.Search(r.Path, name) {
		for _, o := range schema.Operators[name.Name] {
			params := []*catalog.Type{o.Left, o.Right}
			if o.Left == nil {
				params = params[1:]
			}
			hidden := slices.ContainsFunc(candidates, func(m Match) bool { return slices.Equal(m.Params, params) })
			if len(params) == len(args) && !hidden {
				candidates = append(candidates, Match{Function: o.Function, Operator: o, Params: params})
			}
		}
	}
	// An unknown literal is first taken to have the other operand's type.
	if i := slices.IndexFunc(args, IsUnknown); i >= 0 && len(args) == 2 {
		for _, other := range []*catalog.Type{args[1-i], args[1-i].Base()} {
			if match, ok := exactly([]*catalog.Type{other, other}, candidates); ok {
				return match, nil
			}
		}
	}
	return r.choose(args, candidates)
}

func exactly(args []*catalog.Type, candidates []Match) (Match, bool) {
	for _, match := range candidates {
		if slices.Equal(match.Params, args) {
			match.Instance, match.Exact = &Instance{}, true
			return match, true
		}
	}
	return Match{}, false
}

func (r Resolver) choose(args []*catalog.Type, candidates []Match) (Match, error) {
	var viable []Match
	if match, ok := exactly(args, candidates); ok {
		viable = []Match{match}
	} else {
		for _, match := range candidates {
			if match.Instance, ok = r.accepts(args, match.Params); ok {
				viable = append(viable, match)
			}
		}
	}
	if len(viable) > 1 {
		if viable = r.best(args, viable); len(viable) == 0 {
			return Match{}, ErrAmbiguous
		}
	}
	switch {
	case len(viable) == 0:
		return Match{}, ErrNone
	case len(viable) > 1 || viable[0].ambiguous:
		return Match{}, ErrAmbiguous
	}
	return viable[0], nil
}

// best narrows the candidates that accept args, by the steps of the manual's "Type Conversion" chapter.
func (r Resolver) best(args []*catalog.Type, candidates []Match) []Match {
	bases := make([]*catalog.Type, len(args))
	for i, arg := range args {
		bases[i] = arg.Base()
	}
	candidates = most(bases, candidates, func(arg, param *catalog.Type) bool { return arg == param })
	candidates = most(bases, candidates, func(arg, param *catalog.Type) bool {
		return arg == param || (param.Preferred && param.Category == arg.Category)
	})
	if len(candidates) == 1 || !slices.ContainsFunc(bases, IsUnknown) {
		return candidates
	}
	if candidates = byUnknownCategory(bases, candidates); len(candidates) == 1 {
		return candidates
	}
	known := slices.DeleteFunc(slices.Clone(bases), IsUnknown)
	if len(known) == 0 || !allSame(known) {
		return candidates
	}
	return slices.DeleteFunc(candidates, func(m Match) bool {
		_, ok := r.accepts(slices.Repeat(known[:1], len(args)), m.Params)
		return !ok
	})
}

// most keeps the candidates for which fits holds at the most typed arguments.
func most(args []*catalog.Type, candidates []Match, fits func(arg, param *catalog.Type) bool) []Match {
	var kept []Match
	highest := 0
	for _, match := range candidates {
		score := 0
		for i, arg := range args {
			if !IsUnknown(arg) && fits(arg, match.Params[i]) {
				score++
			}
		}
		if score > highest {
			kept, highest = nil, score
		}
		if score == highest {
			kept = append(kept, match)
		}
	}
	return kept
}

// byUnknownCategory keeps the candidates that take each unknown literal as a
// string, or else in the one category that all agree on, and as its preferred type.
func byUnknownCategory(args []*catalog.Type, candidates []Match) []Match {
	kept := slices.Clone(candidates)
	for i, arg := range args {
		if !IsUnknown(arg) {
			continue
		}
		category := candidates[0].Params[i].Category
		if slices.ContainsFunc(candidates, func(m Match) bool { return m.Params[i].Category == catalog.StringCategory }) {
			category = catalog.StringCategory
		} else if slices.ContainsFunc(candidates, func(m Match) bool { return m.Params[i].Category != category }) {
			return candidates
		}
		preferred := slices.ContainsFunc(candidates, func(m Match) bool { return m.Params[i].Category == category && m.Params[i].Preferred })
		kept = slices.DeleteFunc(kept, func(m Match) bool {
			return m.Params[i].Category != category || (preferred && !m.Params[i].Preferred)
		})
	}
	if len(kept) == 0 {
		return candidates
	}
	return kept
}
