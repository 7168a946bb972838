package catalog

import (
	"slices"
	"strings"
)

// RelationKind says what sort of relation a Relation is.
type RelationKind int

// The kinds of relation.
const (
	Table RelationKind = iota
	ForeignTable
	MaterializedView
	PlainView      // read through its Query; Columns is nil until binding needs its row type
	MaintainedView // the target of a view that trellisc keeps
	Sequence
	CompositeType // only the attributes of a CREATE TYPE … AS
)

// Relation is an entry of pg_class.
type Relation struct {
	Object
	Kind        RelationKind
	RowType     *Type
	Columns     []*Column // in order, without those dropped
	Constraints []*Constraint
	Indexes     []Index
	Query       *Query // of a plain view

	// Stored is the table of a live view of this compile.
	Stored *Relation

	Partitioned bool
	PartitionOf *Relation
	// Inherits lists the parents under table inheritance, which excludes partitioning.
	Inherits    []*Relation
	RowSecurity bool
	Unlogged    bool
}

// Column is a column of a relation.
type Column struct {
	Name string
	Use
	// NotNull is set only for a validated constraint. A primary key implies it.
	NotNull bool
	// Virtual marks a generated column that is not stored.
	Virtual bool
	// Unknown is as in Object. Type may be nil when it is set.
	Unknown string
}

// ConstraintKind says what sort of constraint a Constraint is.
type ConstraintKind int

// The kinds of constraint that matter to a view.
const (
	PrimaryKey ConstraintKind = iota
	Unique                    // also a unique index on plain columns that is not partial
	ForeignKey
)

// Constraint is a key of a table.
type Constraint struct {
	Name       string
	Kind       ConstraintKind
	Columns    []*Column
	Deferrable bool
	References *Relation // of a foreign key
}

// Index is the leading plain columns of a valid btree index that is not
// partial, as far as they are ordered by their own collation and default operator class.
type Index []*Column

// AddRelation puts r and its row type into s under r.Name, in place of any relation of that name.
func (s *Schema) AddRelation(r *Relation) *Relation {
	r.Schema = s
	s.Relations[r.Name] = r
	if r.Kind != Sequence {
		r.RowType = s.AddType(&Type{Object: Object{Name: r.Name}, Kind: Composite, Relation: r})
	}
	return r
}

// Move renames r or puts it into another schema.
func (r *Relation) Move(to *Schema, name string) {
	delete(r.Schema.Relations, r.Name)
	r.Schema, r.Name = to, name
	to.Relations[name] = r
	if r.RowType != nil {
		r.RowType.Move(to, name)
	}
}

// Drop takes r and its row type out of their schema.
func (r *Relation) Drop() {
	delete(r.Schema.Relations, r.Name)
	if r.RowType != nil {
		r.RowType.Drop()
	}
}

// Column returns the column of that name, or nil.
func (r *Relation) Column(name string) *Column {
	for _, column := range r.Columns {
		if column.Name == name {
			return column
		}
	}
	return nil
}

// DropColumn removes a column and the constraints that have it.
func (r *Relation) DropColumn(column *Column) {
	r.Columns = slices.DeleteFunc(r.Columns, func(c *Column) bool { return c == column })
	r.Constraints = slices.DeleteFunc(r.Constraints, func(c *Constraint) bool { return slices.Contains(c.Columns, column) })
}

// PrimaryKey returns the primary key of r, or nil.
func (r *Relation) PrimaryKey() *Constraint {
	for _, constraint := range r.Constraints {
		if constraint.Kind == PrimaryKey {
			return constraint
		}
	}
	return nil
}

// Children returns the partitions of r and the tables that inherit from it, sorted by name.
func (c *Catalog) Children(r *Relation) []*Relation {
	var children []*Relation
	for _, s := range c.Schemas {
		for _, other := range s.Relations {
			if other.PartitionOf == r || slices.Contains(other.Inherits, r) {
				children = append(children, other)
			}
		}
	}
	slices.SortFunc(children, func(a, b *Relation) int {
		return strings.Compare(a.QualifiedName().String(), b.QualifiedName().String())
	})
	return children
}
