package main

import (
	"context"
	"fmt"
)

var insertOne = measure{
	name: "insert-one", table: "writes", about: "a client's single-row INSERT, with its commit",
	figures: []figure{
		versus(bare, cost, writeTime, "single-row INSERT, time over the bare table's").aiming(1.45, 1.2),
		versus(trigger, cost, writeTime, "the same over the trigger's"),
		versus(pgIVM, cost, writeTime, "the same over pg_ivm's"),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), bare, trellisc, trigger, pgIVM); err != nil {
			return err
		}
		return t.interleave(8*t.rounds, func(e *entrant, _ int) error { return e.writes(ctx, "", 50, e.newOrder) })
	},
}

var insertLoop = measure{
	name: "insert-loop", table: "writes", about: "single-row INSERTs in a server-side loop, without commits",
	figures: []figure{
		versus(bare, cost, writeTime, "single-row INSERT with no round trip or commit, time over the bare table's"),
		versus(trigger, cost, writeTime, "the same over the trigger's"),
		versus(pgIVM, cost, writeTime, "the same over pg_ivm's"),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), bare, trellisc, trigger, pgIVM); err != nil {
			return err
		}
		if err := t.each(func(e *entrant) error { return e.exec(ctx, fmt.Sprintf(loopSQL, stride, e.customers)) }); err != nil {
			return err
		}
		// Fewer than there are regions, so that no peer updates a row twice in one transaction.
		const length = 250
		return t.interleave(4*t.rounds, func(e *entrant, round int) error {
			each, err := e.number(ctx, "SELECT insert_loop($1, $2)", round*length, length)
			if err != nil {
				return err
			}
			e.record(writeTime, each)
			return e.exec(ctx, e.catchUp)
		})
	},
}

const loopSQL = `
	CREATE FUNCTION insert_loop(first integer, length integer) RETURNS float8 LANGUAGE plpgsql AS $$
	DECLARE
	  began constant timestamptz := clock_timestamp();
	BEGIN
	  FOR i IN first .. first + length - 1 LOOP
	    INSERT INTO orders (customer_id, amount) VALUES (i::bigint * %d %% %d, 12.34);
	  END LOOP;
	  RETURN extract(epoch FROM clock_timestamp() - began) / length;
	END $$`

var insertMany = measure{
	name: "insert-many", table: "writes", about: "a client's 1,000-row INSERT, with its commit",
	figures: []figure{
		versus(bare, cost, writeTime, "1,000-row INSERT, time over the bare table's").aiming(1.5, 1.2),
		versus(trigger, cost, writeTime, "the same over the trigger's"),
		versus(pgIVM, cost, writeTime, "the same over pg_ivm's"),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), bare, trellisc, trigger, pgIVM); err != nil {
			return err
		}
		return t.interleave(4*t.rounds, func(e *entrant, _ int) error { return e.writes(ctx, "", 5, e.thousandOrders) })
	},
}

const oneRow, thousandRows = "1 row", "1,000 rows"

var fiveViews = measure{
	name: "five-views", table: "writes", about: "a writer's time with five views of its table, and with one",
	figures: []figure{
		between("five views", "one view", cost, writeTime.of(oneRow), "single-row INSERT, time with five views over that with one").aiming(1.3, 1.05),
		between("five views", "one view", cost, writeTime.of(thousandRows), "1,000-row INSERT, the same").aiming(1.3, 1.05),
	},
	run: func(ctx context.Context, t *trial) error {
		five := t.shop(standard, revenue,
			view{"by_customer", "SELECT customer_id, sum(amount) AS spent FROM orders GROUP BY customer_id"},
			view{"by_store", "SELECT store, count(*) AS orders, avg(amount) AS average FROM orders GROUP BY store"},
			view{"by_day", "SELECT placed_on, sum(amount) AS revenue FROM orders GROUP BY placed_on"},
			view{"large_orders", "SELECT count(*) AS orders FROM orders WHERE amount > 10"})
		if err := t.enter(ctx, five, trellisc.as("five views")); err != nil {
			return err
		}
		if err := t.enter(ctx, t.shop(standard, revenue), trellisc.as("one view")); err != nil {
			return err
		}
		return t.interleave(4*t.rounds, func(e *entrant, _ int) error {
			if err := e.writes(ctx, oneRow, 100, e.newOrder); err != nil {
				return err
			}
			return e.writes(ctx, thousandRows, 5, e.thousandOrders)
		})
	},
}

func (e *entrant) thousandOrders() write { return e.newOrders(1000) }

// writes times n writes one by one, and then catches up off the clock.
func (e *entrant) writes(ctx context.Context, label string, n int, next func() write) error {
	for range n {
		w := next()
		took, err := e.timed(ctx, w.sql, w.args...)
		if err != nil {
			return err
		}
		e.record(writeTime.of(label), took.Seconds())
	}
	return e.exec(ctx, e.catchUp)
}
