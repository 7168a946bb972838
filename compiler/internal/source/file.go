// Package source reads SQL files as editors and dump tools write them, splits
// them into statements, and guards the parser against input that would crash it.
package source

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/width"

	"github.com/trellisc/trellisc/internal/lib/printable"
	"github.com/trellisc/trellisc/ir"
)

// File is an input file as UTF-8, with LF line ends.
type File struct {
	Name string
	Text string

	expanded *appendix
}

// Span returns the span of Text[start:end].
func (f *File) Span(start, end int) ir.Span {
	return ir.Span{File: f.Name, Start: start, End: end}
}

// Position returns the line and the column, in characters, of a byte offset. Both count from 1.
func (f *File) Position(offset int) (line, column int) {
	text, offset, _ := f.asWritten(offset, offset)
	before := text[:offset]
	lineStart := strings.LastIndexByte(before, '\n') + 1
	return strings.Count(before, "\n") + 1, utf8.RuneCountInString(before[lineStart:]) + 1
}

// Place returns an offset as file:line, for use inside a message.
func (f *File) Place(offset int) string {
	line, _ := f.Position(offset)
	return fmt.Sprintf("%s:%d", f.Name, line)
}

// An excerpt shows at most this many characters before the fault, and from the fault on.
const (
	excerptBefore = 72
	excerptAfter  = 72
)

// Excerpt returns the line that holds start and, on a second line, marks under
// the text up to end. It is empty for a blank line.
func (f *File) Excerpt(start, end int) string {
	text, start, end := f.asWritten(start, end)
	before := text[strings.LastIndexByte(text[:start], '\n')+1 : start]
	after, _, _ := strings.Cut(text[start:], "\n")
	if strings.Trim(before+after, " \t") == "" {
		return ""
	}
	before = strings.TrimLeft(before, " \t")
	if short := lastRunes(before, excerptBefore); short != before {
		before = "..." + short
	}
	shown := firstRunes(after, excerptAfter)
	marked := shown[:min(max(end-start, 0), len(shown))]
	if shown != after {
		shown += "..."
	}
	return strings.TrimRight(display(before)+display(shown), " ") + "\n" +
		strings.Repeat(" ", cells(display(before))) + "^" + strings.Repeat("~", max(cells(display(marked))-1, 0))
}

func firstRunes(text string, count int) string {
	for i := range text {
		if count == 0 {
			return text[:i]
		}
		count--
	}
	return text
}

func lastRunes(text string, count int) string {
	start := len(text)
	for ; start > 0 && count > 0; count-- {
		_, size := utf8.DecodeLastRuneInString(text[:start])
		start -= size
	}
	return text[start:]
}

func display(text string) string { return printable.Line(strings.ReplaceAll(text, "\t", "    ")) }

// cells is the width of printable text on a terminal.
func cells(text string) int {
	count := 0
	for _, r := range text {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.In(r, unicode.Mn, unicode.Me):
		case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
			count += 2
		default:
			count++
		}
	}
	return count
}
