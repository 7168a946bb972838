package lookups

import (
	"strings"
	"testing"
)

// bothSides has each view look up each of its sources: it takes away the ends of customer 1 and all orders of customer 3.
const bothSides = `
	INSERT INTO orders VALUES (21, 5, 55), (22, 2, 56);
	DELETE FROM orders WHERE id IN (4, 20) OR customer = 3;
	UPDATE customers SET name = name || '+' WHERE id IN (1, 3, 6)`

func TestWriterBetweenSnapshotAndLookup(t *testing.T) {
	const later = `
		UPDATE customers SET name = 'later' WHERE id IN (1, 5);
		DELETE FROM customers WHERE id = 2;
		DELETE FROM orders WHERE id IN (8, 16, 19, 21);
		INSERT INTO orders SELECT 30 + i, c, a FROM (VALUES (1, 1, 1), (2, 1, 2), (3, 1, 901), (4, 1, 902), (5, 3, 903), (6, 6, 904)) AS v (i, c, a)`
	inEachForm(t, listing+idle+ends+top, func(t *testing.T, s *shop) {
		r := s.race(t)
		for _, view := range r.Views {
			for _, at := range r.points() {
				if outcome := r.beside(t, view, at, bothSides, later); outcome != "applied" {
					t.Fatalf("the page of %s, frozen at %s, was %s", view.Name, at, outcome)
				}
				r.page(t, "")
				r.checkWithout(t, "")
				r.reseed(t)
			}
		}
		r.Check(t)
	})
}

func TestTruncateBesideAPage(t *testing.T) {
	inEachForm(t, listing, func(t *testing.T, s *shop) {
		r := s.race(t)
		for _, truncate := range []string{
			"TRUNCATE customers", "TRUNCATE orders; INSERT INTO orders VALUES (1, 1, 1)", "TRUNCATE customers, orders", "TRUNCATE orders, customers",
		} {
			for _, at := range r.points() {
				before := r.buildsForCost(t)
				r.beside(t, r.Views[0], at, bothSides, truncate)
				r.step(t, "")
				if built := r.buildsForCost(t) > before; built != (r.form != stored) {
					t.Fatalf("after %s at %s, a build was announced: %t", truncate, at, built)
				}
				r.reseed(t)
			}
		}
	})
}

// A page that waited for one table while it held the other would deadlock the user.
func TestPageDoesNotWaitForATruncate(t *testing.T) {
	inEachForm(t, listing, func(t *testing.T, s *shop) {
		r := s.race(t)
		for _, tables := range [][2]string{{"orders", "customers"}, {"customers", "orders"}} {
			r.Exec(t, bothSides)
			page := r.freeze(t, r.Views[0], atSnapshot)
			first := start(t, r.user, "BEGIN; TRUNCATE "+tables[0])
			if r.blocks(t, r.worker, first) {
				t.Fatalf("the page holds %s before it needs to", tables[0])
			}
			r.thaw(t)
			if r.blocks(t, r.user, page) {
				t.Fatalf("the page waits for the truncate of %s", tables[0])
			}
			run(t, r.user, "TRUNCATE "+tables[1]+"; INSERT INTO orders VALUES (1, 1, 1); COMMIT")
			r.step(t, "")
			r.reseed(t)
		}
	})
}

func TestDDLBesideAPage(t *testing.T) {
	inEachForm(t, listing, func(t *testing.T, s *shop) {
		r := s.race(t)
		for _, c := range []struct{ ddl, undo string }{
			{"ALTER TABLE customers ADD luck float8 DEFAULT random()", "ALTER TABLE customers DROP luck"},
			{"ALTER TABLE orders RENAME customer TO buyer", "ALTER TABLE orders RENAME buyer TO customer"},
			{"CLUSTER orders USING orders_by_amount", ""},
			{"DROP INDEX orders_by_customer", "CREATE INDEX orders_by_customer ON orders (customer, amount)"},
		} {
			for _, at := range r.points() {
				r.beside(t, r.Views[0], at, bothSides, c.ddl)
				r.page(t, "UPDATE customers SET name = 'later' WHERE id = 2")
				r.Exec(t, c.undo)
				r.checkWithout(t, "")
				r.reseed(t)
			}
		}
		r.Check(t)
	})
}

func TestStatusNamesADroppedIndex(t *testing.T) {
	inEachForm(t, listing+ends, func(t *testing.T, s *shop) {
		check := func(want bool) {
			t.Helper()
			for _, view := range s.Views {
				notes := s.status(t, view.Name, "notes")
				if slow := strings.Contains(notes, "is slow") && strings.Contains(notes, "orders, which has no index on (customer"); slow != want {
					t.Errorf("the notes of %s are %s", view.Name, notes)
				}
			}
		}
		check(false)
		s.Exec(t, "DROP INDEX orders_by_customer")
		s.page(t, bothSides)
		s.Check(t)
		check(s.form != stored)
		s.Exec(t, "CREATE INDEX another_name ON orders (customer, amount)")
		check(false)
	})
}

func TestRowSecurityHidesNothingFromALookup(t *testing.T) {
	const force = "ALTER TABLE customers FORCE ROW LEVEL SECURITY"
	inEachForm(t, listing, func(t *testing.T, s *shop) {
		r := s.race(t)
		r.Exec(t, "ALTER TABLE customers ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON customers USING (id = 1)")
		r.page(t, bothSides)
		r.Check(t)
		for _, at := range r.points() {
			r.reseed(t)
			r.beside(t, r.Views[0], at, bothSides, force)
			r.Exec(t, "INSERT INTO orders VALUES (23, 4, 1)")
			r.Exec(t, "SELECT trellis.step(id) FROM trellis.view")
			if status := r.status(t, "listing", "state, ': ', error"); !strings.HasPrefix(status, "stopped") || !strings.Contains(status, "security") {
				t.Fatalf("with a policy forced on its owner at %s, the view is %s", at, status)
			}
			r.Exec(t, "ALTER TABLE customers NO FORCE ROW LEVEL SECURITY")
			r.Exec(t, "CALL trellis.resume('listing')")
			r.step(t, "")
		}
	})
}
