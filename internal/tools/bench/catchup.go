package main

import "context"

var oneChange = measure{
	name: "one-change", table: "catching up", about: "one new order, until the view shows it",
	figures: []figure{
		versus(refresh, speedUp, catchUpTime, "drain of one change, speed over REFRESH").aiming(100, 500),
		versus(pgIVM, speedUp, totalTime, "one order until current, speed over pg_ivm's"),
		versus(trigger, speedUp, totalTime, "the same over the trigger's"),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), trellisc, refresh, trigger, pgIVM); err != nil {
			return err
		}
		return t.interleave(t.rounds, func(e *entrant, _ int) error { return e.changes(ctx, "", 40, e.newOrder) })
	},
}

var moveCustomers = measure{
	name: "move-customers", table: "catching up", about: "1,000 customers change region, until the view shows it",
	figures: []figure{
		versus(pgIVM, speedUp, totalTime, "1,000 customers change region until current, speed over pg_ivm's").aiming(4, 10),
		versus(trigger, speedUp, totalTime, "the same over the trigger's"),
		versus(refresh, speedUp, totalTime, "the same over REFRESH"),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), trellisc, refresh, trigger, pgIVM); err != nil {
			return err
		}
		n := t.scaled(1000)
		return t.interleave(t.rounds, func(e *entrant, round int) error {
			return e.changes(ctx, "", 3, func() write {
				first := e.serial % e.customers
				e.serial += n
				return write{
					"UPDATE customers SET region = (region + $1) % $2 WHERE id >= $3 AND id < $4",
					[]any{1 + round%(e.regions-1), e.regions, first, first + n},
				}
			})
		})
	},
}

var updateMany = measure{
	name: "update-many", table: "catching up", about: "an UPDATE of 200k orders, until the view shows it",
	figures: []figure{
		versus(pgIVM, speedUp, totalTime, "200k-row UPDATE until current, speed over pg_ivm's").aiming(1, 1.5),
		versus(trigger, speedUp, totalTime, "the same over the trigger's"),
		versus(refresh, speedUp, totalTime, "the same over REFRESH"),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), trellisc, refresh, trigger, pgIVM); err != nil {
			return err
		}
		n := t.scaled(200_000)
		return t.interleave(t.rounds, func(e *entrant, round int) error {
			after := round * n % e.orders
			update := write{"UPDATE orders SET amount = amount + 1 WHERE id > $1 AND id <= $2", []any{after, after + n}}
			if err := e.change(ctx, "", update); err != nil {
				return err
			}
			return e.exec(ctx, vacuumOrders)
		})
	},
}

// vacuumOrders follows a large write, or autovacuum would do it during another entrant's turn.
const vacuumOrders = "VACUUM (ANALYZE) orders"

var groupBy = bare.as("GROUP BY")

var backlog = measure{
	name: "backlog", table: "catching up", about: "the drain of 1M changes",
	figures: []figure{
		versus(groupBy, cost, catchUpTime, "backlog of 1M changes, time over one serial GROUP BY of a plain table of them").aiming(4, 2),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), groupBy, trellisc); err != nil {
			return err
		}
		const transactions = 100
		batch, plain := t.scaled(1_000_000/transactions), t.entrants[0]
		if err := plain.exec(ctx, "CREATE TABLE changes (customer_id integer, amount numeric(12,2))"); err != nil {
			return err
		}
		if _, err := plain.timed(ctx, "INSERT INTO changes "+plain.ordersSQL(), 1, batch*transactions); err != nil {
			return err
		}
		if err := plain.exec(ctx, "VACUUM (ANALYZE) changes", "SET max_parallel_workers_per_gather = 0"); err != nil {
			return err
		}
		plain.catchUp = `SELECT sum(orders), sum(revenue)
			FROM (SELECT count(*) AS orders, sum(amount) AS revenue FROM changes GROUP BY customer_id) AS cells`

		// Half the transactions add orders and half delete the oldest, so that the table keeps its size.
		fill := func(e *entrant) error {
			for range transactions / 2 {
				insert := e.newOrders(batch)
				for _, w := range []write{insert, {"DELETE FROM orders WHERE id BETWEEN $1 AND $2", insert.args}} {
					if _, err := e.timed(ctx, w.sql, w.args...); err != nil {
						return err
					}
				}
			}
			return e.exec(ctx, vacuumOrders)
		}
		return t.interleave(t.rounds, func(e *entrant, _ int) error {
			if e != plain {
				if err := fill(e); err != nil {
					return err
				}
			}
			took, err := e.timed(ctx, e.catchUp)
			if err != nil {
				return err
			}
			e.record(catchUpTime, took.Seconds())
			return e.noteBuilds(ctx, "")
		})
	},
}

var truncate = measure{
	name: "truncate", table: "catching up", about: "the drain of a TRUNCATE of customers and their re-import",
	figures: []figure{
		versus(refresh, cost, catchUpTime, "drain of a TRUNCATE and re-import of customers, time over REFRESH"),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), trellisc, refresh); err != nil {
			return err
		}
		return t.interleave(t.rounds, func(e *entrant, round int) error {
			if err := e.exec(ctx, "TRUNCATE customers"); err != nil {
				return err
			}
			return e.change(ctx, "", write{
				"INSERT INTO customers SELECT i, (i + $1) % $2 FROM generate_series(0, $3 - 1) AS i",
				[]any{round + 1, e.regions, e.customers},
			})
		})
	},
}

var build = measure{
	name: "build", table: "catching up", about: "the first fill of the view",
	figures: []figure{
		versus(refresh, cost, buildTime, "build, time over CREATE MATERIALIZED VIEW").aiming(2.5, 1),
		versus(refresh, cost, setUpTime, "the same, counting install.sql too"),
		versus(pgIVM, cost, buildTime, "build, time over pg_ivm's"),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), trellisc, refresh, pgIVM); err != nil {
			return err
		}
		return t.interleave(t.rounds, func(e *entrant, _ int) error {
			if err := e.exec(ctx, e.drop); err != nil {
				return err
			}
			installing, err := e.timed(ctx, e.install)
			if err != nil {
				return err
			}
			building, err := e.timed(ctx, e.build)
			e.record(buildTime, building.Seconds())
			e.record(setUpTime, (installing + building).Seconds())
			return err
		})
	},
}
