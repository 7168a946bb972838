package interleave

import (
	"fmt"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

const unbuild = "UPDATE trellis.view SET built = false WHERE target = 'v'::regclass"

func TestBuild(t *testing.T) {
	t.Parallel()
	s := newStage(t, pgtest.Database(t), kinds[0].view())
	for _, workers := range []int{1, 4} {
		s.setWorkers(t, workers)
		play(t, fmt.Sprint("writers_", workers), s.buildBesideWriters)
		play(t, fmt.Sprint("pending_", workers), s.buildOverPending)
	}
	// A bad row sends the build down another path, with another snapshot.
	play(t, "bad_row", func(t *testing.T) {
		s.atEachPoint(t, func(at point) *frozen {
			s.exec(t, "INSERT INTO a VALUES (20, 11, 'p', 0); "+unbuild)
			f := s.freeze(t, at, page)
			s.beside(t, s.first, s.user, fact+"; "+move+"; UPDATE a SET x = 5 WHERE id = 20", nothing)
			f.commit(t, "built")
			s.drain(t)
			return f
		})
	})
	play(t, "pages", func(t *testing.T) {
		s.atEachPoint(t, func(at point) *frozen {
			s.seal(t, fact, move)
			f := s.freeze(t, at, page)
			rebuilding := s.beside(t, s.first, s.second, "CALL trellis.rebuild('v')", lockRow)
			f.commit(t, "advanced")
			rebuilding.wait(t)
			s.exec(t, "DELETE FROM interleave.rebuild WHERE reason = 'asked for'")
			return f
		})
	})
}

// buildBesideWriters has one writer that spans the whole build, and one that commits in the middle of it.
func (s *stage) buildBesideWriters(t *testing.T) {
	s.atEachPoint(t, func(at point) *frozen {
		s.user.run(t, "BEGIN; "+fact)
		s.exec(t, unbuild)
		f := s.freeze(t, at, page)
		s.beside(t, s.first, s.second, move+"; DELETE FROM a WHERE id = 2", nothing)
		s.beside(t, s.first, s.user, dimension, nothing)
		s.beside(t, s.first, s.second, workerPage, nothing).expect(t, "busy")
		f.commit(t, "built")
		s.user.run(t, "COMMIT")
		s.drain(t)
		return f
	})
}

// buildOverPending has a build replace segments, a truncate and a floor.
func (s *stage) buildOverPending(t *testing.T) {
	s.reset(t)
	s.seal(t, "TRUNCATE a; "+fact)
	s.applySealed(t)
	s.seal(t, move, "TRUNCATE b; "+dimension)
	s.exec(t, unbuild)
	s.second.start(page).expect(t, "built")
	s.checkExact(t)
	s.second.start(page).expect(t, "idle")
}

// Whatever reads the sources must never hold one and wait for the other, or the user's TRUNCATE dies in a deadlock.
func TestReadersOfSourcesAndTruncate(t *testing.T) {
	t.Parallel()
	s := newStage(t, pgtest.Database(t), kinds[0].view())
	s.setWorkers(t, 1)
	mend := unlogged("a", "UPDATE a SET x = 50 WHERE id = 1")
	for _, reader := range []struct{ name, prepare, sql, gaveWay, succeeded string }{
		{"build", unbuild, page, "busy", "built"},
		{"recompute", mend + `; SELECT trellis.recompute('v', 'a', '{"id": 1}')`, page, "busy", "applied"},
		{"repair", mend, "SELECT trellis.try_mending(" + viewID + ", true, NULL, NULL)", "f", "t"},
	} {
		for _, tables := range [][2]string{{"b", "a"}, {"a", "b"}} {
			play(t, reader.name+"_"+tables[0]+"_"+tables[1], func(t *testing.T) {
				t.Log("the truncate has its first table")
				s.reset(t)
				s.exec(t, reader.prepare)
				s.user.run(t, "BEGIN; TRUNCATE "+tables[0])
				s.first.run(t, "BEGIN")
				s.beside(t, s.user, s.first, reader.sql, nothing).expect(t, reader.gaveWay)
				s.beside(t, s.first, s.user, "TRUNCATE "+tables[1]+"; "+fact+"; COMMIT", nothing)
				s.first.run(t, "COMMIT")
				s.drain(t)
				s.checkExact(t)

				t.Log("the reader has both")
				s.atEachPoint(t, func(at point) *frozen {
					s.exec(t, reader.prepare)
					f := s.freeze(t, at, reader.sql)
					truncating := s.beside(t, s.first, s.user, "TRUNCATE "+tables[0]+", "+tables[1]+"; "+fact, tables[0])
					f.commit(t, reader.succeeded)
					truncating.wait(t)
					s.drain(t)
					return f
				})
			})
		}
	}
}
