package viewfile

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

// hiddenBuiltin names an object that hides a built-in one because search_path has
// pg_catalog after its schema. Maintenance always searches pg_catalog first.
func (r *Reader) hiddenBuiltin() string {
	var names []string
	for _, name := range r.settings.path[:max(slices.Index(r.settings.path, ir.CatalogSchema), 0)] {
		if s := r.Catalog.Schemas[name]; s != nil {
			names = append(names, twins(s, r.Catalog.Schemas[ir.CatalogSchema])...)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return slices.Min(names)
}

// twins names the types, functions and operators of s that builtin has too.
func twins(s, builtin *catalog.Schema) []string {
	var names []string
	for name, t := range s.Types {
		if builtin.Types[name] != nil {
			names = append(names, t.QualifiedName().String())
		}
	}
	for name, functions := range s.Functions {
		for _, f := range functions {
			if slices.ContainsFunc(builtin.Functions[name], func(other *catalog.Function) bool { return slices.Equal(f.Args, other.Args) }) {
				names = append(names, f.QualifiedName().String())
			}
		}
	}
	for name, operators := range s.Operators {
		for _, o := range operators {
			if slices.ContainsFunc(builtin.Operators[name], func(other *catalog.Operator) bool { return o.Left == other.Left && o.Right == other.Right }) {
				names = append(names, ir.QuoteIdent(s.Name)+"."+name)
			}
		}
	}
	return names
}
