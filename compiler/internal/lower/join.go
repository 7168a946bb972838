package lower

import (
	"maps"
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/rewrite"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// input is one operand of a product.
type input struct {
	columns scalar.Set
	name    string
	lower   func(demand) []ir.Feed
}

func (l *lowerer) input(r plan.Rel) input {
	return input{rewrite.Made(r), tableName(r), func(d demand) []ir.Feed { return l.lower(r, d) }}
}

func (l *lowerer) join(j *plan.Join, d demand) []ir.Feed {
	if function, ok := j.Right.(*plan.Function); ok {
		return l.expand(j, function, d)
	}
	if isIdle(j, d) {
		l.view.ReliedOn = append(l.view.ReliedOn, keysBehind(j)...)
		return l.lower(j.Left, d)
	}
	if j = reduceOuter(j, d.where); j.Kind != plan.Inner {
		right, on := j.Right, scalar.Conjuncts(j.On)
		if j.Kind == plan.Left {
			right, on = spread(j.Left, right, on)
		}
		return l.product(l.input(j.Left), l.input(right), j.Kind, on, d)
	}
	var rels []plan.Rel
	l.flatten(j, &rels, &d)
	rels = withoutIdle(rels, d)
	d.where = spreadAll(rels, d.where)
	return l.chain(joinOrder(rels, d.where)).lower(d)
}

// reduceOuter stops preserving a side whose unmatched rows a later condition drops anyway.
func reduceOuter(j *plan.Join, where []ir.Expr) *plan.Join {
	drops := func(padded plan.Rel) bool {
		nulls := rewrite.Made(padded)
		return slices.ContainsFunc(where, func(e ir.Expr) bool { return scalar.Rejects(e, nulls) })
	}
	reduced := *j
	keepsLeft, keepsRight := j.Kind != plan.Inner && !drops(j.Right), j.Kind == plan.Full && !drops(j.Left)
	switch {
	case keepsLeft && keepsRight:
	case keepsLeft:
		reduced.Kind = plan.Left
	case keepsRight:
		reduced.Kind, reduced.Left, reduced.Right = plan.Left, j.Right, j.Left
	default:
		reduced.Kind = plan.Inner
	}
	return &reduced
}

// flatten lists the inputs of a tree of inner joins, and moves its conditions and projections into d.
func (l *lowerer) flatten(r plan.Rel, rels *[]plan.Rel, d *demand) {
	switch r := r.(type) {
	case *plan.Filter:
		d.where = append(scalar.Conjuncts(r.Where), d.where...)
		l.flatten(r.Input, rels, d)
		return
	case *plan.Project:
		*d = d.mapped(l.inline(r))
		l.flatten(r.Input, rels, d)
		return
	case *plan.Join:
		if _, expands := r.Right.(*plan.Function); !expands && reduceOuter(r, d.where).Kind == plan.Inner {
			d.where = append(scalar.Conjuncts(r.On), d.where...)
			l.flatten(r.Left, rels, d)
			l.flatten(r.Right, rels, d)
			return
		}
	}
	*rels = append(*rels, r)
}

// chain joins relations from left to right.
func (l *lowerer) chain(rels []plan.Rel) input {
	joined := l.input(rels[0])
	for _, r := range rels[1:] {
		left, right := joined, l.input(r)
		joined.columns = maps.Clone(left.columns)
		maps.Copy(joined.columns, right.columns)
		joined.lower = func(d demand) []ir.Feed {
			on := d.where
			d.where = nil
			return l.product(left, right, plan.Inner, on, d)
		}
	}
	return joined
}

// joinOrder starts from the fact table, which no other input looks up by key. It then
// prefers inputs that are looked up, and among those the ones that lead nowhere else,
// as each such product sums one key away without adding rows or keys.
func joinOrder(rels []plan.Rel, conditions []ir.Expr) []plan.Rel {
	graph := joinGraph{conditions: conditions, columns: map[plan.Rel]scalar.Set{}}
	for _, r := range rels {
		graph.columns[r] = rewrite.Made(r)
	}
	var order []plan.Rel
	for rest := slices.Clone(rels); len(rest) > 0; {
		best, bestScore := 0, -1
		for i, r := range rest {
			if score := graph.score(r, order, slices.Delete(slices.Clone(rest), i, i+1)); score > bestScore {
				best, bestScore = i, score
			}
		}
		order, rest = append(order, rest[best]), slices.Delete(rest, best, best+1)
	}
	return order
}

type joinGraph struct {
	conditions []ir.Expr
	columns    map[plan.Rel]scalar.Set
}

// keys returns the equalities between r and some other inputs.
func (g joinGraph) keys(r plan.Rel, others []plan.Rel) []ir.Expr {
	theirs := scalar.Set{}
	for _, other := range others {
		maps.Copy(theirs, g.columns[other])
	}
	return slices.DeleteFunc(slices.Clone(g.conditions), func(e ir.Expr) bool {
		_, _, _, ok := scalar.Equality(e, g.columns[r].Owns, theirs.Owns)
		return !ok
	})
}

// lookedUp reports whether each row of the others meets at most one row of r.
func (g joinGraph) lookedUp(r plan.Rel, others []plan.Rel) bool {
	return rewrite.UniqueOn(r, g.keys(r, others))
}

func (g joinGraph) score(r plan.Rel, joined, rest []plan.Rel) int {
	var merits []bool // the weightiest first
	if len(joined) == 0 {
		merits = []bool{
			len(g.keys(r, rest)) > 0,
			!slices.ContainsFunc(rest, func(other plan.Rel) bool { return g.lookedUp(r, []plan.Rel{other}) }),
			slices.ContainsFunc(rest, func(other plan.Rel) bool { return references(r, other) }),
		}
	} else {
		merits = []bool{len(g.keys(r, joined)) > 0, g.lookedUp(r, joined), len(g.keys(r, rest)) == 0}
	}
	score := 0
	for _, merit := range merits {
		score <<= 1
		if merit {
			score++
		}
	}
	return score
}

// references reports whether one input is a table with a foreign key to the other.
func references(from, to plan.Rel) bool {
	child, isTable := from.(*plan.Scan)
	parent, toTable := to.(*plan.Scan)
	return isTable && toTable && slices.ContainsFunc(child.Table.References, func(r plan.Reference) bool { return r.Table == parent.Table.Name })
}
