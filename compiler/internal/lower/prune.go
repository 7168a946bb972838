package lower

import (
	"maps"
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/rewrite"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// prune drops the left joins that these expressions do not read. Such a join only
// repeats rows, so the expressions take the same values, though not as often.
func prune(r plan.Rel, exprs []ir.Expr) (rest plan.Rel, dropped []*plan.Join) {
	read := ir.Columns(exprs...)
	var visit func(plan.Rel) plan.Rel
	visit = func(r plan.Rel) plan.Rel {
		switch r := r.(type) {
		case *plan.Filter:
			read = append(read, ir.Columns(r.Where)...)
			return &plan.Filter{Input: visit(r.Input), Where: r.Where}
		case *plan.Project:
			for _, item := range r.Items {
				if slices.Contains(read, item.Column) {
					read = append(read, ir.Columns(item.Expr)...)
				}
			}
			return &plan.Project{Input: visit(r.Input), Items: r.Items}
		case *plan.Function:
			for _, table := range r.Calls {
				read = append(read, ir.Columns(table.Call)...)
			}
		case *plan.Join:
			if r.Kind == plan.Left && !rewrite.Made(r.Right).ReadBy(scalar.Exprs(read)...) {
				dropped = append(dropped, r)
				return visit(r.Left)
			}
			read = append(read, ir.Columns(r.On)...)
			kept := *r
			kept.Right = visit(r.Right)
			kept.Left = visit(r.Left)
			return &kept
		}
		return r
	}
	if rest = visit(r); len(dropped) == 0 {
		return r, nil // a copy would no longer be known as a repeat
	}
	return rest, dropped
}

// multiplies reports whether one of the dropped joins would pair each of its
// rows with many values of exprs within a group. rest is the input without those joins.
func multiplies(dropped []*plan.Join, rest plan.Rel, group, exprs []ir.Expr) bool {
	facts, kept := rewrite.FactsOf(rest), rewrite.Made(rest)
	return slices.ContainsFunc(dropped, func(j *plan.Join) bool {
		right := rewrite.Made(j.Right)
		picks := slices.DeleteFunc(ir.Columns(j.On), func(c *ir.Column) bool { return right[c] })
		if !kept.HasAll(picks) || rewrite.UniqueOn(j.Right, scalar.Conjuncts(j.On)) {
			return false
		}
		return !facts.Closure(append(picks, ir.Columns(group...)...)).HasAll(ir.Columns(exprs...))
	})
}

// dropIdle drops the members that the demand does not read and that neither repeat nor remove a row:
// left joins to a unique key, and inner joins to what is always one row. It returns the keys that this relies on.
func (t *joinTree) dropIdle() (reliedOn []ir.UniqueKey) {
	read := scalar.Set{}
	mark := func(exprs []ir.Expr) {
		for _, e := range exprs {
			maps.Copy(read, scalar.SetOf(ir.Columns(e)...))
		}
	}
	mark(t.exprs())
	var kept []*member
	// Only a later member's ON can read a member, and the first one stays if no other inner one does.
	for i, m := range slices.Backward(t.members) {
		switch {
		case read.Meets(m.columns):
		case m.kind == plan.Left && rewrite.UniqueOn(m.rel, m.on):
			reliedOn = append(reliedOn, keysBehind(m.rel, m.on)...)
			continue
		case m.kind == plan.Inner && rewrite.HasExactlyOneRow(m.rel) && (i > 0 || slices.ContainsFunc(kept, (*member).isInner)):
			continue
		}
		mark(m.on)
		kept = append(kept, m)
	}
	slices.Reverse(kept)
	t.members = kept
	return reliedOn
}

// dropIdleLimits drops each LIMIT that has only one row to choose from, as in (SELECT name FROM t WHERE id = x LIMIT 1).
// It returns the keys that this relies on.
func (t *joinTree) dropIdleLimits() (reliedOn []ir.UniqueKey) {
	for _, m := range t.members {
		conditions := m.on
		if m.isInner() {
			conditions = t.where
		}
		var keys []ir.UniqueKey
		m.rel, keys = withoutLimit(m.rel, conditions)
		reliedOn = append(reliedOn, keys...)
	}
	return reliedOn
}

func withoutLimit(r plan.Rel, conditions []ir.Expr) (plan.Rel, []ir.UniqueKey) {
	switch r := r.(type) {
	case *plan.Project:
		if input, keys := withoutLimit(r.Input, conditions); input != r.Input {
			return &plan.Project{Input: input, Items: r.Items}, keys
		}
	case *plan.Top:
		made := rewrite.Made(r)
		byPartition := slices.DeleteFunc(slices.Clone(conditions), func(e ir.Expr) bool {
			ours, _, key, ok := scalar.Equality(e, made.Owns, func(e ir.Expr) bool { return !made.ReadBy(e) })
			return !ok || !slices.ContainsFunc(r.Partition, func(part ir.Expr) bool { return ir.Equal(part, scalar.KeyOf(ours, key)) })
		})
		if limit, fixed := scalar.IntValue(r.Limit); fixed && limit > 0 && r.Offset == nil && len(byPartition) > 0 && rewrite.UniqueOn(r.Input, byPartition) {
			return r.Input, keysBehind(r.Input, byPartition)
		}
	}
	return r, nil
}

// keysBehind returns the keys that let a row meet at most one of joined. It takes
// each away from a copy of its table, and puts back those that are missed.
func keysBehind(joined plan.Rel, on []ir.Expr) []ir.UniqueKey {
	var tables []*plan.Table
	var copier plan.Mapper
	copier.Input = func(r plan.Rel) plan.Rel {
		r = copier.Node(r)
		if scan, ok := r.(*plan.Scan); ok {
			table := *scan.Table
			scan.Table, tables = &table, append(tables, &table)
		}
		return r
	}
	right := copier.Input(joined)
	var keys []ir.UniqueKey
	missed := func(table *plan.Table, columns []int) bool {
		if rewrite.UniqueOn(right, on) {
			return false
		}
		key := ir.UniqueKey{Table: table.Name}
		for _, column := range columns {
			key.Columns = append(key.Columns, table.Columns[column].Name)
		}
		keys = append(keys, key)
		return true
	}
	for _, table := range tables {
		for i, unique := range slices.Backward(table.Unique) {
			if table.Unique = slices.Delete(slices.Clone(table.Unique), i, i+1); missed(table, unique) {
				table.Unique = append(table.Unique, unique)
			}
		}
		primary := table.Key
		if table.Key = nil; missed(table, primary) {
			table.Key = primary
		}
	}
	return keys
}
