package rewrite_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	pg "github.com/pganalyze/pg_query_go/v5"
	"github.com/sebdah/goldie/v2"

	"github.com/trellisc/trellisc/compiler/internal/bind"
	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/ddl"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/rewrite"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

var queries = map[string]string{
	"shared_by_arms": `SELECT g.id FROM games g, teams t
		WHERE (t.id = g.home AND t.league = 'a' AND goals > 1) OR (goals > 1 AND g.home = t.id AND t.league = 'b')`,
	"shared_key_that_can_fail": `SELECT g.id FROM games g, teams t
		WHERE (goals = 1 AND t.id = 6 / goals) OR (goals = 2 AND t.id = 6 / goals)`,
	"correlated_inside_or": `SELECT (SELECT count(*) FROM games WHERE (home = t.id AND goals = 0) OR (home = t.id AND goals > 5)) FROM teams t`,
	"filtered_domain":      `SELECT (SELECT sum(goals) FROM games WHERE home = t.id AND played > t.founded) FROM teams t WHERE league = 'a'`,
	"exists_by_extreme":    `SELECT EXISTS (SELECT FROM games WHERE home = t.id AND played < t.founded) FROM teams t`,
	"exists":               `SELECT id FROM games g WHERE goals > 5 AND EXISTS (SELECT FROM games o WHERE o.home = g.home AND o.away <> g.away)`,
	"not_in":               `SELECT id FROM teams WHERE id NOT IN (SELECT home FROM games)`,
	"guarded_subquery":     `SELECT jsonb_typeof(notes) = 'array' AND EXISTS (SELECT FROM jsonb_array_elements(notes)) FROM games`,
	"latest_per_row":       `SELECT t.id, g.played FROM teams t, LATERAL (SELECT played FROM games WHERE home = t.id ORDER BY played DESC LIMIT 1) g`,
	"totals_merged": `SELECT (SELECT count(*) FROM games WHERE home = t.id), (SELECT sum(goals) FROM games WHERE t.id = home AND goals > 2),
		(SELECT count(*) FROM games WHERE away = t.id) AS away FROM teams t`,
	"rollup": `SELECT home, sum(goals) FROM games GROUP BY ROLLUP (home)`,
	"except": `SELECT home FROM games EXCEPT SELECT away FROM games`,
}

// TestPlans compares each reduced plan with its file, which `make golden` rewrites.
func TestPlans(t *testing.T) {
	plans := goldie.New(t, goldie.WithFixtureDir("testdata/plans"), goldie.WithNameSuffix(".txt"))
	for name, query := range queries {
		var problems diag.List
		root, _ := rewrite.View(bound(t, query), &problems)
		if root == nil {
			t.Fatalf("%s: %v", name, problems.Problems)
		}
		plans.Assert(t, name, []byte(outline(root)))
	}
	if files, err := os.ReadDir("testdata/plans"); err != nil || len(files) != len(queries) {
		t.Errorf("testdata/plans has %d files for %d queries: %v", len(files), len(queries), err)
	}
}

func TestRefusalCostsNoMoreThanTheQueryIsLong(t *testing.T) {
	for _, part := range []string{
		" JOIN teams t%[1]d ON t%[1]d.id = t%[2]d.id",
		" JOIN LATERAL (SELECT id FROM teams WHERE id > t%[2]d.id LIMIT 1) t%[1]d ON true",
	} {
		allocations := func(count int) float64 {
			query := "SELECT t0.id FROM teams t0"
			for i := range count {
				query += fmt.Sprintf(part, i+1, i)
			}
			view := bound(t, query)
			return testing.AllocsPerRun(1, func() {
				var problems diag.List
				if root, _ := rewrite.View(view, &problems); root != nil || !strings.Contains(problems.Problems[0].Message, "90 places") {
					t.Fatalf("%d joins gave %v", count, problems.Problems)
				}
			})
		}
		if short, long := allocations(100), allocations(400); long > 5*short {
			t.Errorf("%s: 100 of these take %.0f allocations, and 400 take %.0f", part, short, long)
		}
	}
}

func bound(t *testing.T, query string) *plan.View {
	t.Helper()
	schema, err := os.ReadFile("testdata/schema.sql")
	if err != nil {
		t.Fatal(err)
	}
	cat := catalog.New()
	replayer := ddl.NewReplayer(cat)
	for _, statement := range (&source.File{Name: "schema.sql", Text: string(schema)}).Statements() {
		replayer.Replay(statement)
	}
	replayer.Finish()
	tree, err := pg.Parse(query)
	if err != nil {
		t.Fatal(err)
	}
	var problems diag.List
	view := bind.View(cat, bind.Statement{
		Name: ir.Name{Schema: "public", Name: "v"}, Text: query,
		Query: catalog.Query{Select: tree.Stmts[0].Stmt.GetSelectStmt(), Source: query, File: "view.sql"},
	}, ir.Declared{SearchPath: []string{"public"}}, &problems)
	if view == nil {
		t.Fatalf("%s: %v", query, problems.Problems)
	}
	return view
}
