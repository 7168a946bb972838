// Package cost_test checks the shortcuts that make capture and pages cheap. It counts rows and never reads a clock.
package cost_test

import (
	"fmt"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const events = `
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TYPE spot AS (x integer, y integer);
CREATE DOMAIN positive AS integer CHECK (VALUE > 0);
CREATE TABLE events (
  id integer PRIMARY KEY, kind text COLLATE "C", amount numeric, mood mood, spot spot, size positive, tags text[], doc json, note text
);`

const byKind = `
CREATE VIEW by_kind AS
SELECT md5(kind) AS kind, mood, (spot).x, count(*) AS n, sum(amount) AS total, sum(size) AS size, count(doc ->> 'a') AS documented
FROM events GROUP BY 1, 2, 3;`

// insertEvents gives every column NULLs, and some rows a value too wide for a pack.
func insertEvents(first, last int) string {
	return fmt.Sprintf(`
INSERT INTO events
SELECT i,
  CASE WHEN i %% 97 = 0 THEN (SELECT string_agg(md5(j::text), '') FROM generate_series(1, 200) AS j) WHEN i %% 5 > 0 THEN 'k' || i %% 3 END,
  nullif(i %% 7, 0) / 4.0, (ARRAY['sad', 'glad']::mood[])[i %% 3], CASE WHEN i %% 4 > 0 THEN ROW(nullif(i %% 2, 0), NULL)::spot END,
  nullif(i %% 6, 0), ARRAY['t' || i %% 2], CASE WHEN i %% 2 = 0 THEN '{"a": 1}'::json END
FROM generate_series(%d, %d) AS i`, first, last)
}

func pending(t *testing.T, f *viewtest.Fixture) int {
	t.Helper()
	return pgtest.Value[int](t, f.Pool, "SELECT max(pending) FROM trellis.status")
}

func TestStatementsOfEverySize(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, events, byKind)
	f.Drain(t)
	first := 1
	for _, size := range []int{1, 15, 16, 17, 1015, 1016, 2500} {
		rows := fmt.Sprintf(" WHERE id >= %d", first)
		for _, write := range []struct {
			sql    string
			images int
		}{
			{insertEvents(first, first+size-1), size},
			{"UPDATE events SET amount = coalesce(amount, 0) + 1" + rows, 2 * size},
			{"DELETE FROM events" + rows, size},
		} {
			f.Exec(t, write.sql)
			if got := pending(t, f); got != write.images {
				t.Errorf("%d images pending, want %d, after %s", got, write.images, write.sql)
			}
			f.Drain(t)
			f.Check(t)
		}
		first += size
	}
}

func TestLargeStatementIsPacked(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, events, byKind)
	f.Drain(t)
	f.Exec(t, insertEvents(1, 5000))
	if rows := pgtest.Value[int](t, f.Pool, "SELECT count(*) FROM trellis_log.events_log"); rows > 100 {
		t.Errorf("5,000 images took %d rows of the log", rows)
	}

	// An array cannot be packed, but the packs that are pending must still be read.
	tagged := viewtest.Install(t, f.DB, events, "CREATE VIEW by_tags AS SELECT tags, count(*) AS n FROM events GROUP BY tags;")
	tagged.Drain(t)
	f.Check(t)
	tagged.Step(t, insertEvents(5001, 7000))
	f.Check(t)
}

func TestUpdateOfUnreadColumnsLogsNothing(t *testing.T) {
	t.Parallel()
	for name, table := range map[string]string{
		"plain":       "CREATE TABLE t (id integer PRIMARY KEY, v numeric, note text);",
		"partitioned": "CREATE TABLE t (id integer PRIMARY KEY, v numeric, note text) PARTITION BY RANGE (id); CREATE TABLE t_all PARTITION OF t DEFAULT;",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := viewtest.New(t, table, "CREATE VIEW total AS SELECT sum(v) AS v FROM t;")
			f.Step(t, "INSERT INTO t SELECT i, CASE WHEN i > 1 THEN 1.0 END FROM generate_series(1, 100) AS i")
			for _, write := range []struct {
				sql    string
				images int
			}{
				{"UPDATE t SET note = 'a' WHERE id = 1", 0},
				{"UPDATE t SET note = 'b', v = v", 0},
				{"UPDATE t SET v = CASE WHEN id IN (40, 50) THEN 7 ELSE v END", 4},
				{"UPDATE t SET v = 1.00 WHERE id = 2", 2}, // equal, but the sum gains a digit
			} {
				f.Exec(t, write.sql)
				if got := pending(t, f); got != write.images {
					t.Errorf("%d images pending, want %d, after %s", got, write.images, write.sql)
				}
				f.Drain(t)
				f.Check(t)
			}
		})
	}
}

func TestTableWithNoColumnRead(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, "CREATE TABLE t (note text);", "CREATE VIEW total AS SELECT count(*) AS n FROM t;")
	f.Drain(t)
	f.Step(t, "INSERT INTO t SELECT i FROM generate_series(1, 3000) AS i")
	f.Step(t, "UPDATE t SET note = note || '0'")
	f.Step(t, "DELETE FROM t WHERE length(note) > 4")
}
