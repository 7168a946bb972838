package catalog

import (
	"cmp"
	"slices"
)

// SortConstraints orders the keys of r by kind and columns, so that a compile
// does not depend on the order in which they were made.
func (r *Relation) SortConstraints() {
	slices.SortStableFunc(r.Constraints, func(a, b *Constraint) int {
		order := cmp.Or(cmp.Compare(a.Kind, b.Kind), slices.CompareFunc(a.Columns, b.Columns, r.byPosition))
		if order == 0 && a.Kind == ForeignKey {
			order = cmp.Compare(a.References.QualifiedName().String(), b.References.QualifiedName().String())
		}
		return order
	})
}

// SortIndexes orders the indexes of r by their columns, and keeps one of those that have the same.
func (r *Relation) SortIndexes() {
	slices.SortFunc(r.Indexes, func(a, b Index) int { return slices.CompareFunc(a, b, r.byPosition) })
	r.Indexes = slices.CompactFunc(r.Indexes, slices.Equal)
}

func (r *Relation) byPosition(a, b *Column) int {
	return slices.Index(r.Columns, a) - slices.Index(r.Columns, b)
}
