package main

import "context"

const (
	small, large = "small", "large"
	manyRows     = "10,000 rows"
)

var tenfold = measure{
	name: "tenfold", table: "growth", about: "the cost of a change at 20M orders and at 2M", optIn: true,
	figures: []figure{
		between(large, small, cost, totalTime.of(oneRow), "one order until current, time at 20M orders over that at 2M").aiming(1.3, 1.1),
		between(large, small, cost, totalTime.of(manyRows), "10,000 orders, the same").aiming(1.3, 1.1),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enterSizes(ctx, standard, size{10 * standard.orders, 10 * standard.customers, standard.regions}, revenue); err != nil {
			return err
		}
		return t.interleave(2*t.rounds, func(e *entrant, _ int) error {
			if err := e.changes(ctx, oneRow, 20, e.newOrder); err != nil {
				return err
			}
			return e.change(ctx, manyRows, e.newOrders(t.scaled(10_000)))
		})
	},
}

func (t *trial) enterSizes(ctx context.Context, lesser, greater size, views ...view) error {
	if err := t.enter(ctx, t.shop(lesser, views...), trellisc.as(small)); err != nil {
		return err
	}
	return t.enter(ctx, t.shop(greater, views...), trellisc.as(large))
}

const spendByCustomer = "SELECT customer_id, sum(amount) AS spent FROM orders GROUP BY customer_id"

// sqlGroups has a measure for each kind of SQL beyond a two-table sum.
var sqlGroups = []measure{
	sqlGroup("joins", "three tables, an outer join and a sum over two sides", view{"taxes", `
		SELECT r.name, count(*) AS orders, sum(o.amount * r.tax) AS tax
		FROM orders o JOIN customers c ON c.id = o.customer_id LEFT JOIN regions r ON r.id = c.region
		GROUP BY r.name`}),

	sqlGroup("subqueries", "a CTE, an aggregate of aggregates and EXISTS", view{"big_spenders", `
		WITH spend AS (` + spendByCustomer + `)
		SELECT c.region, count(*) AS customers, avg(s.spent) AS average
		FROM customers c JOIN spend s ON s.customer_id = c.id
		WHERE EXISTS (SELECT FROM orders o WHERE o.customer_id = c.id AND o.amount > 80)
		GROUP BY c.region`}),

	sqlGroup("aggregates", "MIN, MAX, DISTINCT, deviation and a percentile", view{"store_days", `
		SELECT store, min(placed_on) AS first, max(placed_on) AS last, count(DISTINCT placed_on) AS days, stddev(amount) AS spread
		FROM orders GROUP BY store`}, view{"store_medians", `
		SELECT store, percentile_disc(0.5) WITHIN GROUP (ORDER BY placed_on) AS median FROM orders GROUP BY store`}),

	sqlGroup("clock", "a sliding window of 30 days", view{"recent", `
		SELECT store, count(*) AS orders, sum(amount) AS revenue FROM orders WHERE placed_on > current_date - 30 GROUP BY store`}),

	sqlGroup("windows", "the top three of each region, by rank()", view{"leaders", `
		SELECT region, place, id, spent
		FROM (
		  SELECT c.region, c.id, sum(o.amount) AS spent, rank() OVER (PARTITION BY c.region ORDER BY sum(o.amount) DESC) AS place
		  FROM orders o JOIN customers c ON c.id = o.customer_id
		  GROUP BY c.region, c.id) AS ranked
		WHERE place <= 3`}),

	sqlGroup("stacked", "a maintained view over another", view{"spend", spendByCustomer}, view{"region_spend", `
		SELECT c.region, count(*) AS customers, sum(s.spent) AS revenue
		FROM spend s JOIN customers c ON c.id = s.customer_id
		GROUP BY c.region`}),
}

// sqlGroup compares two shops whose customers, regions and stores each have as many orders.
func sqlGroup(name, about string, views ...view) measure {
	const added, deleted = "insert", "delete"
	tenth := size{standard.orders / 10, standard.customers / 10, standard.regions / 10}
	return measure{
		name: "sql-" + name, table: "growth", about: "a one-row change at 2M orders and at 200k: " + about,
		figures: []figure{
			between(large, small, cost, totalTime.of(added), about+": an INSERT, 2M over 200k").aiming(1.5, 0),
			between(large, small, cost, totalTime.of(deleted), "its DELETE, the same").aiming(1.5, 0),
		},
		run: func(ctx context.Context, t *trial) error {
			if err := t.enterSizes(ctx, tenth, standard, views...); err != nil {
				return err
			}
			// The order is its store's latest and puts its customer first in the region. One stays, for the check to find.
			insert := func(e *entrant) write {
				e.serial++
				return write{
					"INSERT INTO orders (customer_id, amount, store, placed_on) VALUES ($1, 5000, $2, current_date + 1)",
					[]any{e.customer(e.serial), e.serial % e.regions},
				}
			}
			if err := t.interleave(2*t.rounds, func(e *entrant, _ int) error {
				for range 5 {
					if err := e.change(ctx, added, insert(e)); err != nil {
						return err
					}
					if err := e.change(ctx, deleted, write{"DELETE FROM orders WHERE id = $1", []any{e.orders + e.serial}}); err != nil {
						return err
					}
				}
				return nil
			}); err != nil {
				return err
			}
			return t.each(func(e *entrant) error { return e.change(ctx, added, insert(e)) })
		},
	}
}
