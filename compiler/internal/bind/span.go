package bind

import (
	"cmp"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

// origin is the text that a query came from.
type origin struct {
	*catalog.Query
	// For text that is in no file, problems are placed at readAt and open with context.
	readAt  *ir.Span
	context string
	tokens  []*pg.ScanToken
	whole   *ir.Span // of the query, for a node that has no place of its own
	// function is the one whose definition this is a part of, if any. $1 and so on mean its parameters.
	function   *catalog.Function
	parameters []field
}

// scan returns the tokens of text without its comments, or none if it does not scan.
func scan(text string) []*pg.ScanToken {
	result, err := pg.Scan(text)
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(result.Tokens, func(t *pg.ScanToken) bool {
		return t.Token == pg.Token_SQL_COMMENT || t.Token == pg.Token_C_COMMENT
	})
}

// span returns the text that a node was parsed from. The parser records only
// where nodes start, so the end is found among the tokens.
func (o *origin) span(at node) ir.Span {
	if o.readAt != nil {
		return *o.readAt
	}
	if o.tokens == nil {
		o.tokens = scan(o.Source)
	}
	if first, last := o.extent(at); first >= 0 {
		return o.between(first, last)
	}
	if o.whole == nil {
		o.whole = &ir.Span{File: o.File, Start: o.Offset, End: o.Offset}
		if first, last := o.extent(o.Select); first >= 0 {
			*o.whole = o.between(first, last)
		}
	}
	return *o.whole
}

func (o *origin) between(first, last int) ir.Span {
	first, last = o.balanced(first, last)
	return ir.Span{File: o.File, Start: o.Offset + int(o.tokens[first].Start), End: o.Offset + int(o.tokens[last].End)}
}

// extent returns the first and last token that any part of a node is known to cover, or -1.
func (o *origin) extent(at node) (first, last int) {
	first, last = -1, -1
	if at == nil || !at.ProtoReflect().IsValid() {
		return first, last
	}
	catalog.Walk(at.ProtoReflect(), func(part node) {
		located, ok := part.(interface{ GetLocation() int32 })
		if !ok || located.GetLocation() <= 0 { // no part of a query comes before its first keyword
			return
		}
		i, found := slices.BinarySearchFunc(o.tokens, located.GetLocation(), func(t *pg.ScanToken, location int32) int {
			return cmp.Compare(t.Start, location)
		})
		if !found {
			return
		}
		if first < 0 || i < first {
			first = i
		}
		last = max(last, o.endOf(part, i))
	})
	return first, last
}

// endOf returns the last token that a node's own syntax has, given its first.
func (o *origin) endOf(part node, i int) int {
	for o.is(i+1, '.') && i+2 < len(o.tokens) {
		i += 2
	}
	switch part.(type) {
	case *pg.FuncCall, *pg.SQLValueFunction, *pg.SubLink, *pg.RowExpr, *pg.A_ArrayExpr:
		if o.is(i+1, '(') || o.is(i+1, '[') {
			return i + 1
		}
	case *pg.A_Const:
		if o.is(i, '-') && i+1 < len(o.tokens) {
			return i + 1
		}
	}
	return i
}

// is reports whether token i is one character of punctuation, whose token number is its code.
func (o *origin) is(i int, punctuation pg.Token) bool {
	return i < len(o.tokens) && o.tokens[i].Token == punctuation
}

// nesting returns 1 for a token that opens a bracket and -1 for one that closes it.
func nesting(t *pg.ScanToken) int {
	switch t.Token {
	case pg.Token_ASCII_40, pg.Token_ASCII_91:
		return 1
	case pg.Token_ASCII_41, pg.Token_ASCII_93:
		return -1
	}
	return 0
}

// balanced widens a range of tokens until its brackets match.
func (o *origin) balanced(first, last int) (int, int) {
	depth, lowest := 0, 0
	for _, t := range o.tokens[first : last+1] {
		depth += nesting(t)
		lowest = min(lowest, depth)
	}
	for open := depth - lowest; open > 0 && last+1 < len(o.tokens); {
		last++
		open += nesting(o.tokens[last])
	}
	for lowest < 0 && first > 0 {
		first--
		lowest += nesting(o.tokens[first])
	}
	return first, last
}

// list wraps nodes, so that they can be pointed at together.
func list(nodes ...*pg.Node) node { return &pg.List{Items: nodes} }

// syntaxKey is the same for two trees that differ only in where they were written.
func syntaxKey(tree node) string {
	return prototext.MarshalOptions{AllowPartial: true}.Format(unplaced(tree))
}

func unplaced(tree node) node {
	tree = proto.Clone(tree)
	catalog.Walk(tree.ProtoReflect(), func(part node) {
		message := part.ProtoReflect()
		if location := message.Descriptor().Fields().ByName("location"); location != nil {
			message.Clear(location)
		}
	})
	return tree
}
