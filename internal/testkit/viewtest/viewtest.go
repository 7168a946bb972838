// Package viewtest compiles views for tests, installs them and checks them against their queries.
package viewtest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/compiler"
	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/script"
	"github.com/trellisc/trellisc/ir"
)

// Output is what compiling a schema and a file of views gives.
type Output struct {
	// Program is nil, and the SQL empty, if the compiler refused.
	Program            *ir.Program
	Install, Uninstall string
	// Diagnostics is the compiler's messages, which call the inputs schema.sql and view.sql.
	Diagnostics string
}

// TryCompile compiles SQL text. A refusal is not an error.
func TryCompile(ctx context.Context, schema, views string) (Output, error) {
	dir, err := os.MkdirTemp("", "trellisc-test-")
	if err != nil {
		return Output{}, err
	}
	defer os.RemoveAll(dir)
	schemaFile, viewFile := filepath.Join(dir, "schema.sql"), filepath.Join(dir, "view.sql")
	for path, text := range map[string]string{schemaFile: schema, viewFile: views} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			return Output{}, err
		}
	}
	result, err := compiler.Compile(ctx, compiler.Input{Files: []string{viewFile}, Schemas: []string{schemaFile}})
	if err != nil {
		return Output{}, fmt.Errorf("compile: %w", err)
	}
	output := Output{Program: result.Program}
	for _, diagnostic := range result.Diagnostics {
		text := strings.ReplaceAll(diagnostic.String(), dir+string(filepath.Separator), "")
		output.Diagnostics += strings.TrimRight(text, "\n") + "\n"
	}
	if result.Program != nil {
		output.Install, output.Uninstall = emit.Install(result.Program), emit.Uninstall(result.Program)
	}
	return output, nil
}

// Compile compiles SQL text, and fails the test on a refusal.
func Compile(t testing.TB, schema, views string) Output {
	t.Helper()
	output, err := TryCompile(t.Context(), schema, views)
	if err != nil {
		t.Fatal(err)
	}
	if output.Program == nil {
		t.Fatalf("the compiler refused:\n%s", output.Diagnostics)
	}
	return output
}

// Fixture is a database with maintained views in it.
type Fixture struct {
	*pgtest.DB
	Output Output
	Views  []script.View
	// Options loosens the comparison that Check makes.
	Options oracle.Options
}

var withCore = pgtest.NewTemplate(emit.Core)

// Database creates a database that has the trellis schema and nothing else, which costs less than installing that schema.
func Database(t testing.TB) *pgtest.DB {
	t.Helper()
	return withCore.Database(t)
}

// New creates a database, runs the schema in it, which may also insert rows, and installs the views.
// They are not built until the first drain.
func New(t testing.TB, schema, views string) *Fixture {
	t.Helper()
	db := Database(t)
	db.Exec(t, schema)
	return Install(t, db, schema, views)
}

// Install compiles the views and installs them in a database that already has the schema.
func Install(t testing.TB, db *pgtest.DB, schema, views string) *Fixture {
	t.Helper()
	f := &Fixture{DB: db, Output: Compile(t, schema, views), Views: script.Views(views)}
	if len(f.Views) == 0 {
		t.Fatalf("found no CREATE VIEW to check against in:\n%s", views)
	}
	db.Exec(t, f.Output.Install)
	return f
}

// Drain applies every committed change.
func (f *Fixture) Drain(t testing.TB) {
	t.Helper()
	f.Exec(t, "CALL trellis.drain()")
}

// Check fails the test unless, as things stand, each target equals its query and trellis.verify agrees.
func (f *Fixture) Check(t testing.TB) {
	t.Helper()
	for _, view := range f.Views {
		err := oracle.Check(t.Context(), f.Pool, view, f.Options)
		if err == nil {
			err = oracle.Verified(t.Context(), f.Pool, view.Name)
		}
		if err != nil {
			t.Fatal(pgtest.Describe(err))
		}
	}
}

// Step runs writes, drains and checks.
func (f *Fixture) Step(t testing.TB, writes string) {
	t.Helper()
	f.Exec(t, writes)
	f.Drain(t)
	f.Check(t)
}
