package ddl

import (
	"cmp"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

// IsSystem reports whether a schema is PostgreSQL's own.
func IsSystem(schema string) bool {
	return schema == "information_schema" || strings.HasPrefix(schema, "pg_")
}

// CreationSchema returns the schema in which an unqualified name is created: the
// first of path that exists, else the first. It is empty for an empty path.
func CreationSchema(cat *catalog.Catalog, path []string) string {
	first := ""
	for _, name := range path {
		if cat.Schemas[name] != nil && name != ir.CatalogSchema {
			return name
		}
		first = cmp.Or(first, name)
	}
	return first
}

// home returns the schema for a new object, or nil if the object is not to be kept.
func (r *Replayer) home(name ir.Name) *catalog.Schema {
	schema := cmp.Or(name.Schema, CreationSchema(r.cat, r.path))
	if schema == "" || catalog.IsReserved(schema) || IsSystem(schema) {
		return nil
	}
	return r.cat.EnsureSchema(schema)
}

// owns reports whether statements may change an object.
func (r *Replayer) owns(object *catalog.Object) bool {
	return !object.Schema.IsBuiltin() && !r.existing[object]
}

func (r *Replayer) place() string { return r.statement.File.Place(r.statement.Start) }

func (r *Replayer) schemas() []*catalog.Schema {
	var schemas []*catalog.Schema
	for _, s := range r.cat.Schemas {
		if !s.IsBuiltin() {
			schemas = append(schemas, s)
		}
	}
	return schemas
}

func (r *Replayer) relations() []*catalog.Relation {
	var relations []*catalog.Relation
	for _, s := range r.schemas() {
		for _, relation := range s.Relations {
			relations = append(relations, relation)
		}
	}
	return relations
}

func members(s *catalog.Schema) []*catalog.Object {
	var objects []*catalog.Object
	for _, relation := range s.Relations {
		objects = append(objects, &relation.Object)
	}
	for _, t := range s.Types {
		objects = append(objects, &t.Object)
	}
	for _, collation := range s.Collations {
		objects = append(objects, &collation.Object)
	}
	for _, f := range flatten(s.Functions) {
		objects = append(objects, &f.Object)
	}
	for _, o := range flatten(s.Operators) {
		objects = append(objects, &o.Object)
	}
	return objects
}

func flatten[T any](overloads map[string][]T) []T {
	var all []T
	for _, some := range overloads {
		all = append(all, some...)
	}
	return all
}

func (r *Replayer) relation(name *pg.RangeVar) *catalog.Relation {
	return r.cat.Relation(r.path, RelationName(name))
}

// RelationName returns the name that a RangeVar spells, without any database.
func RelationName(name *pg.RangeVar) ir.Name {
	return ir.Name{Schema: name.GetSchemaname(), Name: name.GetRelname()}
}

// words returns the values of a list of String nodes.
func words(nodes []*pg.Node) []string {
	var values []string
	for _, node := range nodes {
		values = append(values, node.GetString_().GetSval())
	}
	return values
}
