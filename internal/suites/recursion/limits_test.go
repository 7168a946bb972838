package recursion

import (
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const chainSchema = "CREATE TABLE chain (id integer PRIMARY KEY, parent integer, size integer DEFAULT 1); CREATE INDEX ON chain (parent);"

const belowEach = `CREATE VIEW below AS WITH RECURSIVE walk AS (
  SELECT id AS top, id FROM chain UNION ALL SELECT top, c.id FROM walk w JOIN chain c ON c.parent = w.id) SELECT * FROM walk;`

const fromRoots = `CREATE VIEW depths AS WITH RECURSIVE walk AS (
  SELECT id, 0 AS depth, 0 AS share FROM chain WHERE parent IS NULL
  UNION ALL SELECT c.id, depth + 1, 100 / size FROM walk w JOIN chain c ON c.parent = w.id) SELECT * FROM walk;`

func wantStopped(t *testing.T, f *viewtest.Fixture, view, limit string) {
	t.Helper()
	status := pgtest.Value[string](t, f.Pool, "SELECT concat(state, ': ', error) FROM trellis.status WHERE view = $1::text::regclass", view)
	if !strings.HasPrefix(status, "stopped: recursive query walk passes its limit of "+limit) {
		t.Fatalf("%s is %s", view, status)
	}
}

func TestUnguardedCycleStopsOnlyItsView(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, chainSchema, fromRoots+belowEach)
	f.Step(t, "INSERT INTO chain VALUES (1, NULL), (2, 1), (3, 2), (4, 3)")
	// Two rows change places, so that the old and the new links together would be a cycle.
	f.Step(t, "UPDATE chain SET parent = CASE id WHEN 2 THEN 3 ELSE 1 END WHERE id IN (2, 3)")

	f.Exec(t, "UPDATE chain SET parent = 2 WHERE id = 3")
	f.Drain(t)
	wantStopped(t, f, "below", "100000 levels")
	if err := oracle.Check(t.Context(), f.Pool, f.Views[0], oracle.Options{}); err != nil {
		t.Fatalf("the view that does not reach the cycle: %v", err)
	}

	f.Exec(t, "UPDATE chain SET parent = 1 WHERE id = 3")
	f.Step(t, "CALL trellis.rebuild('below')")
}

func TestBuildStopsAtEachLimit(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, chainSchema, `
CREATE VIEW deep AS WITH RECURSIVE walk (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM walk) SELECT n FROM walk;
CREATE VIEW doubling AS WITH RECURSIVE walk (n) AS (SELECT 1 UNION ALL SELECT n FROM walk, chain WHERE size = n) SELECT count(*) FROM walk;
CREATE VIEW counting AS WITH RECURSIVE walk (n) AS (SELECT 1 UNION SELECT n + 1 FROM walk) SELECT n FROM walk;
CREATE VIEW wide AS WITH RECURSIVE walk (s) AS (SELECT 'x' UNION ALL SELECT s || s FROM walk) SELECT length(s) FROM walk;`)
	f.Exec(t, "INSERT INTO chain VALUES (1), (2)")
	conn := f.Connect(t)
	for _, statement := range []string{
		"SET trellis.max_recursion_levels = 500; SET trellis.max_recursion_rows = 9000; SET trellis.max_recursion_megabytes = 2", "CALL trellis.drain()",
	} {
		if _, err := conn.Exec(t.Context(), statement); err != nil {
			t.Fatal(pgtest.Describe(err))
		}
	}
	wantStopped(t, f, "deep", "500 levels")
	wantStopped(t, f, "doubling", "9000 rows")
	wantStopped(t, f, "counting", "9000 rows")
	wantStopped(t, f, "wide", "2 megabytes")
}

func TestLongChainGivesWayAndItsEndDoesNot(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, chainSchema, fromRoots)
	f.Step(t, "INSERT INTO chain SELECT i, nullif(i - 1, 0) FROM generate_series(1, 2000) AS i; ANALYZE chain")
	builds := func() int { return pgtest.Value[int](t, f.Pool, "SELECT builds_for_cost FROM trellis.status") }
	before := builds()
	f.Step(t, "INSERT INTO chain VALUES (2001, 2000); UPDATE chain SET parent = 1 WHERE id = 1990")
	if builds() != before {
		t.Error("a change to the end of the chain cost a build")
	}
	f.Step(t, "UPDATE chain SET parent = NULL WHERE id = 2")
	if builds() != before+1 {
		t.Error("a change to the whole chain was followed level by level")
	}
}

func TestRowThatFailsInTheStepIsHeld(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, chainSchema, fromRoots)
	f.Step(t, "INSERT INTO chain VALUES (1, NULL), (2, 1), (3, 2)")
	// No row of the query meets this size: it comes as its branch leaves the tree.
	f.Step(t, "UPDATE chain SET size = 0 WHERE id = 3; UPDATE chain SET parent = 9 WHERE id = 2")

	f.Exec(t, "INSERT INTO chain VALUES (4, 1, 0), (5, 1, 1)")
	f.Drain(t)
	if ids := pgtest.Value[string](t, f.Pool, "SELECT array_agg(id ORDER BY id)::text FROM depths"); ids != "{1,5}" {
		t.Errorf("beside a bad row the view has %s", ids)
	}
	f.Step(t, "UPDATE chain SET size = 2 WHERE id = 4")
}

func TestStepFollowsTheClock(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, "CREATE TABLE plans (id integer, starts date)", `SET TimeZone = 'UTC';
CREATE VIEW due AS WITH RECURSIVE weeks AS (
  SELECT id, starts AS day FROM plans UNION ALL SELECT id, day + 7 FROM weeks WHERE day + 7 <= current_date) SELECT * FROM weeks;`)
	f.Exec(t, "INSERT INTO plans VALUES (1, current_date - 17)")
	f.Drain(t)
	weeks := func() int { return pgtest.Value[int](t, f.Pool, "SELECT count(*) FROM due") }
	before := weeks()
	f.Exec(t, "SELECT trellis.step(id, NULL, now() + interval '14 days') FROM trellis.view")
	if before != 3 || weeks() != 5 {
		t.Errorf("the view went from %d weeks to %d, not from 3 to 5", before, weeks())
	}
}

func TestLiveViewIsExactBeforeADrain(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, chainSchema, `SET trellis.live = on;
CREATE VIEW sizes AS WITH RECURSIVE walk AS (
  SELECT id AS top, id FROM chain UNION SELECT top, c.id FROM walk w JOIN chain c ON c.parent = w.id) SELECT top, count(*) FROM walk GROUP BY top;`)
	f.Exec(t, "INSERT INTO chain VALUES (1, 3), (2, 1), (3, 2), (4, 3)")
	f.Drain(t)
	f.Exec(t, "UPDATE chain SET parent = NULL WHERE id = 2; INSERT INTO chain VALUES (5, 4)")
	if reason := pgtest.Value[string](t, f.Pool, "SELECT coalesce(query_reason, '') FROM trellis.status"); reason != "" {
		t.Fatalf("a read would run the query: %s", reason)
	}
	if err := oracle.Check(t.Context(), f.Pool, f.Views[0], oracle.Options{}); err != nil {
		t.Error(err)
	}
	if count := pgtest.Value[int](t, f.Pool, "SELECT count FROM sizes WHERE top = 3"); count != 4 {
		t.Errorf("a read by key gives %d rows below 3, not 4", count)
	}
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	const seed = "SELECT id, 1.5 AS n, '' AS path FROM chain "
	const joined = " FROM walk w JOIN chain c ON c.parent = w.id"
	for want, recursion := range map[string]string{
		"makes them DISTINCT":     "UNION ALL SELECT DISTINCT c.id, n, path" + joined,
		"window function":         "UNION ALL SELECT c.id, sum(n) OVER (), path" + joined,
		"LIMIT or DISTINCT ON":    "UNION ALL (SELECT c.id, n, path" + joined + " ORDER BY 1 LIMIT 1)",
		"by more than equalities": "UNION ALL SELECT (SELECT min(id) FROM chain WHERE id > w.id), n, path FROM walk w WHERE id IS NOT NULL",
		"within a set operation":  "UNION ALL (SELECT c.id, n, path" + joined + " UNION ALL SELECT 1, 1, '')",
		"turns into text":         "UNION SELECT c.id, n * 2, path || n" + joined,
	} {
		output, err := viewtest.TryCompile(t.Context(), chainSchema, "CREATE VIEW v AS WITH RECURSIVE walk AS ("+seed+recursion+") SELECT * FROM walk")
		if err != nil {
			t.Fatal(err)
		}
		if output.Program != nil || !strings.Contains(output.Diagnostics, want) {
			t.Errorf("%s: the refusal does not say %q:\n%s", recursion, want, output.Diagnostics)
		}
	}
}

func TestOrderBySearchSequence(t *testing.T) {
	t.Parallel()
	const walk = `CREATE VIEW v AS WITH RECURSIVE walk AS (
SELECT id, ARRAY[id] AS path, 0 AS depth FROM chain WHERE parent IS NULL
UNION ALL SELECT c.id, path || c.id, depth + 1 FROM walk w JOIN chain c ON c.parent = w.id) `
	for _, use := range []string{
		"SELECT id, row_number() OVER (ORDER BY $) FROM walk", "SELECT id FROM walk ORDER BY $ LIMIT 5", "SELECT string_agg(id::text, ',' ORDER BY $) FROM walk",
	} {
		for search, remedy := range map[string]struct{ says, order string }{"DEPTH": {"path || id", "path"}, "BREADTH": {"depth, id", "depth, id"}} {
			output, err := viewtest.TryCompile(t.Context(), chainSchema, walk+"SEARCH "+search+" FIRST BY id SET o "+strings.ReplaceAll(use, "$", "o"))
			if err != nil {
				t.Fatal(err)
			}
			if said := output.Diagnostics; !strings.Contains(said, remedy.says) || strings.Contains(said, "sort_key") || strings.Contains(said, "to_jsonb") {
				t.Errorf("%s, %s: the refusal should advise only %q:\n%s", search, use, remedy.says, said)
			}
			viewtest.Compile(t, chainSchema, walk+strings.ReplaceAll(use, "$", remedy.order))
		}
	}
}
