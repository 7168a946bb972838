// Package conformance forwards to casefile, for the suite that has yet to import that.
package conformance

import "github.com/trellisc/trellisc/internal/testkit/casefile"

// Case is a parsed case file.
type Case = casefile.Case

// The functions of casefile.
var (
	Parse  = casefile.Parse
	Writes = casefile.Writes
)
