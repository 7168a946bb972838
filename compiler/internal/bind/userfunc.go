package bind

import (
	"cmp"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

func (s *scope) checkUserFunction(where site, f *catalog.Function, args []value) {
	name := "function " + ir.QuoteIdent(f.Name)
	if name != where.what {
		name += ", which " + where.what + " calls,"
	}
	if note(&s.inlining, s.inlining.calls, f); len(f.Support) > 0 {
		for _, support := range f.Support {
			if support != nil && support != f && len(support.Support) == 0 {
				s.checkCall(where, support, nil, ir.Type{})
			}
		}
		return
	}
	switch reads := s.vet(f); {
	case f.Unknown != "":
		s.undefined(where.at, "function "+ir.QuoteIdent(f.Name), f.Unknown)
	case s.losesPath(f):
		s.refuse(where.at, name+" takes its search path from a function that is written into the view", "give it a SET search_path of its own")
	case reads != "":
		s.refuse(where.at, name+" reads "+reads+", so its result can change while its arguments do not",
			"make it a SQL function of one SELECT and call it by name, or pass what it reads as an argument")
	case f.Volatility != catalog.Immutable && !s.prove(where, f, args):
		s.refuse(where.at, name+" is not declared IMMUTABLE, so its result may change while its arguments do not",
			"if it depends on its arguments alone, declare it IMMUTABLE; otherwise write its query into the view")
	}
}

// vet names something in a function's body that would make it change by itself, or returns "". It believes what it cannot see.
func (s *scope) vet(f *catalog.Function) string {
	if known, ok := s.vetted[f]; ok {
		return known
	}
	s.vetted[f] = "" // for a function that calls itself
	body := bodyReader{scope: s, path: slices.Concat(s.bodyPath(f), []string{f.Schema.Name}, s.origin.SearchPath)}
	switch {
	case f.SQLBody != nil:
		s.vetted[f] = body.tree(f.SQLBody)
	case f.Language == "sql" || f.Language == "plpgsql":
		s.vetted[f] = body.text(source.Lex(f.Body))
	}
	return s.vetted[f]
}

// bodyReader finds the first thing that changes among what a function's body names. Its methods return "" for nothing.
type bodyReader struct {
	*scope
	path []string
}

func (r bodyReader) relation(name ir.Name) string {
	if relation := r.catalog.Relation(r.path, name); relation != nil && relation.Kind != catalog.CompositeType {
		return "table " + name.String()
	}
	if name.Schema == ir.CatalogSchema || name.Schema == "information_schema" || strings.HasPrefix(name.Name, "pg_") {
		return "the system catalogs"
	}
	return ""
}

var (
	changingKeywords = []string{
		"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp",
		"current_user", "current_role", "session_user", "current_schema", "current_catalog",
	}
	changingFunctions = []string{"now", "transaction_timestamp", "statement_timestamp", "current_setting", "current_database", "txid_current"}
)

func (r bodyReader) function(name ir.Name) string {
	for _, schema := range r.catalog.Search(r.path, name) {
		overloads := schema.Functions[name.Name]
		allVolatile := !slices.ContainsFunc(overloads, func(f *catalog.Function) bool { return f.Volatility != catalog.Volatile })
		for _, f := range overloads {
			if schema.IsBuiltin() && (allVolatile || slices.Contains(changingFunctions, f.Name)) {
				return f.Name + "()"
			}
			if reads := r.vet(f); reads != "" {
				return reads
			}
		}
	}
	return ""
}

func (r bodyReader) tree(body *pg.Node) (reads string) {
	ctes := map[string]bool{}
	catalog.Walk(body.ProtoReflect(), func(part node) {
		if table, ok := part.(*pg.CommonTableExpr); ok {
			ctes[table.Ctename] = true
		}
	})
	catalog.Walk(body.ProtoReflect(), func(part node) {
		switch part := part.(type) {
		case *pg.RangeVar:
			if part.Schemaname != "" || !ctes[part.Relname] {
				reads = cmp.Or(reads, "table "+ir.Name{Schema: part.Schemaname, Name: part.Relname}.String())
			}
		case *pg.FuncCall:
			reads = cmp.Or(reads, r.function(catalog.NameOf(part.Funcname)))
		case *pg.SQLValueFunction:
			reads = cmp.Or(reads, keywordFunction(part))
		}
	})
	return reads
}

// takesFrom lists the words after which FROM does not begin a list of tables.
var takesFrom = []string{"extract", "substring", "trim", "overlay"}

// endsFrom lists the words that end a list of tables.
var endsFrom = []string{"where", "group", "order", "having", "window", "limit", "select", "into", "loop", "union", "except", "intersect", ";"}

// text reads a body from its tokens, as PL/pgSQL has no parser here.
func (r bodyReader) text(tokens []source.Token) string {
	type bracket struct{ special, inFrom bool }
	open, previous := []bracket{{}}, ""
	for i, token := range tokens {
		word, inner := wordOf(token), &open[len(open)-1]
		name, next := nameAt(tokens[i:])
		reads := ""
		switch {
		case word == "(":
			open = append(open, bracket{special: slices.Contains(takesFrom, previous), inFrom: inner.inFrom && startsTable(previous)})
		case word == ")" && len(open) > 1:
			open = open[:len(open)-1]
		case word == "from":
			inner.inFrom = inner.inFrom || (!inner.special && previous != "distinct")
		case slices.Contains(endsFrom, word):
			inner.inFrom = false
		case word == "execute":
			reads = "whatever its EXECUTE statement names"
		case slices.Contains(changingKeywords, word):
			reads = word
		case name.Name == "" || previous == ".":
		case next == "(":
			reads = r.function(name)
		case (inner.inFrom && startsTable(previous)) || previous == "table":
			reads = r.relation(name)
		}
		if previous = word; reads != "" {
			return reads
		}
	}
	return ""
}

func startsTable(previous string) bool {
	return slices.Contains([]string{"from", "join", "only", ",", "("}, previous)
}

// wordOf returns a keyword or sign in lower case, and "" for a token that is quoted.
func wordOf(token source.Token) string {
	if token.Kind == source.Quoted || token.Kind == source.String {
		return ""
	}
	return strings.ToLower(token.Text)
}

// nameAt returns the name with which tokens begin, if any, and the word after it.
func nameAt(tokens []source.Token) (name ir.Name, next string) {
	for i := 0; i < len(tokens) && (tokens[i].Kind == source.Word || tokens[i].Kind == source.Quoted); i += 2 {
		name, next = ir.Name{Schema: name.Name, Name: identifier(tokens[i])}, ""
		if i+1 < len(tokens) {
			next = wordOf(tokens[i+1])
		}
		if next != "." {
			break
		}
	}
	return name, next
}

func identifier(token source.Token) string {
	if token.Kind == source.Quoted {
		return strings.ReplaceAll(strings.TrimSuffix(strings.TrimPrefix(token.Text, `"`), `"`), `""`, `"`)
	}
	return strings.ToLower(token.Text)
}
