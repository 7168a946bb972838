package source

import (
	"slices"
	"strings"
)

// trailers are the clauses of CREATE VIEW that follow the query.
var trailers = [][]string{
	{"with", "data"}, {"with", "no", "data"},
	{"with", "check", "option"}, {"with", "local", "check", "option"}, {"with", "cascaded", "check", "option"},
}

// ViewQuery returns the SELECT of a CREATE VIEW that has parsed. That of a RECURSIVE VIEW is spelled out.
func (s Statement) ViewQuery() string {
	all := s.Tokens()
	tokens := afterAs(all)
	head := all[:len(all)-len(tokens)]
	for _, trailer := range trailers {
		rest := len(tokens) - len(trailer)
		if rest > 0 && slices.EqualFunc(tokens[rest:], trailer, func(t Token, word string) bool { return t.Is(word) }) {
			tokens = tokens[:rest]
			break
		}
	}
	query := s.text(tokens)
	if view := slices.IndexFunc(head, func(t Token) bool { return t.Is("view") }); view < 1 || !head[view-1].Is("recursive") {
		return query
	}
	open, end := slices.IndexFunc(head, func(t Token) bool { return t.Is("(") }), slices.IndexFunc(head, func(t Token) bool { return t.Is(")") })
	name, columns := head[open-1].Text, s.text(head[open+1:end])
	return "WITH RECURSIVE " + name + " (" + columns + ") AS (\n" + query + "\n)\nSELECT " + columns + " FROM " + name
}

func (s Statement) text(tokens []Token) string {
	return s.File.Text[tokens[0].Start:tokens[len(tokens)-1].End()]
}

// Words returns the tokens of some SQL, one space apart and with unquoted names folded.
func Words(text string) string {
	var words []string
	for _, token := range Lex(text) {
		if token.Kind == Word {
			token.Text = token.Name()
		}
		words = append(words, token.Text)
	}
	return strings.Join(words, " ")
}

// afterAs returns the tokens that follow the AS of a CREATE VIEW.
func afterAs(tokens []Token) []Token {
	depth := 0
	for i, token := range tokens {
		switch {
		case token.Is("("):
			depth++
		case token.Is(")"):
			depth--
		case token.Is("as") && depth == 0 && !tokens[i-1].Is("."):
			return tokens[i+1:]
		}
	}
	return tokens
}
