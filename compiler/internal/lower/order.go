package lower

import (
	"maps"
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/rewrite"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// branch is an order of joins: its root, joined in turn to each of some other branches.
type branch struct {
	root  *member
	joins []*branch
}

// party is a set of members.
type party map[*member]bool

func (p party) hasAll(members []*member) bool {
	return !slices.ContainsFunc(members, func(m *member) bool { return !p[m] })
}

// ordering chooses the order of a joinTree. It knows no sizes, only keys and filters.
type ordering struct {
	*joinTree
	owners owners
	facts  map[*member]rewrite.Facts
	// links holds each member's conditions on other members, and near the members at their other ends.
	links map[*member][]ir.Expr
	near  map[*member][]*member
	// needs lists the members that an outer, semi or anti join must follow.
	needs    map[*member][]*member
	filtered party
	// waiting holds the members that have no place yet.
	waiting party
}

// order starts from the fact table, which no other member looks up by key, and joins its dimensions one at a time,
// filtered ones first. Each such product sums a key away and adds no rows.
func (t *joinTree) order() *branch {
	o := &ordering{
		joinTree: t, owners: ownersOf(t.members), facts: map[*member]rewrite.Facts{}, filtered: party{}, waiting: party{},
		links: map[*member][]ir.Expr{}, near: map[*member][]*member{}, needs: map[*member][]*member{},
	}
	for i, m := range t.members {
		o.facts[m], o.waiting[m] = rewrite.FactsOf(m.rel), true
		if !m.isInner() {
			o.attach(m, t.members[:i])
		}
	}
	for _, condition := range t.where {
		o.link(condition)
	}

	joined := party{}
	whole := o.start(o.root(joined), joined)
	for o.grow(whole, joined, o.waiting, false); len(o.waiting) > 0; o.grow(whole, joined, o.waiting, false) {
		// No key leads on. What remains is joined among itself first, which may give it one.
		others := party{}
		rest := o.start(o.root(joined), others)
		if rest.root.isInner() {
			o.grow(rest, others, o.waiting, true)
		}
		whole.joins = append(whole.joins, rest)
		maps.Copy(joined, others)
	}
	return whole
}

func (o *ordering) attach(m *member, earlier []*member) {
	o.links[m] = slices.Clone(m.on)
	o.needs[m] = slices.DeleteFunc(o.owners.readBy(m.on...), func(other *member) bool { return other == m })
	for _, other := range o.needs[m] {
		o.near[other] = append(o.near[other], m)
	}
	if slices.ContainsFunc(m.on, scalar.CanFail) {
		o.needs[m] = earlier // any of them may be what drops the rows on which it would fail
	}
	o.filtered[m] = m.isTest()
}

func (o *ordering) link(condition ir.Expr) {
	members := o.owners.readBy(condition)
	if len(members) == 1 {
		o.filtered[members[0]] = o.filtered[members[0]] || !isPresence(condition) || !members[0].isInner()
		return
	}
	for _, m := range members {
		if m.isInner() {
			o.links[m] = append(o.links[m], condition)
		}
		for _, other := range members {
			if other != m && !slices.Contains(o.near[m], other) {
				o.near[m] = append(o.near[m], other)
			}
		}
	}
}

func (o *ordering) start(root *member, joined party) *branch {
	joined[root] = true
	delete(o.waiting, root)
	return &branch{root: root}
}

// within reports whether e reads members of p, and no others.
func (o *ordering) within(e ir.Expr, p party) bool {
	members := o.owners.readBy(e)
	return len(members) > 0 && p.hasAll(members)
}

// keys returns the equalities between m and some other members.
func (o *ordering) keys(m *member, others party) []ir.Expr {
	return slices.DeleteFunc(slices.Clone(o.links[m]), func(e ir.Expr) bool {
		_, _, _, ok := scalar.Equality(e, m.columns.Owns, func(e ir.Expr) bool { return !m.columns.ReadBy(e) && o.within(e, others) })
		return !ok
	})
}

// narrows reports whether joining m to the others adds no rows to theirs.
func (o *ordering) narrows(m *member, others party) bool {
	return m.isTest() || o.facts[m].UniqueOn(m.columns, o.keys(m, others))
}

// bounds reports whether m is one row that a value of the others is compared with. When that
// row changes, only a range of them is affected, which an index on their table can find.
func (o *ordering) bounds(m *member, others party) bool {
	return m.isInner() && o.facts[m].AtMostOneRow() && slices.ContainsFunc(o.links[m], func(e ir.Expr) bool {
		op, ok := e.(*ir.Op)
		return ok && scalar.IsComparison(op) && slices.ContainsFunc(op.Args, m.columns.Owns) &&
			slices.ContainsFunc(op.Args, func(arg ir.Expr) bool { return o.within(arg, others) })
	})
}

// follows reports whether m can be joined to the others without pairing every row with every other.
func (o *ordering) follows(m *member, others party) bool {
	return others.hasAll(o.needs[m]) && (len(o.keys(m, others)) > 0 || o.bounds(m, others))
}

// best returns the first of the waiting members with the greatest merits, which are listed weightiest first.
// It passes over those for which there is no list.
func (o *ordering) best(merits func(*member) []bool) *member {
	var best *member
	bestScore := -1
	for _, m := range o.members {
		if !o.waiting[m] {
			continue
		}
		list, score := merits(m), 0
		for _, merit := range list {
			if score <<= 1; merit {
				score++
			}
		}
		if list != nil && score > bestScore {
			best, bestScore = m, score
		}
	}
	return best
}

// root picks the member to start from, or to go on with where no key leads from those joined.
func (o *ordering) root(joined party) *member {
	return o.best(func(m *member) []bool {
		if !m.isInner() && (len(joined) == 0 || !joined.hasAll(o.needs[m])) {
			return nil
		}
		neighbour := func(is func(*member) bool) bool {
			return slices.ContainsFunc(o.near[m], func(other *member) bool { return other.isInner() && o.waiting[other] && is(other) })
		}
		return []bool{
			!o.facts[m].AtMostOneRow(),
			slices.ContainsFunc(o.near[m], func(other *member) bool { return joined[other] }),
			m.isInner(),
			neighbour(func(other *member) bool { return len(o.keys(m, party{other: true})) > 0 }),
			!neighbour(func(other *member) bool { return o.narrows(m, party{other: true}) }),
			neighbour(func(other *member) bool { return references(m.rel, other.rel) }),
		}
	})
}

// grow joins to b those of the candidates that follow from it. With carries set, b's rows keep a key of their own to the end.
func (o *ordering) grow(b *branch, joined, candidates party, carries bool) {
	for {
		next := o.best(func(m *member) []bool {
			if !candidates[m] || !o.follows(m, joined) || o.canWait(m, joined) {
				return nil
			}
			chain := o.chain(m, joined, candidates)
			filters := slices.ContainsFunc(o.members, func(m *member) bool { return chain[m] && o.filtered[m] })
			return []bool{
				o.bounds(m, joined), o.narrows(m, joined), filters && m.isInner(), o.filtered[m] && !m.isInner(), m.isInner(),
				!slices.ContainsFunc(o.near[m], func(other *member) bool { return o.waiting[other] }),
			}
		})
		if next == nil {
			return
		}
		chain, limbs := o.chain(next, joined, candidates), party{}
		limb := o.start(next, limbs)
		if len(chain) > 1 && (carries || o.carries(joined) || o.keepsKey(next, chain)) {
			o.grow(limb, limbs, chain, true)
		}
		b.joins = append(b.joins, limb)
		maps.Copy(joined, limbs)
	}
}

// canWait reports whether m is a left join that adds rows, which the inner joins still to come have no use for.
func (o *ordering) canWait(m *member, joined party) bool {
	toCome := func(other *member) bool { return o.waiting[other] && other.isInner() && !o.facts[other].AtMostOneRow() }
	return m.kind == plan.Left && !o.narrows(m, joined) && slices.ContainsFunc(o.members, toCome) &&
		!slices.ContainsFunc(o.near[m], func(other *member) bool { return o.waiting[other] })
}

// chain returns m, and the candidates that hang on it: its own dimensions, theirs, and the subqueries that filter them.
func (o *ordering) chain(m *member, joined, candidates party) party {
	chain := party{m: true}
	if m.isTest() {
		return chain
	}
	for queue := slices.Clone(o.near[m]); len(queue) > 0; queue = queue[1:] {
		next := queue[0]
		if chain[next] || !candidates[next] || !o.waiting[next] || !o.follows(next, chain) || !o.narrows(next, chain) {
			continue
		}
		if (o.follows(next, joined) && o.narrows(next, joined)) || (m.kind == plan.Left && !o.missesPadding(next, chain)) {
			continue
		}
		chain[next], queue = true, append(queue, o.near[next]...)
	}
	return chain
}

// missesPadding reports whether m is left joined by a condition that fails where the chain is padded with NULLs.
// Only then is (a LEFT JOIN b) LEFT JOIN m the same as a LEFT JOIN (b LEFT JOIN m).
func (o *ordering) missesPadding(m *member, chain party) bool {
	nulls := scalar.Set{}
	for _, column := range ir.Columns(m.on...) {
		nulls[column] = chain[o.owners[column]]
	}
	return m.kind == plan.Left && slices.ContainsFunc(m.on, func(e ir.Expr) bool { return scalar.Rejects(e, nulls) })
}

// carries reports whether the joined members give keys that are still needed after their next join. Every later link of that chain
// would then have a cell for each of those, so the chain is joined first. Without any, each link sums the cells before it.
func (o *ordering) carries(joined party) bool {
	needed := slices.Clone(o.joinTree.keys)
	for _, p := range o.partials {
		needed = append(needed, slices.DeleteFunc(p.pieces(), func(e ir.Expr) bool { return len(o.owners.readBy(e)) < 2 })...)
	}
	for other := range o.waiting {
		needed = append(needed, o.links[other]...)
	}
	return slices.ContainsFunc(needed, func(e ir.Expr) bool {
		return (!o.within(e, joined) || !e.Type().Few()) &&
			slices.ContainsFunc(ir.Columns(e), func(c *ir.Column) bool { return joined[o.owners[c]] && !c.Result.Few() })
	})
}

// keepsKey reports whether the next link of m's chain would sum nothing: it is a filter, or it is joined by m's own key.
func (o *ordering) keepsKey(m *member, chain party) bool {
	return slices.ContainsFunc(o.near[m], func(next *member) bool {
		own := party{m: true}
		return chain[next] && (next.isTest() || o.bounds(next, own) ||
			o.facts[m].UniqueOn(m.columns, o.keys(next, own)))
	})
}

// references reports whether one input is a table with a foreign key to the other.
func references(from, to plan.Rel) bool {
	child, isTable := from.(*plan.Scan)
	parent, toTable := to.(*plan.Scan)
	return isTable && toTable && slices.ContainsFunc(child.Table.References, func(r plan.Reference) bool { return r.Table == parent.Table.Name })
}
