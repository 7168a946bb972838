package repair_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

const differing = "SELECT DISTINCT relation FROM trellis.verify($1::regclass)"

// corruptions damage one row of the table %[1]s, which has a number in the column %[2]s.
var corruptions = []string{
	"UPDATE %[1]s SET %[2]s = coalesce(%[2]s, 0) + 1 WHERE ctid = (SELECT min(ctid) FROM %[1]s)",
	"DELETE FROM %[1]s WHERE ctid = (SELECT max(ctid) FROM %[1]s)",
}

// versions lists the row versions of a view's hidden tables and its target.
func (w *world) versions(t *testing.T, tables []string) (versions []string) {
	t.Helper()
	for _, table := range tables {
		versions = append(versions, pgtest.Values[string](t, w.Pool, "SELECT concat(tableoid, ctid, xmin) FROM "+table)...)
	}
	return versions
}

func TestVerifyFindsAndRepairRewritesTheOneRowThatIsWrong(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, oneJoin+stacks+`
		CREATE VIEW keyless AS SELECT a.d, b.g FROM a JOIN b ON a.k = b.k;
		CREATE VIEW total AS SELECT count(DISTINCT g) AS kinds, sum(d) FROM a;
		CREATE VIEW above AS SELECT n, count(*) FROM v GROUP BY 1;`)
	w.forbidBuilds(t)
	for _, view := range w.Views {
		all := pgtest.Values[string](t, w.Pool, `
			SELECT format('%I.%I', home, cells) FROM trellis.view JOIN trellis.side ON view = id WHERE target = $1::regclass
			UNION ALL SELECT $1::regclass::text`, view.Name)
		for _, table := range all {
			number := pgtest.Value[string](t, w.Pool, `
				SELECT attname::text FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND atttypid IN (20, 23, 1700)
				ORDER BY attnotnull DESC, attnum DESC LIMIT 1`, table)
			for _, corruption := range corruptions {
				damage := fmt.Sprintf(corruption, table, number)
				w.damage(t, damage)
				if !pgtest.Value[bool](t, w.Pool, "SELECT $2 IN ("+differing+")", view.Name, table) {
					t.Fatalf("verify does not find %s", damage)
				}
				before := w.versions(t, all)
				w.Exec(t, "CALL trellis.repair('"+view.Name+"')")
				if written := pgtest.Value[int](t, w.Pool, "SELECT count(*) FROM (SELECT unnest($1::text[]) EXCEPT SELECT unnest($2::text[])) AS new",
					w.versions(t, all), before); written != 1 {
					t.Fatalf("the repair after %s wrote %d rows, want 1", damage, written)
				}
			}
		}
	}
	w.Drain(t)
	w.check(t)
	w.Step(t, "UPDATE a SET k = 2, x = '31'; DELETE FROM b WHERE id = 1")
}

func TestVerifyNamesTheCellsAndGroupsThatDiffer(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, "CREATE VIEW v AS SELECT a.g, count(*) AS n FROM a JOIN b ON a.k = b.k GROUP BY 1")
	const report = "SELECT concat_ws(' ', relation, key, expected, actual) FROM trellis.verify('v') ORDER BY 1"
	for _, c := range []struct {
		damage string
		report []string
	}{
		{"INSERT INTO a VALUES (6, 2, 'q'); DELETE FROM trellis_log.a_log WHERE _xid = pg_current_xact_id()", []string{
			`trellis_v.a_cells {"g": "q", "k": 2} {"_n": 2} {"_n": 1}`,
			`v {"g": "q"} [{"g": "q", "n": 2}] [{"g": "q", "n": 1}]`,
		}},
		{"UPDATE v SET g = 'z' WHERE g = 'p'", []string{`v {"g": "p"} [{"g": "p", "n": 4}]`, `v {"g": "z"} [{"g": "z", "n": 4}]`}},
		// The index holds only a digest of this key.
		{"UPDATE trellis_v.a_cells SET g = 'z' WHERE k = 3", []string{
			`trellis_v.a_cells {"g": "q", "k": 3} {"_n": 1}`, `trellis_v.a_cells {"g": "z", "k": 3} {"_n": 1}`,
		}},
		{"INSERT INTO trellis_v.join_b_matches VALUES (9, 2)", []string{`trellis_v.join_b_matches {"k": 9} {"_matches": 2}`}},
	} {
		w.damage(t, c.damage)
		want(t, w, report, c.report...)
		w.Exec(t, "CALL trellis.repair('v')")
		w.Check(t)
	}
}

func TestRepairHoldsBadRowsThatWereNeverLogged(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, oneJoin+"CREATE VIEW ratio AS SELECT a.g, sum(b.d / a.d) FROM a JOIN b ON a.k = b.k GROUP BY 1")
	w.Step(t, "INSERT INTO a SELECT i FROM generate_series(10, 400) AS i") // a build blames the larger table
	w.writeUncaptured(t, "UPDATE a SET d = 0, bad = true WHERE id = 3; UPDATE a SET x = '31' WHERE id = 1")
	want(t, w, "SELECT concat(relation, expected) FROM trellis.verify('v')", `trellis_v.a_cells{"error": "division by zero"}`)
	w.each(t, "CALL trellis.repair('{view}')")
	w.check(t)
	w.wantHeld(t, 1, "division by zero")

	w.forbidBuilds(t)
	w.writeUncaptured(t, "UPDATE a SET d = 1, bad = false")
	w.Exec(t, "CALL trellis.repair('v')")
	want(t, w, "SELECT view::text FROM trellis.held", "ratio")
	w.allowBuilds(t)
	w.Exec(t, "CALL trellis.repair('ratio')")
	w.check(t)
	w.wantHeld(t, 0, "")
}

func TestAChangeThatMeetsDamageInTheTargetBecomesABuild(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, "CREATE VIEW v AS SELECT g, d FROM a")
	w.damage(t, "DELETE FROM v WHERE g IS NULL; DELETE FROM a WHERE id = 5")
	w.Drain(t)
	want(t, w, "SELECT cost_reason FROM trellis.status", "a row is missing from its table")
	w.check(t)
	w.wantHeld(t, 0, "")
}

func TestVerifyAllowsForWhatIsPending(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, oneJoin+stacks)
	for _, writes := range []string{
		"UPDATE a SET k = 2, x = '31' WHERE id = 1; DELETE FROM b WHERE id = 3; INSERT INTO c VALUES ('p', 'west')",
		"INSERT INTO a VALUES (6, 1, 'p', 'many', 1, true); UPDATE b SET d = 0, bad = true WHERE id = 1",
		"TRUNCATE b; INSERT INTO b VALUES (1, 2, 'r'); UPDATE a SET k = 3 WHERE id = 6",
	} {
		w.write(t, writes)
		w.verify(t)
		w.page(t)
	}
	w.check(t)

	// Neither a pending change nor a pending truncate of the other table hides a fault.
	w.write(t, "UPDATE a SET x = '37' WHERE id = 1; TRUNCATE b")
	w.writeUncaptured(t, "DELETE FROM a WHERE id = 2")
	w.wantWrong(t)
}

func TestVerifyRaisesNoFalseAlarmBesideWritersAndWorkers(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, oneJoin+"CREATE VIEW extremes AS SELECT a.g, min(b.x) FROM a JOIN b ON a.k = b.k GROUP BY 1")
	w.Exec(t, "UPDATE trellis.view SET workers = 2")
	const step = "SELECT trellis.step(id) FROM trellis.view WHERE name = "
	var busy sync.WaitGroup
	for _, sql := range []string{
		"UPDATE a SET k = (k + 1) % 4, d = (d + 1) % 5 WHERE id = 1 + (random() * 3)::int",
		"UPDATE b SET k = (k + 1) % 4, x = (random() * 9)::int WHERE id = 1 + (random() * 3)::int",
		step + "'public.v'", step + "'public.v'", step + "'public.extremes'",
	} {
		busy.Go(func() {
			for range 60 {
				// The pause spreads the work over several verifications. Nothing waits on it.
				if _, err := w.Pool.Exec(t.Context(), sql+"; SELECT pg_sleep(0.01)"); err != nil {
					t.Error(pgtest.Describe(err))
					return
				}
			}
		})
	}
	done := make(chan struct{})
	go func() { busy.Wait(); close(done) }()
	defer busy.Wait()
	for running := true; running; {
		select {
		case <-done:
			running = false
		default:
		}
		w.verify(t)
	}
	w.Step(t, "UPDATE a SET d = 1")
}

func TestVerifyAndWritersDoNotWaitForEachOther(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, oneJoin)
	verifier, writer := w.Connect(t), w.Connect(t)
	exec(t, writer, "SET lock_timeout = '1ms'; BEGIN; UPDATE a SET x = '31'")
	exec(t, verifier, "SET lock_timeout = '1ms'; BEGIN READ ONLY; SELECT trellis.verify('v')")
	exec(t, writer, "INSERT INTO b VALUES (6, 3); DELETE FROM a WHERE id = 1; COMMIT")
	w.page(t)

	exec(t, writer, "BEGIN; UPDATE b SET x = '37'; COMMIT; BEGIN; SELECT trellis.step(id) FROM trellis.view")
	if found := pgtest.Value[int](t, verifier, "SELECT count(*) FROM trellis.verify('v')"); found != 0 {
		t.Errorf("beside an open page, verify finds %d differences", found)
	}
	exec(t, writer, "COMMIT")
	w.check(t)
}

func TestVerifyRefusesASnapshotThatCannotTell(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, oneJoin)
	wantError(t, w, "DELETE FROM a; SELECT trellis.verify('v')", "by a transaction that has written public.a")

	late := w.Connect(t)
	exec(t, late, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	w.write(t, "TRUNCATE b")
	if _, err := late.Exec(t.Context(), "SELECT trellis.verify('v')"); err == nil {
		t.Error("verify took a table that was truncated after its snapshot for an empty one")
	}
	exec(t, late, "ROLLBACK")

	w.Exec(t, "SELECT trellis.set_state(id, 'rebuild') FROM trellis.view")
	wantError(t, w, "SELECT trellis.verify('v')", "is not built")
	w.Exec(t, "SELECT trellis.detach('v')")
	wantError(t, w, "SELECT trellis.verify('v')", "is detached")
}

func TestVerifyReportsABadRowWithoutRaisingItsError(t *testing.T) {
	t.Parallel()
	const picky = `CREATE FUNCTION picky(d int) RETURNS int LANGUAGE plpgsql IMMUTABLE
		AS 'BEGIN IF d = 0 THEN RAISE ''no zero''; END IF; RETURN d; END';`
	const reported = "SELECT expected ->> 'error' FROM trellis.verify('v')"
	w := newWorld(t, tables+picky, "CREATE VIEW v AS SELECT g, sum(picky(d)) FROM a GROUP BY 1;")
	w.writeUncaptured(t, "UPDATE a SET d = 0 WHERE id = 1")
	want(t, w, reported, "no zero")

	// The same for a held row that is mended without a log of it.
	w.Exec(t, "CALL trellis.rebuild('v')")
	w.wantHeld(t, 1, "no zero")
	w.writeUncaptured(t, "UPDATE a SET d = 1 WHERE id = 1")
	want(t, w, reported, "no zero")
}
