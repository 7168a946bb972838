// Package catalog models the objects of a database that a view can depend on.
//
// A catalog is mutable, as it is filled by replaying DDL. Objects refer to one
// another by pointer, so a rename changes only the object and its schema's map.
// The schema pg_catalog is shared by all catalogs and must not be changed.
package catalog

import (
	"slices"

	"github.com/trellisc/trellisc/ir"
)

// Catalog is the schemas of one database.
type Catalog struct {
	// Schemas holds every schema by name, pg_catalog included.
	Schemas map[string]*Schema
	// Casts are those that are not built in.
	Casts []*Cast
	// Gaps names what may define objects that the catalog lacks, such as
	// "extension postgis". A name that is not found is reported with them.
	Gaps []string
}

// Schema is a namespace. Each map is keyed by the object's name.
type Schema struct {
	Name       string
	Types      map[string]*Type // row types too, but no array types
	Relations  map[string]*Relation
	Functions  map[string][]*Function
	Operators  map[string][]*Operator
	Collations map[string]*Collation
}

// Object is what all members of a schema have.
type Object struct {
	Schema *Schema
	Name   string
	// Unknown, unless empty, says why the object's definition is not known, as a
	// clause that can follow "because". It fails only a view that depends on the object.
	Unknown string
}

// Unparsed starts the Unknown of an object whose statement has a syntax error.
const Unparsed = "its definition does not parse"

// QualifiedName returns the object's present name.
func (o *Object) QualifiedName() ir.Name { return ir.Name{Schema: o.Schema.Name, Name: o.Name} }

// New returns the catalog of an empty database: pg_catalog and public.
func New() *Catalog {
	c := &Catalog{Schemas: map[string]*Schema{ir.CatalogSchema: builtins().schema}}
	c.EnsureSchema("public")
	return c
}

func newSchema(name string) *Schema {
	return &Schema{
		Name:       name,
		Types:      map[string]*Type{},
		Relations:  map[string]*Relation{},
		Functions:  map[string][]*Function{},
		Operators:  map[string][]*Operator{},
		Collations: map[string]*Collation{},
	}
}

// EnsureSchema returns the schema of that name, creating it if need be.
func (c *Catalog) EnsureSchema(name string) *Schema {
	if c.Schemas[name] == nil {
		c.Schemas[name] = newSchema(name)
	}
	return c.Schemas[name]
}

// IsBuiltin reports whether s is pg_catalog.
func (s *Schema) IsBuiltin() bool { return s.Name == ir.CatalogSchema }

// Search returns the schemas in which name is looked up: its own if it is
// qualified, else those of path, after pg_catalog unless path places that.
func (c *Catalog) Search(path []string, name ir.Name) []*Schema {
	switch {
	case name.Schema != "":
		path = []string{name.Schema}
	case !slices.Contains(path, ir.CatalogSchema):
		path = append([]string{ir.CatalogSchema}, path...)
	}
	var schemas []*Schema
	for _, schema := range path {
		if s := c.Schemas[schema]; s != nil && !slices.Contains(schemas, s) {
			schemas = append(schemas, s)
		}
	}
	return schemas
}

// Relation returns the relation that name means under path, or nil.
func (c *Catalog) Relation(path []string, name ir.Name) *Relation {
	for _, s := range c.Search(path, name) {
		if r := s.Relations[name.Name]; r != nil {
			return r
		}
	}
	return nil
}

// Type returns the type that name means under path, or nil. _t is the array of t.
func (c *Catalog) Type(path []string, name ir.Name) *Type {
	for _, s := range c.Search(path, name) {
		if t := s.typeNamed(name.Name); t != nil {
			return t
		}
	}
	return nil
}

func (s *Schema) typeNamed(name string) *Type {
	if t := s.Types[name]; t != nil || len(name) < 2 || name[0] != '_' {
		return t
	}
	if elem := s.Types[name[1:]]; elem != nil {
		return elem.Array
	}
	return nil
}

// Collation returns the collation that name means under path, or nil. The
// collations that a server imports from its platform (en_US, de-x-icu) cannot
// be listed offline, so a name of their shape is taken to be one of them.
func (c *Catalog) Collation(path []string, name ir.Name) *Collation {
	for _, s := range c.Search(path, name) {
		if collation := s.Collations[name.Name]; collation != nil {
			return collation
		}
	}
	if (name.Schema == "" || name.Schema == ir.CatalogSchema) && platformCollation.MatchString(name.Name) {
		return &Collation{Object: Object{Schema: builtins().schema, Name: name.Name}}
	}
	return nil
}

// Cast returns the cast declared from one type to another, or nil.
func (c *Catalog) Cast(from, to *Type) *Cast {
	for _, cast := range c.Casts {
		if cast.From == from && cast.To == to {
			return cast
		}
	}
	return builtins().casts[[2]*Type{from, to}]
}
