package interleave

import (
	"testing"
)

// A truncation is a transaction that truncates, and a write that may come before or after it.
type truncation struct{ name, truncate, write string }

func (kind) truncates() []truncation {
	return []truncation{
		{"a_and_b", "TRUNCATE a", dimension},
		{"a_and_a", "TRUNCATE a", fact},
		{"b_and_a", "TRUNCATE b", fact},
		{"b_and_b", "TRUNCATE b", dimension},
		{"b_reloaded", "DELETE FROM b WHERE id = 2; TRUNCATE b; INSERT INTO b VALUES (1, 11, 'west', 2), (2, 21, 'west', 4)", fact},
		{"a_reloaded", "DELETE FROM a WHERE id = 2; TRUNCATE a; INSERT INTO a VALUES (1, 11, 'r', 2), (2, 21, 'r', 4)", dimension},
	}
}

func (s *stage) raceTruncates(t *testing.T, truncations []truncation) {
	for _, c := range truncations {
		play(t, c.name, func(t *testing.T) {
			t.Log("the truncate's page is frozen")
			s.atEachPoint(t, func(at point) *frozen {
				s.seal(t, c.truncate, c.write)
				f := s.freeze(t, at, page)
				// A wait for the uncommitted floor looks like one for the lock row, but a worker can skip only the lock row.
				s.beside(t, s.first, s.second, workerPage, nothing).expect(t, "busy")
				other := s.beside(t, s.first, s.second, page, lockRow)
				f.commit(t, "advanced")
				other.wait(t)
				s.applySealed(t)
				return f
			})
			t.Log("the page before the truncate is frozen")
			s.atEachPoint(t, func(at point) *frozen {
				s.seal(t, c.write, c.truncate)
				f := s.freeze(t, at, page)
				// It cannot be claimed yet, so it does not even ask for the lock row.
				s.beside(t, s.first, s.second, page, nothing).expect(t, "busy")
				f.commit(t, "advanced")
				s.second.start(page).expect(t, "advanced")
				return f
			})
		})
	}
}

// applySealed runs the pages of the segments that are left, and no housekeeping.
func (s *stage) applySealed(t *testing.T) {
	t.Helper()
	for range s.count(t, undrained) {
		s.second.start(page).expect(t, "advanced")
	}
}

func (s *stage) testCleared(t *testing.T, k kind) {
	const (
		facts      = "INSERT INTO a VALUES (1, 11, 'r', 2), (2, 21, 'r', 4), (3, NULL, 's', 5)"
		dimensions = "INSERT INTO b VALUES (1, 11, 'west', 2), (2, 12, 'west', 4)"
	)
	play(t, "what_is_left", func(t *testing.T) {
		s.reset(t)
		j := s.table(t, "J")
		keys := s.count(t, j)
		s.seal(t, "TRUNCATE b")
		s.applySealed(t)
		s.checkExact(t)
		if rows, zeros := s.count(t, j), s.count(t, j+" WHERE _matches = 0"); keys == 0 || rows != keys || zeros != keys {
			t.Errorf("J had %d rows, and has %d, of which %d count nothing", keys, rows, zeros)
		}
		if rows := s.count(t, "v"); (rows > 0) != k.left {
			t.Errorf("the target has %d rows", rows)
		}
		if k.byB && s.count(t, "v WHERE b_group IS NOT NULL") > 0 {
			t.Error("the target still has a group of b")
		}
		s.drain(t)
		if rows := s.count(t, j); rows > 0 {
			t.Errorf("housekeeping left %d rows in J", rows)
		}
	})
	play(t, "both_sides", func(t *testing.T) {
		for _, segments := range [][]string{
			{"TRUNCATE a", "TRUNCATE b", facts, dimensions},
			{"TRUNCATE b", "TRUNCATE a", dimensions, facts},
			{"TRUNCATE a; " + facts, "TRUNCATE b; " + dimensions},
			{"TRUNCATE b; " + dimensions, "TRUNCATE a; " + facts},
			{"TRUNCATE a, b; " + facts + "; " + dimensions},
			{"TRUNCATE b; " + dimensions + "; TRUNCATE a, b; " + facts},
		} {
			t.Log(segments)
			s.reset(t)
			s.seal(t, segments...)
			s.applySealed(t)
			s.checkExact(t)
		}
	})
}

// testFloor hides a segment from the barrier, which is the only way to apply it after a later truncate.
func (s *stage) testFloor(t *testing.T) {
	for _, table := range []string{"a", "b"} {
		s.reset(t)
		s.seal(t, fact+"; "+move)
		s.exec(t, "BEGIN; CREATE TEMP TABLE stale AS SELECT id FROM "+undrained+"; COMMIT")
		s.seal(t, "TRUNCATE "+table+"; INSERT INTO "+table+" VALUES (1, 11, 'r', 2)")
		s.exec(t, "UPDATE trellis.segment SET drained = true WHERE id IN (TABLE stale)")
		s.applySealed(t)
		s.exec(t, "UPDATE trellis.segment SET drained = false WHERE id IN (TABLE stale); DROP TABLE stale")
		if n := s.count(t, undrained); n != 1 {
			t.Fatalf("%d segments are left, want the stale one", n)
		}
		s.applySealed(t)
		s.checkExact(t)
	}
}

// testBarrier has a page of both sides behind a truncate, which itself waits for a slow page.
func (s *stage) testBarrier(t *testing.T) {
	for _, table := range []string{"a", "b"} {
		s.reset(t)
		s.seal(t, move, "TRUNCATE "+table, fact+"; "+dimension)
		slow := s.freeze(t, 0, page)
		s.beside(t, s.first, s.second, page, nothing).expect(t, "busy")
		slow.commit(t, "advanced")
		if n := s.count(t, undrained); n != 2 {
			t.Fatalf("%d segments are left, want the truncate and the one behind it", n)
		}
		s.applySealed(t)
		s.checkExact(t)
	}
}
