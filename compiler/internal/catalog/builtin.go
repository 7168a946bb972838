package catalog

import (
	"sync"

	"github.com/trellisc/trellisc/ir"
)

type builtinCatalog struct {
	schema *Schema
	casts  map[[2]*Type]*Cast
}

var builtins = sync.OnceValue(func() *builtinCatalog {
	return &builtinCatalog{schema: newSchema(ir.CatalogSchema)}
})
