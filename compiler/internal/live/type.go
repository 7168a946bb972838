package live

import (
	"slices"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

type collationRow struct {
	OID              oid
	Schema, Name     string
	Nondeterministic bool
}

func (b *builder) addCollation(row collationRow) {
	s := b.Catalog.Schemas[row.Schema]
	if s == nil {
		return
	}
	collation := s.Collations[row.Name]
	if collation == nil {
		collation = &catalog.Collation{Object: catalog.Object{Schema: s, Name: row.Name}, Nondeterministic: row.Nondeterministic}
	}
	if !s.IsBuiltin() {
		s.Collations[row.Name] = collation
	}
	b.collations[row.OID] = collation
}

type typeRow struct {
	OID                          oid
	Schema, Name, Kind, Category string
	Preferred                    bool
	Array, Collation, Elem, Over oid
	Modified                     string // a domain's base type, if that has a modifier
	Labels, Methods              []string
}

var typeKinds = map[string]catalog.TypeKind{
	"b": catalog.Base, "e": catalog.Enum, "d": catalog.Domain, "r": catalog.Range, "m": catalog.Multirange, "p": catalog.Pseudo,
}

func (b *builder) addType(row typeRow) {
	t := b.types[row.OID] // a row type came with its relation
	switch s := b.userSchema(row.Schema); {
	case t != nil:
	case row.Schema == ir.CatalogSchema && catalog.Builtin(row.Name) != nil:
		t = catalog.Builtin(row.Name)
	case s == nil:
		t = catalog.UnknownType(row.Name, "it belongs to schema "+row.Schema+", which is not read")
	default:
		t = s.AddType(&catalog.Type{
			Object: catalog.Object{Name: row.Name}, Kind: typeKinds[row.Kind],
			Category: catalog.Category(row.Category[0]), Preferred: row.Preferred, Labels: row.Labels,
			Btree: slices.Contains(row.Methods, "btree"), Hash: slices.Contains(row.Methods, "hash"),
		})
	}
	b.types[row.OID] = t
	if row.Array != 0 {
		b.types[row.Array] = t.Array
	}
}

func (b *builder) linkType(row typeRow) {
	if b.userSchema(row.Schema) == nil {
		return
	}
	switch t := b.types[row.OID]; t.Kind {
	case catalog.Domain:
		t.Over = b.use(row.Over, row.Modified, row.Collation)
		if t.Over.Collation == t.Over.Type.Collation {
			t.Over.Collation = nil
		}
	case catalog.Multirange:
		t.Elem = b.types[row.Elem]
		t.Elem.Multirange = t
	default:
		t.Elem, t.Collation = b.types[row.Elem], b.collations[row.Collation]
	}
}

// typeOf never returns nil, even for an array of a built-in type that has none here.
func (b *builder) typeOf(id oid) *catalog.Type {
	if b.types[id] == nil {
		b.types[id] = catalog.UnknownType("unknown", "it is an internal type of PostgreSQL")
	}
	return b.types[id]
}

func (b *builder) use(id oid, modified string, collation oid) catalog.Use {
	return catalog.Use{Type: b.typeOf(id), Modifier: modifierOf(modified), Collation: b.collations[collation]}
}

// modifierOf reads the output of format_type: numeric(12,2), interval day to second(3), "My type"(3)[].
func modifierOf(formatted string) catalog.Modifier {
	var modifier catalog.Modifier
	head, tail, found := strings.Cut(formatted[strings.LastIndexByte(formatted, '"')+1:], "(")
	if found {
		parts, _, _ := strings.Cut(tail, ")")
		modifier.Parts = strings.Split(parts, ",")
	}
	if fields, isInterval := strings.CutPrefix(head, "interval "); isInterval {
		modifier.IntervalFields = strings.TrimSuffix(fields, "[]")
	}
	return modifier
}
