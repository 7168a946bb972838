package bind

import (
	"slices"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/source"
)

// routine reads a PL/pgSQL body that only computes: variables, assignments, IF, CASE, inner blocks, handlers, RAISE and RETURN.
// Its methods report false at anything else.
type routine struct {
	body   string
	tokens []source.Token
	// variables and exprs are SQL: the name and the type of each variable, and each expression that the body evaluates.
	variables [][2]string
	exprs     []computed
	// open lists the first words of the blocks, IFs and CASEs that have not ended.
	open []string
}

// computed is an expression, and what is given its value: a variable, "return", or nothing.
type computed struct{ sql, into string }

func readRoutine(body string) (*routine, bool) {
	r := &routine{body: body, tokens: source.Lex(body)}
	if r.skip("declare") {
		for !r.next().Is("begin") {
			if !r.declaration() {
				return nil, false
			}
		}
	}
	ok := r.next().Is("begin")
	for ok && r.next().Kind != source.End {
		ok = r.step()
	}
	return r, ok
}

func (r *routine) next() source.Token {
	if len(r.tokens) == 0 {
		return source.Token{}
	}
	return r.tokens[0]
}

func (r *routine) skip(words ...string) bool {
	found := r.next().Is(words...)
	if found {
		r.tokens = r.tokens[1:]
	}
	return found
}

func (r *routine) skipAssignment() bool {
	r.skip(":")
	return r.skip("=", "default")
}

// until takes the text before the first of these words that is outside brackets and CASE.
func (r *routine) until(words ...string) (string, bool) {
	depth := 0
	for i, token := range r.tokens {
		switch {
		case depth == 0 && token.Is(words...):
			text := r.body[r.tokens[0].Start:token.Start]
			r.tokens = r.tokens[i:]
			return text + "\n", i > 0
		case token.Is("(", "[", "case"):
			depth++
		case token.Is(")", "]", "end"):
			depth--
		}
	}
	return "", false
}

func (r *routine) expression(into string, ends ...string) bool {
	sql, ok := r.until(ends...)
	r.exprs = append(r.exprs, computed{sql, into})
	return ok
}

func (r *routine) declaration() bool {
	name := r.next()
	if !name.IsName() {
		return false
	}
	r.tokens = r.tokens[1:]
	r.skip("constant")
	typeName, ok := r.until(":", "=", "default", ";")
	r.variables = append(r.variables, [2]string{name.Name(), typeName})
	return ok && (!r.skipAssignment() || r.expression(name.Name(), ";")) && r.skip(";")
}

// step reads one statement, or one line of an IF or CASE. Which branch runs does not matter here.
func (r *routine) step() bool {
	if r.next().Is("begin", "if", "case") {
		r.open = append(r.open, r.next().Name())
	}
	if len(r.open) == 0 {
		return r.skip(";")
	}
	switch first := r.next(); {
	case r.open[len(r.open)-1] == "begin" && r.skip("when"):
		// Which error an expression raises depends on its arguments as much as its value does.
		_, ok := r.until("then")
		return ok && r.skip("then")
	case r.skip("if", "elsif", "elseif"):
		return r.expression("", "then") && r.skip("then")
	case r.skip("case"):
		return r.next().Is("when") // with an operand, it would hide a comparison
	case r.skip("when"):
		return r.expression("", "then") && r.skip("then")
	case r.skip("begin", "exception", "else", "null", ";"):
		return true
	case r.skip("end"):
		r.skip("if", "case")
		r.open = r.open[:len(r.open)-1]
		return true
	case r.skip("return"):
		return !r.next().Is("next", "query") && r.expression("return", ";")
	case r.skip("raise"):
		// A message is no part of the result, but a call in it could do anything.
		if r.skip(";") {
			return true
		}
		message, ok := r.until(";")
		return ok && !slices.ContainsFunc(source.Lex(message), func(t source.Token) bool { return t.Is("(") })
	case first.IsName():
		r.tokens = r.tokens[1:]
		return r.skipAssignment() && r.expression(first.Name(), ";")
	}
	return false
}

// query returns a SELECT of all the expressions, each in a column of its own.
func (r *routine) query() string {
	columns := make([]string, len(r.exprs))
	for i, e := range r.exprs {
		columns[i] = "(" + e.sql + ")"
	}
	return "SELECT " + strings.Join(columns, ", ")
}

// returnedQuery returns the query of a PL/pgSQL body that is one RETURN or RETURN QUERY, or "". A name
// that could mean both a column and a variable is an error there, so any other means what it does in SQL.
func returnedQuery(body string, returnsSet bool) string {
	r := &routine{body: body, tokens: source.Lex(body)}
	if !r.skip("begin") || !r.skip("return") || returnsSet != r.skip("query") {
		return ""
	}
	query, ok := r.until(";")
	if r.skip(";"); r.skip("return") {
		r.skip(";")
	}
	ok = ok && r.skip("end")
	switch r.skip(";"); {
	case !ok || r.next().Kind != source.End:
		return ""
	case returnsSet:
		return query
	}
	return "SELECT " + query
}
