//go:build soak

package soak

import (
	"fmt"
	"slices"
	"sync/atomic"
)

// Every transaction keeps two rules, so a reader who finds one broken has seen part of a transaction:
//
//   - The amounts of all orders add up to zero, as do those of each partition of events.
//     Rows that may be held or written with capture off have none.
//   - An order with the status 'tied' has a customer.

// Each kind of row has a range of ids. Within the first three, an id modulo owners says who may write it.
const (
	pairIDs     = 0
	flakyIDs    = 10_000
	tiedIDs     = 20_000
	unloggedIDs = 30_000
	bulkIDs     = 100_000
	appendedIDs = 1_000_000

	owners    = 4
	truncater = 3

	customers = 24
	regions   = 8
)

// A writer changes only the rows that it owns.
type writer struct {
	owner     int
	isolation string
}

// own picks one of the writer's ids among the first n.
func (w writer) own(a *actor, n int) int { return a.random.IntN(n/owners)*owners + w.owner }

func (a *actor) customer() string {
	if a.random.IntN(12) == 0 {
		return "NULL"
	}
	return fmt.Sprint(a.random.IntN(customers))
}

func (a *actor) status() string { return oneOf(a.random, "'new'", "'paid'", "'sent'", "NULL") }

func (a *actor) amount() string {
	return fmt.Sprintf("%d%s", 1+a.random.IntN(500), oneOf(a.random, "", ".5", ".25"))
}

// divisor is 0 once in n times.
func (a *actor) divisor(n int) int {
	if a.calm {
		return 1 + a.random.IntN(n)
	}
	return a.random.IntN(n)
}

func (a *actor) putOrder(id int, amount string, divisor int) string {
	return fmt.Sprintf(`INSERT INTO orders VALUES (%d, %s, %s, %s, %d) ON CONFLICT (id) DO UPDATE
		SET (customer, status, amount, divisor) = (excluded.customer, excluded.status, excluded.amount, excluded.divisor)`,
		id, a.customer(), a.status(), amount, divisor)
}

func (w writer) putCustomer(a *actor) string {
	return fmt.Sprintf(`INSERT INTO customers VALUES (%d, %d, %s, %d) ON CONFLICT (id) DO UPDATE
		SET (region, tier, divisor) = (excluded.region, excluded.tier, excluded.divisor)`,
		w.own(a, customers), a.random.IntN(regions), oneOf(a.random, "'gold'", "'tin'", "NULL"), a.divisor(30))
}

func (w writer) putRegion(a *actor) string {
	return fmt.Sprintf("INSERT INTO regions VALUES (%d, %s) ON CONFLICT (id) DO UPDATE SET zone = excluded.zone",
		w.own(a, regions), oneOf(a.random, "'east'", "'west'", "NULL"))
}

// change returns statements that together keep the rules.
func (w writer) change(a *actor) []string {
	pair, amount := pairIDs+2*w.own(a, 120), a.amount()
	flaky, tied := flakyIDs+w.own(a, 8), tiedIDs+w.own(a, 12)
	switch n := a.random.IntN(100); {
	case n < 30:
		return []string{a.putOrder(pair, amount, 1), a.putOrder(pair+1, "-"+amount, 3)}
	case n < 40:
		return []string{fmt.Sprint("DELETE FROM orders WHERE id = ", pair), fmt.Sprint("DELETE FROM orders WHERE id = ", pair+1)}
	case n < 50:
		return []string{fmt.Sprintf("UPDATE orders SET customer = %s, status = %s WHERE id = %d", a.customer(), a.status(), pair)}
	case n < 70:
		return []string{w.putCustomer(a)}
	case n < 78:
		return []string{fmt.Sprint("DELETE FROM customers WHERE id = ", w.own(a, customers))}
	case n < 84:
		return []string{w.putRegion(a)}
	case n < 87:
		return []string{fmt.Sprint("DELETE FROM regions WHERE id = ", w.own(a, regions))}
	case n < 90:
		return []string{a.putOrder(flaky, "0", a.divisor(3))}
	case n < 91:
		return []string{fmt.Sprint("DELETE FROM orders WHERE id = ", flaky)}
	case n < 96:
		return []string{
			fmt.Sprintf("INSERT INTO orders VALUES (%d, %[1]d, 'tied', 0) ON CONFLICT DO NOTHING", tied),
			fmt.Sprintf("INSERT INTO customers VALUES (%d, 0, 'gold') ON CONFLICT DO NOTHING", tied),
		}
	default:
		return []string{fmt.Sprint("DELETE FROM customers WHERE id = ", tied), fmt.Sprint("DELETE FROM orders WHERE id = ", tied)}
	}
}

// churn fills the log, so that its slots turn over.
func (w writer) churn() []string {
	first := bulkIDs * (1 + w.owner)
	return []string{
		fmt.Sprintf("INSERT INTO orders SELECT i, i %% %d, 'new', 0 FROM generate_series(%d, %d) AS i", customers, first, first+2000),
		fmt.Sprintf("DELETE FROM orders WHERE id BETWEEN %d AND %d", first, first+2000),
	}
}

func (w writer) write(a *actor) (string, error) {
	a.tables.RLock()
	defer a.tables.RUnlock()
	statements := []string{"BEGIN ISOLATION LEVEL " + w.isolation}
	for range 1 + a.random.IntN(3) {
		statements = append(statements, w.change(a)...)
	}
	did, end := "commit", "COMMIT"
	switch n := a.random.IntN(200); {
	case n < 10:
		did, end = "rollback", "ROLLBACK"
	case n < 20:
		did, statements = "savepoint", slices.Concat(statements, []string{"SAVEPOINT s"}, w.change(a), []string{"ROLLBACK TO s"})
	case n < 21:
		did, statements = "bulk", append(statements, w.churn()...)
	case n < 25:
		did, statements = "slow", slices.Concat(statements, []string{"SELECT pg_sleep(0.3)"}, w.change(a))
	}
	return did, a.exec(append(statements, end)...)
}

var appended atomic.Int64

// appendPair reads nothing, so it has a serialization failure only if capture reads.
func appendPair(a *actor) (string, error) {
	a.tables.RLock()
	defer a.tables.RUnlock()
	id, amount := appendedIDs+appended.Add(2), a.amount()
	return "commit", a.exec("BEGIN ISOLATION LEVEL SERIALIZABLE",
		fmt.Sprintf("INSERT INTO orders VALUES (%d, %s, %s, %s)", id, a.customer(), a.status(), amount),
		fmt.Sprintf("INSERT INTO orders VALUES (%d, %s, %s, -%s)", id+1, a.customer(), a.status(), amount),
		"COMMIT")
}

func truncate(a *actor) (string, error) {
	a.schema.RLock()
	defer a.schema.RUnlock()
	w, pair, amount := writer{owner: truncater}, pairIDs+2*truncater, a.amount()
	tables := oneOf(a.random, "regions", "orders", "customers", "customers", "customers, orders", "regions, orders, customers")
	statements := []string{"BEGIN ISOLATION LEVEL " + oneOf(a.random, "READ COMMITTED", "REPEATABLE READ"), "TRUNCATE " + tables}
	switch tables {
	case "regions":
		statements = append(statements, w.putRegion(a))
	case "orders":
		statements = append(statements, a.putOrder(pair, amount, 1), a.putOrder(pair+1, "-"+amount, 1))
	default:
		a.tables.Lock()
		defer a.tables.Unlock()
		statements = append(statements, "DELETE FROM orders WHERE status = 'tied'", w.putCustomer(a))
	}
	return tables, a.exec(append(statements, oneOf(a.random, "COMMIT", "COMMIT", "COMMIT", "ROLLBACK"))...)
}

// read looks for a broken rule in each view that shows all orders.
func read(a *actor) (string, error) {
	return "all views", a.expectNone(`
		SELECT format('the amounts in %s add up to %s', view, sum(total))
		FROM (SELECT 'by_tier', total FROM by_tier UNION ALL SELECT 'by_zone', total FROM by_zone
		      UNION ALL SELECT 'by_order_count', total FROM by_order_count UNION ALL SELECT 'extremes', total FROM extremes
		      UNION ALL SELECT 'listing', total FROM listing UNION ALL SELECT 'over_by_tier', total FROM over_by_tier
		      UNION ALL SELECT 'net', total FROM net UNION ALL SELECT 'net_mixed', total FROM net_mixed
		      UNION ALL SELECT 'by_part', total FROM by_part UNION ALL SELECT 'by_customer', total FROM by_customer
		      UNION ALL SELECT 'statements', total FROM statements) AS v (view, total)
		GROUP BY view HAVING sum(total) <> 0
		UNION ALL SELECT 'by_tier has an order before its customer' FROM by_tier WHERE status = 'tied' AND tier IS NULL
		UNION ALL SELECT 'listing has an order before its customer' FROM listing WHERE status = 'tied' AND tier IS NULL`)
}
