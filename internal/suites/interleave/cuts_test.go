package interleave

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// Every transaction moves money between the two tables, so any view's balance is zero unless it shows half of one.
const (
	ledgerSchema = `
		CREATE SEQUENCE transfers;
		CREATE TABLE credit (x int, id bigint PRIMARY KEY DEFAULT nextval('transfers'));
		CREATE TABLE debit (x int, id bigint PRIMARY KEY DEFAULT currval('transfers'));
		INSERT INTO credit VALUES (0);
		INSERT INTO debit VALUES (0);`
	ledgerViews = `
		CREATE VIEW credits AS SELECT sum(x) AS s FROM credit;
		CREATE VIEW debits AS SELECT sum(x) AS s FROM debit;
		CREATE VIEW doubled AS SELECT 2 * s AS s FROM debits;
		CREATE VIEW total AS SELECT c.s AS moved, c.s + d.s AS balance FROM credits c, debits d;
		CREATE VIEW mixed AS SELECT c.s AS moved, c.s + d.s AS balance FROM credits c, (SELECT sum(x) AS s FROM debit) d;
		CREATE VIEW summit AS SELECT t.moved, t.moved + m.moved + c.s + d.s + e.s AS balance
		  FROM total t, mixed m, credits c, doubled d, (SELECT sum(x) AS s FROM debit) e;
		CREATE VIEW entries AS SELECT id, x FROM credit;
		CREATE VIEW paired AS SELECT id AS moved, coalesce(e.x, 0) + coalesce(d.x, 0) AS balance FROM entries e FULL JOIN debit d USING (id);`
	// raise changes rows that are there, whose old values a lookup has to find.
	raise    = "UPDATE credit SET x = x + 1 WHERE id = 1; UPDATE debit SET x = x - 1 WHERE id = 1"
	transfer = "INSERT INTO credit VALUES (1); INSERT INTO debit VALUES (-1)"
	torn     = `
		SELECT name || ' is off by ' || balance
		FROM (SELECT 'total', * FROM total UNION ALL SELECT 'mixed', * FROM mixed UNION ALL SELECT 'summit', * FROM summit
		      UNION ALL SELECT 'paired', * FROM paired) AS r (name)
		WHERE balance <> 0`
)

// bare is a stage whose views have one worker, and no points at which to freeze.
func bare(t *testing.T, schema, views string) *stage {
	t.Helper()
	s := &stage{Fixture: viewtest.New(t, schema, views)}
	s.Exec(t, freezeNothingSQL)
	s.connect(t)
	s.exec(t, "SET trellis.force_incremental = on")
	s.drain(t)
	return s
}

// freezeNothingSQL is what placeSQL needs, and the patience of freeze.sql.
const freezeNothingSQL = `
	CREATE SCHEMA interleave;
	CREATE TABLE interleave.watched (relation regclass, role text);
	ALTER FUNCTION trellis.step SET lock_timeout = 0`

func stepOf(view string) string {
	return fmt.Sprintf("SELECT trellis.step(id) FROM trellis.view WHERE target = '%s'::regclass", view)
}

func unbuildOf(view string) string {
	return fmt.Sprintf("SELECT trellis.require_build(id, NULL) FROM trellis.view WHERE target = '%s'::regclass", view)
}

func (s *stage) value(t *testing.T, query string) string {
	t.Helper()
	return pgtest.Value[string](t, s.control, "SELECT coalesce(("+query+")::text, 'NULL')")
}

func (s *stage) expect(t *testing.T, query, want string) {
	t.Helper()
	if got := s.value(t, query); got != want {
		t.Fatalf("got %q, want %q, from %s", got, want, query)
	}
}

// stepUntil steps one view as its worker would, with a transfer before each step, until one has this outcome.
func (s *stage) stepUntil(t *testing.T, view, outcome string) {
	t.Helper()
	for range 40 {
		s.exec(t, transfer+";"+raise)
		got := s.value(t, stepOf(view))
		s.checkNone(t, torn)
		if got == outcome {
			return
		}
	}
	t.Fatalf("no step of %s is %s", view, outcome)
}

// Workers step the views in any order, as those of release 1 do, between transfers that commit late, builds and pauses.
func TestStackShowsWholeTransactions(t *testing.T) {
	t.Parallel()
	s := bare(t, ledgerSchema, ledgerViews)
	views := strings.Fields("credits debits doubled total mixed summit entries paired")
	random := rand.New(rand.NewPCG(1, 2))
	shown := map[string]bool{}
	s.user.run(t, "BEGIN;"+transfer)
	for range 600 {
		view := views[random.IntN(len(views))]
		switch n := random.IntN(100); {
		case n < 8:
			s.exec(t, raise)
		case n < 20:
			s.exec(t, transfer)
		case n < 25:
			s.user.run(t, "COMMIT; BEGIN;"+transfer)
		case n < 27:
			s.exec(t, unbuildOf(view))
		case n < 28:
			s.exec(t, "CALL trellis.pause('"+view+"')")
		case n < 36:
			s.exec(t, "SELECT trellis.set_state(id, 'resume') FROM trellis.view WHERE paused")
		default:
			s.exec(t, stepOf(view))
			s.checkNone(t, torn)
			shown[s.value(t, "SELECT moved FROM summit")] = true
		}
	}
	if len(shown) < 5 {
		t.Errorf("the top of the stack showed only %d states", len(shown))
	}
	s.user.run(t, "COMMIT; SELECT trellis.set_state(id, 'resume') FROM trellis.view")
	s.drain(t)
	s.Check(t)
}

func TestCuts(t *testing.T) {
	t.Parallel()
	s := bare(t, ledgerSchema, ledgerViews)
	scene := func(name string, scene func(*testing.T)) {
		play(t, name, func(t *testing.T) {
			s.exec(t, transfer)
			s.exec(t, stepOf("credits"))
			scene(t)
			s.drain(t)
			s.expect(t, "SELECT moved FROM summit", s.value(t, "SELECT sum(x) FROM credit"))
			s.expect(t, "SELECT count(*) FROM trellis.cut", "0")
		})
	}
	scene("only_the_top_has_a_worker", func(t *testing.T) {
		wanted := s.value(t, "SELECT sum(x) + 2 FROM credit")
		s.exec(t, stepOf("debits"))
		s.stepUntil(t, "summit", "applied")
		s.expect(t, "SELECT moved FROM summit", wanted)
	})
	scene("page_waits_for_a_cut_being_stored", func(t *testing.T) {
		wanted := s.value(t, "SELECT sum(x) FROM debit")
		s.first.start("BEGIN;"+stepOf("total")).expect(t, "advanced")
		s.exec(t, transfer)
		lower := s.beside(t, s.first, s.second, stepOf("debits"), "fence")
		s.first.run(t, "COMMIT")
		lower.expect(t, "advanced")
		s.expect(t, "TABLE debits", wanted)
	})
	scene("lower_built_meanwhile", func(t *testing.T) {
		s.expect(t, stepOf("total"), "advanced")
		s.exec(t, transfer+";"+unbuildOf("debits"))
		s.expect(t, stepOf("debits"), "built")
		s.stepUntil(t, "total", "applied")
	})
	scene("build", func(t *testing.T) {
		s.expect(t, "SELECT count(*) > 0 FROM trellis.lookup JOIN trellis.view ON id = view WHERE name = 'public.paired'", "true")
		for _, view := range []string{"mixed", "paired"} {
			s.exec(t, unbuildOf(view))
			s.stepUntil(t, view, "built")
			s.checkNone(t, "SELECT d::text FROM trellis.verify('"+view+"') AS d")
		}
	})
	scene("truncate_after_the_cut_of_a_build", func(t *testing.T) {
		s.exec(t, transfer+";"+unbuildOf("mixed"))
		s.expect(t, stepOf("mixed"), "advanced")
		s.exec(t, "TRUNCATE credit, debit;"+transfer)
		s.stepUntil(t, "mixed", "built")
	})
	scene("lower_paused", func(t *testing.T) {
		before := s.value(t, "SELECT moved FROM total")
		s.exec(t, "CALL trellis.pause('debits')")
		s.exec(t, transfer)
		s.drain(t)
		s.checkNone(t, torn)
		s.expect(t, "SELECT moved FROM total", before)
		s.expect(t, "TABLE credits", s.value(t, "SELECT sum(x) FROM credit"))
		s.expect(t, "SELECT moved FROM mixed", s.value(t, "TABLE credits"))
		s.expect(t, "SELECT count(*) FROM trellis.due() WHERE due", "0")
		s.expect(t, "SELECT string_agg(view || ' ' || state, ', ') FROM trellis.status WHERE 'waits for public.debits, which is paused' = ANY (notes)",
			"summit behind, total behind")
		if _, err := s.control.Exec(t.Context(), "CALL trellis.repair('total')"); err == nil || !strings.Contains(err.Error(), "waits for public.debits") {
			t.Fatalf("repair: %v", err)
		}
		s.exec(t, "CALL trellis.resume('debits')")
	})
	s.Check(t)
}

// The copy of a new partition has the rows that were written to it before the cut, but is itself logged after.
func TestPartitionAdoptedAfterACut(t *testing.T) {
	t.Parallel()
	s := bare(t, `
		CREATE TABLE credit (x int);
		CREATE TABLE debit (x int) PARTITION BY LIST (x);`, `
		CREATE VIEW credits AS SELECT coalesce(sum(x), 0) AS s FROM credit;
		CREATE VIEW debits AS SELECT coalesce(sum(x), 0) AS s FROM debit;
		CREATE VIEW total AS SELECT c.s AS moved, c.s + d.s AS balance FROM credits c, debits d;`)
	s.exec(t, "CREATE TABLE debit_1 PARTITION OF debit DEFAULT;"+transfer)
	s.expect(t, stepOf("credits"), "applied")
	for s.value(t, stepOf("total")) != "applied" {
		s.expect(t, "SELECT moved FROM total", "0")
	}
	s.expect(t, "SELECT total FROM total", "(1,0)")
}
