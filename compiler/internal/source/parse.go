package source

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	pg "github.com/pganalyze/pg_query_go/v5"
	"github.com/pganalyze/pg_query_go/v5/parser"

	"github.com/trellisc/trellisc/compiler/internal/diag"
)

// Parse parses the statement. The locations in the tree count from s.Start.
func (s Statement) Parse() (*pg.Node, *diag.Problem) {
	if problem := s.check(); problem != nil {
		return nil, problem
	}
	tree, err := pg.Parse(s.Text())
	if err != nil {
		return nil, s.syntaxError(err)
	}
	if len(tree.Stmts) != 1 {
		return nil, s.File.problem(diag.Invalid, s.Start, s.End, "cannot tell where this statement ends",
			"check its brackets and its BEGIN and END")
	}
	return tree.Stmts[0].Stmt, nil
}

// check finds what the parser must not see, or would explain badly.
func (s Statement) check() *diag.Problem {
	if len(s.Text()) > MaxStatementSize {
		return s.File.problem(diag.Unsupported, s.Start, s.Start,
			fmt.Sprintf("the statement is longer than the limit of %d MiB", MaxStatementSize>>20),
			"move long lists of values into a table")
	}
	tokens := s.Tokens()
	for _, token := range tokens {
		if problem := s.File.checkToken(token); problem != nil {
			return problem
		}
	}
	if token, deep := tooDeep(tokens); deep {
		return s.File.problem(diag.Unsupported, token.Start, token.End(),
			fmt.Sprintf("the statement is nested more deeply than the limit of %d levels", MaxDepth),
			"each bracket, and each link in a chain of operators, joins or set operations, is a level: shorten the chain")
	}
	return nil
}

// Unclosed reports a quote or comment that swallows the rest of the file.
func (s Statement) Unclosed() *diag.Problem {
	lex := s.lexer()
	for token := lex.next(); token.Kind != End; token = lex.next() {
		if token.Kind == Unclosed {
			return s.File.unclosed(token)
		}
	}
	return nil
}

func (f *File) unclosed(token Token) *diag.Problem {
	what := "string"
	switch token.Text[0] {
	case '"':
		what = "quoted name"
	case '/':
		what = "comment"
	case '$':
		what = "dollar-quoted string"
	}
	return f.problem(diag.Invalid, token.Start, token.Start+1, "syntax error: this "+what+" is never closed",
		"close it, or look for a stray quote before it")
}

func (f *File) checkToken(token Token) *diag.Problem {
	if token.Kind == Unclosed {
		return f.unclosed(token)
	}
	for i, r := range token.Text {
		if r < utf8.RuneSelf {
			continue
		}
		at := token.Start + i
		_, size := utf8.DecodeRuneInString(token.Text[i:])
		if size == 1 {
			return f.problem(diag.Invalid, at, at+1, fmt.Sprintf("byte 0x%02X is not valid UTF-8", token.Text[i]),
				"save the file as UTF-8, or name its encoding, as in SET client_encoding = 'WIN1252';")
		}
		if what, remedy := lookalike(r); token.Kind == Word && what != "" {
			return f.problem(diag.Invalid, at, at+size, fmt.Sprintf("syntax error: %s (%U) outside quotes", what, r), remedy)
		}
	}
	return nil
}

// lookalike describes a character that word processors and web pages put in
// place of an ASCII one. PostgreSQL would take it for part of a name.
func lookalike(r rune) (what, remedy string) {
	switch {
	case r == '\u00A0' || r == '\u202F':
		return "non-breaking space", "replace it with an ordinary space"
	case unicode.IsSpace(r):
		return "typographic space", "replace it with an ordinary space"
	case strings.ContainsRune("\uFEFF\u200B\u200E\u200F\u2060\u00AD", r):
		return "invisible character", "delete it"
	case strings.ContainsRune("‘’‚´", r):
		return "curly quote", "write strings between straight quotes: 'text'"
	case strings.ContainsRune("“”„", r):
		return "curly quote", `write names between straight quotes: "Name"`
	case strings.ContainsRune("–—−", r):
		return "typographic dash", "write - for minus, and -- for a comment"
	case strings.ContainsRune("，；（）", r):
		return "full-width punctuation", "replace it with the ASCII sign"
	}
	return "", ""
}

func (s Statement) syntaxError(err error) *diag.Problem {
	var failure *parser.Error
	if !errors.As(err, &failure) {
		return s.File.problem(diag.Unsupported, s.Start, s.Start, "the parser cannot hold this statement: "+err.Error(),
			"nest it less deeply")
	}
	at := s.Start + len(firstRunes(s.Text(), max(failure.Cursorpos-1, 0)))
	tokens := s.Tokens()
	if token, feature := newerQuerySyntax(tokens); feature != "" && token.Start <= at {
		return s.File.problem(diag.Unsupported, token.Start, token.End(),
			feature+" is newer than the grammar of PostgreSQL 16, which trellisc reads",
			"use the jsonb operators and jsonb_path_query functions, or AT TIME ZONE")
	}
	token := (&lexer{text: s.File.Text[:s.End], pos: at}).next()
	if v, found := variableAt(s.File.Text[at:s.End]); found {
		return s.File.problem(diag.Invalid, at, at+len(v.written), "psql variable "+v.name+" has no value",
			"give it one with --set "+v.name+"=VALUE, or with \\set; no shell command or query is run to find it")
	}
	message := failure.Message
	if short := firstRunes(message, 120); short != message {
		message = short + "..."
	}
	return s.File.problem(diag.Invalid, at, max(at, token.End()), message, syntaxRemedy(tokens, token))
}

func newerQuerySyntax(tokens []Token) (Token, string) {
	for i := 1; i < len(tokens); i++ {
		word, next := tokens[i-1], tokens[i]
		switch {
		case word.Is("json_table", "json_value", "json_query", "json_exists", "json_serialize") && next.Is("("):
			return word, strings.ToUpper(word.Text)
		case word.Is("at") && next.Is("local"):
			return word, "AT LOCAL"
		}
	}
	return Token{}, ""
}

// syntaxRemedy guesses at the slip behind a syntax error at a token.
func syntaxRemedy(tokens []Token, at Token) string {
	var before Token
	open := 0
	for _, token := range tokens {
		switch {
		case token.Start >= at.Start:
			continue
		case token.Is("("):
			open++
		case token.Is(")"):
			open--
		}
		before = token
	}
	switch {
	case at.Is("create", "alter", "set", "drop", "grant") && before.Kind != End && open == 0:
		return "end the statement before this one with a semicolon"
	case before.Is(",") && (at.Kind == End || at.Is("from", ")", "where", "having", "order", "limit")):
		return "remove the comma before it"
	case at.Kind == End && open > 0:
		return "close the open parenthesis"
	case at.Is(`\`):
		return "psql commands cannot be part of a statement: write plain SQL"
	case at.Kind == Symbol && unicode.IsControl(rune(at.Text[0])):
		return "delete the control character; text copied from a terminal may hold escape codes"
	case at.Is("`") || before.Is("`"):
		return `write names between double quotes: "Name"`
	}
	return "correct the SQL here; a name that is a keyword needs double quotes"
}
