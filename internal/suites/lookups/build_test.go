package lookups

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

// watch notes each firing of a trigger on a target in the table seen.
const watch = `
	CREATE TABLE seen (what text);
	CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
	  INSERT INTO public.seen VALUES (concat_ws(' ', TG_OP, OLD, NEW));
	  RETURN NULL;
	END $$;`

func (s *shop) takeSeen(t *testing.T) []string {
	t.Helper()
	return pgtest.Values[string](t, s.Pool, "WITH taken AS (DELETE FROM seen RETURNING what) SELECT what FROM taken ORDER BY 1")
}

// unlogged returns writes to orders that no view hears of.
func unlogged(writes string) string {
	return writes + "; DELETE FROM trellis_log.orders_log WHERE _xid = pg_current_xact_id()"
}

// fanOut gives each of 20 more customers as many orders.
func fanOut(each int) string {
	return fmt.Sprintf(`
		INSERT INTO customers SELECT i, 'c' FROM generate_series(100, 119) AS i;
		INSERT INTO orders SELECT 100 + i, 100 + i %% 20, i FROM generate_series(1, %d) AS i`, 20*each)
}

// widen gives those customers names of 1,600 bytes.
const widen = "UPDATE customers SET name = repeat(md5(id::text), 50) WHERE id >= 100"

func TestPageThatGivesWayIsAnnounced(t *testing.T) {
	inEachForm(t, listing, func(t *testing.T, s *shop) {
		s.Exec(t, fanOut(50))
		s.Exec(t, "CALL trellis.rebuild('listing')")
		s.drain(t)
		before := s.buildsForCost(t)
		if s.forced {
			s.page(t, widen)
			s.Check(t)
			return
		}
		s.step(t, widen)
		if builds, reason := s.buildsForCost(t)-before, s.status(t, "listing", "cost_reason"); builds != 1 || !strings.Contains(reason, "a build costs less") {
			t.Errorf("status has %d more builds for cost, and the reason %q", builds, reason)
		}
		s.page(t, bothSides)
		s.Check(t)
	})
}

func TestBatchBeyondMemoryIsAppliedInParts(t *testing.T) {
	t.Parallel()
	for _, in := range []form{forced, {name: "stored", settings: stored.settings, forced: true}} {
		t.Run(in.name, func(t *testing.T) {
			t.Parallel()
			s := open(t, in, listing)
			s.page(t, fanOut(600))
			s.Exec(t, watch+"CREATE TRIGGER see AFTER INSERT OR UPDATE ON listing EXECUTE FUNCTION see()")
			s.page(t, widen+"; UPDATE orders SET customer = 100 WHERE id <= 10") // 19 MB of deltas
			if statements := s.takeSeen(t); len(statements) < 2 {
				t.Errorf("the target was written by %v", statements)
			}
			s.checkHeld(t, "listing", "0")
			s.checkWithout(t, "")
		})
	}
}

func TestTargetGetsOnlyTrueChanges(t *testing.T) {
	inEachForm(t, listing, func(t *testing.T, s *shop) {
		s.Exec(t, watch+`
			CREATE TRIGGER see AFTER INSERT OR UPDATE OR DELETE ON listing FOR EACH ROW EXECUTE FUNCTION see();
			CREATE TRIGGER see_truncate AFTER TRUNCATE ON listing EXECUTE FUNCTION see()`)
		for _, c := range []struct {
			writes, command string
			want            []string
		}{
			{"", "CALL trellis.rebuild('listing')", nil},
			{"", "CALL trellis.repair('listing')", nil},
			{"TRUNCATE orders, customers;" + seedOrders + seedCustomers, "", nil},
			{unlogged("UPDATE orders SET amount = 11 WHERE id = 1"), "CALL trellis.rebuild('listing')", []string{"UPDATE (1,c2,10) (1,c2,11)"}},
			{unlogged("UPDATE orders SET id = 21 WHERE id = 2"), "CALL trellis.repair('listing')", []string{"DELETE (2,c3,20)", "INSERT (21,c3,20)"}},
			{"TRUNCATE orders;" + seedOrders, "", []string{"DELETE (21,c3,20)", "INSERT (2,c3,20)", "UPDATE (1,c2,11) (1,c2,10)"}},
		} {
			s.Exec(t, c.writes)
			s.step(t, c.command)
			if got := s.takeSeen(t); !slices.Equal(got, c.want) {
				t.Errorf("after %s %s the target got %q, want %q", c.writes, c.command, got, c.want)
			}
		}
	})
}

func TestRowsSwapTheValuesOfAUniqueIndex(t *testing.T) {
	const (
		ranked  = "CREATE VIEW ranked AS SELECT id, customer, row_number() OVER (PARTITION BY customer ORDER BY amount, id) AS place FROM orders;"
		reverse = "UPDATE orders SET amount = -amount"
	)
	inEachForm(t, ranked, func(t *testing.T, s *shop) {
		s.Exec(t, "CREATE UNIQUE INDEX ON ranked (customer, place)")
		for _, writes := range []string{reverse, "INSERT INTO orders VALUES (21, 1, -999)", "DELETE FROM orders WHERE id = 21"} {
			s.page(t, writes)
			s.Check(t)
		}
		for _, command := range []string{"rebuild", "repair"} {
			s.Exec(t, unlogged(reverse))
			s.step(t, "CALL trellis."+command+"('ranked')")
		}
		s.step(t, "TRUNCATE orders;"+seedOrders)
		s.checkHeld(t, "ranked", "0")
	})
}
