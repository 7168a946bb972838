package interleave

import (
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

const (
	documents     = "CREATE TABLE d (body text);"
	documentCount = "CREATE VIEW v AS SELECT count(body) AS n FROM d;"
)

// fillSlot logs some megabytes into the first slot, and moves writers on from it. Nothing has been applied.
func (y *yard) fillSlot(t *testing.T, megabytes int) {
	t.Helper()
	y.Exec(t, `INSERT INTO d SELECT (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 32768) AS i) FROM generate_series(1, $1)`, megabytes)
	y.Exec(t, tidy)
}

func (y *yard) checkEmptied(t *testing.T, want bool) {
	t.Helper()
	if got := pgtest.Value[bool](t, y.Pool, "SELECT pg_relation_size('trellis_log.d_log_0') = 0"); got != want {
		t.Fatalf("is the slot emptied: %t, want %t", got, want)
	}
}

// The leader of pg_dump --jobs locks every table. Each of its workers locks its table again, and aborts the dump if it would have to wait.
func TestLargeSlot(t *testing.T) {
	t.Parallel()
	const slots = "LOCK trellis_log.d_log IN ACCESS SHARE MODE"
	y := newYard(t, documents, documentCount)
	y.fillSlot(t, 34)
	y.settle(t)

	play(t, "dump", func(t *testing.T) {
		y.user.run(t, "BEGIN; "+slots)
		y.past(t, y.user, tidy)
		y.checkEmptied(t, false)
		y.user.run(t, "COMMIT")
	})
	// Pages that overlap would never leave the slot free. The one that is running is waited for, and the next is held at the gate.
	play(t, "busy_pages", func(t *testing.T) {
		observer := y.Connect(t)
		y.Exec(t, "INSERT INTO d VALUES ('a')")
		y.user.start("BEGIN; "+workerPage).expect(t, "applied")
		emptying := y.first.start(tidy)
		if !blocks(t, observer, y.user, emptying) {
			t.Fatal("the slot is left as it is")
		}
		y.Exec(t, "BEGIN; "+slots+" NOWAIT; INSERT INTO d VALUES ('b'); COMMIT")
		next := y.second.start(workerPage)
		if !blocks(t, observer, y.first, next) {
			t.Fatal("the next page went ahead")
		}
		y.user.run(t, "COMMIT")
		emptying.expect(t, "t")
		next.wait(t)
		y.checkEmptied(t, true)
		y.check(t)
	})
}

// PostgreSQL shows an old snapshot neither what a TRUNCATE took away nor the DDL that its own statements obey.
func TestOldSnapshotOfALiveRead(t *testing.T) {
	t.Parallel()
	// A transaction in another database that ends between the page and a reader's snapshot would put the slot in doubt too.
	y := newYardIn(t, pgtest.Cluster(t).Database(t), documents, documentCount)
	y.Exec(t, "UPDATE trellis.view SET live = true")
	y.settle(t)
	const begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"
	distrusts := func(t *testing.T, reader *session, words string) {
		t.Helper()
		got := reader.run(t, "SELECT trellis.distrust(v) FROM trellis.view AS v")
		if (got == "") != (words == "") || !strings.Contains(got, words) {
			t.Fatalf("the reason is %q, want %q", got, words)
		}
		reader.run(t, "COMMIT")
	}

	play(t, "emptied_slot", func(t *testing.T) {
		y.fillSlot(t, 2)
		y.user.run(t, begin)
		y.settle(t)
		y.second.run(t, begin)
		y.Exec(t, tidy)
		y.checkEmptied(t, true)
		distrusts(t, y.user, "was emptied")
		distrusts(t, y.second, "")
	})
	play(t, "later_ddl", func(t *testing.T) {
		for _, ddl := range []string{"TRUNCATE d", "ALTER TABLE d DISABLE TRIGGER USER"} {
			y.Drain(t)
			y.user.run(t, begin)
			y.Exec(t, ddl)
			distrusts(t, y.user, "has changed")
			// The plans that the session made under that snapshot must not vouch for a later one.
			if y.user.run(t, "SELECT trellis.distrust(v) FROM trellis.view AS v") == "" {
				t.Fatalf("%s goes unnoticed", ddl)
			}
		}
	})
}
