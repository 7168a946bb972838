// Package compiler turns CREATE VIEW statements, and the schema that they
// read, into the ir.Program that keeps them exact.
package compiler

import (
	"context"
	"errors"

	"github.com/trellisc/trellisc/ir"
)

// Input names what to compile.
type Input struct {
	// Files hold the views to maintain. They may also hold DDL and SET statements.
	Files []string
	// Schemas are DDL files, dumps or migration folders, read in order. Without
	// any, schema.sql beside the first file is read if there is one.
	Schemas []string
	// DatabaseURL, when set, is a server whose catalog is read too.
	DatabaseURL string
}

// Result is the outcome of a compile that ran.
type Result struct {
	// Program is nil when any diagnostic is more than a warning.
	Program *ir.Program
	// Diagnostics are sorted by position and hold no duplicates.
	Diagnostics []Diagnostic
	// Inputs lists the files that were read, in order.
	Inputs []string
}

// Compile compiles the views of in. Faults in the SQL are diagnostics of the
// result; an error means that the compile could not run, as when a path is
// unreadable or the server is out of reach.
func Compile(ctx context.Context, in Input) (*Result, error) {
	if len(in.Files) == 0 {
		return nil, errors.New("no view file to compile")
	}
	return nil, errors.ErrUnsupported
}
