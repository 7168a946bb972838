package repair_test

import (
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const status = "SELECT concat_ws(' ', state, pending, lag > '0', build_reason) FROM trellis.status"

// warnings runs a statement and returns what the server warns of.
func (w *world) warnings(t *testing.T, sql string) (messages []string) {
	t.Helper()
	config := w.Pool.Config().ConnConfig
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) { messages = append(messages, notice.Message) }
	conn, err := pgx.ConnectConfig(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	exec(t, conn, sql)
	return messages
}

func (w *world) wantDrainToWarn(t *testing.T, messages ...string) {
	t.Helper()
	if got := w.warnings(t, "CALL trellis.drain()"); !slices.Equal(got, messages) {
		t.Fatalf("the drain warns %q, want %q", got, messages)
	}
}

func TestStatusFollowsAViewThroughItsStates(t *testing.T) {
	t.Parallel()
	w := &world{Fixture: viewtest.New(t, tables+rows, oneJoin), side: "a"}
	want(t, w, status, "building 0 f")
	w.wantDrainToWarn(t)
	want(t, w, status, "current 0 f")

	w.write(t, `UPDATE a SET x = '31' WHERE id = 1; TRUNCATE b; SELECT trellis.recompute('v', 'a', '{"id": 2}')`)
	want(t, w, status, "behind 4 t")
	w.Exec(t, "CALL trellis.pause('v')")
	w.wantDrainToWarn(t, "public.v is paused, and was not drained")
	want(t, w, status, "paused 4 t")
	want(t, w, "SELECT n::text FROM v WHERE g = 'p'", "4")
	want(t, w, "SELECT name FROM trellis.due()")

	// A rebuild brings a paused view up to date once.
	w.Exec(t, "CALL trellis.rebuild('v')")
	w.check(t)
	want(t, w, status, "paused 0 f")
	w.write(t, "UPDATE a SET d = 0, bad = true WHERE id = 1")
	w.Exec(t, "CALL trellis.resume('v')")
	w.wantDrainToWarn(t, "public.v has 1 held keys or quarantined values")
	want(t, w, status, "degraded 0 f")

	w.write(t, "UPDATE a SET d = 1, bad = false WHERE id = 1; REVOKE INSERT ON trellis_v.a_cells FROM CURRENT_USER")
	w.wantDrainToWarn(t, "public.v is stopped: permission denied for table a_cells")
	want(t, w, status, "stopped 2 t")
	w.write(t, "GRANT INSERT ON trellis_v.a_cells TO CURRENT_USER")
	w.Exec(t, "CALL trellis.resume('v')")
	w.wantDrainToWarn(t)
	want(t, w, status, "current 0 f")
	w.check(t)
}

func TestStatusSeesWhatIsNotInTheLog(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, `
		CREATE VIEW v AS SELECT g, count(*) FROM a WHERE to_timestamp(k) < now() GROUP BY 1;
		CREATE VIEW above AS SELECT count(*) FROM v;`)
	w.Exec(t, "UPDATE trellis.progress SET clock = clock - interval '1 hour'")
	want(t, w, "SELECT concat_ws(' ', state, lag > '50 minutes') FROM trellis.status", "behind t", "behind t")
	w.Drain(t)
	w.write(t, "ALTER TABLE a DISABLE TRIGGER USER; DELETE FROM a WHERE id = 1")
	want(t, w, "SELECT state FROM trellis.status", "behind", "behind")
	w.Drain(t)
	w.Check(t)
	w.Exec(t, "CALL trellis.pause('v')")
	want(t, w, "SELECT state FROM trellis.status", "behind", "paused")

	w.Exec(t, "SELECT trellis.detach('v')")
	want(t, w, "SELECT state FROM trellis.status", "behind", "detached")
	for _, command := range []string{"pause", "resume", "rebuild", "release", "repair"} {
		wantError(t, w, "CALL trellis."+command+"('v')", "v is detached")
	}
}

func TestReleaseDoesNotWaitForABuildThatCannotStart(t *testing.T) {
	t.Parallel()
	w := &world{Fixture: viewtest.New(t, tables+rows, oneJoin+"CREATE VIEW above AS SELECT count(*) FROM v")}
	w.Exec(t, "CALL trellis.pause('v')")
	wantError(t, w, "CALL trellis.release('above')", "a view that it reads is unbuilt and paused")
}

func TestALogPastItsBoundIsDroppedForARebuild(t *testing.T) {
	t.Parallel()
	const (
		views  = "CREATE VIEW idle AS SELECT count(x) FROM a; CREATE VIEW keeping_up AS SELECT count(*) FROM a;"
		churn  = "INSERT INTO a SELECT i, 1, 'p', repeat(md5(i::text), 20) FROM generate_series(10, 2000) AS i; DELETE FROM a WHERE id >= 20"
		states = "SELECT concat_ws(' ', state, build_reason) FROM trellis.status"
		reason = " its log outgrew max_log_bytes (4096 kB)"
	)
	for state, halt := range map[string]string{
		"paused":   "UPDATE trellis.view SET paused = true WHERE target = 'idle'::regclass",
		"stopped":  "UPDATE trellis.view SET error = 'a fault' WHERE target = 'idle'::regclass",
		"building": "SELECT 'nobody drains it'",
	} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, tables, views)
			w.Exec(t, "UPDATE trellis.view SET max_log_bytes = 4 * 1024 * 1024;"+halt)
			round := func() {
				w.write(t, churn)
				w.Exec(t, "SELECT trellis.step(id) FROM trellis.view WHERE target = 'keeping_up'::regclass")
				w.write(t, "DELETE FROM a WHERE id >= 10")
				for range 5 {
					w.Exec(t, "SELECT trellis.tidy()")
				}
			}
			round()
			want(t, w, "SELECT concat(build_reason, log_bytes > 2000000) FROM trellis.status", "t", "t")
			for range 3 {
				round()
			}
			want(t, w, states, state+reason, "behind")
			w.Exec(t, "CALL trellis.drain('keeping_up')")
			want(t, w, "SELECT DISTINCT (log_bytes < 1000000)::text FROM trellis.status", "true")
			want(t, w, "SELECT count::text FROM idle", "5")

			w.Exec(t, "CALL trellis.resume('idle')")
			w.Step(t, "DELETE FROM a WHERE id = 1")
			want(t, w, states, "current", "current")
		})
	}
}

func TestWritersGiveUpALogThatNothingDrains(t *testing.T) {
	t.Parallel()
	const (
		churn = "INSERT INTO a SELECT i, 1, 'p', repeat(md5(i::text), 7) FROM generate_series(10, 12000) AS i; DELETE FROM a WHERE id >= 20"
		bytes = "SELECT log_bytes FROM trellis.status"
	)
	w := newWorld(t, tables, "CREATE VIEW idle AS SELECT count(x) FROM a;")
	w.Exec(t, "UPDATE trellis.view SET max_log_bytes = 1024 * 1024")
	for range 2 {
		w.write(t, churn+"; DELETE FROM a WHERE id >= 10")
	}
	full := pgtest.Value[int64](t, w.Pool, bytes)
	w.write(t, churn)
	w.Exec(t, "SELECT trellis.tidy()")
	if now := pgtest.Value[int64](t, w.Pool, bytes); now != full {
		t.Errorf("the log went from %d to %d bytes", full, now)
	}
	want(t, w, "SELECT (state = 'current')::text FROM trellis.status", "false")

	// An audit that is rolled back must not make the log look whole.
	w.Exec(t, "BEGIN; SELECT trellis.step(id) FROM trellis.view; ROLLBACK")
	w.Exec(t, "SELECT trellis.step(id) FROM trellis.view")
	want(t, w, "SELECT build_reason FROM trellis.status", "nothing drained the log of public.a, so writers gave it up")
	w.Drain(t)
	w.Check(t)
	w.Step(t, "DELETE FROM a WHERE id = 1")
	want(t, w, "SELECT concat_ws(' ', state, log_bytes < 1000000) FROM trellis.status", "current t")
}

func TestOneStatementGivesUpALogOfRowsThatAreNotPacked(t *testing.T) {
	t.Parallel()
	for kind, value := range map[string]string{"text": "repeat(md5(i::text), 50)", "text[]": "array_fill(md5(i::text), '{45}')"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			f := viewtest.New(t, "CREATE TABLE t (x "+kind+");", "CREATE VIEW idle AS SELECT count(x) FROM t;")
			f.Drain(t)
			f.Exec(t, "UPDATE trellis.view SET max_log_bytes = 1024 * 1024")
			f.Exec(t, "INSERT INTO t SELECT "+value+" FROM generate_series(1, 5000) AS i")
			if !pgtest.Value[bool](t, f.Pool, "SELECT trellis.is_abandoned('t')") {
				t.Error("writers still log")
			}
			f.Step(t, "INSERT INTO t VALUES (NULL)")
		})
	}
}
