// Package bind resolves the names of a parsed query against a catalog, types
// its expressions as PostgreSQL would, and refuses what cannot be kept exact.
package bind

import (
	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

// Statement is a CREATE VIEW to maintain.
type Statement struct {
	Name ir.Name // with its schema
	Span ir.Span // of the name
	Text string  // the SELECT as written, without WITH [NO] DATA or a semicolon
	// Query's SearchPath is not read: that of the ir.Declared applies.
	Query catalog.Query
}

// View binds a view. It returns nil if it reports an error.
func View(cat *catalog.Catalog, stmt Statement, declared ir.Declared, problems *diag.List) *plan.View {
	problems.Add(diag.Bug, stmt.Span, "binding is not written yet", "")
	return nil
}

// Columns returns the columns that a table made from query would have, as for
// CREATE TABLE AS or the target of a maintained view. It reports only what
// keeps it from knowing them, and then returns nil. NotNull is never set.
func Columns(cat *catalog.Catalog, query catalog.Query, problems *diag.List) []*catalog.Column {
	problems.Add(diag.Bug, ir.Span{File: query.File}, "binding is not written yet", "")
	return nil
}
