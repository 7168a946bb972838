package rewrite

import (
	"fmt"

	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// MaxReads bounds the reads of tables that one view keeps. A function of the generated SQL takes an argument for each.
const MaxReads = 90

// RefuseReads reports that the view at span passes MaxReads.
func RefuseReads(span ir.Span, problems *diag.List) {
	problems.Add(diag.Unsupported, span, fmt.Sprintf("the view reads its tables in more than %d places", MaxReads),
		"maintain a part of it as a view of its own, and read that")
}

// writtenReads counts the places in the query's text that read a table and are needed. It is quick, so it comes first.
func writtenReads(root plan.Rel, outputs []*ir.Column) int {
	places := map[ir.Span]bool{}
	walkNeeded(root, outputs, func(r plan.Rel, _ scalar.Set, descend func()) {
		if scan, ok := r.(*plan.Scan); ok {
			places[scan.Span] = true
		}
		descend()
	})
	return len(places)
}

// walkNeeded calls visit, from the top down, for the nodes that the outputs depend on, with the columns read so far.
// It passes over a subquery or the right of a left join whose columns nothing reads, as lowering may drop those.
func walkNeeded(root plan.Rel, outputs []*ir.Column, visit func(r plan.Rel, read scalar.Set, descend func())) {
	n := needs{read: scalar.SetOf(outputs...), visit: visit}
	n.walk(root)
}

type needs struct {
	read  scalar.Set
	visit func(plan.Rel, scalar.Set, func())
}

func (n needs) walk(r plan.Rel) { n.visit(r, n.read, func() { n.descend(r) }) }

func (n needs) mark(e ir.Expr) ir.Expr {
	for _, column := range ir.Columns(e) {
		n.read[column] = true
	}
	return e
}

func (n needs) descend(r plan.Rel) {
	marker := plan.Mapper{Expr: n.mark}
	switch r := r.(type) {
	case *plan.Project:
		for _, item := range r.Items {
			if n.read[item.Column] {
				n.mark(item.Expr)
			}
		}
		n.walk(r.Input)
	case *plan.Aggregate:
		for _, key := range r.Keys {
			n.mark(key.Expr)
		}
		for _, item := range r.Calls {
			if n.read[item.Column] {
				marker.AggregateCall(item.Call)
			}
		}
		n.walk(r.Input)
	case *plan.Window:
		for _, item := range r.Calls {
			if n.read[item.Column] {
				marker.WindowCall(item.Call)
			}
		}
		n.walk(r.Input)
	case *plan.WithSubquery:
		n.subquery(r.Subquery)
		n.walk(r.Input)
	case *plan.Join:
		n.join(r)
	case *plan.SetOp:
		for _, input := range []plan.Rel{r.Left, r.Right} {
			for i, column := range plan.Columns(input) {
				n.read[column] = n.read[column] || n.read[r.Columns[i]] || r.Kind != plan.Union || !r.All
			}
			n.walk(input)
		}
	case *plan.Recursive:
		for _, input := range []plan.Rel{r.Seed, r.Step} {
			for _, column := range plan.Columns(input) {
				n.mark(column)
			}
			n.walk(input)
		}
	default:
		marker.Node(r)
		plan.Mapper{Input: func(input plan.Rel) plan.Rel { n.walk(input); return input }}.Node(r)
	}
}

// join takes the right input first, as that may read the left.
func (n needs) join(j *plan.Join) {
	if optional := j.Kind == plan.Left || (j.On == nil && HasExactlyOneRow(j.Right)); !optional || n.read.Meets(Made(j.Right)) {
		n.mark(j.On)
		for _, s := range j.Subqueries {
			n.subquery(s)
		}
		n.walk(j.Right)
	}
	n.walk(j.Left)
}

func (n needs) subquery(s plan.Subquery) {
	if !n.read[s.Result] {
		return
	}
	for _, column := range plan.Columns(s.Query) {
		n.mark(column)
	}
	n.mark(s.Test)
	n.walk(s.Query)
}
