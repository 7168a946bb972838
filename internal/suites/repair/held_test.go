package repair_test

import (
	"fmt"
	"testing"
)

// longKey is a text that does not compress, and is too long for an index.
const longKey = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 200) AS i)"

func TestHeldRows(t *testing.T) {
	everywhere(t,
		scenario{"in a page and in a build", func(t *testing.T, w *world) {
			for i, bad := range badValues {
				w.write(t, fmt.Sprintf("INSERT INTO {side} VALUES (%d, 1, 'p', '31', 1, false), (%d, 1, 'p', %s, %s, true)", 10+i, 20+i, bad.x, bad.d))
			}
			w.write(t, "UPDATE {side} SET d = 0, bad = true WHERE id = 3; INSERT INTO {other} VALUES (6, 2, 'r', '37')")
			w.page(t)
			for _, build := range []bool{false, true} {
				if build {
					w.allowBuilds(t)
					w.each(t, "CALL trellis.rebuild('{view}')")
				}
				w.check(t)
				w.wantHeld(t, 4, "")
				want(t, w, "SELECT DISTINCT split_part(error, ':', 1) FROM trellis.held ORDER BY 1",
					badValues[1].error, badValues[2].error, badValues[0].error)
			}
		}},
		scenario{"are retried when written", func(t *testing.T, w *world) {
			w.write(t, "UPDATE {side} SET d = 0, bad = true WHERE id IN (1, 3); INSERT INTO {side} VALUES (6, 2, 'r', '1', 0, true)")
			w.page(t)
			w.write(t, "UPDATE {side} SET k = 3, g = 's', x = '41' WHERE id = 1; UPDATE {other} SET x = '43'")
			w.page(t)
			w.compare(t)
			w.wantHeld(t, 3, "division by zero")
			w.write(t, "UPDATE {side} SET k = 2, d = 2, bad = false WHERE id = 1; DELETE FROM {side} WHERE id = 6")
			w.page(t)
			w.check(t)
			w.wantHeld(t, 1, "division by zero")
		}},
		scenario{"are released into every cell they owe", func(t *testing.T, w *world) {
			w.write(t, "UPDATE {side} SET d = 0, bad = true WHERE id IN (1, 3)")
			w.page(t)
			w.write(t, "UPDATE {side} SET k = 4, g = 'r' WHERE id = 3")
			w.page(t)
			w.each(t, "CALL trellis.release('{view}', '{side}', '"+w.key(t, 3)+"')")
			w.compare(t)
			w.wantHeld(t, 2, "division by zero")

			held := w.key(t, 3)
			w.writeUncaptured(t, "UPDATE {side} SET d = 2, bad = false WHERE id = 3")
			w.each(t, "CALL trellis.release('{view}', '{side}', '"+held+"'::jsonb - 'd')")
			w.check(t)
			w.wantHeld(t, 1, "division by zero")

			w.writeUncaptured(t, "DELETE FROM {side} WHERE id = 1")
			w.each(t, "CALL trellis.release('{view}')")
			w.compare(t)
			w.wantHeld(t, 0, "")
		}},
		scenario{"go with a truncate", func(t *testing.T, w *world) {
			w.write(t, "UPDATE {side} SET d = 0, bad = true WHERE id = 1")
			w.page(t)
			w.write(t, "TRUNCATE {other}; INSERT INTO {other} VALUES (1, 1, 'r')")
			w.page(t)
			w.wantHeld(t, 1, "division by zero")
			w.write(t, "TRUNCATE {side}; INSERT INTO {side} VALUES (1, 1, 'p', '2', 1, false), (2, 1, 'p', 'many', 1, true)")
			w.verify(t)
			w.page(t)
			w.check(t)
			w.wantHeld(t, 1, "invalid input")
		}},
	)
}

func TestAGroupKeyTooLongForItsIndexIsNotHeld(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, "CREATE VIEW v AS SELECT a.g AS ga, b.g AS gb, count(*) FROM a LEFT JOIN b ON a.k = b.k GROUP BY 1, 2;")
	w.forbidBuilds(t)
	for _, write := range []string{"INSERT INTO a VALUES (6, 1, " + longKey + ", '1', 1, false)", "UPDATE a SET k = 2 WHERE id = 6", "DELETE FROM a WHERE id = 6"} {
		w.write(t, write)
		w.page(t)
		w.check(t)
		w.wantHeld(t, 0, "")
	}
}

func TestABadRowThatTheQueryDropsLeavesTheViewExact(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, `
		CREATE VIEW filtered AS SELECT g, sum(`+valueA+`) FROM a WHERE g <> 'draft' GROUP BY 1;
		CREATE VIEW marked AS SELECT b.g, sum(a.x::int) FROM a JOIN b ON a.k = b.k WHERE b.g <> 'draft' GROUP BY 1;
		CREATE VIEW guarded AS SELECT a.g, count(*) FROM a JOIN b ON a.k = b.k WHERE a.x::int > b.d AND b.g <> 'draft' GROUP BY 1;
		CREATE VIEW unjoined AS SELECT b.g, sum(10 / a.d) FROM a JOIN b ON a.k = b.k GROUP BY 1;`)
	w.write(t, "INSERT INTO b VALUES (6, 8, 'draft'); INSERT INTO a VALUES (6, 8, 'draft', 'many', 1), (7, 9, 'draft', '1', 0)")
	w.Drain(t)
	for range 2 {
		w.Check(t)
		// Only a row that waits for a match is held, as it is aggregated before the join.
		want(t, w, "SELECT format('%s %s', view, key) FROM trellis.held", `unjoined {"id": 7}`)
		w.each(t, "CALL trellis.rebuild('{view}')")
	}
}

func TestAConditionIsNeverEvaluatedOnAHeldOrPendingRow(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, "CREATE VIEW v AS SELECT g, count(*) FROM a WHERE x::int > 2 GROUP BY 1")
	w.forbidBuilds(t)
	w.write(t, "INSERT INTO a VALUES (6, 1, 'p', 'many', 1, true)")
	w.verify(t)
	w.page(t)
	w.recompute(t, `{"id": 1}`, "")
	w.page(t)
	w.check(t)
	w.wantHeld(t, 1, "invalid input")
}

func TestTextThatIsASyntaxErrorIsHeld(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, "CREATE VIEW v AS SELECT g, sum(numnode(x::tsquery)) FROM a GROUP BY 1")
	w.write(t, "INSERT INTO a VALUES (6, 1, 'p', '& &', 1, true), (7, 1, 'p', 'x & y', 1, false)")
	w.page(t)
	w.check(t)
	w.wantHeld(t, 1, "syntax error")
}

func TestDuplicatesOfABadRowAreHeldTogether(t *testing.T) {
	t.Parallel()
	w := newWorld(t, keylessTables, oneJoin)
	w.write(t, "INSERT INTO a SELECT i, 1, 'p', '1', 0, true FROM generate_series(6, 8) AS i")
	w.page(t)
	want(t, w, "SELECT format('%s %s', n, key) FROM trellis.held", `3 {"d": 0, "g": "p", "k": 1, "x": "1"}`)
	w.write(t, "DELETE FROM a WHERE id = 6; UPDATE a SET d = 1, bad = false WHERE id = 7")
	w.page(t)
	w.check(t)
	want(t, w, "SELECT n::text FROM trellis.held", "1")
}

// A large batch is probed in slices, and a bad row and its mending may lie in different ones.
func TestAFewBadRowsAreFoundAmongMany(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, oneJoin+"CREATE VIEW ratio AS SELECT a.g, sum(b.d / a.d) FROM a JOIN b ON a.k = b.k WHERE a.x <> b.x GROUP BY 1")
	w.write(t, `
		INSERT INTO a SELECT i, 1 + i % 2, i % 7, i % 10, (i % 2500 <> 0)::int, i % 2500 = 0 FROM generate_series(10, 15000) AS i;
		UPDATE a SET d = 1, bad = false WHERE id = 2500;
		DELETE FROM a WHERE id BETWEEN 4990 AND 5010`)
	w.page(t)
	for range 2 {
		w.check(t)
		want(t, w, "SELECT DISTINCT (key ->> 'id')::int::text FROM trellis.held ORDER BY 1", "10000", "12500", "15000", "7500")
		w.wantHeld(t, 4, "division by zero")
		w.each(t, "CALL trellis.rebuild('{view}')")
	}
}

func TestAHeldRowStaysOutOfTheViewAbove(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, oneJoin+"CREATE VIEW above AS SELECT n, sum(of_a / (n - 7)) FROM v GROUP BY 1")
	w.forbidBuilds(t)
	const states = "SELECT format('%s %s %s', view, state, held) FROM trellis.status"
	w.write(t, "INSERT INTO a VALUES (6, 1, 'p', '1', 0, true), (7, 2, 'q', '1', 1, false)")
	want(t, w, states, "above behind 0", "v behind 0")
	w.Drain(t)
	w.check(t)
	want(t, w, states, "above degraded 0", "v degraded 1")

	w.writeUncaptured(t, "UPDATE a SET d = 1, bad = false WHERE id = 6")
	w.Exec(t, "CALL trellis.release('v')")
	want(t, w, states, "above behind 0", "v current 0")
	w.Drain(t)
	w.check(t)

	// The view above holds a row of the one below like any other.
	w.write(t, "INSERT INTO a VALUES (8, 2, 'p')")
	w.Drain(t)
	w.verify(t)
	want(t, w, "SELECT format('%s %s %s', view, source, error) FROM trellis.held", "above v division by zero")
	w.Step(t, "DELETE FROM a WHERE id = 8")
	want(t, w, states, "above current 0", "v current 0")
}

func TestHeldRowsFollowPartitionsAndRenames(t *testing.T) {
	t.Parallel()
	const partitioned = `
		DROP TABLE a;
		CREATE TABLE a (id int PRIMARY KEY, k int, g text, x text DEFAULT '1', d int DEFAULT 1, bad boolean DEFAULT false) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF a FOR VALUES FROM (0) TO (3);
		CREATE TABLE middle PARTITION OF a FOR VALUES FROM (3) TO (5);
		CREATE TABLE high PARTITION OF a DEFAULT;`
	const keys = "SELECT key::text FROM trellis.held ORDER BY 1"
	w := newWorld(t, tables+partitioned, oneJoin)
	w.forbidBuilds(t)
	w.write(t, "UPDATE a SET d = 0, bad = true WHERE id IN (1, 2, 3, 5)")
	w.page(t)
	w.write(t, "UPDATE a SET id = 6 WHERE id = 1; TRUNCATE low; ALTER TABLE a DETACH PARTITION middle")
	w.Drain(t)
	w.check(t)
	want(t, w, keys, `{"id": 5}`, `{"id": 6}`)

	w.write(t, "ALTER TABLE a RENAME id TO number")
	want(t, w, keys, `{"number": 5}`, `{"number": 6}`)
	w.writeUncaptured(t, "UPDATE a SET d = 1, bad = false WHERE number = 6")
	w.Exec(t, `CALL trellis.release('v', 'a', '{"number": 6}')`)
	w.check(t)
	want(t, w, keys, `{"number": 5}`)
}
