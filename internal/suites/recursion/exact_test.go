// Package recursion checks views that use WITH RECURSIVE against PostgreSQL.
package recursion

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// history has small changes, which leave most rows alone, between those that reach nearly all.
func history() []string {
	steps := []string{"CALL churn(1, 1)", "CALL churn(2, 3)"}
	for seed := 3; seed < 7; seed++ {
		steps = append(steps, fmt.Sprintf("CALL churn(%d, 12)", seed))
	}
	return append(steps, "DELETE FROM kinds WHERE id = 1", "TRUNCATE links_odd, blocked", "TRUNCATE nodes, edges; CALL churn(9, 2)", "DELETE FROM nodes; DELETE FROM edges")
}

func TestRecursiveViewsStayExact(t *testing.T) {
	files, err := filepath.Glob("testdata/views/*.sql")
	if err != nil || len(files) == 0 {
		t.Fatalf("no views: %v", err)
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".sql"), func(t *testing.T) {
			t.Parallel()
			f := viewtest.New(t, read(t, "testdata/schema.sql"), read(t, file))
			f.Exec(t, read(t, "testdata/data.sql"))
			failed, filled := map[string]bool{}, map[string]bool{}
			for _, writes := range history() {
				f.Exec(t, writes)
				f.Drain(t)
				for _, view := range f.Views {
					err := oracle.NoRows(t.Context(), f.Pool, "SELECT * FROM trellis.held WHERE view = $1::text::regclass", view.Name)
					if err == nil {
						err = oracle.Check(t.Context(), f.Pool, view, oracle.Options{})
					}
					if err == nil {
						err = oracle.Verified(t.Context(), f.Pool, view.Name)
					}
					if err != nil && !failed[view.Name] {
						failed[view.Name] = true
						t.Errorf("after %s: %s", writes, pgtest.Describe(err))
					}
					filled[view.Name] = filled[view.Name] || pgtest.Value[bool](t, f.Pool, "SELECT EXISTS (TABLE "+view.Name+")")
				}
				if !strings.Contains(writes, "TRUNCATE") {
					wantNoBuilds(t, f)
				}
				f.Exec(t, "UPDATE trellis.view SET builds_for_cost = 0")
			}
			for name, ever := range filled {
				if !ever {
					t.Errorf("%s never had a row", name)
				}
			}
		})
	}
}

// wantNoBuilds makes sure that pages did the work, as a build would hide their faults.
func wantNoBuilds(t *testing.T, f *viewtest.Fixture) {
	t.Helper()
	if err := oracle.NoRows(t.Context(), f.Pool, "SELECT target::text, cost_reason FROM trellis.view WHERE builds_for_cost > 0"); err != nil {
		t.Errorf("a page gave way to a build: %v", err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
