package cost_test

import (
	"fmt"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const shop = `
CREATE TABLE customers (id integer PRIMARY KEY, region integer) WITH (autovacuum_enabled = off);
CREATE TABLE orders (id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, customer_id integer, amount integer);`

// rowsRead counts what this transaction has read from the sources, the logs and the views' tables.
const rowsRead = `
SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
WHERE relkind IN ('r', 'i') AND relnamespace::regnamespace::text ~ '^(public|trellis_)'`

// A session keeps the plans of its small pages, and here makes them while every table is empty.
func TestSmallPageStaysSmallAsTablesGrow(t *testing.T) {
	t.Parallel()
	for name, query := range map[string]string{
		"sum":     "SELECT c.region, sum(o.amount) AS total FROM orders o LEFT JOIN customers c ON c.id = o.customer_id GROUP BY 1",
		"maximum": "SELECT c.region, max(o.amount) AS top FROM orders o JOIN customers c ON c.id = o.customer_id GROUP BY 1",
		"keyless": "SELECT c.region, o.amount FROM orders o JOIN customers c ON c.id = o.customer_id",
		"anti":    "SELECT c.id, c.region FROM customers c WHERE NOT EXISTS (SELECT FROM orders o WHERE o.customer_id = c.id)",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := viewtest.New(t, shop, "CREATE VIEW v AS "+query+";")
			f.Drain(t)
			worker := f.Connect(t)
			if _, err := worker.Exec(t.Context(), "SET trellis.force_incremental = on"); err != nil {
				t.Fatal(err)
			}
			page := func(writes string) int {
				f.Exec(t, writes)
				tx, err := worker.Begin(t.Context())
				if err != nil {
					t.Fatal(err)
				}
				before := pgtest.Value[int](t, tx, rowsRead)
				if outcome := pgtest.Value[string](t, tx, "SELECT trellis.step(id) FROM trellis.view"); outcome != "applied" {
					t.Fatalf("the step was %s", outcome)
				}
				read := pgtest.Value[int](t, tx, rowsRead) - before
				if err := tx.Commit(t.Context()); err != nil {
					t.Fatal(err)
				}
				return read
			}
			small := func(id int) int {
				return page(fmt.Sprintf("INSERT INTO customers VALUES (%[1]d, 1); INSERT INTO orders VALUES (DEFAULT, %[1]d, 5)", id)) +
					page(fmt.Sprintf("UPDATE customers SET region = 2 WHERE id = %d", id)) +
					page(fmt.Sprintf("DELETE FROM orders WHERE customer_id = %[1]d; DELETE FROM customers WHERE id = %[1]d", id))
			}
			small(-1)
			const customers = 10000
			page(fmt.Sprintf(`
				INSERT INTO customers SELECT i, i / 4 FROM generate_series(1, %d) AS i;
				INSERT INTO orders (customer_id, amount) SELECT id, id FROM customers WHERE id %% 2 = 0`, customers))
			if read := small(-2); read > customers/20 {
				t.Errorf("three small pages read %d rows", read)
			}
			f.Check(t)
		})
	}
}
