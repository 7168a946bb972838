package bind

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

// typ is the type of a value. Its Type is nil for poison.
type typ struct {
	*catalog.Type
	modifier  catalog.Modifier
	collation *catalog.Collation
	strength  strength
	// fields describes an anonymous record, or those of an array, where they are known.
	fields []field
}

// strength says how a value came by its collation. The stronger wins.
type strength int

const (
	uncollated strength = iota
	implicit
	conflicting
	explicit
)

// builtin returns the built-in type that has this name in pg_type.
func builtin(name string) typ { return plain(catalog.Builtin(name)) }

// plain returns t without a modifier, and with its own collation.
func plain(t *catalog.Type) typ { return declaredAs(catalog.Use{Type: t}) }

func declaredAs(use catalog.Use) typ {
	t := typ{Type: use.Type, modifier: use.Modifier}
	if own := collationOf(use.Type); own != nil {
		t.collation, t.strength = cmp.Or(use.Collation, own), implicit
	}
	return t
}

// collationOf returns the collation that values of t have by default, or nil if they have none.
func collationOf(t *catalog.Type) *catalog.Collation {
	switch {
	case t == nil:
		return nil
	case t.Kind == catalog.Array:
		return collationOf(t.Elem)
	case t.Kind == catalog.Domain:
		return cmp.Or(t.Over.Collation, collationOf(t.Over.Type))
	}
	return t.Collation
}

// is reports whether t, seen through any domain, is one of the named built-in types.
func (t typ) is(names ...string) bool {
	return t.Type != nil && t.Base().Schema.IsBuiltin() && slices.Contains(names, t.Base().Name)
}

// base returns the type under a domain, with the modifier that the domain gives it.
func (t typ) base() typ {
	for t.Kind == catalog.Domain && t.Over.Type != nil {
		t.Type, t.modifier = t.Over.Type, t.Over.Modifier
	}
	return t
}

func (t typ) isRow() bool {
	return t.is("record") || (t.Type != nil && t.Base().Kind == catalog.Composite)
}

// String spells the type for a message.
func (t typ) String() string {
	if t.Kind == catalog.Array {
		return plain(t.Elem).String() + "[]"
	}
	if t.Schema.IsBuiltin() {
		return ir.Type{Name: t.QualifiedName()}.String()
	}
	return ir.QuoteIdent(t.Name)
}

// derived returns result with the collation, and any record fields, that it takes from its inputs.
func (s *scope) derived(result *catalog.Type, inputs ...value) typ {
	t := plain(result)
	if collation, strength := s.sharedCollation(inputs); t.collation != nil && strength != uncollated {
		t.collation, t.strength = collation, strength
	}
	if i := slices.IndexFunc(inputs, func(v value) bool { return v.typ.fields != nil }); i >= 0 && t.is("record", "_record") {
		t.fields = inputs[i].typ.fields
	}
	return t
}

func (s *scope) sharedCollation(inputs []value) (collation *catalog.Collation, strongest strength) {
	for _, v := range inputs {
		switch t := v.typ; {
		case t.strength > strongest:
			collation, strongest = t.collation, t.strength
		case t.strength < strongest, t.collation == nil, t.collation.Object == collation.Object:
		case strongest == explicit:
			s.invalid(v.at, fmt.Sprintf("collations %s and %s are both explicit, and differ", ir.QuoteIdent(collation.Name), ir.QuoteIdent(t.collation.Name)),
				"keep one COLLATE clause")
		case collation == catalog.DefaultCollation():
			collation = t.collation
		case t.collation != catalog.DefaultCollation():
			collation, strongest = nil, conflicting
		}
	}
	return collation, strongest
}

// requireCollation reports a value that mixes two collations where one is needed.
func (s *scope) requireCollation(v value) {
	if v.typ.strength == conflicting {
		s.invalid(v.at, "could not determine which collation to use", "choose one with COLLATE")
	}
}

var irKinds = map[catalog.TypeKind]ir.TypeKind{
	catalog.Base: ir.BaseType, catalog.Enum: ir.EnumType, catalog.Domain: ir.DomainType, catalog.Composite: ir.CompositeType,
	catalog.Range: ir.RangeType, catalog.Multirange: ir.RangeType, catalog.Array: ir.ArrayType, catalog.Pseudo: ir.PseudoType,
}

// irType describes t without reference to the catalog.
func (b *binder) irType(t typ) ir.Type {
	if t.Type == nil {
		return ir.Text
	}
	if t.Kind == catalog.Array {
		t.Type = t.Elem
		return ir.ArrayOf(b.irType(t))
	}
	result := b.shape(t.Type)
	result.Modifiers, result.IntervalFields = t.modifier.Parts, t.modifier.IntervalFields
	// The default is spelled out only where it overrides the type's own collation.
	if standard := catalog.DefaultCollation(); t.collation != nil && (t.collation != standard || collationOf(t.Type) != standard) {
		result.Collation, result.Nondeterministic = t.collation.QualifiedName(), t.collation.Nondeterministic
	}
	for _, f := range t.fields {
		addField(&result, f.name, b.irType(f.typ))
	}
	return result
}

func addField(row *ir.Type, name string, t ir.Type) {
	row.Fields = append(row.Fields, ir.Field{Name: name, Type: t})
	row.Sortable, row.Hashable = row.Sortable && t.Sortable, row.Hashable && t.Hashable
}

// shape returns what all values of a type that is not an array have in common.
func (b *binder) shape(t *catalog.Type) ir.Type {
	if known := b.types[t]; known != nil {
		return *known
	}
	result := ir.Type{Kind: irKinds[t.Kind], Name: t.QualifiedName(), Sortable: t.Btree, Hashable: t.Hash}
	b.types[t] = &ir.Type{Name: result.Name} // for a type that faulty DDL makes part of itself
	switch t.Kind {
	case catalog.Enum:
		result.Labels, result.Sortable, result.Hashable = slices.Clone(t.Labels), true, true
	case catalog.Domain:
		over := b.irType(declaredAs(t.Over))
		result.Elem, result.Sortable, result.Hashable = &over, over.Sortable, over.Hashable
	case catalog.Range, catalog.Multirange:
		subtype := b.irType(plain(subtypeOf(t)))
		result.Elem, result.Sortable, result.Hashable = &subtype, true, subtype.Hashable
	case catalog.Composite:
		result.Sortable, result.Hashable = true, true
		for _, column := range t.Relation.Columns {
			addField(&result, column.Name, b.irType(declaredAs(column.Use)))
		}
	}
	b.types[t] = &result
	return result
}

func subtypeOf(t *catalog.Type) *catalog.Type {
	if t.Kind == catalog.Multirange {
		return t.Elem.Elem
	}
	return t.Elem
}

// unknownPart returns what is not known about t or the types that it is made of, or nil.
func (b *binder) unknownPart(t *catalog.Type, seen map[*catalog.Type]bool) *missing {
	if t == nil || seen[t] || t.Schema.IsBuiltin() {
		return nil
	}
	seen[t] = true
	what := "type " + plain(t).String()
	switch {
	case t.Unknown != "":
		return unknownBecause(what, t.Unknown)
	case t.Kind != catalog.Composite:
		return b.unknownPart(cmp.Or(t.Over.Type, t.Elem), seen)
	case t.Relation.Unknown != "":
		return unknownBecause(what, t.Relation.Unknown)
	case t.Relation.Kind == catalog.PlainView && len(b.viewColumns(t.Relation)) == 0:
		return unknownBecause(what, "it is the row type of a view whose columns could not be worked out")
	}
	for _, column := range t.Relation.Columns {
		if gap := b.unknownColumn(column, seen); gap != nil {
			return gap
		}
	}
	return nil
}

func (b *binder) unknownColumn(column *catalog.Column, seen map[*catalog.Type]bool) *missing {
	switch {
	case column.Unknown != "" || column.Type == nil:
		return unknownBecause("column "+ir.QuoteIdent(column.Name), cmp.Or(column.Unknown, "it has no type"))
	case column.Collation != nil && column.Collation.Unknown != "":
		return unknownBecause("collation "+ir.QuoteIdent(column.Collation.Name), column.Collation.Unknown)
	}
	return b.unknownPart(column.Type, seen)
}

// known reports whether t is wholly defined, and says so if it is not.
func (s *scope) known(at node, t *catalog.Type) bool {
	gap := s.unknownPart(t, map[*catalog.Type]bool{})
	if gap != nil {
		s.unreadable(at, gap)
	}
	return gap == nil
}

// namedType resolves a type's name. Its Type is nil if that fails.
func (s *scope) namedType(name *pg.TypeName) typ {
	use, err := s.catalog.ResolveType(s.origin.SearchPath, name)
	switch written := catalog.NameOf(name.Names); {
	case errors.Is(err, catalog.ErrNoType):
		s.notFound(name, err.Error(), suggest(written.Name, namesIn(s, written, func(in *catalog.Schema) map[string]*catalog.Type { return in.Types })))
	case err != nil:
		s.invalid(name, err.Error(), "")
	case s.known(name, use.Type):
		if !use.Type.Schema.IsBuiltin() {
			note(&s.inlining, s.inlining.types, use.Type)
		}
		return declaredAs(use)
	}
	return typ{}
}

// fieldsOf returns the names and types of the parts of a row, or nil if they are not known.
func fieldsOf(t typ) []field {
	if t.Base().Kind != catalog.Composite {
		return t.fields
	}
	var fields []field
	for _, column := range t.Base().Relation.Columns {
		fields = append(fields, field{name: column.Name, value: value{typ: declaredAs(column.Use)}})
	}
	return fields
}
