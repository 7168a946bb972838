// Package assess says which views of a database are worth maintaining, and writes the file that takes them over.
package assess

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/estimate"
	"github.com/trellisc/trellisc/compiler"
	"github.com/trellisc/trellisc/ir"
)

// Verdict says whether to maintain a view.
type Verdict string

// The verdicts, from best to worst.
const (
	Adopt    Verdict = "adopt"
	Doubtful Verdict = "doubtful" // it compiles, but would probably cost more than it saves, or something is in its way
	Refused  Verdict = "refused"
)

// Kind says where a view is defined.
type Kind string

// The kinds of view.
const (
	Plain        Kind = "view"
	Materialized Kind = "materialized view"
	InFile       Kind = "file"
)

// Report is the assessment of one view. The figures of one that is refused, or that could not be read, are 0.
type Report struct {
	View    string  `json:"view"`
	Kind    Kind    `json:"kind"`
	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason"`
	Remedy  string  `json:"remedy,omitempty"`

	Rows         int64    `json:"rows"`
	StateBytes   int64    `json:"state_bytes"`
	TargetBytes  int64    `json:"target_bytes"`
	SourceBytes  int64    `json:"source_bytes"`
	QuerySeconds float64  `json:"query_seconds"`
	BuildSeconds float64  `json:"build_seconds"`
	Changes      []Change `json:"changes,omitempty"`
	// Reads and Refreshes are what pg_stat_statements has seen.
	Reads     *Usage `json:"reads,omitempty"`
	Refreshes *Usage `json:"refreshes,omitempty"`

	// Indexes and Settings are statements: to run on the sources, and to put before the view in its file.
	Indexes  []string `json:"indexes,omitempty"`
	Settings []string `json:"settings,omitempty"`
	// Savings says what those of Indexes would save with which a table is looked up, and not stored.
	Savings []Saving `json:"savings,omitempty"`
	// TakeOverWith lists the materialized views that must be taken over with this one.
	TakeOverWith []string `json:"take_over_with,omitempty"`
	Notes        []string `json:"notes,omitempty"`
}

// Change is what it costs that one row of a source changes.
type Change struct {
	Table   string  `json:"table"`
	Rows    float64 `json:"rows"`
	Seconds float64 `json:"seconds"`
	// WritesPerSecond is nil where it is unknown, as on a standby.
	WritesPerSecond *float64 `json:"writes_per_second,omitempty"`
}

// Saving is an index, and by how much it would shrink the state.
type Saving struct {
	Index      string `json:"index"`
	StateBytes int64  `json:"state_bytes"`
}

// Assessor assesses the views of one database.
type Assessor struct {
	session   estimate.Session
	catalog   *compiler.Server
	estimator *estimate.Server
	// views are the server's, by name and in its order.
	views       []*serverView
	environment environment
	usage       statements
}

// New reads what all assessments share. Catalog is that of the session's database.
func New(ctx context.Context, session estimate.Session, catalog *compiler.Server) (a *Assessor, err error) {
	a = &Assessor{session: session, catalog: catalog, estimator: estimate.NewServer(session)}
	if a.views, err = listViews(ctx, session); err != nil {
		return nil, err
	}
	if a.environment, err = readEnvironment(ctx, session); err != nil {
		return nil, err
	}
	a.usage = readStatements(ctx, session)
	return a, nil
}

// Views returns the names of the server's plain and materialized views.
func (a *Assessor) Views() []ir.Name {
	var names []ir.Name
	for _, view := range a.views {
		names = append(names, view.name())
	}
	return names
}

// View assesses one of Views, as if it were taken over alone.
func (a *Assessor) View(ctx context.Context, name ir.Name) (Report, error) {
	view := a.find(name.String())
	report := Report{View: name.String(), Kind: view.kind()}
	program, err := a.compile(ctx, view)
	if err != nil {
		return report, err
	}
	if program == nil {
		report.Verdict, report.Reason, report.Remedy = Refused, view.refusal.Message, view.refusal.Remedy
		if view.unread != nil {
			report.Verdict = Doubtful
		}
		return report, nil
	}
	for _, s := range view.settings {
		report.Settings = append(report.Settings, s.set())
	}
	together, blockers, err := a.together(ctx, view)
	for _, other := range together {
		if other != view {
			report.TakeOverWith = append(report.TakeOverWith, other.name().String())
		}
	}
	// The server prints a clause of the outermost query with this indent.
	if strings.Contains(view.Query, "\n  ORDER BY ") {
		report.Notes = append(report.Notes, "a maintained view has no order, so readers that rely on its ORDER BY need their own")
	}
	report.Notes = append(report.Notes, view.warnings...)
	estimates := map[ir.Name]estimate.Estimate{}
	for _, lower := range program.Views[:len(program.Views)-1] {
		a.measure(ctx, &Report{}, lower, estimates)
	}
	a.measure(ctx, &report, program.Views[len(program.Views)-1], estimates)
	if found, ok := a.obstacle(ctx, view, program, blockers); ok && report.Verdict == Adopt {
		report.Verdict, report.Reason, report.Remedy = Doubtful, found.reason, found.remedy
	} else if ok {
		report.Notes = append(report.Notes, found.reason+"; "+found.remedy)
	}
	return report, errors.Join(err, ctx.Err())
}

// Files assesses the views of view files together, as compile would read them. It also
// returns the diagnostics that belong to no one view.
func (a *Assessor) Files(ctx context.Context, input compiler.Input) (reports []Report, others []compiler.Diagnostic, err error) {
	input.Server = a.catalog
	result, err := compiler.Compile(ctx, input)
	if err != nil {
		return nil, nil, err
	}
	compiled := result.Partial
	if result.Program != nil {
		compiled = result.Program.Views
	}
	refused, estimates := slices.Clone(result.Refused), map[ir.Name]estimate.Estimate{}
	for _, view := range compiled {
		if slices.ContainsFunc(view.Sources, func(s *ir.Source) bool { return slices.Contains(refused, s.Table) }) {
			refused = append(refused, view.Name)
			continue
		}
		report := Report{View: view.Name.String(), Kind: InFile}
		for _, d := range result.Diagnostics {
			if d.View == report.View {
				report.Notes = append(report.Notes, d.Message)
			}
		}
		a.measure(ctx, &report, view, estimates)
		reports = append(reports, report)
	}
	for _, name := range refused {
		report := Report{View: name.String(), Kind: InFile, Verdict: Refused, Reason: "it reads a view that is refused"}
		if i := slices.IndexFunc(result.Diagnostics, func(d compiler.Diagnostic) bool { return d.View == report.View && isError(d) }); i >= 0 {
			report.Reason, report.Remedy = result.Diagnostics[i].Message, result.Diagnostics[i].Remedy
		}
		reports = append(reports, report)
	}
	slices.SortFunc(reports, func(a, b Report) int { return strings.Compare(a.View, b.View) })
	return reports, slices.DeleteFunc(result.Diagnostics, func(d compiler.Diagnostic) bool { return d.View != "" }), ctx.Err()
}

func isError(d compiler.Diagnostic) bool { return d.Class != compiler.Warning }
