package lookups

import (
	"slices"
	"testing"
)

const (
	visited = `CREATE VIEW visited AS SELECT v.shop, c.name, v.minutes FROM visits AS v JOIN customers AS c ON c.id = v.customer;`

	rename     = "UPDATE customers SET name = name || '+';"
	makeLeaf   = "CREATE TABLE visits_3 (LIKE visits); INSERT INTO visits_3 VALUES (3, 1, 31), (3, 2, 32);"
	attachLeaf = "ALTER TABLE visits ATTACH PARTITION visits_3 FOR VALUES IN (3);"
)

func inEachPartitionedForm(t *testing.T, test func(t *testing.T, s *shop, looksUp bool)) {
	t.Helper()
	t.Parallel()
	const lookUp = "SET trellis.look_up = 'visits';"
	for _, in := range []form{{name: "default"}, stored, {name: "look_up", settings: lookUp}, {name: "forced", settings: lookUp, forced: true}} {
		t.Run(in.name, func(t *testing.T) {
			t.Parallel()
			s := open(t, in, visited)
			sources := s.lookedUpBy(t, "visited")
			if slices.Contains(sources, "visits") != (in.settings == lookUp) {
				t.Fatalf("it looks up %v", sources)
			}
			test(t, s, in.settings == lookUp)
		})
	}
}

func TestPartitionsComeAndGo(t *testing.T) {
	inEachPartitionedForm(t, func(t *testing.T, s *shop, looksUp bool) {
		s.page(t, rename+"INSERT INTO visits_1 VALUES (1, 6, 60); UPDATE visits SET shop = 3 - shop WHERE minutes < 5")
		s.Check(t)
		for _, change := range []string{
			makeLeaf + attachLeaf,
			"CREATE TABLE visits_4 PARTITION OF visits FOR VALUES IN (4); INSERT INTO visits VALUES (4, 1, 41); INSERT INTO visits_4 VALUES (4, 2, 42);",
			"TRUNCATE visits_1; INSERT INTO visits VALUES (1, 1, 11);",
			"ALTER TABLE visits DETACH PARTITION visits_3;",
			"DROP TABLE visits_2;",
			"TRUNCATE visits; INSERT INTO visits VALUES (4, 3, 43);",
		} {
			s.step(t, change+rename)
		}
		if built := s.buildsForCost(t) > 0; built != looksUp {
			t.Errorf("a build was announced: %t", built)
		}
	})
}

// Neither ATTACH PARTITION nor the first half of DETACH CONCURRENTLY waits for a page's lock on the parent.
func TestPartitionsChangeBesideAPage(t *testing.T) {
	inEachPartitionedForm(t, func(t *testing.T, s *shop, _ bool) {
		r := s.race(t)
		r.Exec(t, makeLeaf)
		for _, at := range r.points() {
			for _, change := range []string{attachLeaf, "TRUNCATE visits_3; INSERT INTO visits_3 VALUES (3, 1, 33)", "ALTER TABLE visits DETACH PARTITION visits_3 CONCURRENTLY"} {
				r.beside(t, r.Views[0], at, rename+"INSERT INTO customers SELECT max(id) + 1, 'new' FROM customers; INSERT INTO visits VALUES (1, 6, 60)", change)
				r.step(t, "")
			}
		}
	})
}
