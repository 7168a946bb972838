package lower_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sebdah/goldie/v2"

	"github.com/trellisc/trellisc/compiler"
	"github.com/trellisc/trellisc/ir"
)

func compile(t *testing.T, file string) *compiler.Result {
	t.Helper()
	result, err := compiler.Compile(t.Context(), compiler.Input{Files: []string{file}, Schemas: []string{"testdata/schema.sql"}})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func compileQuery(t *testing.T, query string) *compiler.Result {
	t.Helper()
	file := filepath.Join(t.TempDir(), "view.sql")
	if err := os.WriteFile(file, []byte("CREATE VIEW v AS "+query), 0o600); err != nil {
		t.Fatal(err)
	}
	return compile(t, file)
}

// TestPlans compares each view's plan with its file, which `make golden` rewrites.
func TestPlans(t *testing.T) {
	result := compile(t, "testdata/views.sql")
	if result.Program == nil {
		t.Fatal(result.Diagnostics)
	}
	plans := goldie.New(t, goldie.WithFixtureDir("testdata/plans"), goldie.WithNameSuffix(".txt"))
	for _, view := range result.Program.Views {
		plans.Assert(t, view.Name.Name, []byte(view.Explain()))
	}
	if files, err := os.ReadDir("testdata/plans"); err != nil || len(files) != len(result.Program.Views) {
		t.Errorf("testdata/plans has %d files for %d views: %v", len(files), len(result.Program.Views), err)
	}
}

// numbered repeats a format, in which %[1]d counts from 1 and %[2]d from 0.
func numbered(format string, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i+1, i)
	}
	return text.String()
}

func TestLimitOfReads(t *testing.T) {
	const inner, left = " JOIN cities c%[1]d ON c%[1]d.id = c%[2]d.region_id", " LEFT JOIN cities c%[1]d ON c%[1]d.id = c%[2]d.region_id"
	for name, c := range map[string]struct {
		query string
		reads int // zero if it is refused
	}{
		"at the limit":            {"SELECT c0.name FROM cities c0" + numbered(inner, 89), 90},
		"past it":                 {"SELECT c0.name FROM cities c0" + numbered(inner, 90), 0},
		"left joins, all needed":  {"SELECT c200.name FROM cities c0" + numbered(left, 200), 0},
		"left joins, most idle":   {"SELECT c2.name FROM cities c0" + numbered(left, 200), 3},
		"left joins that repeat":  {"SELECT c0.name FROM cities c0" + numbered(" LEFT JOIN cities c%[1]d ON c%[1]d.region_id = c%[2]d.id", 200), 0},
		"a group read many times": {"WITH g AS (SELECT count(*) AS n FROM sales) TABLE g" + numbered(" UNION ALL SELECT n + %[1]d + %[2]d FROM g", 200), 1},
	} {
		t.Run(name, func(t *testing.T) {
			result := compileQuery(t, c.query)
			if c.reads == 0 {
				if len(result.Diagnostics) != 1 || !strings.Contains(result.Diagnostics[0].String(), "more than 90 places") {
					t.Fatalf("got %v, want one refusal for the limit", result.Diagnostics)
				}
				return
			}
			if result.Program == nil {
				t.Fatal(result.Diagnostics)
			}
			reads := 0
			for _, n := range result.Program.Views[0].Nodes {
				reads += len(slices.DeleteFunc(ir.Sides(n), func(side *ir.Side) bool { return side.Source() == nil }))
			}
			if reads != c.reads {
				t.Errorf("the view keeps %d reads, want %d", reads, c.reads)
			}
		})
	}
}
