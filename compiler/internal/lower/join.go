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
	// filtered is set when a semi or anti join drops some of its rows.
	filtered bool
}

func (l *lowerer) input(r plan.Rel) input {
	return input{columns: rewrite.Made(r), name: tableName(r), lower: func(d demand) []ir.Feed { return l.lower(r, d) }}
}

// joinTree is a tree of joins taken apart, so that its members can be joined in another order.
// The conditions of the inner joins are among those of the demand.
type joinTree struct {
	members []*member // in the order written
	demand
}

// member is one input of a joinTree.
type member struct {
	rel     plan.Rel
	columns scalar.Set
	// A member of another kind than Inner is the right input of such a join, which can stand wherever on can be evaluated.
	kind plan.JoinKind
	on   []ir.Expr
}

func (m *member) isInner() bool { return m != nil && m.kind == plan.Inner }

// isTest reports whether m only decides which rows of the others are kept.
func (m *member) isTest() bool { return m.kind == plan.Semi || m.kind == plan.Anti }

// owners tells which member gives each column.
type owners map[*ir.Column]*member

func ownersOf(members []*member) owners {
	o := owners{}
	for _, m := range members {
		for column := range m.columns {
			o[column] = m
		}
	}
	return o
}

// readBy returns the members that the expressions read, in order of first use.
func (o owners) readBy(exprs ...ir.Expr) []*member {
	var members []*member
	for _, column := range ir.Columns(exprs...) {
		if m := o[column]; m != nil && !slices.Contains(members, m) {
			members = append(members, m)
		}
	}
	return members
}

func (l *lowerer) join(j *plan.Join, d demand) []ir.Feed {
	if function, ok := j.Right.(*plan.Function); ok {
		return l.expand(j, function, d)
	}
	if j = reduceOuter(j, d.where); j.Kind == plan.Full {
		return l.product(l.input(j.Left), l.input(j.Right), plan.Full, scalar.Conjuncts(j.On), d)
	}
	t := &joinTree{demand: d}
	l.flattenJoin(t, j)
	slices.Reverse(t.members)
	l.view.ReliedOn = append(l.view.ReliedOn, t.dropIdle()...)
	if !l.checkRoom(t.tables()) {
		return l.values(&plan.Values{Columns: ir.Columns(t.exprs()...)}, t.demand)
	}
	l.view.ReliedOn = append(l.view.ReliedOn, t.dropIdleLimits()...)
	t.addImplied()
	l.narrowGroups(t)
	t.spreadChoices()
	return l.joined(t.order()).lower(t.demand)
}

// tables counts the members that are tables, each of which needs a side of its own.
func (t *joinTree) tables() int {
	count := 0
	for _, m := range t.members {
		if _, isScan := m.rel.(*plan.Scan); isScan {
			count++
		}
	}
	return count
}

// reduceOuter stops preserving a side that has no unmatched rows, or whose unmatched rows a later condition drops anyway.
func reduceOuter(j *plan.Join, where []ir.Expr) *plan.Join {
	if j.Kind != plan.Left && j.Kind != plan.Full {
		return j
	}
	drops := func(padded plan.Rel) bool {
		nulls := rewrite.Made(padded)
		return slices.ContainsFunc(where, func(e ir.Expr) bool { return scalar.Rejects(e, nulls) })
	}
	reduced := *j
	alwaysMatches := j.Kind == plan.Left && j.On == nil && rewrite.HasExactlyOneRow(j.Right)
	keepsLeft, keepsRight := !alwaysMatches && !drops(j.Right), j.Kind == plan.Full && !drops(j.Left)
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

// flatten adds the members of r to t, last first, and moves its conditions and projections into t's demand.
func (l *lowerer) flatten(t *joinTree, r plan.Rel) {
	switch r := r.(type) {
	case *plan.Filter:
		if !l.repeats.isPending(r) {
			t.where = append(scalar.Conjuncts(r.Where), t.where...)
			l.flatten(t, r.Input)
			return
		}
	case *plan.Project:
		inline := l.inline(r)
		t.demand = t.mapped(inline)
		for _, m := range t.members {
			m.on = scalar.Map(m.on, inline)
		}
		l.flatten(t, r.Input)
		return
	case *plan.Join:
		_, expands := r.Right.(*plan.Function)
		if j := reduceOuter(r, t.where); !expands && j.Kind != plan.Full && !l.repeats.isPending(r) && !t.offersChoice(j) {
			l.flattenJoin(t, j)
			return
		}
	}
	t.members = append(t.members, &member{rel: r, columns: rewrite.Made(r)})
}

func (l *lowerer) flattenJoin(t *joinTree, j *plan.Join) {
	if j.Kind == plan.Inner {
		t.where = append(scalar.Conjuncts(j.On), t.where...)
		l.flatten(t, j.Right)
	} else {
		right, on := spread(j.Left, j.Right, scalar.Conjuncts(j.On))
		t.members = append(t.members, &member{rel: right, columns: rewrite.Made(right), kind: j.Kind, on: on})
	}
	l.flatten(t, j.Left)
}

// offersChoice reports whether a choice stands between a left join and another member. spread then needs that join whole.
func (t *joinTree) offersChoice(j *plan.Join) bool {
	if j.Kind != plan.Left {
		return false
	}
	padded := rewrite.Made(j.Right)
	return slices.ContainsFunc(t.where, func(e ir.Expr) bool {
		if !scalar.MayBeChoice(e) || !padded.ReadBy(e) {
			return false
		}
		made := rewrite.Made(j)
		others := scalar.SetOf(slices.DeleteFunc(ir.Columns(e), func(c *ir.Column) bool { return made[c] })...)
		_, offers := scalar.ChoiceOf(e, others, made)
		_, takes := scalar.ChoiceOf(e, made, others)
		return offers || takes
	})
}

// joined returns the input that joins the members of a branch in its order.
func (l *lowerer) joined(b *branch) input {
	joined := l.input(b.root.rel)
	for _, next := range b.joins {
		left, right := joined, l.joined(next)
		joined.columns = maps.Clone(left.columns)
		maps.Copy(joined.columns, right.columns)
		joined.filtered = left.filtered || right.filtered || next.root.isTest()
		joined.lower = func(d demand) []ir.Feed {
			on := next.root.on
			if next.root.isInner() {
				on, d.where = d.where, nil
			}
			return l.product(left, right, next.root.kind, on, d)
		}
	}
	return joined
}
