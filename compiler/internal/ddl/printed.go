package ddl

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

// PrintedPath returns the search path for a definition that a server printed, given the schemas of the = operators that it
// may use. The server qualifies every name that is not built in, but has no way to write the schema of an = that is implied.
func PrintedPath(definition protoreflect.ProtoMessage, equalitySchemas []string) []string {
	path := []string{}
	if len(equalitySchemas) == 0 {
		return path
	}
	catalog.Walk(definition.ProtoReflect(), func(node protoreflect.ProtoMessage) {
		if impliesEquality(node) {
			path = equalitySchemas
		}
	})
	return path
}

func impliesEquality(node protoreflect.ProtoMessage) bool {
	switch n := node.(type) {
	case *pg.JoinExpr:
		return n.IsNatural || len(n.UsingClause) > 0
	case *pg.CaseExpr:
		return n.Arg != nil
	case *pg.A_Expr:
		return n.Kind == pg.A_Expr_Kind_AEXPR_NULLIF || n.Kind == pg.A_Expr_Kind_AEXPR_DISTINCT || n.Kind == pg.A_Expr_Kind_AEXPR_NOT_DISTINCT
	}
	return false
}

// pathOf returns the search path for a definition. An empty one is a dump's, which does not say which = was meant. A type's
// own is then taken, and the install checks that against the server.
func (r *Replayer) pathOf(definition protoreflect.ProtoMessage) []string {
	if len(r.path) > 0 {
		return r.path
	}
	var schemas []string
	for name, schema := range r.cat.Schemas {
		if name != ir.CatalogSchema && len(schema.Operators["="]) > 0 {
			schemas = append(schemas, name)
		}
	}
	slices.Sort(schemas)
	return PrintedPath(definition, schemas)
}
