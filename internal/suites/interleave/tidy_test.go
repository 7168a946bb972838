package interleave

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

func (s *stage) activeSlot(t *testing.T) string {
	t.Helper()
	return pgtest.Value[string](t, s.control, "SELECT 'trellis_log.a_log_' || trellis.active_slot('a')")
}

// churn logs many changes of a that cancel out.
const churn = "INSERT INTO a SELECT i, 11, 'p', 1 FROM generate_series(1000, 6999) AS i; DELETE FROM a WHERE id >= 1000"

// rotate writes and tidies until writers have moved to another slot, and returns the one that they left.
func (s *stage) rotate(t *testing.T) string {
	t.Helper()
	left := s.activeSlot(t)
	for range 50 {
		s.exec(t, churn)
		if s.exec(t, tidy); s.activeSlot(t) != left {
			return left
		}
	}
	t.Fatal("writers were never moved to another slot")
	return ""
}

func (s *stage) checkRetired(t *testing.T, slot string, want bool) {
	t.Helper()
	if got := pgtest.Value[bool](t, s.control, "SELECT pg_relation_size($1::text::regclass) = 0", slot); got != want {
		t.Fatalf("is %s retired: %t, want %t", slot, got, want)
	}
}

func TestLogRetirement(t *testing.T) {
	t.Parallel()
	s := newStage(t, pgtest.Database(t), kinds[0].view())
	s.reset(t)

	play(t, "slow_writer", func(t *testing.T) {
		s.user.run(t, "BEGIN; "+fact)
		slot := s.rotate(t)
		s.beside(t, s.user, s.second, "CALL trellis.drain()", nothing)
		s.checkExact(t)
		s.checkRetired(t, slot, false)
		// Its row is now visible, and lies below the drained snapshot's xmax.
		s.user.run(t, "COMMIT")
		s.exec(t, tidy)
		s.checkRetired(t, slot, false)
		s.drain(t)
		s.checkExact(t)
		s.checkRetired(t, slot, true)
	})
	play(t, "slow_page", func(t *testing.T) {
		s.reset(t)
		s.seal(t, fact)
		slot := s.rotate(t)
		s.seal(t, move)
		s.skippingOldest(t, func() {
			s.second.start(page).expect(t, "advanced")
			s.beside(t, s.user, s.second, tidy, nothing)
			s.checkRetired(t, slot, false)
		})
		s.drain(t)
		s.checkExact(t)
		s.checkRetired(t, slot, true)
	})
	// The view is not built, so its drained snapshot protects nothing.
	play(t, "slow_build", func(t *testing.T) {
		s.reset(t)
		s.exec(t, unbuild)
		f := s.freeze(t, beforeCommit, page)
		s.exec(t, fact)
		slot := s.rotate(t)
		s.beside(t, s.first, s.second, tidy, nothing)
		s.checkRetired(t, slot, false)
		f.commit(t, "built")
		s.drain(t)
		s.checkExact(t)
		s.checkRetired(t, slot, true)
	})
	play(t, "slow_retirement", func(t *testing.T) {
		s.reset(t)
		slot := s.rotate(t)
		s.seal(t, move)
		s.applySealed(t)
		f := s.freeze(t, beforeCommit, tidy)
		s.beside(t, s.first, s.user, fact, nothing)
		f.commit(t, "t")
		s.checkRetired(t, slot, true)
		s.drain(t)
		s.checkExact(t)
	})
}

// After TRUNCATE b, housekeeping deletes the rows of J that count nothing, which are also locks.
func TestZeroCollection(t *testing.T) {
	t.Parallel()
	s := newStage(t, pgtest.Database(t), kinds[0].view())
	j := s.table(t, "J")
	litter := func(t *testing.T) {
		s.seal(t, "TRUNCATE b")
		s.applySealed(t)
	}

	play(t, "slow_page", func(t *testing.T) {
		s.atEachPoint(t, func(at point) *frozen {
			litter(t)
			rows := s.count(t, j)
			s.seal(t, dimension, fact)
			f := s.freeze(t, at, page)
			s.beside(t, s.first, s.second, tidy, nothing)
			if left := s.count(t, j); left != rows {
				t.Fatalf("J went from %d rows to %d under a running page", rows, left)
			}
			s.overtake(t, f, "advanced", "J")
			s.drain(t)
			if left := s.count(t, j); left != 1 {
				t.Fatalf("J has %d rows, want the one key that has a match", left)
			}
			return f
		})
	})
	play(t, "slow_collection", func(t *testing.T) {
		s.reset(t)
		litter(t)
		s.seal(t, dimension)
		f := s.freeze(t, 1, tidy)
		s.beside(t, s.first, s.user, fact, nothing)
		other := s.beside(t, s.first, s.second, page, lockRow)
		f.commit(t, "t")
		other.wait(t)
		s.drain(t)
		s.checkExact(t)
	})
	// A page deletes the cell that it empties, while another waits to add to it.
	play(t, "emptied_cell", func(t *testing.T) {
		s.race(t, []race{
			{"group", "DELETE FROM a WHERE id = 4", "INSERT INTO a VALUES (10, 31, 'q', 5)", "T"},
			{"key", "DELETE FROM b WHERE id = 4", "INSERT INTO b VALUES (10, 22, 'west', 5)", "J"},
		})
	})
}

func TestPreparedTransactions(t *testing.T) {
	t.Parallel()
	server := pgtest.Cluster(t)
	s := newStage(t, server.Database(t), kinds[0].view())
	crash := func() {
		must(t, server.Crash())
		must(t, server.Restart(t.Context()))
		s.connect(t)
	}
	for _, c := range []struct {
		workers int
		end     string
	}{{1, "COMMIT"}, {4, "COMMIT"}, {4, "ROLLBACK"}} {
		s.setWorkers(t, c.workers)
		s.reset(t)
		s.user.run(t, "BEGIN; "+fact+"; "+unmatch+"; PREPARE TRANSACTION 'slow'")
		slot := s.rotate(t)
		s.drain(t)
		crash()
		s.exec(t, "INSERT INTO a VALUES (11, 11, 'p', 50)")
		s.drain(t)
		s.checkExact(t)
		s.checkRetired(t, slot, false)
		s.exec(t, unbuild)
		s.drain(t)
		s.exec(t, c.end+" PREPARED 'slow'")
		s.drain(t)
		s.checkExact(t)
		s.checkRetired(t, slot, true)

		s.user.run(t, "BEGIN; TRUNCATE b; "+dimension+"; PREPARE TRANSACTION 'truncate'")
		s.exec(t, "DELETE FROM a WHERE id = 2")
		s.drain(t)
		s.exec(t, c.end+" PREPARED 'truncate'")
		s.drain(t)
		s.checkExact(t)
	}
}
