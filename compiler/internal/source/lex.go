package source

import "strings"

// Kind is the sort of a Token.
type Kind uint8

// The kinds of token. Comments and white space give none.
const (
	End      Kind = iota
	Word          // a keyword or an unquoted name
	Quoted        // a name in double quotes
	String        // a literal in single or dollar quotes
	Number        // a number, or a parameter such as $1
	Operator      // one character of an operator, or ::
	Symbol        // any other character
	Unclosed      // a string, name or comment that runs to the end of the text
)

// Token is a word, literal or sign, with its offset in the text.
type Token struct {
	Kind  Kind
	Start int
	Text  string
}

// End returns the offset after the token.
func (t Token) End() int { return t.Start + len(t.Text) }

// Is reports whether t is one of the given keywords, which are in lower case, or signs.
func (t Token) Is(words ...string) bool {
	for _, word := range words {
		if len(word) == len(t.Text) && strings.EqualFold(word, t.Text) {
			return true
		}
	}
	return false
}

// IsName reports whether t can name an object.
func (t Token) IsName() bool { return t.Kind == Word || t.Kind == Quoted }

// Name returns the name that a Word or Quoted token stands for.
func (t Token) Name() string {
	if t.Kind == Quoted {
		return Truncate(strings.ReplaceAll(t.Text[1:len(t.Text)-1], `""`, `"`), MaxName)
	}
	// PostgreSQL folds only ASCII letters.
	name := []byte(t.Text)
	for i, c := range name {
		if 'A' <= c && c <= 'Z' {
			name[i] = c - 'A' + 'a'
		}
	}
	return Truncate(string(name), MaxName)
}

// MaxName is the length in bytes to which PostgreSQL cuts names.
const MaxName = 63

// Truncate cuts name to at most size bytes, between characters.
func Truncate(name string, size int) string {
	if len(name) <= size {
		return name
	}
	for size > 0 && name[size]&0xC0 == 0x80 {
		size--
	}
	return name[:size]
}

// Lex returns the tokens of text.
func Lex(text string) []Token {
	return (&lexer{text: text}).rest()
}

// lexer finds the same strings, names and comments as PostgreSQL's scanner, but never fails.
type lexer struct {
	text string
	pos  int
}

func (l *lexer) rest() []Token {
	var tokens []Token
	for token := l.next(); token.Kind != End; token = l.next() {
		tokens = append(tokens, token)
	}
	return tokens
}

func (l *lexer) next() Token {
	for {
		l.skipSpace()
		start := l.pos
		var kind Kind
		switch {
		case start == len(l.text):
			kind = End
		case !l.at("/*"):
			kind = l.scan()
		case l.blockComment():
			continue
		default:
			kind = Unclosed
		}
		return Token{Kind: kind, Start: start, Text: l.text[start:l.pos]}
	}
}

func (l *lexer) at(prefix string) bool { return strings.HasPrefix(l.text[l.pos:], prefix) }

func (l *lexer) skipWhile(match func(byte) bool) {
	for l.pos < len(l.text) && match(l.text[l.pos]) {
		l.pos++
	}
}

// restOfLine moves to the end of the line and returns what it passed.
func (l *lexer) restOfLine() string {
	start := l.pos
	l.skipWhile(func(c byte) bool { return c != '\n' && c != '\r' })
	return l.text[start:l.pos]
}

// skipSpace passes white space and line comments.
func (l *lexer) skipSpace() {
	for l.skipWhile(isSpace); l.at("--"); l.skipWhile(isSpace) {
		l.restOfLine()
	}
}

// blockComment passes a comment, which may nest, and reports whether it is closed.
func (l *lexer) blockComment() bool {
	depth := 0
	for l.pos < len(l.text) {
		switch {
		case l.at("/*"):
			depth++
			l.pos += 2
		case l.at("*/"):
			depth--
			l.pos += 2
			if depth == 0 {
				return true
			}
		default:
			l.pos++
		}
	}
	return false
}

func (l *lexer) scan() Kind {
	c := l.text[l.pos]
	switch {
	case c == '\'':
		return l.quoted(String)
	case c == '"':
		return l.quoted(Quoted)
	case l.at("E'") || l.at("e'"):
		return l.escapeString()
	case c == '$':
		return l.dollar()
	case isLetter(c):
		l.skipWhile(func(c byte) bool { return isLetter(c) || isDigit(c) || c == '$' })
		return Word
	case isDigit(c):
		l.skipWhile(func(c byte) bool { return isDigit(c) || c == '.' })
		return Number
	case l.at("::"):
		l.pos += 2
		return Operator
	}
	l.pos++
	if strings.IndexByte("+-*/<>=~!@#%^&|`?", c) >= 0 {
		return Operator
	}
	return Symbol
}

// quoted passes text in which a doubled quote stands for itself.
func (l *lexer) quoted(kind Kind) Kind {
	quote := l.text[l.pos : l.pos+1]
	for l.at(quote) {
		length := strings.Index(l.text[l.pos+1:], quote)
		if length < 0 {
			l.pos = len(l.text)
			return Unclosed
		}
		l.pos += length + 2
	}
	return kind
}

func (l *lexer) escapeString() Kind {
	for l.pos += 2; l.pos < len(l.text); l.pos++ {
		switch {
		case l.at(`\`), l.at("''"):
			l.pos++
		case l.at("'"):
			l.pos++
			if !l.continuation() {
				return String
			}
		}
	}
	l.pos = len(l.text)
	return Unclosed
}

// continuation moves to a quote that continues the last string on a later line, if there is one.
func (l *lexer) continuation() bool {
	start := l.pos
	l.skipSpace()
	if l.at("'") && strings.ContainsAny(l.text[start:l.pos], "\r\n") {
		return true
	}
	l.pos = start
	return false
}

func (l *lexer) dollar() Kind {
	start := l.pos
	l.pos++
	if l.pos < len(l.text) && isDigit(l.text[l.pos]) {
		l.skipWhile(isDigit)
		return Number
	}
	l.skipWhile(func(c byte) bool { return isLetter(c) || isDigit(c) })
	if !l.at("$") {
		l.pos = start + 1
		return Symbol
	}
	l.pos++
	tag := l.text[start:l.pos]
	length := strings.Index(l.text[l.pos:], tag)
	if length < 0 {
		l.pos = len(l.text)
		return Unclosed
	}
	l.pos += length + len(tag)
	return String
}

func isSpace(c byte) bool  { return c == ' ' || ('\t' <= c && c <= '\r') }
func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isLetter(c byte) bool { return ('a' <= c|0x20 && c|0x20 <= 'z') || c == '_' || c >= 0x80 }
