package capture_test

import (
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// verdictSQL makes a function that does what a live read does. It says why it distrusts the capture,
// or else whether the stored total and the pending images, as either reader gives them, add up to the table's.
const verdictSQL = `
	UPDATE trellis.view SET live = true;
	CREATE FUNCTION verdict() RETURNS text LANGUAGE plpgsql STABLE AS $$
	DECLARE
		v constant trellis.view := (SELECT v FROM trellis.view AS v);
		batch trellis.batch := trellis.new_batch(v, 'changes', '{t}');
		missing constant bigint := coalesce((SELECT sum(x) FROM t), 0) - coalesce((SELECT total FROM v), 0);
	BEGIN
		batch.since := (SELECT drained FROM trellis.progress);
		batch.until := pg_current_snapshot();
		batch.finished := trellis.finished_or_own(batch.since);
		RETURN coalesce(trellis.distrust(v), CASE
			WHEN missing = (SELECT coalesce(sum(_n * x), 0) FROM trellis_v.t_pending)
			 AND missing = (SELECT coalesce(sum(_n * x), 0) FROM trellis_v.t_changes(batch)) THEN 'exact' ELSE 'wrong' END);
	END $$;
	CREATE TABLE verdicts (verdict text);
	CREATE FUNCTION judge() RETURNS int LANGUAGE sql AS 'INSERT INTO verdicts SELECT verdict() RETURNING 1';
	CREATE FUNCTION judging() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM judge(); RETURN NULL; END'`

func live(t *testing.T, f *viewtest.Fixture) *viewtest.Fixture {
	t.Helper()
	f.Exec(t, verdictSQL)
	f.Drain(t)
	return f
}

func wantVerdict(t *testing.T, on pgtest.Querier, words, when string) {
	t.Helper()
	if got := pgtest.Value[string](t, on, "SELECT verdict()"); !strings.Contains(got, words) {
		t.Fatalf("the verdict is %q, want %q, after %s", got, words, when)
	}
}

func TestOwnWritesArePending(t *testing.T) {
	t.Parallel()
	eachShape(t, func(t *testing.T, schema string) {
		f := live(t, viewtest.New(t, schema+`
			CREATE UNIQUE INDEX ON t (id); CREATE TABLE owners (x int PRIMARY KEY); INSERT INTO owners SELECT generate_series(1, 50);
			ALTER TABLE t ADD FOREIGN KEY (x) REFERENCES owners ON DELETE CASCADE ON UPDATE CASCADE;`, total))
		writer := f.ConnectSuper(t)
		for _, write := range []string{
			"BEGIN; INSERT INTO t SELECT i, i FROM generate_series(1, 40) AS i",
			"SAVEPOINT s; UPDATE t SET x = x + 1 WHERE id < 5", "ROLLBACK TO s",
			"INSERT INTO t VALUES (1, 9), (150, 9) ON CONFLICT (id) DO UPDATE SET x = 10",
			"MERGE INTO t USING owners AS o ON o.x = t.id WHEN MATCHED AND t.id < 3 THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (o.x, 1)",
			"WITH a AS (DELETE FROM t WHERE id = 5), b AS (DELETE FROM t WHERE id = 6) UPDATE t SET x = 2 WHERE id = 7",
			"DELETE FROM owners WHERE x > 30; UPDATE owners SET x = x + 100 WHERE x > 20",
			"DELETE FROM t WHERE false",
			"DO $$ BEGIN INSERT INTO t VALUES (160, 1), (7, 1); EXCEPTION WHEN unique_violation THEN END $$",
			"SET LOCAL session_replication_role = replica; INSERT INTO t VALUES (170, 1), (171, 1); COMMIT",
		} {
			run(t, writer, write)
			wantVerdict(t, writer, "exact", write)
			// A page that sees the writer as running, or does not see it at all.
			f.Drain(t)
			f.Exec(t, "INSERT INTO verdicts VALUES ('later')")
			wantVerdict(t, writer, "exact", write+" and a later transaction")
		}
	})
}

func TestStatementInFlight(t *testing.T) {
	t.Parallel()
	eachShape(t, func(t *testing.T, schema string) {
		f := live(t, viewtest.New(t, schema+"INSERT INTO t VALUES (1, 1), (101, 1);", total))
		for _, c := range []struct{ trigger, write string }{
			{"", "INSERT INTO t SELECT i, judge() FROM generate_series(1, 3) AS i"},
			{"", "WITH gone AS (DELETE FROM t WHERE id = 2 RETURNING 1) SELECT judge() FROM gone"},
			{"", "UPDATE t SET id = 199 - id, x = x + judge(); SELECT judge()"},
			{"UPDATE ON t FOR EACH ROW", "UPDATE t SET x = x + 1"},
			{"", "SET session_replication_role = replica; INSERT INTO t SELECT i, judge() FROM generate_series(1, 3) AS i"},
			{"TRUNCATE ON t", "TRUNCATE t"},
		} {
			// Triggers fire in the order of their names, so this one comes before capture.
			if c.trigger != "" {
				f.Step(t, "CREATE OR REPLACE TRIGGER early AFTER "+c.trigger+" EXECUTE FUNCTION judging()")
			}
			f.ExecSuper(t, c.write)
			verdicts := strings.Join(pgtest.Values[string](t, f.Pool, "DELETE FROM verdicts RETURNING verdict"), "; ")
			if strings.Contains(verdicts, "wrong") || !strings.Contains(verdicts, "still writing") {
				t.Errorf("during %s the verdicts are: %s", c.write, verdicts)
			}
		}
	})
}

func TestOnlyALiveViewHasWritesCounted(t *testing.T) {
	t.Parallel()
	eachShape(t, func(t *testing.T, schema string) {
		writer := built(t, schema, total).Connect(t)
		run(t, writer, "INSERT INTO t VALUES (1, 1); TRUNCATE t")
		if !pgtest.Value[bool](t, writer, "SELECT current_setting(trellis.unlogged_writes('t'), true) IS NULL") {
			t.Error("the writer counted")
		}
	})
}

// The reader keeps its session, and so whatever it has planned.
func TestDistrustUntilTheNextDrain(t *testing.T) {
	t.Parallel()
	const function = "CREATE OR REPLACE FUNCTION same(x int) RETURNS int LANGUAGE sql IMMUTABLE RETURN x"
	eachShape(t, func(t *testing.T, schema string) {
		f := live(t, viewtest.New(t, schema+function+";", "CREATE VIEW v AS SELECT sum(same(x)) AS total FROM t;"))
		plain, reader := schema == shapes["plain"], f.Connect(t)
		changes := []struct{ sql, words string }{
			{"TRUNCATE t", "truncated"},
			{"ALTER TABLE t DISABLE TRIGGER USER; INSERT INTO t VALUES (1, 1); ALTER TABLE t ENABLE TRIGGER USER", "has changed"},
			{"CREATE OR REPLACE FUNCTION trellis_log.t_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'", "has changed"},
			{"DROP FUNCTION trellis_log.t_row CASCADE", "has changed"},
			{"SELECT setval('trellis_log.t_slot', 3)", "has changed"},
			{function + " + 0", "that its query uses"},
			{"ALTER TABLE low DISABLE TRIGGER USER", "has changed"},
			{"ALTER TABLE t DETACH PARTITION high", "has changed"},
		}
		if plain {
			changes = changes[:len(changes)-2]
		}
		for _, c := range changes {
			wantVerdict(t, reader, "exact", "a drain")
			f.Exec(t, "INSERT INTO t VALUES (1, 1);"+c.sql)
			wantVerdict(t, reader, c.words, c.sql)
			f.Step(t, "INSERT INTO t VALUES (1, 1)")
		}
		if plain {
			f.Exec(t, "CREATE TABLE child () INHERITS (t)")
			wantVerdict(t, reader, "has changed", "a child came")
			return
		}
		run(t, reader, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT 1")
		f.Exec(t, "ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (100) TO (200)")
		wantVerdict(t, reader, "gained a partition", "a later ATTACH")
	})
}

// Aurora's readers, like any standby, cannot read an unlogged table.
func TestTrustOnAStandby(t *testing.T) {
	t.Parallel()
	primary := pgtest.Cluster(t)
	db := primary.Database(t)
	db.Exec(t, shapes["plain"])
	f := live(t, viewtest.Install(t, db, shapes["plain"], total))
	f.Exec(t, "INSERT INTO t VALUES (1, 1)")
	standby := f.On(t, primary.Standby(t)).Connect(t)
	wantVerdict(t, standby, "exact", "a write")
	if pending := pgtest.Value[int](t, standby, "SELECT count(*) FROM trellis_v.t_pending"); pending != 1 {
		t.Errorf("%d images are pending, want one", pending)
	}
}
