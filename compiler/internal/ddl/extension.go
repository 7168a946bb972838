package ddl

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/ir"
)

// indexOnly lists the extensions that give a view nothing to name.
var indexOnly = []string{"plpgsql", "btree_gin", "bloom"}

func (r *Replayer) createExtension(stmt *pg.CreateExtensionStmt) {
	name := stmt.Extname
	if slices.Contains(indexOnly, name) || r.extensions[name] != nil {
		return
	}
	// A server knows better where its extensions are, and in which version.
	if s := r.home(ir.Name{Schema: Options(stmt.Options).name("schema").Name}); s != nil && len(r.existing) == 0 {
		r.extensions[name] = r.cat.AddExtension(name, s)
	}
	if r.extensions[name] == nil {
		r.AddGap(extensionGap + ir.QuoteIdent(name))
	}
}

func (r *Replayer) moveExtension(name string, to ir.Name) {
	extension := r.extensions[name]
	if extension == nil {
		return
	}
	for _, t := range extension.Types {
		r.moveType(t, to)
	}
	for _, f := range extension.Functions {
		r.moveFunction(f, to)
	}
	for _, o := range extension.Operators {
		r.moveOperator(o, to)
	}
}

func (r *Replayer) dropExtension(name string, cascade bool) {
	r.cat.Gaps = slices.DeleteFunc(r.cat.Gaps, func(gap string) bool { return gap == extensionGap+ir.QuoteIdent(name) })
	extension := r.extensions[name]
	if extension == nil {
		return
	}
	delete(r.extensions, name)
	for _, o := range extension.Operators {
		o.Drop()
	}
	for _, f := range extension.Functions {
		r.dropFunction(f, cascade)
	}
	for _, t := range extension.Types {
		r.dropType(t, true)
	}
}
