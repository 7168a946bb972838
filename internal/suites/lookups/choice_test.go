package lookups

import (
	"slices"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

func TestStoredSourceIsTruncatedWithoutABuild(t *testing.T) {
	t.Parallel()
	s := open(t, form{settings: "SET trellis.store = 'customers';"}, listing)
	if got := s.lookedUpBy(t, "listing"); !slices.Equal(got, []string{"orders"}) {
		t.Fatalf("it looks up %v, want only orders", got)
	}
	for _, writes := range []string{bothSides, "TRUNCATE customers; INSERT INTO orders VALUES (23, 1, 1)", seedCustomers + "DELETE FROM orders WHERE id = 1"} {
		s.page(t, writes)
		s.Check(t)
	}
}

func TestSmallPagesScanNoSource(t *testing.T) {
	// A table counts the rows that its scans return, and an index its entries.
	const read = `
		SELECT sum(pg_stat_get_xact_numscans(oid)) FILTER (WHERE relkind = 'r')::integer, sum(pg_stat_get_xact_tuples_returned(oid))::integer
		FROM pg_class WHERE relname ~ '^(orders|customers)' AND relnamespace = 'public'::regnamespace`
	inEachForm(t, listing+idle+ends+top, func(t *testing.T, s *shop) {
		s.page(t, "UPDATE customers SET name = 'plans are made while the tables are small'; DELETE FROM orders WHERE id = 19")
		s.step(t, `
			INSERT INTO customers SELECT i, 'c' FROM generate_series(100, 599) AS i;
			INSERT INTO orders SELECT i, 100 + i % 500, 100 FROM generate_series(100, 2099) AS i;
			UPDATE orders SET amount = 1000 + amount WHERE id < 100`)
		s.Exec(t, bothSides)
		for _, view := range s.Views {
			var scans, rows [2]int
			run(t, s.worker, "BEGIN")
			must(t, s.worker.QueryRow(t.Context(), read).Scan(&scans[0], &rows[0]))
			outcome := pgtest.Value[string](t, s.worker, "SELECT trellis.step(id)"+ofView, view.Name)
			must(t, s.worker.QueryRow(t.Context(), read).Scan(&scans[1], &rows[1]))
			run(t, s.worker, "COMMIT")
			if n := rows[1] - rows[0]; outcome != "applied" || scans[1] > scans[0] || n > 200 || (n == 0) != (s.form == stored) {
				t.Errorf("the page of %s was %s, scanned %d sources and read %d of their rows", view.Name, outcome, scans[1]-scans[0], n)
			}
		}
		s.Check(t)
	})
}
