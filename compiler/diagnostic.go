package compiler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/internal/lib/printable"
	"github.com/trellisc/trellisc/ir"
)

// Class says whose fault a diagnostic is.
type Class string

// The classes of diagnostic.
const (
	Invalid     Class = "invalid"     // the input is wrong, or names something that the schema lacks
	Unsupported Class = "unsupported" // the SQL is valid, but cannot be kept exact
	Warning     Class = "warning"     // the compile goes on
	Bug         Class = "bug"         // a fault of trellisc
)

var classes = map[diag.Class]Class{
	diag.Invalid: Invalid, diag.Unsupported: Unsupported, diag.Warning: Warning, diag.Bug: Bug,
}

var labels = map[Class]string{
	Invalid: "error", Unsupported: "cannot maintain", Warning: "warning", Bug: "bug in trellisc",
}

// Diagnostic is one finding, at a place in an input file.
type Diagnostic struct {
	File string `json:"file"`
	// Line and Column count from 1, Column in characters.
	Line    int    `json:"line"`
	Column  int    `json:"column"`
	Class   Class  `json:"class"`
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
	// Excerpt is two lines that are safe to print: the source line, shortened
	// if it is long, and the marks under the part at fault.
	Excerpt string `json:"excerpt,omitempty"`
	// View is the maintained view in whose query it was found, with its schema. Where several share the fault, it is the first.
	View string `json:"view,omitempty"`
	// Materialized is set where the fault is to read a materialized view, which could be maintained too. It has its schema.
	Materialized string `json:"materialized,omitempty"`
}

// String renders the diagnostic for a terminal, without a final newline.
func (d Diagnostic) String() string {
	var out strings.Builder
	fmt.Fprintf(&out, "%s:%d:%d: %s: %s",
		printable.Line(d.File), d.Line, d.Column, labels[d.Class], printable.Line(d.Message))
	for line := range strings.Lines(d.Excerpt) {
		out.WriteString("\n    " + printable.Line(strings.TrimSuffix(line, "\n")))
	}
	if d.Remedy != "" {
		out.WriteString("\n  remedy: " + printable.Line(d.Remedy))
	}
	return out.String()
}

// diagnostics gives each problem its line and excerpt. One without a place is put at the start of fallback.
func diagnostics(problems []diag.Problem, files map[string]*source.File, fallback string) []Diagnostic {
	list := make([]Diagnostic, 0, len(problems))
	for _, problem := range problems {
		d := Diagnostic{
			File: cmp.Or(problem.Span.File, fallback), Line: 1, Column: 1,
			Class: classes[problem.Class], Message: problem.Message, Remedy: problem.Remedy,
			View: spelled(problem.View), Materialized: spelled(problem.Materialized),
		}
		if file := files[problem.Span.File]; file != nil {
			d.Line, d.Column = file.Position(problem.Span.Start)
			d.Excerpt = file.Excerpt(problem.Span.Start, problem.Span.End)
		}
		list = append(list, d)
	}
	slices.SortStableFunc(list, compareDiagnostics)
	return slices.CompactFunc(list, func(a, b Diagnostic) bool { return compareDiagnostics(a, b) == 0 })
}

func spelled(name ir.Name) string {
	if name == (ir.Name{}) {
		return ""
	}
	return name.String()
}

func compareDiagnostics(a, b Diagnostic) int {
	return cmp.Or(
		cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column),
		cmp.Compare(a.Class, b.Class), cmp.Compare(a.Message, b.Message))
}
