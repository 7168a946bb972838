package source

// The limits on input.
const (
	MaxFileSize      = 256 << 20
	MaxStatementSize = 1 << 20
	// maxExpanded bounds the text that the psql variables of a file stand for, which could otherwise grow exponentially.
	maxExpanded = 16 << 20
	// minExpanded is the least that one use of a variable counts for, so that the limit also bounds the time.
	minExpanded = 64
	// MaxDepth bounds the height of a parse tree. The parser's C code recurses
	// over the tree, and takes the process down when it runs out of stack.
	MaxDepth = 1000
)

// A level is the inside of one pair of brackets, or of a CASE. It is a list of
// items, such as the operands of AND, which the parser keeps side by side.
type level struct {
	isCase    bool
	chain     int // joins and set operators, each of which nests all before it
	tallest   int // of the finished items
	operators int // in the current item
	inner     int // the tallest level within the current item
	betweens  int // that still wait for their AND
}

func (l *level) height() int { return 1 + l.chain + max(l.tallest, l.operators+l.inner) }

func (l *level) endItem() {
	l.tallest = max(l.tallest, l.operators+l.inner)
	l.operators, l.inner = 0, 0
}

// gauge bounds the height of a parse tree from its tokens. Counting brackets
// is not enough: a+b+c nests as deeply as (a+b)+c does.
type gauge struct {
	levels []level
}

// tooDeep returns the token at which a statement passes MaxDepth, if it does.
func tooDeep(tokens []Token) (Token, bool) {
	g := gauge{levels: make([]level, 1)}
	var last Token
	for _, token := range tokens {
		// After a dot or AS, a keyword is only a name.
		if token.Kind != Word || !last.Is(".", "as") {
			g.take(token)
		}
		if len(g.levels)-1+g.top().height() > MaxDepth {
			return token, true
		}
		last = token
	}
	for len(g.levels) > 1 {
		g.pop()
	}
	return last, g.top().height() > MaxDepth
}

func (g *gauge) top() *level { return &g.levels[len(g.levels)-1] }

func (g *gauge) pop() {
	if len(g.levels) > 1 {
		height := g.top().height()
		g.levels = g.levels[:len(g.levels)-1]
		g.top().inner = max(g.top().inner, height)
	}
}

func (g *gauge) take(token Token) {
	top := g.top()
	switch {
	case token.Is("(", "[", "case"):
		g.levels = append(g.levels, level{isCase: token.Kind == Word})
	case token.Is(")", "]"):
		for g.top().isCase {
			g.pop()
		}
		g.pop()
	case token.Is("end") && top.isCase:
		g.pop()
	case token.Is("and") && top.betweens > 0:
		top.betweens--
	case token.Is(",", ";", "and", "or", "when", "then", "else"):
		top.endItem()
	case token.Is("join", "union", "intersect", "except"):
		top.chain++
		top.endItem()
	case token.Is("between"):
		top.betweens++
		top.operators++
	case token.Kind == Operator,
		token.Is("not", "is", "isnull", "notnull", "like", "ilike", "similar", "in", "at", "collate", "operator"):
		top.operators++
	}
}
