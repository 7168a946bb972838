package rewrite

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// recursive makes the inputs of a recursion exact. Lowering gives a row of a UNION once for each way to derive it, so that gets a DISTINCT.
func (w *rewriter) recursive(r *plan.Recursive) plan.Rel {
	n := *r
	n.Seed, n.Step = exactly(w.reduce(r.Seed), plan.Columns(r.Seed)), exactly(w.reduce(r.Step), plan.Columns(r.Step))
	if r.All {
		return &n
	}
	n.Columns = plan.Each(r.Columns, scalar.Copy)
	distinct := &plan.Aggregate{Input: &n, Span: r.Span}
	for i, column := range r.Columns {
		distinct.Keys = append(distinct.Keys, plan.GroupKey{Item: plan.Item{Column: column, Expr: n.Columns[i]}})
	}
	return distinct
}

// exactly returns a relation whose columns are copies of these.
func exactly(r plan.Rel, columns []*ir.Column) plan.Rel {
	return project(r, plan.Each(columns, scalar.Copy), scalar.Exprs(columns))
}

// ReadsPrevious reports whether r reads the last round of the recursion that has this ID.
func ReadsPrevious(r plan.Rel, id int) bool { return previousIn(r, id) != nil }

func previousIn(r plan.Rel, id int) (found *plan.Previous) {
	switch r := r.(type) {
	case *plan.Previous:
		if r.ID == id {
			return r
		}
	case *plan.Recursive:
		if r.ID == id {
			return nil
		}
	}
	plan.Mapper{Input: func(input plan.Rel) plan.Rel {
		if found == nil {
			found = previousIn(input, id)
		}
		return input
	}}.Node(r)
	return found
}

// recursiveOverDomain runs a recursion for every value that it reads from outer. Each row carries its tag, and the values that the step reads.
func (w *rewriter) recursiveOverDomain(outer plan.Rel, r *plan.Recursive) (plan.Rel, ir.Expr) {
	d := w.domain(outer, r)
	reads := outerReads(r.Step, Made(outer))
	first := []*ir.Column{d.tag}
	for _, read := range reads {
		first = append(first, d.values[read].(*ir.Column))
	}
	carried, values := plan.Each(first, scalar.Copy), scalar.Bindings{}
	for i, read := range reads {
		values[read] = carried[i+1]
	}
	n := *r
	n.Columns = slices.Concat(r.Columns, plan.Each(first, scalar.Copy))
	n.Seed = exactly(w.apply(plan.Inner, d.rel, d.substitute(r.Seed), nil, r.Span), slices.Concat(plan.Columns(r.Seed), first))
	n.Step = exactly(w.carrying(deep(r.Step, values.Apply, nil), r.ID, carried), slices.Concat(plan.Columns(r.Step), carried))
	d.tag = n.Columns[len(r.Columns)]
	return &n, d.sameTag()
}

// carrying gives the last round more columns, and joins anew whatever has come to read them.
func (w *rewriter) carrying(r plan.Rel, id int, carried []*ir.Column) plan.Rel {
	switch r := r.(type) {
	case *plan.Previous:
		return &plan.Previous{ID: id, Columns: slices.Concat(r.Columns, carried), Span: r.Span}
	case *plan.Join:
		own, other := r.Left, r.Right
		if r.Kind == plan.Inner && !ReadsPrevious(own, id) {
			own, other = other, own
		}
		if ReadsPrevious(other, id) {
			return r // lowering refuses it
		}
		return w.apply(r.Kind, w.carrying(own, id, carried), other, scalar.Conjuncts(r.On), r.Span)
	case *plan.Aggregate:
		a := *r
		a.Input, a.Keys = w.carrying(r.Input, id, carried), slices.Clone(r.Keys)
		for _, column := range carried {
			a.Keys = append(a.Keys, plan.GroupKey{Item: plan.Item{Column: column, Expr: column}})
		}
		return &a
	case *plan.Filter, *plan.Project:
		return plan.Mapper{Input: func(input plan.Rel) plan.Rel { return w.carrying(input, id, carried) }}.Node(r)
	}
	return r
}
