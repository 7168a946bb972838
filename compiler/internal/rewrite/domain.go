package rewrite

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// domain is the distinct values that a subquery reads from its outer rows. Any
// subquery can be evaluated for all of them at once, and joined back by their tag.
type domain struct {
	rel    plan.Rel
	reads  []*ir.Column    // of the outer rows
	values scalar.Bindings // from those to the domain's columns
	tag    *ir.Column
}

// tagOf tells rows of values apart by their text, so that NULLs match, and 1.0 does not match 1.00.
func tagOf(values []ir.Expr) ir.Expr {
	return scalar.Helper("digest", ir.Bytea, scalar.Cast(&ir.Row{Operands: ir.Operands{Args: values, Result: ir.Record}}, ir.Text))
}

func (w *rewriter) domain(outer, sub plan.Rel) domain {
	return w.domainOf(outer, outerReads(sub, Made(outer)))
}

func (w *rewriter) domainOf(outer plan.Rel, reads []*ir.Column) domain {
	d := domain{reads: reads, values: scalar.Bindings{}, tag: &ir.Column{Name: "outer_row", Result: ir.Bytea}}
	rows, fresh := w.clone(supplier(outer, reads))
	values := scalar.Map(scalar.Exprs(reads), fresh.Apply)
	distinct := &plan.Aggregate{Input: rows, Keys: []plan.GroupKey{{Item: plan.Item{Column: d.tag, Expr: tagOf(values)}}}}
	for i, read := range reads {
		column := scalar.Copy(read)
		d.values[read] = column
		distinct.Keys = append(distinct.Keys, plan.GroupKey{Item: plan.Item{Column: column, Expr: values[i]}, Carried: true})
	}
	d.rel = distinct
	return d
}

func (d domain) substitute(sub plan.Rel) plan.Rel { return deep(sub, d.values.Apply, nil) }

func (d domain) sameTag() ir.Expr { return scalar.KeyEqual(tagOf(scalar.Exprs(d.reads)), d.tag) }

func (w *rewriter) groupedByTag(d domain, a *plan.Aggregate) *plan.Aggregate {
	a.Input = w.apply(plan.Inner, d.rel, a.Input, nil, a.Span)
	a.Keys = append(slices.Clone(a.Keys), plan.GroupKey{Item: plan.Item{Column: d.tag, Expr: d.tag}})
	return a
}

// overDomain returns the rows of sub for every value that it reads from outer, and the condition that joins them back.
func (w *rewriter) overDomain(outer, sub plan.Rel, span ir.Span) (plan.Rel, ir.Expr) {
	if j, ok := sub.(*plan.Join); ok && j.Kind == plan.Full {
		return w.fullOverDomain(outer, j)
	}
	if r, ok := sub.(*plan.Recursive); ok {
		return w.recursiveOverDomain(outer, r)
	}
	// What stands above the last read of outer needs no domain of its own.
	if p, ok := sub.(*plan.Project); ok && !readsItself(p, Made(outer)) {
		tagged, sameTag := w.overDomain(outer, p.Input, span)
		return &plan.Project{Input: tagged, Items: p.Items}, sameTag
	}
	if union, ok := sub.(*plan.SetOp); ok {
		reads := outerReads(sub, Made(outer))
		var branches []branch
		for _, input := range []plan.Rel{union.Left, union.Right} {
			d := w.domainOf(outer, reads)
			exprs := scalar.Map(scalar.Exprs(plan.Columns(input)), d.values.Apply)
			branches = append(branches, branch{w.apply(plan.Inner, d.rel, d.substitute(input), nil, span), append(exprs, d.tag)})
		}
		d := domain{reads: reads, tag: &ir.Column{Name: "outer_row", Result: ir.Bytea}}
		return unionAll(append(slices.Clone(union.Columns), d.tag), branches), d.sameTag()
	}

	d := w.domain(outer, sub)
	switch r := d.substitute(sub).(type) {
	case *plan.Top:
		r.Input, r.Partition = w.apply(plan.Inner, d.rel, r.Input, nil, span), append(r.Partition, d.tag)
		return r, d.sameTag()
	case *plan.Window:
		r.Input = w.apply(plan.Inner, d.rel, r.Input, nil, span)
		return partitioned(r, []ir.Expr{d.tag}), d.sameTag()
	case *plan.Aggregate:
		if len(r.Keys) > 0 {
			return w.groupedByTag(d, r), d.sameTag()
		}
		return w.total(d.rel, r), d.sameTag()
	default:
		return w.apply(plan.Inner, d.rel, r, nil, span), d.sameTag()
	}
}

// fullOverDomain evaluates both inputs of a FULL JOIN for every outer value, and matches only rows of the same value.
func (w *rewriter) fullOverDomain(outer plan.Rel, j *plan.Join) (plan.Rel, ir.Expr) {
	reads := outerReads(j, Made(outer))
	left, right := w.domainOf(outer, reads), w.domainOf(outer, reads)
	joined := &plan.Join{
		Kind: plan.Full, Span: j.Span,
		Left:  w.apply(plan.Inner, left.rel, left.substitute(j.Left), nil, j.Span),
		Right: w.apply(plan.Inner, right.rel, right.substitute(j.Right), nil, j.Span),
		On:    scalar.And(append(scalar.Conjuncts(left.values.Apply(j.On)), scalar.KeyEqual(left.tag, right.tag))...),
	}
	return joined, scalar.KeyEqual(tagOf(scalar.Exprs(reads)), scalar.Form(ir.Coalesce, ir.Bytea, left.tag, right.tag))
}

// supplier returns the part of r that gives these columns, with at least the values that r
// gives them. Without it, each subquery's domain would copy all the subqueries before it.
func supplier(r plan.Rel, wanted []*ir.Column) plan.Rel {
	switch r := r.(type) {
	case *plan.Filter:
		input := supplier(r.Input, wanted)
		made := Made(input)
		return filter(input, slices.DeleteFunc(scalar.Conjuncts(r.Where), func(e ir.Expr) bool { return !made.Owns(e) })...)
	case *plan.Project:
		kept := &plan.Project{}
		for _, item := range r.Items {
			if slices.Contains(wanted, item.Column) {
				kept.Items = append(kept.Items, item)
				wanted = slices.Concat(wanted, ir.Columns(item.Expr))
			}
		}
		kept.Input = supplier(r.Input, wanted)
		return kept
	case *plan.Join:
		gives := func(input plan.Rel) bool { return Made(input).ReadBy(scalar.Exprs(wanted)...) }
		_, expands := r.Right.(*plan.Function)
		switch {
		case r.Kind == plan.Full:
		case !gives(r.Right):
			return supplier(r.Left, wanted)
		case r.Kind == plan.Inner && !expands && !gives(r.Left):
			return supplier(r.Right, wanted)
		default:
			j := *r
			j.Left = supplier(r.Left, slices.Concat(wanted, ir.Columns(r.On), outerReads(r.Right, Made(r.Left))))
			return &j
		}
	}
	return r
}
