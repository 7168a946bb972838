package catalog

import (
	"regexp"
	"slices"
)

// TypeKind says what sort of type a Type is.
type TypeKind int

// The kinds of type.
const (
	Base TypeKind = iota // built in, or an extension's
	Enum
	Domain
	Composite // the row type of Relation
	Range
	Multirange
	Array
	Pseudo
)

// Category is pg_type.typcategory.
type Category byte

// The categories that type resolution knows by name.
const (
	ArrayCategory     Category = 'A'
	CompositeCategory Category = 'C'
	EnumCategory      Category = 'E'
	RangeCategory     Category = 'R'
	StringCategory    Category = 'S'
	UserCategory      Category = 'U'
)

// Type is an entry of pg_type. Two types are the same only if their pointers are.
type Type struct {
	Object
	Kind      TypeKind
	Category  Category
	Preferred bool
	// Array is the type of arrays of this type, or nil if it has none.
	Array *Type
	// Elem is an array's element, a range's subtype or a multirange's range. A
	// base type has one if it can be subscripted, as point can.
	Elem       *Type
	Multirange *Type     // of a range
	Over       Use       // what a domain is over, with the domain's own collation
	Labels     []string  // of an enum, in order
	Relation   *Relation // of a composite

	// The rest describes base types; other kinds follow their parts.

	// Btree and Hash report default operator classes.
	Btree, Hash bool
	// Collation is DefaultCollation() for a collatable type, else nil.
	Collation *Collation
}

// Use is a type as a column or an expression has it.
type Use struct {
	Type *Type
	Modifier
	// Collation is nil where the type's own applies.
	Collation *Collation
}

// Modifier is a type modifier as format_type spells it. An array's is that of its elements.
type Modifier struct {
	Parts          []string // 12 and 2 for numeric(12,2), 12 and 0 for numeric(12)
	IntervalFields string   // in lower case: "day to second"
}

// IsZero reports whether there is no modifier.
func (m Modifier) IsZero() bool { return len(m.Parts) == 0 && m.IntervalFields == "" }

// Equal reports whether two modifiers are the same.
func (m Modifier) Equal(other Modifier) bool {
	return slices.Equal(m.Parts, other.Parts) && m.IntervalFields == other.IntervalFields
}

// Collation is an entry of pg_collation.
type Collation struct {
	Object
	Nondeterministic bool
}

var platformCollation = regexp.MustCompile(`^([a-z]{2,3}(-[A-Za-z0-9]+)*-x-icu|([a-z]{2,3}[_-][A-Z]{2}|C)([.@][\w.@-]+)?)$`)

// DefaultCollation returns the collation of the database.
func DefaultCollation() *Collation { return builtins().schema.Collations["default"] }

// Builtin returns the type of pg_catalog that has this name in pg_type, or nil.
func Builtin(name string) *Type { return builtins().schema.typeNamed(name) }

// AddType puts t into s under t.Name, in place of any type of that name. It
// gives t its array type and, if t has no category, that of its kind.
func (s *Schema) AddType(t *Type) *Type {
	t.Schema = s
	s.Types[t.Name] = t
	if t.Category == 0 {
		t.Category = t.defaultCategory()
	}
	if t.Array == nil {
		t.Array = arrayOf(t)
	}
	return t
}

func arrayOf(t *Type) *Type {
	return &Type{Object: Object{Schema: t.Schema, Name: "_" + t.Name}, Kind: Array, Category: ArrayCategory, Elem: t}
}

func (t *Type) defaultCategory() Category {
	switch {
	case t.Kind == Enum:
		return EnumCategory
	case t.Kind == Composite:
		return CompositeCategory
	case t.Kind == Range || t.Kind == Multirange:
		return RangeCategory
	case t.Kind == Domain && t.Over.Type != nil:
		return t.Over.Type.Category
	}
	return UserCategory
}

// AddRange adds a range type, its multirange type and the constructors of both.
func (s *Schema) AddRange(name, multirangeName string, subtype *Type) *Type {
	single := s.AddType(&Type{Object: Object{Name: name}, Kind: Range, Elem: subtype})
	multi := s.AddType(&Type{Object: Object{Name: multirangeName}, Kind: Multirange, Elem: single})
	single.Multirange = multi
	constructor := func(result *Type, args ...*Type) *Function {
		return s.AddFunction(&Function{Object: Object{Name: result.Name}, Args: args, Result: result, Volatility: Immutable, Language: "internal"})
	}
	constructor(single, subtype, subtype)
	constructor(single, subtype, subtype, Builtin("text"))
	constructor(multi)
	constructor(multi, single)
	constructor(multi, single.Array).Variadic = true
	return single
}

// UnknownType returns a type that is in no schema, for a column whose type's definition is missing.
func UnknownType(name, because string) *Type {
	return newSchema("").AddType(&Type{Object: Object{Name: name, Unknown: because}})
}

// Move renames t or puts it into another schema. Row types move with their Relation.
func (t *Type) Move(to *Schema, name string) {
	delete(t.Schema.Types, t.Name)
	t.Name = name
	to.AddType(t)
	t.Array.Schema, t.Array.Name = to, "_"+name
}

// Drop takes t out of its schema.
func (t *Type) Drop() { delete(t.Schema.Types, t.Name) }

// Base returns the type under a domain. Any other type is its own base.
func (t *Type) Base() *Type {
	for t.Kind == Domain && t.Over.Type != nil {
		t = t.Over.Type
	}
	return t
}
