package lower

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// filterFirst moves below a group, a window or a top the conditions of d that keep or drop whole groups or partitions.
func filterFirst(r plan.Rel, d demand) (plan.Rel, demand) {
	var moved plan.Rel
	switch r := r.(type) {
	case *plan.Aggregate:
		a, keys := *r, scalar.Bindings{}
		for _, key := range a.Keys {
			keys[key.Column] = key.Expr
		}
		a.Input, d.where = filtered(a.Input, keys, d.where)
		moved = &a
	case *plan.Top:
		t := *r
		t.Input, d.where = filtered(t.Input, commonColumns([][]ir.Expr{t.Partition}), d.where)
		moved = &t
	case *plan.Window:
		w := *r
		var partitions [][]ir.Expr
		for _, item := range w.Calls {
			partitions = append(partitions, item.Call.Partition)
		}
		w.Input, d.where = filtered(w.Input, commonColumns(partitions), d.where)
		moved = &w
	default:
		return r, d
	}
	return moved, d
}

// commonColumns binds to itself each column that all these lists have.
func commonColumns(lists [][]ir.Expr) scalar.Bindings {
	common := scalar.Bindings{}
	for _, e := range slices.Concat(lists...) {
		column, plain := e.(*ir.Column)
		if plain && !slices.ContainsFunc(lists, func(list []ir.Expr) bool { return !slices.Contains(list, e) }) {
			common[column] = column
		}
	}
	return common
}

// filtered applies to input the conditions that read only keys, and returns the others.
// A condition could tell apart the spellings of a key that has several, so such keys do not count.
func filtered(input plan.Rel, keys scalar.Bindings, conditions []ir.Expr) (plan.Rel, []ir.Expr) {
	usable := scalar.Set{}
	for column, e := range keys {
		usable[column] = column.Result.EqualMeansIdentical() && !scalar.CanFail(e) && timeless(e)
	}
	var moved, rest []ir.Expr
	for _, condition := range conditions {
		if isSelective(condition, usable) {
			moved = append(moved, keys.Apply(condition))
		} else {
			rest = append(rest, condition)
		}
	}
	if len(moved) == 0 {
		return input, rest
	}
	return &plan.Filter{Input: input, Where: scalar.And(moved...)}, rest
}

// isSelective reports whether a condition is a filter on these columns that is worth moving. Every join asks for its key to be present.
func isSelective(condition ir.Expr, columns scalar.Set) bool {
	return !isPresence(condition) && scalar.IsFilterOn(condition, columns)
}

func isPresence(condition ir.Expr) bool {
	form, ok := condition.(*ir.Form)
	return ok && form.Kind == ir.IsNotNull
}

// addImplied gives the members the filters that follow from the conditions between them.
func (t *joinTree) addImplied() {
	owners := ownersOf(t.members)
	t.where = owners.withImplied(t.where, (*member).isInner)
	t.where = append(transferred(t.where, t.where, func(c *ir.Column) bool { return owners[c].isInner() }), t.where...)
	for _, m := range t.members {
		if !m.isInner() {
			m.on = owners.withImplied(m.on, func(other *member) bool { return other == m })
			// What WHERE says of m itself holds only after the join has padded it.
			known := append(slices.DeleteFunc(slices.Clone(t.where), func(e ir.Expr) bool { return m.columns.ReadBy(e) }), m.on...)
			m.on = append(transferred(known, m.on, func(c *ir.Column) bool { return m.columns[c] }), m.on...)
		}
	}
}

// withImplied puts before the conditions what each OR over several members says of one that wants it.
func (o owners) withImplied(conditions []ir.Expr, wants func(*member) bool) []ir.Expr {
	var implied, rest []ir.Expr
	for _, condition := range conditions {
		if members := o.readBy(condition); len(members) > 1 && len(scalar.Disjuncts(condition)) > 1 {
			for _, m := range members {
				if wants(m) {
					implied = append(implied, scalar.Conjuncts(scalar.Implied(condition, m.columns))...)
				}
			}
			condition = o.byMember(condition)
		}
		rest = append(rest, condition)
	}
	return append(implied, rest...)
}

// byMember brackets together, in each arm of an OR, the filters on one member. Its cells then need one key for the arm.
func (o owners) byMember(or ir.Expr) ir.Expr {
	return scalar.Or(scalar.Map(scalar.Disjuncts(or), func(arm ir.Expr) ir.Expr {
		if scalar.CanFail(arm) {
			return arm
		}
		var parts []ir.Expr
		rest := scalar.Conjuncts(arm)
		for _, m := range o.readBy(arm) {
			isOwn := func(e ir.Expr) bool { return scalar.IsFilterOn(e, m.columns) }
			if own := slices.DeleteFunc(slices.Clone(rest), func(e ir.Expr) bool { return !isOwn(e) }); len(own) > 0 {
				parts, rest = append(parts, scalar.And(own...)), slices.DeleteFunc(rest, isOwn)
			}
		}
		if len(parts) == 0 {
			return arm
		}
		return scalar.And(append(parts, rest...)...)
	})...)
}

// transferred restates the filters on one column, among known, for the wanted columns that equalities make identical to it.
func transferred(known, equalities []ir.Expr, wanted func(*ir.Column) bool) []ir.Expr {
	twins := map[*ir.Column][]*ir.Column{}
	for _, e := range equalities {
		if a, b, ok := identical(e); ok {
			twins[a], twins[b] = append(twins[a], b), append(twins[b], a)
		}
	}
	filters := map[*ir.Column][]ir.Expr{}
	var queue, added []ir.Expr
	for _, e := range known {
		if columns := ir.Columns(e); len(columns) == 1 && isSelective(e, scalar.SetOf(columns...)) {
			filters[columns[0]], queue = append(filters[columns[0]], e), append(queue, e)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		column := ir.Columns(queue[0])[0]
		for _, twin := range twins[column] {
			if e := (scalar.Bindings{column: twin}).Apply(queue[0]); wanted(twin) && !scalar.Among(e, filters[twin]) {
				filters[twin], queue, added = append(filters[twin], e), append(queue, e), append(added, e)
			}
		}
	}
	return added
}

// identical returns the columns of an equality that holds only where no expression can tell them apart.
func identical(condition ir.Expr) (a, b *ir.Column, ok bool) {
	isColumn := func(e ir.Expr) bool {
		_, plain := ir.Written(e).(*ir.Column)
		return plain
	}
	left, right, key, ok := scalar.Equality(condition, isColumn, isColumn)
	if !ok {
		return nil, nil, false
	}
	a, b = ir.Written(left).(*ir.Column), ir.Written(right).(*ir.Column)
	t := a.Result.Base()
	sameType := t.String() == b.Result.Base().String() && t.Collation == b.Result.Collation
	exact := key.Bare().String() == t.Bare().String() || (t.Is("varchar") && key.Is("text"))
	return a, b, sameType && exact && t.EqualMeansIdentical() && !key.Nondeterministic
}
