// Package coverage checks views of every usual shape, and SQL that is hard to keep exact, against PostgreSQL.
// Each file in testdata/views shares one database, made from testdata/schema.sql.
package coverage

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/script"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// history is run in order, with a drain and a comparison after each step.
var history = []struct{ name, writes, later string }{
	{"build", "CALL fill(1)", ""},
	{"insert", "CALL fill(2)", ""},
	{"update and delete", "CALL shuffle(3)", "9 days 5 hours"},
	{"truncate children", "TRUNCATE orders, posts, oddities; CALL shuffle(4)", ""},
	{"truncate parents", "TRUNCATE people, products; CALL fill(5)", "41 days"},
	{"delete all", "DELETE FROM people; DELETE FROM lines; DELETE FROM oddities; CALL shuffle(6)", ""},
}

func TestViewsStayExact(t *testing.T) {
	files, err := filepath.Glob("testdata/views/*.sql")
	if err != nil || len(files) == 0 {
		t.Fatalf("no views: %v", err)
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".sql"), func(t *testing.T) {
			t.Parallel()
			f := viewtest.New(t, pgtest.FitCollations(t, read(t, "testdata/schema.sql")), read(t, file))
			f.Exec(t, read(t, "testdata/data.sql"))
			failed, filled := map[string]bool{}, map[string]bool{}
			for _, step := range history {
				f.Exec(t, step.writes)
				f.Drain(t)
				if step.later != "" {
					advanceClocks(t, f, step.later)
				}
				for _, view := range f.Views {
					if err := check(t, f, view); err != nil && !failed[view.Name] {
						failed[view.Name] = true
						t.Errorf("after %s: %s", step.name, pgtest.Describe(err))
					}
					filled[view.Name] = filled[view.Name] || pgtest.Value[bool](t, f.Pool, "SELECT EXISTS (TABLE "+view.Name+")")
				}
			}
			for name, ever := range filled {
				if !ever {
					t.Errorf("%s never had a row", name)
				}
			}
		})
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

func advanceClocks(t *testing.T, f *viewtest.Fixture, ahead string) {
	t.Helper()
	for _, id := range pgtest.Values[int](t, f.Pool, "SELECT id FROM trellis.view WHERE clock_tick IS NOT NULL") {
		if outcome := pgtest.Value[string](t, f.Pool, "SELECT trellis.step($1, NULL, now() + $2::text::interval)", id, ahead); outcome != "applied" {
			t.Fatalf("the step that moves the clock of view %d was %s", id, outcome)
		}
	}
}

var (
	now   = regexp.MustCompile(`now\(\)|current_timestamp`)
	today = regexp.MustCompile(`current_date`)
)

// check compares a view with its query as of the view's own clock. Nothing may be held.
func check(t *testing.T, f *viewtest.Fixture, view script.View) error {
	t.Helper()
	clock := pgtest.Value[string](t, f.Pool,
		"SELECT format('(%L::timestamptz)', trellis.clock(home)) FROM trellis.view WHERE target = $1::text::regclass", view.Name)
	view.Query = today.ReplaceAllLiteralString(now.ReplaceAllLiteralString(view.Query, clock), clock+"::date")
	if err := oracle.NoRows(t.Context(), f.Pool, "SELECT * FROM trellis.held WHERE view = $1::text::regclass", view.Name); err != nil {
		return err
	}
	if err := oracle.Check(t.Context(), f.Pool, view, oracle.Options{}); err != nil {
		return err
	}
	return oracle.Verified(t.Context(), f.Pool, view.Name)
}
