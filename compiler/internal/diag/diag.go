// Package diag collects the problems found in a compile.
package diag

import "github.com/trellisc/trellisc/ir"

// Class says whose fault a problem is.
type Class int

// The classes of problem.
const (
	Invalid     Class = iota // PostgreSQL would reject the SQL too
	Unsupported              // the SQL is valid, but cannot be kept exact
	Warning                  // the compile goes on
	Bug                      // a fault of trellisc
)

// Problem is one finding, at a place in an input file.
type Problem struct {
	Class   Class
	Span    ir.Span
	Message string // names the cause, in lower case and without a full stop
	Remedy  string // what to write or do instead
	// View is the maintained view in which it was found, and Materialized the materialized view that it refuses as a source.
	View, Materialized ir.Name
}

// List gathers problems, so that one compile reports them all.
type List struct {
	Problems []Problem
}

// Add records a problem.
func (l *List) Add(class Class, span ir.Span, message, remedy string) {
	l.Problems = append(l.Problems, Problem{Class: class, Span: span, Message: message, Remedy: remedy})
}

// Errors counts the problems that are more than warnings.
func (l *List) Errors() int {
	count := 0
	for _, problem := range l.Problems {
		if problem.Class != Warning {
			count++
		}
	}
	return count
}
