package repair_test

import (
	"fmt"
	"testing"
)

// In this view a row fails only together with its match.
const ratios = "CREATE VIEW v AS SELECT a.g, count(*) AS n, sum(100 / (a.d - b.d + 1)) FROM a JOIN b ON a.k = b.k GROUP BY 1;"

func TestRetriesBackOffToAnHour(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, oneJoin)
	w.write(t, "UPDATE a SET d = 0, bad = true WHERE id = 1")
	w.page(t)
	w.Exec(t, "CREATE TABLE first AS SELECT held_at FROM trellis.held")
	for i, seconds := range []int{10, 20, 40, 80, 160, 320, 640, 1280, 2560, 3600, 3600} {
		want(t, w, "SELECT format('%s %s', attempts, round(extract(epoch FROM h.retry_at - _tried_at), -1)) "+
			"FROM trellis.held AS h JOIN first USING (held_at), trellis_v.a_held", fmt.Sprint(i+1, " ", seconds))
		if i > 3 { // so long that even a slow machine cannot get there
			want(t, w, "SELECT due::text FROM trellis.due()", "false")
		}
		w.makeDue(t)
		want(t, w, "SELECT due::text FROM trellis.due()", "true")
		w.page(t)
	}
	w.check(t)
}

func TestADependentRowIsRetriedOnceItsMatchChanges(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, ratios)
	for name, retry := range map[string]func(*testing.T){
		"after its backoff": func(t *testing.T) { w.makeDue(t); w.page(t) },
		"by a drain":        func(t *testing.T) { w.Drain(t) },
		"by a release":      func(t *testing.T) { w.Exec(t, "CALL trellis.release('v')") },
	} {
		t.Run(name, func(t *testing.T) {
			w.play(t, scenario{run: func(t *testing.T, w *world) {
				w.write(t, "INSERT INTO a VALUES (6, 2, 'r', '1', 0, true), (7, 2, 'r', '1', 1, false)")
				w.page(t)
				retry(t)
				w.check(t)
				w.wantHeld(t, 1, "division by zero")
				w.write(t, "UPDATE b SET d = 5 WHERE k = 2")
				w.page(t)
				w.writeUncaptured(t, "UPDATE a SET bad = false")
				retry(t)
				w.check(t)
				w.wantHeld(t, 0, "")
			}})
		})
	}
}

func TestReleaseAndRecomputeTellDependentRowsApart(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, ratios)
	w.forbidBuilds(t)
	w.write(t, "INSERT INTO a VALUES (6, 2, 'r', '1', 0, true), (7, 1, 's', '1', 0, true)")
	w.page(t)
	w.writeUncaptured(t, "UPDATE a SET g = 't', d = 3, bad = false WHERE id = 6")
	w.Exec(t, "CALL trellis.release('v')")
	w.check(t)
	want(t, w, "SELECT key::text FROM trellis.held", `{"id": 7}`)

	prior := w.key(t, 3)
	w.writeUncaptured(t, "UPDATE a SET d = 0, bad = true WHERE id = 3")
	w.recompute(t, `{"id": 3}`, prior)
	w.page(t)
	w.check(t)
	w.wantHeld(t, 2, "division by zero")
}

func TestARemovalThatFailsIsHeldAndStillCounted(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, "CREATE VIEW v AS SELECT g, count(*) AS n FROM a GROUP BY 1 HAVING 10 / sum(d) >= 0")
	w.forbidBuilds(t)
	w.Step(t, "UPDATE a SET d = 0 WHERE id = 2")
	w.write(t, "DELETE FROM a WHERE id = 1")
	w.page(t)
	for range 2 {
		want(t, w, "SELECT format('%s %s', key, n) FROM trellis.held", `{"d": 1, "g": "p"} -1`)
		want(t, w, "SELECT n::text FROM v WHERE g = 'p'", "2")
		w.verify(t)
		w.Exec(t, `CALL trellis.release('v', 'a', '{"d": 1, "g": "p"}')`)
	}

	// Only the held image names the cell that the row has left.
	w.write(t, "UPDATE a SET d = 2 WHERE id = 2")
	w.page(t)
	want(t, w, `SELECT trellis.try_mending(id, false, 'a', '{"id": 1}')::text FROM trellis.view`, "true")
	w.check(t)
	w.wantHeld(t, 0, "")
}

func TestRowsThatFailOnlyHalfWayAreNotHeld(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, "CREATE VIEW v AS SELECT g, count(*) AS n FROM a GROUP BY 1 HAVING 10 / sum(d) >= 0")
	w.Step(t, "UPDATE a SET d = 0 WHERE id = 2")
	w.write(t, "UPDATE a SET d = 2 WHERE id = 1; INSERT INTO a VALUES (6, 1, 'alone', '1', 0, true)")
	w.page(t)
	w.check(t)
	want(t, w, "SELECT format('%s %s', key, attempts) FROM trellis.held", `{"id": 6} 1`)
}

func TestBadRowsThatATruncateOrTheClockUncoversAreHeld(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, `
		CREATE VIEW unmatched AS SELECT a.g, sum(10 / coalesce(b.d, a.d)) FROM a LEFT JOIN b ON a.k = b.k GROUP BY 1;
		CREATE VIEW timed AS SELECT g, sum(10 / d) FILTER (WHERE to_timestamp(k * 1e10) < now()) FROM a GROUP BY 1;`)
	w.Step(t, "INSERT INTO b VALUES (6, 0); UPDATE a SET k = 0 WHERE id = 4")
	// The clock is put back before the time of key 0, and the bad row arrives meanwhile.
	w.Exec(t, `UPDATE trellis.progress SET clock = '1960-01-01' WHERE clock IS NOT NULL;
		SELECT trellis.try_mending(id, true, NULL, NULL) FROM trellis.view`)
	w.write(t, "UPDATE a SET d = 0 WHERE id = 4")
	want(t, w, "SELECT trellis.step(id, as_of => '1960-01-01') FROM trellis.view", "applied", "applied")
	w.wantHeld(t, 0, "")
	w.write(t, "TRUNCATE b")
	w.Drain(t)
	want(t, w, "SELECT format('%s %s', view, key) FROM trellis.held ORDER BY 1", `timed {"id": 4}`, `unmatched {"id": 4}`)
	w.verify(t)
}

func TestAFloodStopsTheViewAndLosesNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, oneJoin)
	const (
		flood  = "INSERT INTO a SELECT i, 1, 'p', '1', (i % 2 = 0)::int, i % 2 <> 0 FROM generate_series(10, 69) AS i"
		status = "SELECT format('%s %s %s', state, held, error) FROM trellis.status"
	)
	stop := func(t *testing.T) {
		w.Exec(t, "UPDATE trellis.view SET max_held = 10")
		w.write(t, flood)
		w.Exec(t, "CREATE TABLE before AS TABLE v")
		w.Drain(t)
		want(t, w, status, "stopped 0 more than 10 rows cannot be applied, the latest in public.a with: division by zero; "+
			"mend them or raise trellis.view.max_held, then resume the view")
		want(t, w, "SELECT r::text FROM ((TABLE v EXCEPT TABLE before) UNION (TABLE before EXCEPT TABLE v)) AS r")
		w.Exec(t, "DROP TABLE before")
		wantError(t, w, "CALL trellis.release('v')", "v is stopped: more than 10 rows")
	}
	for _, workers := range []int{1, 3} {
		w.Exec(t, "UPDATE trellis.view SET workers = $1", workers)
		w.play(t, scenario{run: func(t *testing.T, w *world) {
			stop(t)
			w.verify(t)
			w.write(t, "UPDATE a SET d = 1, bad = false WHERE bad AND id > 12")
			w.Exec(t, "CALL trellis.resume('v')")
			w.Drain(t)
			w.check(t)
			w.wantHeld(t, 1, "division by zero")
		}})
		w.play(t, scenario{run: func(t *testing.T, w *world) {
			stop(t)
			w.allowBuilds(t)
			wantError(t, w, "CALL trellis.rebuild('v')", "v is stopped: more than 10 rows")
			w.Exec(t, "UPDATE trellis.view SET max_held = 30")
			w.Exec(t, "CALL trellis.resume('v')")
			w.Drain(t)
			w.check(t)
			w.wantHeld(t, 30, "division by zero")
		}})
	}
}

func TestResumeGetsPastAFloodThatALaterSegmentOvertook(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, oneJoin)
	w.Exec(t, "UPDATE trellis.view SET workers = 3, max_held = 1")
	w.write(t, "UPDATE a SET d = 0 WHERE id < 4")
	want(t, w, "SELECT trellis.seal(id)::text FROM trellis.view", "true")
	slow := w.Connect(t)
	exec(t, slow, "BEGIN; SELECT FROM trellis.segment FOR UPDATE")
	w.write(t, "INSERT INTO b VALUES (6, 3)")
	want(t, w, "SELECT trellis.step(id) FROM trellis.view", "advanced")
	want(t, w, "SELECT trellis.step(id) FROM trellis.view", "advanced")
	exec(t, slow, "ROLLBACK")
	w.Drain(t)
	want(t, w, "SELECT drained::text FROM trellis.segment ORDER BY id", "false", "true")
	want(t, w, "SELECT state FROM trellis.status", "stopped")
	w.verify(t)

	w.write(t, "UPDATE a SET d = 1")
	w.Exec(t, "CALL trellis.resume('v')")
	w.Drain(t)
	w.check(t)
	w.wantHeld(t, 0, "")
}
