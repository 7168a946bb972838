package bind

import (
	"fmt"
	"regexp"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

// bodyPath returns the schemas in which the names in a function's body are found. A body in
// quotes is resolved when it runs, and so under its caller's search path unless the function sets one.
func (b *binder) bodyPath(f *catalog.Function) []string {
	switch {
	case f.SQLBody != nil:
		return f.Definition.SearchPath
	case f.SearchPath != nil:
		return f.SearchPath
	}
	return b.runPath
}

// enter notes that the body of f is being bound, until leave is called.
func (b *binder) enter(f *catalog.Function) (leave func()) {
	outer := b.runPath
	if b.proving[f] = true; f.SearchPath != nil {
		b.runPath = f.SearchPath
	}
	return func() {
		delete(b.proving, f)
		b.runPath = outer
	}
}

// losesPath reports whether f would find other names if the view called it, and not the inlined function that does.
func (b *binder) losesPath(f *catalog.Function) bool {
	own := b.declared.SearchPath
	return b.inlining.open > 0 && f.Definition != nil && f.SQLBody == nil && f.SearchPath == nil &&
		!slices.Equal(b.runPath, own[:min(len(own), len(b.runPath))])
}

// steersPlans matches the settings that can change how fast a function is, or what it logs, but not what it gives, and search_path, which is followed.
var steersPlans = regexp.MustCompile(`^(enable_|jit|geqo|log_|(max|min)_parallel_|parallel_)|_(cost|timeout|mem|collapse_limit)$|` +
	`^(plan_cache_mode|effective_cache_size|hash_mem_multiplier|client_min_messages|row_security|search_path)$`)

// ownSetting returns a setting that f fixes for itself and that could change its result, or "".
func ownSetting(f *catalog.Function) string {
	for _, name := range f.Settings {
		if !steersPlans.MatchString(name) {
			return name
		}
	}
	return ""
}

// bodyOf returns the one SELECT that a function consists of, or nil.
func (b *binder) bodyOf(f *catalog.Function) *catalog.Query {
	stmt, known := b.bodies[f]
	if !known {
		stmt = selectOf(f)
		b.bodies[f] = stmt
	}
	if stmt == nil {
		return nil
	}
	return &catalog.Query{Select: stmt, SearchPath: b.bodyPath(f), Pinned: f.Definition.Pinned}
}

func selectOf(f *catalog.Function) *pg.SelectStmt {
	body := f.SQLBody
	switch {
	case f.Language == "plpgsql" && f.Definition != nil:
		return parseSelect(returnedQuery(f.Body, f.ReturnsSet))
	case f.Language != "sql" || f.Definition == nil:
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

// parseSelect returns the one SELECT that text consists of, or nil.
func parseSelect(text string) *pg.SelectStmt {
	statements := (&source.File{Text: text}).Statements()
	if len(statements) != 1 {
		return nil
	}
	tree, _ := statements[0].Parse() // what does not parse stays opaque
	return tree.GetSelectStmt()
}

// originIn returns the origin of a part of a function's definition. Its problems are placed at the call.
func (s *scope) originIn(f *catalog.Function, call node, part *catalog.Query, parameters []field) *origin {
	return &origin{
		Query: part, readAt: new(s.origin.span(call)), context: s.origin.context + "in function " + ir.QuoteIdent(f.Name) + ": ",
		function: f, parameters: parameters,
	}
}

func parameterName(f *catalog.Function, i int) string {
	if i < len(f.ArgNames) {
		return f.ArgNames[i]
	}
	return ""
}

func (s *scope) parameter(ref *pg.ParamRef) value {
	if ref.Number < 1 || int(ref.Number) > len(s.origin.parameters) {
		return s.invalid(ref, fmt.Sprintf("there is no parameter $%d: a view takes none", ref.Number), filterOnRead)
	}
	return s.useParameter(ref, s.origin.parameters[ref.Number-1])
}

func (s *scope) useParameter(at node, parameter field) value {
	parameter.at = at
	return s.repeat(parameter.value, 1)
}

// namedParameter returns what a name means in a function's body where it means no column: a
// parameter or a field of one, with or without the function's name before it. A final * is left out.
func (s *scope) namedParameter(ref *pg.ColumnRef) (value, bool) {
	f, names := s.origin.function, slices.DeleteFunc(words(ref.Fields), func(name string) bool { return name == "" })
	if f == nil || len(names) == 0 {
		return value{}, false
	}
	find := func(name string) int { return slices.Index(namesOf(s.origin.parameters), name) }
	if len(names) > 1 && names[0] == f.Name && find(names[1]) >= 0 {
		names = names[1:]
	}
	if find(names[0]) < 0 || len(names) > 2 {
		return value{}, false
	}
	v := s.useParameter(ref, s.origin.parameters[find(names[0])])
	if len(names) == 2 && !v.bad() {
		v = s.selectField(ref, v, names[1])
	}
	return v, true
}

// qualifiedParameter is namedParameter for a qualified name, which a FROM item has the first claim to.
func (s *scope) qualifiedParameter(ref *pg.ColumnRef) (value, bool) {
	_, e := s.entryNamed(catalog.NameOf(ref.Fields[:len(ref.Fields)-1]))
	if len(ref.Fields) < 2 || (e != nil && (e.open || isStar(ref.Fields) || len(e.lookup(lastWord(ref.Fields))) > 0)) {
		return value{}, false
	}
	return s.namedParameter(ref)
}
