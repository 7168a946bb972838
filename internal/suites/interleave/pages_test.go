package interleave

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

// Writes against the seed rows, all on key 11.
const (
	fact      = "INSERT INTO a VALUES (10, 11, 'p', 20)"
	dimension = "INSERT INTO b VALUES (10, 11, 'east', 25)"
	move      = "UPDATE b SET g = 'south', x = 50 WHERE id = 1"
	unmatch   = "DELETE FROM b WHERE id = 1"
)

// A race is two segments whose pages run at once.
type race struct {
	name           string
	earlier, later string
	// meet is the table where one page queues, from the moment that the other has written it.
	meet string
}

// somewhere stands for a table that depends on how the compiler stacks a view.
const somewhere = "somewhere"

func (k kind) races() []race {
	races := []race{
		{"fact_and_move", fact, move, "J"},
		{"fact_and_last_match", fact, unmatch, "J"},
		{"first_match_and_fact", "INSERT INTO b VALUES (10, 21, 'east', 4)", "UPDATE a SET x = 25 WHERE id = 4", "J"},
		{"both_matches_go", "DELETE FROM b WHERE id = 2", "DELETE FROM b WHERE id = 3", "J"},
		{"first_sight", "INSERT INTO a VALUES (10, 31, 'p', 4)", "INSERT INTO b VALUES (10, 31, 'north', 4)", "J"},
		{"both_sides",
			"UPDATE a SET k = 12 WHERE id = 1; UPDATE b SET k = 21 WHERE id = 1",
			"UPDATE b SET k = 11 WHERE id = 3; UPDATE a SET k = 11, x = 50 WHERE id = 4", "J"},
		// Taken out of order, these pass through counts below zero.
		{"comes_and_goes",
			"INSERT INTO b VALUES (10, 21, 'east', 4); INSERT INTO a VALUES (10, 21, 'r', 2)",
			"DELETE FROM b WHERE id = 10; UPDATE a SET g = 's' WHERE id = 10", "J"},
		{"one_group_two_keys", fact, "INSERT INTO a VALUES (11, 12, 'p', 50)", "T"},
	}
	if k.byA && k.byB {
		races = append(races, race{"nothing_shared", fact, "INSERT INTO a VALUES (11, 12, 'r', 50)", nothing})
	}
	if k.left && k.byA && k.byB {
		races = append(races, race{"null_key", "INSERT INTO a VALUES (10, NULL, 'p', 4)", "DELETE FROM a WHERE id = 5", "a"})
	}
	return races
}

// race freezes the page of either segment at each point, and runs the other.
func (s *stage) race(t *testing.T, races []race) {
	for _, r := range races {
		play(t, r.name, func(t *testing.T) {
			t.Log("the earlier page is frozen")
			s.atEachPoint(t, func(at point) *frozen {
				s.seal(t, r.earlier, r.later)
				return s.overtake(t, s.freeze(t, at, page), "advanced", r.meet)
			})
			t.Log("the later page is frozen")
			s.atEachPoint(t, func(at point) (f *frozen) {
				s.seal(t, r.earlier, r.later)
				s.skippingOldest(t, func() { f = s.freeze(t, at, page) })
				return s.overtake(t, f, "advanced", r.meet)
			})
		})
	}
}

// overtake runs a page beside a frozen transaction, checks where it queues, and lets both commit.
func (s *stage) overtake(t *testing.T, f *frozen, answer, meet string) *frozen {
	t.Helper()
	other := s.second.start(page)
	queued := s.queue(t, other, s.first)
	want := nothing
	switch {
	case meet == somewhere && f.wrote(queued):
		want = queued
	case f.wrote(meet), f.last:
		want = meet
	}
	if queued != want {
		t.Fatalf("the other page queues on %s, want %s", queued, want)
	}
	if queued == nothing {
		s.checkInvariants(t)
	}
	f.commit(t, answer)
	other.expect(t, "advanced")
	return f
}

func TestPageThatRollsBack(t *testing.T) {
	t.Parallel()
	s := newStage(t, pgtest.Database(t), kinds[0].view())
	s.atEachPoint(t, func(at point) *frozen {
		s.seal(t, "INSERT INTO b VALUES (10, 31, 'north', 4); "+unmatch, "INSERT INTO a VALUES (10, 31, 'p', 4), (11, 11, 'p', 4)")
		f := s.freeze(t, at, page)
		other := s.second.start(page)
		s.queue(t, other, s.first)
		f.finish(t, "advanced", "ROLLBACK")
		other.expect(t, "advanced")
		s.checkInvariants(t)
		s.second.start(page).expect(t, "advanced")
		return f
	})
}

func TestOneWorker(t *testing.T) {
	t.Parallel()
	s := newStage(t, pgtest.Database(t), kinds[0].view())
	s.setWorkers(t, 1)
	play(t, "shortcut", func(t *testing.T) { s.takeTurns(t, fact+"; "+move, unmatch) })
	play(t, "truncate", func(t *testing.T) { s.takeTurns(t, "TRUNCATE b; "+dimension, fact) })
}

// takeTurns checks that a page of the view excludes every other, and that readers see nothing of it before it commits.
func (s *stage) takeTurns(t *testing.T, earlier, later string) {
	const rows = "SELECT string_agg(v::text, ' ' ORDER BY v::text) FROM v"
	s.atEachPoint(t, func(at point) *frozen {
		before := s.user.run(t, rows)
		s.exec(t, earlier)
		f := s.freeze(t, at, page)
		s.beside(t, s.first, s.user, later, nothing)
		s.beside(t, s.first, s.user, rows, nothing).expect(t, before)
		s.beside(t, s.first, s.second, workerPage, nothing).expect(t, "busy")
		other := s.beside(t, s.first, s.second, page, lockRow)
		f.commit(t, "applied")
		// A page that finds the view's row changed, as by a truncate, starts again.
		if other.wait(t) == "advanced" {
			other = s.second.start(page)
		}
		other.expect(t, "applied")
		return f
	})
}

func TestSealsQueue(t *testing.T) {
	t.Parallel()
	s := newStage(t, pgtest.Database(t), kinds[0].view())
	s.reset(t)
	s.exec(t, fact)
	sealing := s.freeze(t, beforeCommit, page)
	other := s.beside(t, s.first, s.second, page, "progress")
	s.exec(t, move)
	sealing.commit(t, "advanced")
	other.expect(t, "advanced")
	if n := s.count(t, undrained); n != 2 {
		t.Fatalf("there are %d segments, want one for each write", n)
	}
	s.drain(t)
	s.checkExact(t)
}

// PostgreSQL lets FOR SHARE pass a waiting FOR UPDATE, so overlapping pages could keep an operator out for ever.
func TestPagesLetOperatorsIn(t *testing.T) {
	t.Parallel()
	s := newStage(t, pgtest.Database(t), kinds[0].view())
	for _, command := range []string{"CALL trellis.resume('v')", "CALL trellis.rebuild('v')", "SELECT trellis.lock_for_install('{trellis_v}', '{}')"} {
		s.reset(t)
		s.seal(t, fact, "INSERT INTO a VALUES (11, 12, 'r', 50)")
		f := s.freeze(t, 0, page)
		operating := s.beside(t, s.first, s.user, command, lockRow)
		s.beside(t, s.first, s.second, workerPage, nothing).expect(t, "busy")
		f.commit(t, "advanced")
		operating.wait(t)
	}
}
