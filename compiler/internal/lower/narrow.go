package lower

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/rewrite"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// narrowGroups keeps a grouped join only for the keys that a filtered table asks it for, by a semi join with that table.
// A group of one table is left alone: the semi join would store the same sums that the group does.
func (l *lowerer) narrowGroups(t *joinTree) {
	if l.view.ReadSourcesOff || !l.repeats.hasRoom {
		return
	}
	owners := ownersOf(t.members)
	for _, m := range t.members {
		links := m.on
		if m.isInner() {
			links = t.where
		}
		for _, link := range links {
			key, asking, ok := identical(link)
			if ok && owners[asking] == m {
				key, asking = asking, key
			}
			if !ok || owners[key] != m || owners[asking] == m || !owners[asking].isInner() {
				continue
			}
			if narrowed := l.narrowed(m.rel, key, t.picked(owners[asking], asking)); narrowed != nil {
				m.rel = narrowed
				break
			}
		}
	}
}

// picks is the values that a column has in some rows of a table.
type picks struct {
	rows  plan.Rel
	value *ir.Column
}

// picked returns a copy of a member under its filters, if it is a table and one of those asks for particular values.
func (t *joinTree) picked(m *member, column *ir.Column) *picks {
	scan, isTable := m.rel.(*plan.Scan)
	filters := slices.DeleteFunc(slices.Clone(t.where), func(e ir.Expr) bool { return !isSelective(e, m.columns) })
	// A filter on the key alone has been copied to the group as it is.
	pointed := func(e ir.Expr) bool {
		op, isOp := e.(*ir.Op)
		return ((isOp && op.KeyType != nil) || scalar.Has[*ir.Quantified](e)) && !scalar.SetOf(column).Owns(e)
	}
	if !isTable || !slices.ContainsFunc(filters, pointed) {
		return nil
	}
	again, fresh := *scan, scalar.Bindings{}
	again.Columns = plan.Each(scan.Columns, scalar.Copy)
	for i, c := range scan.Columns {
		fresh[c] = again.Columns[i]
	}
	return &picks{&plan.Filter{Input: &again, Where: fresh.Apply(scalar.And(filters...))}, fresh[column].(*ir.Column)}
}

// narrowed returns r with only the groups whose key is among some values, or nil if that would not save anything.
func (l *lowerer) narrowed(r plan.Rel, key *ir.Column, among *picks) plan.Rel {
	if among == nil || l.repeats.isPending(r) {
		return nil
	}
	switch r := r.(type) {
	case *plan.Project:
		if source, plain := rewrite.Values(r).Apply(key).(*ir.Column); plain {
			if input := l.narrowed(r.Input, source, among); input != nil {
				return &plan.Project{Input: input, Items: r.Items}
			}
		}
	case *plan.Aggregate:
		at := slices.IndexFunc(r.Keys, func(k plan.GroupKey) bool { return k.Column == key })
		if at < 0 {
			return nil
		}
		grouped, plain := r.Keys[at].Expr.(*ir.Column)
		if scans := scansOf(r.Input); plain && len(scans) > 1 && slices.ContainsFunc(scans, func(s *plan.Scan) bool { return isIndexed(s, grouped) }) {
			a := *r
			a.Input = &plan.Join{Kind: plan.Semi, Left: r.Input, Right: among.rows, On: scalar.KeyEqual(grouped, among.value), Span: r.Span}
			return &a
		}
	}
	return nil
}

// isIndexed reports whether pages can find a table's rows by this column.
func isIndexed(scan *plan.Scan, column *ir.Column) bool {
	return !scan.Table.Partitioned && slices.ContainsFunc(scan.Table.Indexes, func(index []int) bool { return len(index) > 0 && scan.Columns[index[0]] == column })
}

func scansOf(r plan.Rel) (scans []*plan.Scan) {
	var m plan.Mapper
	m.Input = func(r plan.Rel) plan.Rel {
		if scan, ok := r.(*plan.Scan); ok {
			scans = append(scans, scan)
		}
		return m.Node(r)
	}
	m.Input(r)
	return scans
}
