package lookups

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/oracle"
)

const withoutBad = "DELETE FROM orders WHERE divisor = 0; DELETE FROM customers WHERE divisor = 0"

func (s *shop) checkHeld(t *testing.T, view, want string) {
	t.Helper()
	if got := s.status(t, view, "held"); got != want {
		t.Fatalf("%s holds %s rows, want %s", view, got, want)
	}
}

func TestLookupsLeaveOutHeldRows(t *testing.T) {
	const shares = `
		CREATE VIEW shares AS SELECT o.id, c.name, o.amount FROM orders AS o JOIN customers AS c ON c.id = o.customer
		WHERE 100 / o.divisor > 0 AND 100 / c.divisor > 0;`
	inEachForm(t, shares, func(t *testing.T, s *shop) {
		for _, c := range []struct{ writes, held string }{
			{"INSERT INTO orders VALUES (21, 1, 5, 0), (22, 1, 6, 1); UPDATE orders SET divisor = 0 WHERE id = 4", "2"},
			{"UPDATE customers SET name = 'meets held orders' WHERE id = 1", "2"},
			{"UPDATE customers SET divisor = 0 WHERE id = 2; INSERT INTO orders VALUES (23, 2, 7)", "3"},
			{"INSERT INTO orders VALUES (24, 2, 8); DELETE FROM orders WHERE id = 1", "3"},
			{"UPDATE orders SET divisor = 1 WHERE id = 4; UPDATE customers SET name = 'meets a mended order' WHERE id = 1", "2"},
			{"DELETE FROM orders WHERE id = 21; UPDATE customers SET divisor = 1, name = 'mended' WHERE id <= 2", "0"},
		} {
			s.page(t, c.writes)
			s.checkWithout(t, withoutBad)
			s.checkHeld(t, "shares", c.held)
		}
		s.Check(t)
	})
}

// A row that fails only when it is stored is found by applying parts of the batch, each of which looks up the others' tables.
func TestBisectionWithLookups(t *testing.T) {
	inEachForm(t, listing, func(t *testing.T, s *shop) {
		s.Exec(t, "ALTER TABLE listing ADD CONSTRAINT lucky CHECK (amount <> 13)")
		s.page(t, `
			INSERT INTO customers SELECT i, 'new' || i FROM generate_series(7, 12) AS i;
			UPDATE customers SET name = name || '+' WHERE id <= 3;
			DELETE FROM customers WHERE id = 4;
			UPDATE orders SET customer = customer + 5 WHERE id <= 6;
			INSERT INTO orders SELECT 20 + i, i % 12, i FROM generate_series(1, 30) AS i`)
		s.checkWithout(t, "DELETE FROM orders WHERE amount = 13")
		s.checkHeld(t, "listing", "1")

		s.page(t, "UPDATE customers SET name = 'meets the held order' WHERE id = 1")
		s.checkWithout(t, "DELETE FROM orders WHERE amount = 13")

		s.Exec(t, "ALTER TABLE listing DROP CONSTRAINT lucky")
		s.Exec(t, "CALL trellis.release('listing')")
		s.checkHeld(t, "listing", "0")
		s.Check(t)
	})
}

func TestEndsLieBehindHeldRows(t *testing.T) {
	inEachForm(t, ends, func(t *testing.T, s *shop) {
		for _, writes := range []string{
			"INSERT INTO orders SELECT 20 + i, 1, amount, 0 FROM unnest('{1, 2, 3, 901, 902, 903}'::integer[]) WITH ORDINALITY AS a (amount, i)",
			"DELETE FROM orders WHERE id IN (4, 20)",
			"UPDATE orders SET divisor = 0 WHERE id IN (8, 16)",
			"DELETE FROM orders WHERE id = 12",
			"UPDATE orders SET divisor = 1 WHERE id IN (22, 25)",
			"UPDATE orders SET divisor = 1",
		} {
			s.page(t, writes)
			s.checkWithout(t, withoutBad)
		}
		s.Check(t)
	})
}

func TestFirstRowsLieBehindHeldRows(t *testing.T) {
	inEachForm(t, top, func(t *testing.T, s *shop) {
		s.Exec(t, "ALTER TABLE top ADD CHECK (amount < 900)")
		for _, writes := range []string{
			"INSERT INTO orders SELECT 20 + i, 1, 900 + i FROM generate_series(1, 5) AS i",
			"DELETE FROM orders WHERE id IN (19, 20)",
			"UPDATE orders SET amount = 950 WHERE id = 18",
			"UPDATE orders SET amount = 170 WHERE id IN (1, 2, 21)",
			"DELETE FROM orders WHERE amount >= 170",
		} {
			s.page(t, writes)
			s.checkWithout(t, "DELETE FROM orders WHERE amount >= 900")
		}
		s.Check(t)
	})
}

func TestFirstRowsLieBehindPendingRows(t *testing.T) {
	inEachForm(t, ends+top, func(t *testing.T, s *shop) {
		for _, writes := range []string{
			"INSERT INTO orders SELECT 20 + i, 1, 900 + i FROM generate_series(1, 8) AS i; DELETE FROM orders WHERE id IN (4, 20)",
			"DELETE FROM orders WHERE amount > 150",
			"UPDATE orders SET amount = 1000 - amount",
			"UPDATE orders SET amount = 5, customer = NULL WHERE id <= 8",
			"DELETE FROM orders WHERE id > 2",
		} {
			s.page(t, writes)
			s.Check(t)
		}
	})
}

func TestVerifyAllowsForAPendingTruncate(t *testing.T) {
	inEachForm(t, listing, func(t *testing.T, s *shop) {
		s.Exec(t, "TRUNCATE orders; INSERT INTO orders VALUES (21, 1, 5)")
		must(t, oracle.Verified(t.Context(), s.Pool, "listing"))
		s.drain(t)
		s.Check(t)
	})
}
