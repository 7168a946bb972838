package conformance_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const spellingSchema = `
CREATE EXTENSION citext;
CREATE TYPE tagged AS (x numeric, bits varbit); -- has no hash
CREATE TABLE a (id int PRIMARY KEY, email citext, x numeric, term interval, cfg jsonb, f float8, tag tagged, k int);
CREATE INDEX ON a (x);
CREATE INDEX ON a (k);
CREATE TABLE b (id int PRIMARY KEY, x numeric);
CREATE INDEX ON b (x);
INSERT INTO a VALUES (1, 'bob@x', 1.5, '30 days', '{"v": 1.1}', 0, (1.5, '1'), 1), (2, NULL, NULL, NULL, NULL, NULL, NULL, 2);
INSERT INTO b VALUES (1, 7.0);`

// spellingViews are compared by their text.
var spellingViews = []string{
	"SELECT email, x, count(*), sum(id) FROM a GROUP BY 1, 2",
	"SELECT x, count(*) FROM a GROUP BY x, email",
	"SELECT date '2024-02-01' + term AS due, cfg ->> 'v' AS v, f::text FROM a GROUP BY term, cfg, f",
	"SELECT tag, count(*), count(DISTINCT tag) AS tags FROM a GROUP BY tag",
	"SELECT x, min(id), max(term), count(DISTINCT k) AS ks, count(DISTINCT email) AS emails FROM a GROUP BY x",
	"SELECT x, array_agg(id ORDER BY id), count(DISTINCT k) FILTER (WHERE id > 1) FROM a GROUP BY x",
	"SELECT email, x, count(*) FROM a GROUP BY ROLLUP (email, x)",
	"SELECT x, count(*) FROM a GROUP BY x HAVING x::text <> '1.5' OR count(*) > 1",
	"SELECT b.id, g.x, g.n FROM b JOIN (SELECT x, count(*) AS n FROM a GROUP BY x) g ON g.x = b.x",
	"SELECT round(x, 1), floor(x), extract(day FROM term), count(*) FROM a GROUP BY 1, 2, 3",
	"SELECT round(x, scale(x)), ceil(f), count(*) FROM a GROUP BY 1, 2",
	"SELECT DISTINCT email, x FROM a",
	"SELECT x FROM a UNION SELECT x FROM b WHERE id = 1",
	"SELECT x FROM a EXCEPT SELECT x FROM b",
	"SELECT x FROM a EXCEPT ALL SELECT x FROM b",
	"WITH RECURSIVE r AS (SELECT x, 0 AS d FROM a UNION SELECT x, (d + 1) % 3 FROM r) SELECT * FROM r",
	"SELECT k, min(x), max(x), max(term) AS term, min(email) AS email FROM a GROUP BY k",
	"SELECT DISTINCT ON (x) x, email FROM a ORDER BY x, id",
	"SELECT id, x, count(*) OVER (PARTITION BY x), first_value(email) OVER (PARTITION BY email ORDER BY id) FROM a",
}

// Each step leaves every group one spelling, and so the query one result, unless it is open.
var spellingSteps = []struct {
	writes string
	open   bool
}{
	{writes: `UPDATE a SET email = 'Bob@X', x = 1.50, term = '1 mon', cfg = '{"v": 1.10}', f = '-0', tag = (1.50, '1') WHERE id = 1`},
	{writes: `INSERT INTO a VALUES (3, 'BOB@x', 1.500, '720 hours', '{"v": 1.100}', 0, (1.500, '1'), 1), (4, 'BOB@x', 1.500, '720 hours', '{"v": 1.100}', 0, (1.500, '1'), 3)`, open: true},
	{writes: `INSERT INTO b VALUES (2, 1.5)`, open: true},
	{writes: `DELETE FROM a WHERE id = 1`},
	{writes: `INSERT INTO a VALUES (5, 'bob@X', 1.5000, '30 days', '{"v": 1.1}', '-0', (1.5, '1'), 1)`, open: true},
	{writes: `DELETE FROM a WHERE id IN (3, 4); UPDATE b SET x = 7.00 WHERE id = 1; DELETE FROM b WHERE id = 2`},
	{writes: `TRUNCATE a; INSERT INTO a (id, email, x) VALUES (1, 'bOb@x', 1.5)`},
}

// drainByPages lets no page give way to a build, which would spell every key afresh.
func drainByPages(t *testing.T, f *viewtest.Fixture) {
	t.Helper()
	conn, err := f.Pool.Acquire(t.Context())
	must(t, "connect", err)
	defer conn.Release()
	for _, statement := range []string{"SET trellis.force_incremental = on", "CALL trellis.drain()"} {
		_, err = conn.Exec(t.Context(), statement)
		must(t, statement, err)
	}
}

func TestSpellingsFollowTheRows(t *testing.T) {
	for name, settings := range map[string]string{
		"default": "", "stored": "SET trellis.read_sources = off;", "live": "SET trellis.live = on;",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var views strings.Builder
			for i, query := range spellingViews {
				fmt.Fprintf(&views, "CREATE VIEW v%d AS %s;\n", i, query)
			}
			f := viewtest.New(t, spellingSchema, settings+"\n"+views.String())
			// Where the spelling is open, the number of rows is not.
			compare := func(writes string, open bool) {
				for i, query := range spellingViews {
					shown := "SELECT r::text FROM (%s) r"
					if open {
						shown = "SELECT count(*) FROM (%s) r"
					}
					want, err := oracle.Read(t.Context(), f.Pool, fmt.Sprintf(shown, query))
					must(t, query, err)
					got, err := oracle.Read(t.Context(), f.Pool, fmt.Sprintf(shown, fmt.Sprintf("TABLE v%d", i)))
					must(t, query, err)
					if err := oracle.Compare(want, got, oracle.Options{}); err != nil {
						t.Errorf("%s\nafter %s\n%v", query, writes, err)
					}
				}
			}
			f.Drain(t)
			for _, step := range spellingSteps {
				f.Exec(t, step.writes)
				if name == "live" {
					compare(step.writes, step.open)
				}
				drainByPages(t, f)
				compare(step.writes, step.open)
				for _, view := range f.Views {
					must(t, view.Name, oracle.Verified(t.Context(), f.Pool, view.Name))
				}
			}
		})
	}
}

func TestSpellingsComeFromOneRow(t *testing.T) {
	f := viewtest.New(t, spellingSchema, `SET trellis.live = on;
CREATE VIEW v AS SELECT email, x, count(*) AS n, sum(id) AS ids, count(DISTINCT k) AS ks FROM a GROUP BY 1, 2;`)
	f.Drain(t)
	for _, writes := range []string{
		"INSERT INTO a (id, email, x, k) VALUES (3, 'Bob@x', 1.50, 1), (4, 'BOB@x', 1.500, 2)", "DELETE FROM a WHERE id = 4", "DELETE FROM a WHERE id = 3",
	} {
		for _, statement := range []string{writes, "CALL trellis.drain()"} {
			f.Exec(t, statement)
			must(t, writes, oracle.NoRows(t.Context(), f.Pool, `
SELECT * FROM (SELECT count(*) AS n, sum(id) AS ids, count(DISTINCT k) AS ks FROM a WHERE x = 1.5) want
WHERE 1 <> (
  SELECT count(*) FROM v_get('bob@X', 1.5) got
  WHERE (got.n, got.ids, got.ks) = (want.n, want.ids, want.ks) AND (got.email, got.x)::text IN (SELECT (email, x)::text FROM a))`))
		}
	}
}

func TestABuildCountsEverySpelling(t *testing.T) {
	f := viewtest.New(t, spellingSchema+"INSERT INTO a (id, x) VALUES (3, 1.50);",
		"CREATE VIEW v AS SELECT * FROM (SELECT x, count(*) AS n FROM a GROUP BY x) g WHERE scale(x) = 1;")
	f.Drain(t)
	must(t, "build", oracle.NoRows(t.Context(), f.Pool, "SELECT * FROM v WHERE n <> 2"))
	must(t, "verify", oracle.Verified(t.Context(), f.Pool, "v"))
}
