package ddl

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

// Parse parses a statement. A table or domain may use the grammar of PostgreSQL 17 and 18.
func Parse(statement source.Statement) (*pg.Node, *diag.Problem) {
	node, problem := statement.Parse()
	if problem == nil {
		return node, nil
	}
	if _, kind, _ := subject(statement.Head(headLength)); kind != "table" && kind != "domain" {
		return nil, problem
	}
	older := &source.File{Name: statement.File.Name, Text: olderGrammar(statement)}
	node, again := source.Statement{File: older, End: len(older.Text)}.Parse()
	// Locations in a rewritten query would point at the wrong text.
	if again != nil || node.GetCreateTableAsStmt() != nil {
		return nil, problem
	}
	return node, nil
}

// headLength tokens reach past the name in CREATE OR REPLACE … IF NOT EXISTS db.schema.name.
const headLength = 16

var (
	modifiers = []string{
		"or", "replace", "unlogged", "global", "local", "temp", "temporary", "unique",
		"materialized", "recursive", "foreign", "constraint", "default",
	}
	followedKinds = []string{
		"table", "view", "index", "sequence", "schema", "extension", "type", "domain", "collation",
		"function", "procedure", "routine", "aggregate", "operator", "cast",
	}
	otherVerbs = strings.Fields(`abort analyse analyze begin call checkpoint close cluster comment copy deallocate declare
		delete discard execute explain fetch grant insert listen load lock merge move notify prepare reassign refresh reindex
		release revoke rollback savepoint security show start table truncate unlisten update vacuum values with`)
	otherKinds = strings.Fields(`access conversion data database event group language large owned policy privileges procedural
		publication role rule server statistics subscription system tablespace text transform trigger trusted user`)
)

// subject reads the verb, the kind of object and the name from the start of a CREATE, ALTER or DROP.
func subject(tokens []source.Token) (verb, kind string, name ir.Name) {
	if len(tokens) == 0 || !tokens[0].Is("create", "alter", "drop") {
		return "", "", name
	}
	verb, rest := tokens[0].Name(), skipWords(tokens[1:], modifiers...)
	if len(rest) == 0 {
		return verb, "", name
	}
	kind, rest = rest[0].Name(), skipWords(rest[1:], "concurrently", "if", "not", "exists", "only")
	for len(rest) > 0 && rest[0].IsName() {
		name = ir.Name{Schema: name.Name, Name: rest[0].Name()}
		if len(rest) < 2 || !rest[1].Is(".") {
			break
		}
		rest = rest[2:]
	}
	return verb, kind, name
}

func skipWords(tokens []source.Token, words ...string) []source.Token {
	for len(tokens) > 0 && tokens[0].Is(words...) {
		tokens = tokens[1:]
	}
	return tokens
}

// isIrrelevant knows most of a dump by its first words, which saves parsing it.
func isIrrelevant(statement source.Statement) bool {
	head := statement.Head(headLength)
	verb, kind, name := subject(head)
	if verb == "" {
		return head[0].Is(otherVerbs...) || (head[0].Is("select") && head[1].Is("pg_catalog") && !head[3].Is("set_config"))
	}
	return slices.Contains(otherKinds, kind) || (verb == "create" && catalog.IsReserved(name.Schema)) || onlySetsOwner(head)
}

func onlySetsOwner(head []source.Token) bool {
	end := slices.IndexFunc(head, func(t source.Token) bool { return t.Kind == source.End })
	return end > 5 && head[end-3].Is("owner") && head[end-2].Is("to") &&
		!head[end-4].Is(",", "rename", "column", "constraint", "attribute")
}

// unparsed marks as unknown what a statement that does not parse seems to
// define. A missing semicolon joins statements, so it looks at all of it.
func (r *Replayer) unparsed(problem *diag.Problem) {
	line, column := r.statement.File.Position(problem.Span.Start)
	place := fmt.Sprintf("%s:%d:%d", r.statement.File.Name, line, column)
	why := fmt.Sprintf("%s (%s: %s)", catalog.Unparsed, place, problem.Message)
	tokens, known := r.statement.Tokens(), false
	for i := range tokens {
		if verb, kind, name := subject(tokens[i:min(i+headLength, len(tokens))]); slices.Contains(followedKinds, kind) {
			known = r.markUnknown(verb, kind, name, why) || known
		}
	}
	if !known && r.statement.Unclosed() == nil {
		r.Skipped = append(r.Skipped, *problem)
	}
}

// markUnknown reports whether it found the object to mark, or that there is none.
func (r *Replayer) markUnknown(verb, kind string, name ir.Name, why string) bool {
	mark := func(object *catalog.Object) {
		if r.owns(object) {
			object.Unknown = why
		}
	}
	switch {
	case name.Name == "":
		return false
	case kind == "table" || kind == "view":
		if verb == "create" {
			r.newRelation(&pg.RangeVar{Schemaname: name.Schema, Relname: name.Name}, catalog.Table, true)
		}
		if relation := r.cat.Relation(r.path, name); relation != nil {
			for _, member := range r.family(relation, true) {
				mark(&member.Object)
			}
		}
	case kind == "type" || (kind == "domain" && verb == "create"):
		if s := r.typeVacancy(name); s != nil && verb == "create" {
			s.AddType(&catalog.Type{Object: catalog.Object{Name: name.Name}})
		}
		if t := r.cat.Type(r.path, name); t != nil {
			mark(&t.Object)
		}
	case kind == "function" || kind == "aggregate":
		for _, f := range r.overloads(name) {
			mark(&f.Object)
		}
		r.AddGap("the " + kind + " at " + r.place() + ", which does not parse")
	}
	return true
}
