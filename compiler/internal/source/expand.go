package source

import (
	"fmt"
	"regexp"
	"sort"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/ir"
)

// variablePattern matches :name, :'name', :"name" and :{?name}.
var variablePattern = regexp.MustCompile(`^:(?:([\w\x{80}-\x{10FFFF}]+)|'([\w\x{80}-\x{10FFFF}]+)'|"([\w\x{80}-\x{10FFFF}]+)"|\{\?([\w\x{80}-\x{10FFFF}]+)\})`)

// variable is one use of a psql variable.
type variable struct {
	written, name string
	form          byte // the character after the colon
}

// variableAt returns the variable with which text begins, if any.
func variableAt(text string) (variable, bool) {
	match := variablePattern.FindStringSubmatch(text)
	if match == nil {
		return variable{}, false
	}
	return variable{written: match[0], name: strings.Join(match[1:], ""), form: text[1]}, true
}

func (v variable) isPlain() bool { return v.written[1:] == v.name }

// valueOf returns what a variable stands for, if that is known.
func (p *Psql) valueOf(v variable) (string, bool) {
	value, set := p.variables[v.name]
	switch v.form {
	case '\'':
		if value = ir.QuoteLiteral(value); value[0] == 'E' {
			value = " " + value // or the E could end the word before
		}
	case '"':
		return `"` + strings.ReplaceAll(value, `"`, `""`) + `"`, set
	case '{':
		return strings.ToUpper(fmt.Sprint(set)), set || !p.unknown[v.name]
	}
	return value, set
}

// piece is a part of a statement once its variables are expanded. It stands for the written text from start to end.
type piece struct {
	text       string
	start, end int
	isValue    bool
}

// expansion is the state of expanding one statement.
type expansion struct {
	*Psql
	open map[string]bool // the variables whose values are being expanded
}

// pieces cuts text, from start on, at each variable that has a value. Like psql, it leaves the others as they are.
func (e *expansion) pieces(text string, start int) []piece {
	var pieces []piece
	lex := lexer{text: text, pos: start}
	for token := lex.next(); token.Kind != End && e.spent <= maxExpanded; token = lex.next() {
		if !token.Is(":") {
			continue
		}
		v, found := variableAt(text[token.Start:])
		if !found || e.open[v.name] {
			continue
		}
		if value, known := e.valueOf(v); known {
			lex.pos, e.spent = token.Start+len(v.written), e.spent+max(len(value), minExpanded)
			if v.isPlain() {
				value = e.within(v.name, value)
			}
			pieces = append(pieces, piece{text[start:token.Start], start, token.Start, false}, piece{value, token.Start, lex.pos, true})
			start = lex.pos
		}
	}
	return append(pieces, piece{text[start:], start, len(text), false})
}

// within expands the variables in the value of another.
func (e *expansion) within(name, value string) string {
	e.open[name] = true
	defer delete(e.open, name)
	var text strings.Builder
	for _, part := range e.pieces(value, 0) {
		text.WriteString(part.text)
	}
	return text.String()
}

// expand returns the statements that one stands for once its variables are replaced.
func (p *Psql) expand(s Statement) []Statement {
	if !strings.Contains(s.Text(), ":") {
		return []Statement{s}
	}
	pieces := (&expansion{Psql: p, open: map[string]bool{}}).pieces(s.File.Text[:s.End], s.Start)
	if len(pieces) == 1 {
		return []Statement{s}
	}
	start := s.File.add(pieces)
	return s.File.Split(start, len(s.File.Text))
}

func tooMuchText(s Statement) *diag.Problem {
	return s.File.problem(diag.Unsupported, s.Start, s.Start,
		fmt.Sprintf("psql variables stand for more than the limit of %d MiB of text", maxExpanded>>20), "write the statements out")
}

// appendix holds the expanded statements of a file. They are kept in its Text, after what was written,
// so that a Span can point into one, however often the file is included and with whatever values.
type appendix struct {
	text    strings.Builder // all of Text
	written int
	pieces  []piece
	offsets []int // in Text, parallel to pieces
}

// add appends a statement to Text, and returns its offset.
func (f *File) add(pieces []piece) int {
	if f.expanded == nil {
		f.expanded = &appendix{written: len(f.Text)}
		f.expanded.text.WriteString(f.Text + "\n")
	}
	a, start := f.expanded, f.expanded.text.Len()
	for _, part := range pieces {
		a.pieces, a.offsets = append(a.pieces, part), append(a.offsets, a.text.Len())
		a.text.WriteString(part.text)
	}
	// The offset at a statement's end must not be that of the next one's start.
	a.text.WriteByte('\n')
	f.Text = a.text.String()
	return start
}

// asWritten returns the text that the user wrote, and where a part of Text is in it. A part of a value is the whole variable.
func (f *File) asWritten(start, end int) (text string, from, to int) {
	a := f.expanded
	if a == nil {
		return f.Text, min(max(start, 0), len(f.Text)), end
	}
	place := func(offset int) (first, after int) {
		i := sort.SearchInts(a.offsets, offset+1) - 1
		if i < 0 {
			return max(offset, 0), offset + 1
		}
		if part := a.pieces[i]; !part.isValue {
			first = min(part.start+offset-a.offsets[i], part.end)
			return first, first + 1
		}
		return a.pieces[i].start, a.pieces[i].end
	}
	from, _ = place(start)
	if to = from; end > start {
		_, to = place(end - 1)
	}
	return f.Text[:a.written], from, to
}
