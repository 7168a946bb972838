package interleave

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// A yard is a database with sessions, for scenes about capture that need other tables than a stage has.
type yard struct {
	*viewtest.Fixture
	first, second, user *session
}

func newYard(t *testing.T, schema, views string) *yard {
	t.Helper()
	return newYardIn(t, viewtest.Database(t), schema, views)
}

func newYardIn(t *testing.T, db *pgtest.DB, schema, views string) *yard {
	t.Helper()
	db.Exec(t, schema)
	f := viewtest.Install(t, db, schema, views)
	f.Drain(t)
	// Whoever queues must still be there when the test looks, however slow the machine.
	f.Exec(t, `
		ALTER FUNCTION trellis.step SET lock_timeout = 0; ALTER FUNCTION trellis.sync_leaves SET lock_timeout = 0;
		ALTER FUNCTION trellis.retire_slot SET lock_timeout = 0; ALTER FUNCTION trellis.lock_slot SET lock_timeout = 0`)
	return &yard{Fixture: f, first: connect(t, f.DB), second: connect(t, f.DB), user: connect(t, f.DB)}
}

// past runs SQL in the first session, and fails if it has to wait for the holder.
func (y *yard) past(t *testing.T, holder *session, sql string) string {
	t.Helper()
	c := y.first.start(sql)
	if blocks(t, y.Connect(t), holder, c) {
		t.Fatalf("%s waits", sql)
	}
	return c.answer
}

// settle steps v past the user's open transaction until it is idle, which must take no build.
func (y *yard) settle(t *testing.T) {
	t.Helper()
	for range 10 {
		switch outcome := y.past(t, y.user, workerPage); outcome {
		case "idle":
			return
		case "audited", "advanced", "applied":
		default:
			t.Fatalf("a step says %q: %q", outcome, pgtest.Values[string](t, y.Pool, "SELECT s::text FROM trellis.status AS s"))
		}
	}
	t.Fatal("v does not come to rest")
}

// check settles v, and compares it with its query.
func (y *yard) check(t *testing.T) {
	t.Helper()
	y.settle(t)
	v := *y.Fixture
	v.Views = v.Views[:1]
	v.Check(t)
}

func TestNewLeaf(t *testing.T) {
	t.Parallel()
	y := newYard(t, "CREATE TABLE e (day int, x int) PARTITION BY LIST (day); CREATE TABLE e1 PARTITION OF e FOR VALUES IN (1);", `
		CREATE VIEW v AS SELECT day, sum(x) AS x, max(x) AS most FROM e GROUP BY day;
		CREATE VIEW w AS SELECT sum(x) AS x FROM e;`)
	watched := func(t *testing.T, leaf string, want bool) {
		t.Helper()
		if got := pgtest.Value[bool](t, y.Pool, "SELECT trellis.is_watched('e', $1::text::regclass)", leaf); got != want {
			t.Fatalf("has %s its TRUNCATE trigger: %t, want %t", leaf, got, want)
		}
	}

	play(t, "open_load", func(t *testing.T) {
		y.Exec(t, "CREATE TABLE e2 (LIKE e); INSERT INTO e2 VALUES (2, 1), (2, 2), (2, 4); ALTER TABLE e ATTACH PARTITION e2 FOR VALUES IN (2)")
		y.Exec(t, "INSERT INTO e VALUES (1, 8), (2, 16); DELETE FROM e WHERE x = 1")
		y.user.run(t, "BEGIN; INSERT INTO e VALUES (2, 32); DELETE FROM e WHERE x = 2")
		y.Exec(t, "INSERT INTO e VALUES (2, 64)")
		y.check(t)
		watched(t, "e2", false)
		y.user.run(t, "INSERT INTO e VALUES (2, 128); COMMIT")
		y.check(t)
		watched(t, "e2", true)
		y.Step(t, "TRUNCATE e2; INSERT INTO e VALUES (2, 256)")
	})
	play(t, "unwatched_truncate", func(t *testing.T) {
		y.Exec(t, "CREATE TABLE e3 PARTITION OF e FOR VALUES IN (3); INSERT INTO e VALUES (3, 1)")
		y.user.run(t, "BEGIN; INSERT INTO e VALUES (3, 2)")
		y.check(t)
		y.user.run(t, "TRUNCATE e3; INSERT INTO e VALUES (3, 4); COMMIT")
		y.check(t)
		y.Step(t, "")
	})
	// The step of w has passed its audit before the leaf comes. Its page sees a write that the copy does not, and no marker yet.
	play(t, "page_beside_the_copy", func(t *testing.T) {
		y.Exec(t, "INSERT INTO e VALUES (1, 1)")
		y.user.run(t, "BEGIN; SELECT trellis.take_lock_row(id, exclusive => true, wait => true) FROM trellis.view WHERE target = 'w'::regclass")
		late := y.second.start("SELECT trellis.step(id, pg_current_snapshot()) FROM trellis.view WHERE target = 'w'::regclass")
		if !blocks(t, y.Connect(t), y.user, late) {
			t.Fatal("the step did not wait for its lock row")
		}
		y.Exec(t, "CREATE TABLE e4 (LIKE e); ALTER TABLE e ATTACH PARTITION e4 FOR VALUES IN (4)")
		y.first.start("BEGIN; "+workerPage).expect(t, "audited")
		y.Exec(t, "INSERT INTO e VALUES (4, 512)")
		y.user.run(t, "ROLLBACK")
		late.expect(t, "applied")
		y.first.run(t, "COMMIT")
		y.check(t)
		y.Step(t, "")
	})
}
