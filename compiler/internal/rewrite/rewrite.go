// Package rewrite reduces a bound plan to the few operators that lowering knows.
//
// The result is a tree in which every column is made once. It has no subquery,
// no grouping set and no set operation but UNION ALL, and no relation reads a
// column from outside itself, except a Function on the right of a Join. A Project
// no longer hides its input's columns, but the inputs of a SetOp or a Recursive are exact.
package rewrite

import (
	"fmt"
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// maxOperators bounds a plan once each use of a CTE or view is written out.
const maxOperators = 5000

type rewriter struct {
	problems *diag.List
	budget   int
	// twoValued holds the results of IN subqueries for which NULL acts as false. That cannot be said of one
	// in reread, which holds the columns that have several readers, as when HAVING repeats the select list.
	twoValued, reread scalar.Set
	// verdicts holds what WHERE asks of the results of subqueries, and enforced those that a semi or anti join has seen to.
	verdicts map[*ir.Column]verdict
	enforced scalar.Set
	// unguarded leads from a column that guardSubqueries made to the one that it stands for, if its guard cannot fail.
	unguarded scalar.Bindings
	// totals holds the joins to correlated aggregates that later ones may share.
	totals map[*plan.Join]bool
}

// View returns the reduced plan of a view, and its output columns. The plan is nil if the view is refused.
func View(view *plan.View, problems *diag.List) (plan.Rel, []*ir.Column) {
	before := problems.Errors()
	w := &rewriter{
		problems: problems, budget: maxOperators, totals: map[*plan.Join]bool{},
		twoValued: scalar.Set{}, reread: scalar.Set{}, verdicts: map[*ir.Column]verdict{}, enforced: scalar.Set{}, unguarded: scalar.Bindings{},
	}
	root, _ := w.clone(view.Root)
	outputs := plan.Columns(root)
	if writtenReads(root, outputs) > MaxReads {
		RefuseReads(view.Span, problems)
		return nil, nil
	}
	if w.budget >= 0 {
		root = w.reduce(w.guardSubqueries(factorConditions(root)))
	}
	if w.budget < 0 {
		problems.Add(diag.Unsupported, view.Span,
			fmt.Sprintf("the view has more than %d operators once its CTEs, views and subqueries are written out", maxOperators),
			"maintain a part that it uses several times as a view of its own, and read that")
	}
	if problems.Errors() > before {
		return nil, nil
	}
	return root, outputs
}

// factorConditions takes out of each OR in a WHERE or an ON what its arms share, which may be the key of a join.
func factorConditions(r plan.Rel) plan.Rel {
	r = plan.Mapper{Input: factorConditions}.Node(r)
	switch r := r.(type) {
	case *plan.Filter:
		return filter(r.Input, scalar.Factored(r.Where)...)
	case *plan.Join:
		r.On = scalar.And(scalar.Factored(r.On)...)
	}
	return r
}

func (w *rewriter) reduce(r plan.Rel) plan.Rel {
	switch r := r.(type) {
	case *plan.Values:
		return values(r)
	case *plan.Function:
		return &plan.Join{Left: plan.OneRow(), Right: r, Span: r.Span}
	case *plan.Filter:
		return w.where(r)
	case *plan.Project:
		return plan.Mapper{Input: w.reduce}.Node(convertRecords(r))
	case *plan.Join:
		return w.join(r)
	case *plan.WithSubquery:
		return w.subquery(w.reduce(r.Input), r.Subquery)
	case *plan.SetOp:
		return w.setOp(r)
	case *plan.Recursive:
		return w.recursive(r)
	case *plan.Aggregate:
		if r.Sets != nil {
			return w.groupingSets(r)
		}
		a := *r
		a.Input = w.reduce(a.Input)
		return spellOutSums(&a)
	}
	return plan.Mapper{Input: w.reduce}.Node(r)
}

func (w *rewriter) noteTwoValued(condition ir.Expr) {
	switch e := condition.(type) {
	case *ir.Column:
		w.twoValued[e] = !w.reread[e]
	case *ir.Form:
		if e.Kind == ir.And || e.Kind == ir.Or {
			for _, arg := range e.Args {
				w.noteTwoValued(arg)
			}
		}
	}
}

// join puts each subquery of ON under the input whose columns it needs, and removes LATERAL.
func (w *rewriter) join(j *plan.Join) plan.Rel {
	left, right := w.reduce(j.Left), w.reduce(j.Right)
	w.noteTwoValued(j.On)
	for _, s := range j.Subqueries {
		if made := Made(right); len(outerReads(s.Query, made)) > 0 || made.ReadBy(s.Test) {
			right = w.subquery(right, s)
		} else {
			left = w.subquery(left, s)
		}
	}
	on := scalar.Conjuncts(j.On)
	if j.Kind == plan.Left && !isLateral(right, left) {
		// A preserved row cannot be copied for each of its alternatives, but the distinct values that ON reads of it can.
		_, expands := right.(*plan.Function)
		if _, at := FindChoice(right, left, on); at >= 0 && !expands {
			matches, sameTag := w.overDomain(left, filter(right, on...), j.Span)
			return &plan.Join{Kind: plan.Left, Left: left, Right: matches, On: sameTag, Span: j.Span}
		}
	}
	return w.apply(j.Kind, left, right, on, j.Span)
}

func isOneRow(r plan.Rel) bool {
	v, ok := r.(*plan.Values)
	return ok && len(v.Rows) == 1 && len(v.Columns) == 0
}

// values turns rows that read the clock or an outer query into a union of projections.
func values(v *plan.Values) plan.Rel {
	varies := func(e ir.Expr) bool { return scalar.Has[*ir.Column](e) || scalar.Has[*ir.Clock](e) }
	if !slices.ContainsFunc(slices.Concat(v.Rows...), varies) {
		return v
	}
	if len(v.Rows) == 1 {
		return project(plan.OneRow(), v.Columns, v.Rows[0])
	}
	branches := make([]branch, len(v.Rows))
	for i, row := range v.Rows {
		branches[i] = branch{plan.OneRow(), row}
	}
	return unionAll(v.Columns, branches)
}

func project(input plan.Rel, columns []*ir.Column, exprs []ir.Expr) plan.Rel {
	p := &plan.Project{Input: input}
	for i, column := range columns {
		p.Items = append(p.Items, plan.Item{Column: column, Expr: exprs[i]})
	}
	return p
}

func filter(input plan.Rel, conditions ...ir.Expr) plan.Rel {
	if len(conditions) == 0 {
		return input
	}
	return &plan.Filter{Input: input, Where: scalar.And(conditions...)}
}

// branch is an input of a union, with the values that it gives.
type branch struct {
	rel   plan.Rel
	exprs []ir.Expr
}

func unionAll(columns []*ir.Column, branches []branch) plan.Rel {
	if len(branches) == 1 {
		return project(branches[0].rel, columns, branches[0].exprs)
	}
	half := len(branches) / 2
	return &plan.SetOp{
		Kind: plan.Union, All: true, Columns: columns,
		Left:  unionAll(plan.Each(columns, scalar.Copy), branches[:half]),
		Right: unionAll(plan.Each(columns, scalar.Copy), branches[half:]),
	}
}

// countRows returns the aggregate that counts the rows which pass a condition, or all for nil.
func countRows(name string, condition ir.Expr) plan.AggregateItem {
	return plan.AggregateItem{
		Column: &ir.Column{Name: name, Result: ir.Bigint},
		Call:   ir.AggregateCall{Func: ir.Builtin("count"), Filter: condition},
	}
}
