package source

import (
	"regexp"
	"strings"

	"github.com/trellisc/trellisc/ir"
)

// Statement is a SQL statement from its first token to its last, without the
// semicolon, or one psql command.
type Statement struct {
	File       *File
	Start, End int
}

// Text returns the statement as written.
func (s Statement) Text() string { return s.File.Text[s.Start:s.End] }

// Span returns the place of the whole statement.
func (s Statement) Span() ir.Span { return s.File.Span(s.Start, s.End) }

// Tokens returns the tokens of the statement, with their offsets in the file.
func (s Statement) Tokens() []Token { return s.lexer().rest() }

// Head returns the first count tokens, filled up with End tokens.
func (s Statement) Head(count int) []Token {
	tokens, lex := make([]Token, count), s.lexer()
	for i := range tokens {
		tokens[i] = lex.next()
	}
	return tokens
}

func (s Statement) lexer() *lexer { return &lexer{text: s.File.Text[:s.End], pos: s.Start} }

var (
	sendPattern  = regexp.MustCompile(`^(g|gx|gset|gexec)\b`)
	stdinPattern = regexp.MustCompile(`(?i)^\\copy\s.*\sfrom\s+stdin\b`)
)

// Split returns the statements of Text[start:end], divided as psql would
// divide them. The data that follows COPY … FROM stdin is left out.
func (f *File) Split(start, end int) []Statement {
	s := splitter{file: f, lex: lexer{text: f.Text[:end], pos: start}}
	for token := s.lex.next(); token.Kind != End; token = s.lex.next() {
		s.take(token)
	}
	s.finish()
	return s.statements
}

// Statements returns all the statements of the file.
func (f *File) Statements() []Statement { return f.Split(0, len(f.Text)) }

type splitter struct {
	file       *File
	lex        lexer
	statements []Statement
	current    pending
}

// pending is what the splitter knows of the statement that it is in.
type pending struct {
	first, last Token
	parens      int
	blocks      int  // open BEGIN ATOMIC and, within that, CASE
	rule        bool // only a rule has semicolons between parentheses
	stdin       bool
}

func (s *splitter) take(token Token) {
	p := &s.current
	switch {
	case token.Is(";") && p.blocks == 0 && (p.parens == 0 || !p.rule):
		s.finish()
	case token.Is(`\`) && s.command(token):
	case p.first.Kind == End && strings.HasPrefix(token.Text, byteOrderMark):
		// Files that were joined into one keep their marks.
		s.lex.pos = token.Start + len(byteOrderMark)
	default:
		p.add(token)
	}
}

func (p *pending) add(token Token) {
	if p.first.Kind == End {
		p.first = token
	}
	switch {
	case token.Is("("):
		p.parens++
	case token.Is(")"):
		p.parens = max(p.parens-1, 0)
	case token.Kind != Word || p.last.Is(".", "as"):
	case token.Is("atomic") && p.last.Is("begin") && p.first.Is("create"), token.Is("case") && p.blocks > 0:
		p.blocks++
	case token.Is("end") && p.blocks > 0:
		p.blocks--
	case token.Is("rule") && p.last.Is("create", "replace"):
		p.rule = true
	case token.Is("stdin") && p.last.Is("from") && p.first.Is("copy"):
		p.stdin = true
	}
	p.last = token
}

// command takes the psql command at a backslash. One in the middle of a line
// of SQL is more likely a slip, and is left for the parser to report.
func (s *splitter) command(backslash Token) bool {
	switch {
	case s.current.first.Kind == End:
		s.lex.restOfLine()
		command := Statement{s.file, backslash.Start, s.lex.pos}
		s.statements = append(s.statements, command)
		if stdinPattern.MatchString(command.Text()) {
			s.skipData()
		}
	case sendPattern.MatchString(s.lex.text[s.lex.pos:]):
		s.lex.restOfLine()
		s.finish()
	case s.lex.text[backslash.Start-1] == '\n':
		s.lex.restOfLine()
	default:
		return false
	}
	return true
}

func (s *splitter) finish() {
	if p := s.current; p.first.Kind != End {
		s.statements = append(s.statements, Statement{s.file, p.first.Start, p.last.End()})
		if p.stdin {
			s.skipData()
		}
	}
	s.current = pending{}
}

// skipData passes the lines of a COPY up to the one that ends them.
func (s *splitter) skipData() {
	for line := range strings.Lines(s.lex.text[s.lex.pos:]) {
		s.lex.pos += len(line)
		if strings.TrimRight(line, "\r\n") == `\.` {
			return
		}
	}
}
