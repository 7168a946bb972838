package interleave

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

const (
	climate = "UPDATE c SET g = 'wet' WHERE id = 1"
	// regroup takes a fact of key 12 from one group of a to another.
	regroup = "UPDATE a SET g = 'q' WHERE id = 3"
)

// storeAll gives every side a table, without which pages do not run side by side.
const storeAll = "SET trellis.read_sources = off;\n"

var twoTableRaces = []race{
	{"fact_and_move", fact, move, "J"},
	{"fact_and_last_match", fact, unmatch, "J"},
	{"first_sight", "INSERT INTO a VALUES (10, 31, 'p', 4)", "INSERT INTO b VALUES (10, 31, 'north', 4)", "J"},
	{"comes_and_goes",
		"INSERT INTO b VALUES (10, 21, 'east', 4); INSERT INTO a VALUES (10, 21, 'r', 2)",
		"DELETE FROM b WHERE id = 10; UPDATE a SET g = 's' WHERE id = 10", "J"},
}

var threeTableRaces = []race{
	{"bottom_and_top", fact, climate, somewhere},
	{"middle_and_top", move, "DELETE FROM c WHERE id = 2", somewhere},
	{"bottom_and_middle", fact, move, somewhere},
	{"first_sight", "UPDATE b SET g = 'east' WHERE id = 1", "INSERT INTO c VALUES (10, 'east', 'dry', 4)", somewhere},
	{"every_side",
		fact + "; " + move + "; " + climate,
		"DELETE FROM a WHERE id = 10; UPDATE b SET g = 'west' WHERE id = 1; UPDATE c SET k = 'west' WHERE id = 1", somewhere},
}

var threeTableTruncates = []truncation{
	{"bottom", "TRUNCATE a; " + fact, climate},
	{"middle", "TRUNCATE b", fact},
	{"top", "TRUNCATE c", move},
}

var twoTableTruncates = []truncation{{"a", "TRUNCATE a; " + fact, move}, {"b", "TRUNCATE b", fact}}

func TestStacks(t *testing.T) {
	t.Parallel()
	for _, stack := range []struct {
		name, query string
		races       []race
		truncates   []truncation
	}{
		{"three_left", `
			SELECT a.g AS a_group, c.g AS c_group, count(*) AS n, sum(100 / a.x) AS a_sum, sum(c.x) AS c_sum
			FROM a LEFT JOIN b ON a.k = b.k LEFT JOIN c ON c.k = b.g GROUP BY 1, 2`,
			threeTableRaces, threeTableTruncates},
		{"three_inner", `
			SELECT c.g, count(*) AS n, sum(100 / a.x) AS a_sum, sum(a.x * c.x) AS product
			FROM a JOIN b ON a.k = b.k JOIN c ON c.k = b.g GROUP BY 1`,
			threeTableRaces, threeTableTruncates},
		{"aggregate_of_aggregate", `
			SELECT n, count(*) AS groups, sum(a_sum) AS a_sum
			FROM (SELECT b.g, count(*) AS n, sum(100 / a.x) AS a_sum FROM a LEFT JOIN b ON a.k = b.k GROUP BY 1) AS regions
			GROUP BY 1`,
			append([]race{{"one_inner_group", fact, "DELETE FROM a WHERE id = 3", "T"}}, twoTableRaces...), twoTableTruncates},
		{"full_join", `
			SELECT a.g AS a_group, b.g AS b_group, count(*) AS n, sum(100 / a.x) AS a_sum
			FROM a FULL JOIN b ON a.k = b.k GROUP BY 1, 2`,
			append([]race{{"both_owners_go", "DELETE FROM a WHERE id = 1", "DELETE FROM a WHERE id = 2", "J"}}, twoTableRaces...),
			twoTableTruncates},
		{"not_exists_with_inequality", `
			SELECT a.g, count(*) AS n, sum(100 / a.x) AS a_sum
			FROM a WHERE NOT EXISTS (SELECT FROM b WHERE b.k = a.k AND b.x >= a.x) GROUP BY 1`,
			twoTableRaces, twoTableTruncates},
	} {
		t.Run(stack.name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, pgtest.Database(t), storeAll+"CREATE VIEW v AS "+stack.query+";")
			play(t, "pages", func(t *testing.T) { s.race(t, stack.races) })
			play(t, "release", func(t *testing.T) { s.releaseBesidePage(t, "a", unmatch, somewhere) })
			s.sample()
			play(t, "truncates", func(t *testing.T) { s.raceTruncates(t, stack.truncates) })
			s.Check(t)
		})
	}
}

// These views cannot take changes out of order, so their pages take turns however many workers they have.
func TestStacksThatTakeTurns(t *testing.T) {
	t.Parallel()
	for name, query := range map[string]string{
		"extremes": "SELECT b.g, min(a.x), max(a.x), count(DISTINCT a.g) FROM a LEFT JOIN b ON a.k = b.k GROUP BY 1",
		"keyless":  "SELECT a.g AS a_group, b.g AS b_group FROM a LEFT JOIN b ON a.k = b.k",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, pgtest.Database(t), storeAll+"CREATE VIEW v AS "+query+";")
			s.takeTurns(t, fact+"; "+move, "DELETE FROM a WHERE id = 10")
			s.takeTurns(t, "TRUNCATE b; "+dimension, fact)
			s.Check(t)
		})
	}
}

func TestViewOverView(t *testing.T) {
	t.Parallel()
	s := newStage(t, pgtest.Database(t), kinds[0].view()+`
		CREATE VIEW upper AS SELECT c.g, sum(v.n) AS n, max(v.a_sum) AS most FROM v LEFT JOIN c ON c.k = v.b_group GROUP BY 1;`)
	const (
		upperPage    = "SELECT trellis.step(id, pg_current_snapshot()) FROM trellis.view WHERE target = 'upper'::regclass"
		unbuildUpper = "UPDATE trellis.view SET built = false WHERE target = 'upper'::regclass"
	)
	for _, c := range []struct{ name, write, answer, above, aboveAnswer string }{
		{"page_under_page", fact + "; " + move, "advanced", climate, "applied"},
		{"truncate_under_page", "TRUNCATE b", "advanced", climate, "applied"},
		{"build_under_page", move + "; " + unbuild, "built", climate, "applied"},
		{"page_under_build", fact + "; " + move, "advanced", unbuildUpper, "built"},
		{"build_under_build", move + "; " + unbuild, "built", unbuildUpper, "built"},
	} {
		play(t, c.name, func(t *testing.T) {
			s.atEachPoint(t, func(at point) *frozen {
				s.seal(t, c.write)
				f := s.freeze(t, at, page)
				s.exec(t, c.above)
				s.beside(t, s.first, s.second, upperPage, nothing).expect(t, c.aboveAnswer)
				f.commit(t, c.answer)
				s.exec(t, "CALL trellis.drain('upper')")
				return f
			})
		})
	}
	play(t, "pages_out_of_order", func(t *testing.T) {
		s.reset(t)
		s.seal(t, fact+"; "+dimension, "DELETE FROM a WHERE id = 10; "+regroup)
		s.skippingOldest(t, func() { s.second.start(page).expect(t, "advanced") })
		s.second.start(upperPage).expect(t, "applied")
		s.exec(t, "CALL trellis.drain('upper')")
		s.checkExact(t)
	})
	s.Check(t)
}
