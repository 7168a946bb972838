package interleave

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

// hold leaves a held row of a table on key 11, and mends it with capture off, so that only a release can apply it.
func (s *stage) hold(t *testing.T, table string) {
	t.Helper()
	s.exec(t, "INSERT INTO "+table+" VALUES (20, 11, 'p', 0)")
	s.drain(t)
	if n := s.count(t, "trellis.held"); n != 1 {
		t.Fatalf("%d rows are held, want 1", n)
	}
	s.exec(t, unlogged(table, "UPDATE "+table+" SET x = 5 WHERE id = 20"))
}

func (s *stage) testRelease(t *testing.T) {
	for _, side := range []struct{ table, other, otherWrite, ownWrite string }{
		{"a", "b", unmatch, fact},
		{"b", "a", fact, "INSERT INTO b VALUES (10, 11, 'p', 25)"},
	} {
		play(t, side.table+"_and_other_side", func(t *testing.T) { s.releaseBesidePage(t, side.table, side.otherWrite, "J") })
		// The write falls in the cell that is recomputed, which must leave it to its page.
		play(t, side.table+"_and_own_cell", func(t *testing.T) { s.releaseBesidePage(t, side.table, side.ownWrite, "J") })
		play(t, side.table+"_and_truncate", func(t *testing.T) { s.releaseBesideTruncate(t, side.table, side.other) })
	}
	play(t, "two_releases", func(t *testing.T) {
		s.reset(t)
		s.hold(t, "a")
		f := s.freeze(t, 0, release)
		other := s.beside(t, s.first, s.second, release, "fence")
		f.commit(t, "t")
		other.expect(t, "t")
		s.checkExact(t)
	})
}

func (s *stage) releaseBesidePage(t *testing.T, table, write, meet string) {
	s.atEachPoint(t, func(at point) *frozen {
		s.hold(t, table)
		s.seal(t, write)
		return s.overtake(t, s.freeze(t, at, release), "t", meet)
	})
}

func (s *stage) releaseBesideTruncate(t *testing.T, table, other string) {
	t.Log("the release has the lock row, and not yet the sources")
	s.reset(t)
	s.hold(t, table)
	s.user.run(t, "BEGIN; SELECT FROM trellis.fence FOR UPDATE")
	releasing := s.beside(t, s.user, s.first, release, "fence")
	s.seal(t, "TRUNCATE "+other)
	clearing := s.beside(t, s.first, s.second, page, lockRow)
	s.user.run(t, "ROLLBACK")
	releasing.expect(t, "f")
	clearing.expect(t, "advanced")
	s.exec(t, "CALL trellis.release('v')")
	s.checkExact(t)

	t.Log("the truncate's page is frozen")
	s.reset(t)
	s.hold(t, table)
	s.seal(t, "TRUNCATE "+other)
	f := s.freeze(t, 0, page)
	releasing = s.beside(t, s.first, s.second, release, lockRow)
	f.commit(t, "advanced")
	// The truncate has changed the view's row, which sends a release round again.
	if releasing.wait(t) == "f" {
		s.second.start(release).expect(t, "t")
	}
	s.checkExact(t)

	t.Log("the release is frozen")
	s.atEachPoint(t, func(at point) *frozen {
		s.hold(t, table)
		f := s.freeze(t, at, release)
		truncating := s.beside(t, s.first, s.user, "TRUNCATE "+other, other)
		f.commit(t, "t")
		truncating.wait(t)
		s.drain(t)
		return f
	})
}

// A recompute runs alone, after the pages before it, and meets writers at any point.
func TestRecompute(t *testing.T) {
	t.Parallel()
	s := newStage(t, pgtest.Database(t), kinds[0].view())
	for _, c := range []struct{ name, table, write, prior, later string }{
		{"moved_fact", "a", "UPDATE a SET k = 12 WHERE id = 1", `{"k": 11, "g": "p"}`, fact + "; UPDATE a SET x = 50 WHERE id = 1"},
		{"last_match", "b", unmatch, `{"k": 11, "g": "north"}`, "INSERT INTO b VALUES (10, 11, 'north', 25)"},
	} {
		play(t, c.name, func(t *testing.T) {
			s.atEachPoint(t, func(at point) *frozen {
				s.exec(t, unlogged(c.table, c.write)+"; SELECT trellis.recompute('v', '"+c.table+`', '{"id": 1}', '`+c.prior+"')")
				f := s.freeze(t, at, page)
				s.beside(t, s.first, s.user, c.later, nothing)
				other := s.beside(t, s.first, s.second, page, lockRow)
				f.commit(t, "applied")
				other.wait(t)
				s.drain(t)
				return f
			})
		})
	}
}
