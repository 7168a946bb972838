package catalog

import (
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// StoredSuffix ends the name of a live view's table.
const StoredSuffix = "_stored"

// IsReserved reports whether a schema is trellisc's own.
func IsReserved(schema string) bool {
	return schema == "trellis" || strings.HasPrefix(schema, "trellis_")
}

// StoredIn returns the table of a live view, which is what other maintained views read, or nil if r is not one.
// An installed one is a plain view that has such a table beside it, and uses a schema of trellisc.
func (r *Relation) StoredIn() *Relation {
	table := r.Schema.Relations[r.Name+StoredSuffix]
	if r.Stored != nil || r.Kind != PlainView || r.Query == nil || table == nil || table.Kind != Table {
		return r.Stored
	}
	var found *Relation
	Walk(r.Query.Select.ProtoReflect(), func(node protoreflect.ProtoMessage) {
		name, _ := node.(*pg.RangeVar)
		call, _ := node.(*pg.FuncCall)
		if IsReserved(name.GetSchemaname()) || IsReserved(NameOf(call.GetFuncname()).Schema) {
			found = table
		}
	})
	return found
}
