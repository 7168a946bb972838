package rewrite

import (
	"slices"
	"sync"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// uses holds, for each place that reads a column, the conditions under which its value matters there.
type uses map[*ir.Column][][]ir.Expr

// guardSubqueries keeps a subquery from failing for rows that CASE, COALESCE, FILTER, AND or OR would not run it for, as in
// jsonb_typeof(x) = 'array' AND EXISTS (SELECT FROM jsonb_array_elements(x)). A join runs it for all, so those rows give it NULLs.
func (w *rewriter) guardSubqueries(root plan.Rel) plan.Rel {
	found := uses{}
	found.addAll(root)
	for column, readers := range found {
		w.reread[column] = len(readers) > 1
	}
	var m plan.Mapper
	m.Input = func(r plan.Rel) plan.Rel {
		r = m.Node(r)
		switch r := r.(type) {
		case *plan.WithSubquery:
			if len(found[r.Result]) == 1 {
				w.guard(r, found[r.Result][0])
			}
		case *plan.Filter:
			input, rest := sink(r.Input, scalar.Conjuncts(r.Where))
			return filter(input, rest...)
		}
		return r
	}
	return m.Input(root)
}

func (u uses) addAll(r plan.Rel) plan.Rel {
	filters := map[ir.Expr][]ir.Expr{}
	if a, ok := r.(*plan.Aggregate); ok {
		for _, item := range a.Calls {
			for _, arg := range item.Call.Args {
				filters[arg] = scalar.Conjuncts(item.Call.Filter)
			}
		}
	}
	return plan.Mapper{Input: u.addAll, Expr: func(e ir.Expr) ir.Expr { u.add(e, filters[e]); return e }}.Node(r)
}

func (u uses) add(e ir.Expr, conditions []ir.Expr) {
	conditions = slices.Clip(conditions)
	form, _ := e.(*ir.Form)
	switch e := e.(type) {
	case *ir.Column:
		u[e] = append(u[e], conditions)
		return
	case *ir.Case:
		for i := 0; i+1 < len(e.Args); i += 2 {
			u.add(e.Args[i], conditions)
			u.add(e.Args[i+1], append(slices.Clip(conditions), e.Args[i]))
			conditions = append(conditions, scalar.Form(ir.IsNotTrue, ir.Boolean, e.Args[i]))
		}
		u.add(e.Args[len(e.Args)-1], conditions)
		return
	}
	for i, arg := range ir.Args(e) {
		if form != nil && len(form.Args) <= maxGuards {
			u.add(arg, slices.Concat(conditions, undecided(form, i)))
		} else {
			u.add(arg, conditions)
		}
	}
}

// maxGuards keeps the work on a long AND or OR from growing with its square.
const maxGuards = 50

// undecided returns the conditions for the other operands of a form leaving the result to this one.
func undecided(form *ir.Form, operand int) []ir.Expr {
	var conditions []ir.Expr
	for i, other := range form.Args {
		switch {
		case form.Kind == ir.And && i != operand:
			conditions = append(conditions, scalar.Form(ir.IsNotFalse, ir.Boolean, other))
		case form.Kind == ir.Or && i != operand:
			conditions = append(conditions, scalar.Form(ir.IsNotTrue, ir.Boolean, other))
		case form.Kind == ir.Coalesce && i < operand:
			conditions = append(conditions, scalar.Not(scalar.Present(other)))
		}
	}
	return conditions
}

func (w *rewriter) guard(s *plan.WithSubquery, conditions []ir.Expr) {
	outer, tested := Made(s.Input), s.Query
	if s.Test != nil {
		tested = &plan.Filter{Input: s.Query, Where: s.Test}
	}
	if len(conditions) == 0 || !failsOn(tested, outer) {
		return
	}
	// A condition that cannot be evaluated here may be what keeps a later one from failing.
	var usable []ir.Expr
	for i, condition := range conditions {
		if outer.Owns(condition) && (len(usable) == i || !scalar.CanFail(condition)) {
			usable = append(usable, condition)
		}
	}
	if len(usable) == 0 {
		return
	}
	guarded, values := &plan.Project{Input: s.Input}, scalar.Bindings{}
	pass := func(named ir.Column, e ir.Expr) *ir.Column {
		value := scalar.Guarded(usable, e)
		column := &ir.Column{Name: named.Name, Of: named.Of, Result: value.Type()}
		guarded.Items = append(guarded.Items, plan.Item{Column: column, Expr: value})
		if !scalar.CanFail(value) {
			w.unguarded[column] = e
		}
		return column
	}
	for _, read := range outerReads(tested, outer) {
		values[read] = pass(*read, read)
	}
	// NULLs do not spare 1 / coalesce(x, 0), so such a part asks whether the subquery is wanted.
	wanted := sync.OnceValue(func() ir.Expr { return pass(ir.Column{Name: "wanted"}, scalar.True) })
	spare := func(e ir.Expr) ir.Expr {
		return values.Apply(ir.Rewrite(e, func(part ir.Expr) ir.Expr {
			if scalar.FailsItself(part) && replacesNull(part, outer) {
				return scalar.Guarded([]ir.Expr{wanted()}, part)
			}
			return nil
		}))
	}
	s.Input, s.Query = guarded, deep(s.Query, spare, nil)
	if s.Test != nil {
		s.Test = spare(s.Test)
	}
}

// replacesNull reports whether an operand of e reads these columns, and may have a value when they are all NULL.
func replacesNull(e ir.Expr, outer scalar.Set) bool {
	return slices.ContainsFunc(ir.Args(e), func(arg ir.Expr) bool {
		return outer.ReadBy(arg) && !scalar.IsNullWhen(arg, outer)
	}) && !scalar.IsNullWhen(e, outer)
}

// sink applies conditions of WHERE to the rows that a subquery reads, so that it is
// not kept for those which they drop. It returns the conditions that it could not move.
func sink(r plan.Rel, conditions []ir.Expr) (plan.Rel, []ir.Expr) {
	switch r := r.(type) {
	case *plan.WithSubquery:
		input, rest := sink(r.Input, conditions)
		input, rest = narrow(input, rest)
		return &plan.WithSubquery{Input: input, Subquery: r.Subquery}, rest
	case *plan.Join:
		if r.Kind == plan.Full {
			break
		}
		j := *r
		j.Left, conditions = sink(r.Left, conditions)
		if j.Kind == plan.Inner {
			j.Right, conditions = sink(r.Right, conditions)
		}
		if _, expands := j.Right.(*plan.Function); !expands && isLateral(j.Right, j.Left) {
			j.Left, conditions = narrow(j.Left, conditions)
		}
		return &j, conditions
	}
	return r, conditions
}

// narrow filters r by the conditions that read only r and cannot fail, and returns the others.
func narrow(r plan.Rel, conditions []ir.Expr) (plan.Rel, []ir.Expr) {
	made := Made(r)
	var moved, rest []ir.Expr
	for _, condition := range conditions {
		if made.Owns(condition) && !scalar.CanFail(condition) {
			moved = append(moved, condition)
		} else {
			rest = append(rest, condition)
		}
	}
	return filter(r, moved...), rest
}

// failsOn reports whether some values of these columns could make r raise an error.
func failsOn(r plan.Rel, outer scalar.Set) bool {
	fails := false
	m := plan.Mapper{Expr: func(e ir.Expr) ir.Expr {
		fails = fails || ir.Contains(e, func(part ir.Expr) bool { return scalar.FailsItself(part) && outer.ReadBy(part) })
		return e
	}}
	m.Input = func(r plan.Rel) plan.Rel {
		if function, ok := r.(*plan.Function); ok {
			fails = fails || slices.ContainsFunc(function.Calls, func(table ir.TableCall) bool { return outer.ReadBy(table.Call) })
		}
		return m.Node(r)
	}
	m.Input(r)
	return fails
}
