package interleave

import (
	"fmt"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

// A kind is a two-table view.
type kind struct {
	name     string
	left     bool
	byA, byB bool
	pairKey  bool
}

var kinds = []kind{
	{name: "left_by_both", left: true, byA: true, byB: true},
	{name: "left_by_a", left: true, byA: true},
	{name: "left_by_b", left: true, byB: true},
	{name: "inner_by_both", byA: true, byB: true},
	{name: "inner_by_a", byA: true},
	{name: "inner_by_b", byB: true},
	{name: "left_pair_key", left: true, byA: true, byB: true, pairKey: true},
}

// view divides by x on both sides, so that a row with 0 there is bad.
func (k kind) view() string {
	join, on, keys, groups := "JOIN", "a.k = b.k", "a.g AS a_group, b.g AS b_group", "1, 2"
	if k.left {
		join = "LEFT JOIN"
	}
	if k.pairKey {
		on = "a.k1 = b.k1 AND a.k2 = b.k2"
	}
	if !k.byB {
		keys, groups = "a.g AS a_group", "1"
	} else if !k.byA {
		keys, groups = "b.g AS b_group", "1"
	}
	return fmt.Sprintf(`CREATE VIEW v AS
		SELECT %s, count(*) AS n, sum(100 / a.x) AS a_sum, sum(100 / b.x) AS b_sum FROM a %s b ON %s GROUP BY %s;`,
		keys, join, on, groups)
}

func TestJoins(t *testing.T) {
	t.Parallel()
	for _, k := range kinds {
		t.Run(k.name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, pgtest.Database(t), k.view())
			play(t, "pages", func(t *testing.T) { s.race(t, k.races()) })
			if k != kinds[0] {
				s.sample()
			}
			play(t, "truncates", func(t *testing.T) { s.raceTruncates(t, k.truncates()) })
			play(t, "cleared", func(t *testing.T) { s.testCleared(t, k) })
			play(t, "floor", s.testFloor)
			play(t, "barrier", s.testBarrier)
			play(t, "release", s.testRelease)
			s.Check(t)
		})
	}
}

// TestOneAtATime has no race, no truncate and no bad row, so a planted fault that fails it has broken more than its rule.
func TestOneAtATime(t *testing.T) {
	t.Parallel()
	s := newStage(t, pgtest.Database(t), kinds[0].view())
	for _, write := range []string{dimension, "INSERT INTO a VALUES (1, 11, 'p', 1)", fact} {
		s.Step(t, write)
	}
}
