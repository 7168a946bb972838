package ir

import (
	"slices"
	"strings"
)

// TypeKind says what sort of type a Type is.
type TypeKind int

// The kinds of type.
const (
	BaseType      TypeKind = iota // built in, or an extension's
	EnumType                      // Labels lists its values
	DomainType                    // over Elem
	CompositeType                 // of Fields
	RangeType                     // a range or multirange of Elem
	ArrayType                     // of Elem; it has no Name of its own
	PseudoType                    // an anonymous record, which no table can store
)

// Type is a PostgreSQL type, with the modifier and collation of the value that has it.
type Type struct {
	Kind TypeKind
	Name Name // as in pg_type: int4, not integer
	// Modifiers are the parts of the type modifier: 12 and 2 for numeric(12,2).
	// An array's are on its Elem.
	Modifiers []string
	// IntervalFields restricts an interval, in lower case: "day to second".
	IntervalFields string
	Elem           *Type
	Fields         []Field
	Labels         []string

	// Collation is zero for the database's default and for types without one.
	Collation Name
	// Nondeterministic is set when Collation can call different strings equal.
	Nondeterministic bool
	// Sortable and Hashable report a default btree and hash operator class. An
	// array, composite or range has one only if its parts do.
	Sortable, Hashable bool
}

// Field is one attribute of a composite type.
type Field struct {
	Name string
	Type Type
}

// The built-in types that maintenance itself computes with.
var (
	Boolean     = builtinType("bool")
	Integer     = builtinType("int4")
	Bigint      = builtinType("int8")
	Numeric     = builtinType("numeric")
	Double      = builtinType("float8")
	Text        = builtinType("text")
	Bytea       = builtinType("bytea")
	OID         = builtinType("oid")
	Interval    = builtinType("interval")
	Timestamptz = builtinType("timestamptz")
	Record      = Type{Kind: PseudoType, Name: Builtin("record")}
)

func builtinType(name string) Type {
	return Type{Name: Builtin(name), Sortable: true, Hashable: true}
}

// ArrayOf returns the type of arrays of elem.
func ArrayOf(elem Type) Type {
	return Type{
		Kind: ArrayType, Elem: &elem,
		Collation: elem.Collation, Nondeterministic: elem.Nondeterministic,
		Sortable: elem.Sortable, Hashable: elem.Hashable,
	}
}

// Is reports whether t, seen through any domain, is one of the named built-in types.
func (t Type) Is(names ...string) bool {
	base := t.Base()
	return base.Name.Schema == CatalogSchema && slices.Contains(names, base.Name.Name)
}

// Base returns the type under a domain, with the collation of t. Any other type is its own base.
func (t Type) Base() Type {
	base := t
	for base.Kind == DomainType {
		base = *base.Elem
	}
	base.Collation, base.Nondeterministic = t.Collation, t.Nondeterministic
	return base
}

// Bare returns the base of t without modifiers: a type that holds any value of t, and NULL.
func (t Type) Bare() Type {
	bare := t.Base()
	bare.Modifiers, bare.IntervalFields = nil, ""
	if bare.Kind == ArrayType && bare.Elem.Kind != DomainType {
		elem := bare.Elem.Bare()
		bare.Elem = &elem
	}
	return bare
}

// Contains reports whether match holds for t or for any type it is made of.
func (t Type) Contains(match func(Type) bool) bool {
	if match(t) || (t.Elem != nil && t.Elem.Contains(match)) {
		return true
	}
	return slices.ContainsFunc(t.Fields, func(f Field) bool { return f.Type.Contains(match) })
}

// Storable reports whether a table can have a column of type t.
func (t Type) Storable() bool {
	return !t.Contains(func(part Type) bool { return part.Kind == PseudoType })
}

// EqualMeansIdentical reports whether no expression can tell two equal values
// of t apart. It is false where 1.0 equals 1.00, and where there is no equality.
func (t Type) EqualMeansIdentical() bool {
	base := t.Base()
	switch {
	case t.Nondeterministic:
		return false
	case base.Kind == ArrayType:
		return base.Elem.EqualMeansIdentical()
	case base.Is("numeric", "bpchar"):
		return len(base.Modifiers) > 0
	}
	return t.Narrow() || t.Is("text", "varchar", "bytea")
}

// Narrow reports whether values of t are short, so that an index always has
// room for them, and equal only when identical.
func (t Type) Narrow() bool {
	base := t.Base()
	return base.Kind == EnumType || (base.Is("numeric") && len(base.Modifiers) > 0) ||
		base.Is("bool", "char", "int2", "int4", "int8", "oid", "money", "uuid",
			"date", "time", "timestamp", "timestamptz", "macaddr", "macaddr8", "inet", "cidr")
}

var spellings = map[string]string{
	"bool": "boolean", "int2": "smallint", "int4": "integer", "int8": "bigint",
	"float4": "real", "float8": "double precision", "char": `"char"`,
}

// String returns the type as SQL, without its collation.
func (t Type) String() string {
	if t.Kind == ArrayType {
		return t.Elem.String() + "[]"
	}
	modifier := ""
	if len(t.Modifiers) > 0 {
		modifier = "(" + strings.Join(t.Modifiers, ",") + ")"
	}
	name := t.Name.Name
	switch {
	case t.Name.Schema != CatalogSchema:
		name = t.Name.String()
	case t.IntervalFields != "":
		name += " " + t.IntervalFields
	case name == "bpchar" && modifier != "":
		name = "char"
	case name == "bit" && modifier == "":
		name = `"bit"` // unquoted, it would mean bit(1)
	case spellings[name] != "":
		name = spellings[name]
	}
	return name + modifier
}
