package property

import (
	"context"
	"regexp"
	"slices"
	"strings"
)

// Draft is text with marks around the parts that shrinking may simplify.
// ⟦a¦b⟧ reads as a and may become b. Marks nest.
type Draft string

const (
	openMark  = '⟦'
	elseMark  = '¦'
	closeMark = '⟧'
	// endMark closes a list, and swallows the separator before it.
	endMark = "∎"
)

var listEnd = regexp.MustCompile(`(, | AND )?` + endMark)

func either(text, simpler string) string {
	return string(openMark) + text + string(elseMark) + simpler + string(closeMark)
}

func optional(text string) string { return either(text, "") }

// list joins items with ", " or " AND ", so that any of them may be removed.
func list(separator string, items []string) string {
	return strings.Join(each(items, func(item string) string { return optional(item + separator) }), "") + endMark
}

// fixed takes the marks out of text that appears twice, and must read the same in both places.
func fixed(text string) string { return Draft(text).String() }

// span holds the offsets of a part's three marks.
type span struct {
	open, middle, close int
}

// spans lists the parts that are in use, by depth of nesting.
func (d Draft) spans() [][]span {
	var levels [][]span
	var stack []span
	for at, r := range string(d) {
		switch r {
		case openMark:
			stack = append(stack, span{open: at})
		case elseMark:
			stack[len(stack)-1].middle = at
		case closeMark:
			s, depth := stack[len(stack)-1], len(stack)-1
			s.close, stack = at, stack[:depth]
			if slices.ContainsFunc(stack, func(outer span) bool { return outer.middle > 0 }) {
				continue
			}
			for len(levels) <= depth {
				levels = append(levels, nil)
			}
			levels[depth] = append(levels[depth], s)
		}
	}
	return levels
}

// replace swaps spans of one level, given in order, for the part of each that choose returns.
func (d Draft) replace(spans []span, choose func(span) Draft) Draft {
	var out strings.Builder
	from := 0
	for _, s := range spans {
		out.WriteString(string(d[from:s.open] + choose(s)))
		from = s.close + len(string(closeMark))
	}
	return Draft(out.String()) + d[from:]
}

func (d Draft) simplify(spans []span) Draft {
	return d.replace(spans, func(s span) Draft { return d[s.middle+len(string(elseMark)) : s.close] })
}

// String is the text without its marks.
func (d Draft) String() string {
	for levels := d.spans(); len(levels) > 0; levels = d.spans() {
		d = d.replace(levels[0], func(s span) Draft { return d[s.open+len(string(openMark)) : s.middle] })
	}
	return listEnd.ReplaceAllString(string(d), "")
}

// Shrink simplifies the draft for as long as its text still fails, or until ctx ends.
// It tries outer parts before inner ones, and many at once before one.
func (d Draft) Shrink(ctx context.Context, fails func(text string) bool) Draft {
	for before := Draft(""); before != d; {
		before = d
		for depth := 0; depth < len(d.spans()); depth++ {
			for size := max(len(d.level(depth))/4, 1); size > 0; size /= 2 {
				d = d.sweep(ctx, depth, size, fails)
			}
		}
	}
	return d
}

func (d Draft) level(depth int) []span {
	if levels := d.spans(); depth < len(levels) {
		return levels[depth]
	}
	return nil
}

// sweep goes backwards, because later parts refer to earlier ones.
func (d Draft) sweep(ctx context.Context, depth, size int, fails func(string) bool) Draft {
	for end := len(d.level(depth)); end > 0 && ctx.Err() == nil; end -= size {
		simpler := d.simplify(d.level(depth)[max(end-size, 0):end])
		if fails(simpler.String()) {
			d = simpler
		}
	}
	return d
}
