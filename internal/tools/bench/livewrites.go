package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

var liveWrite = measure{
	name: "live-write", table: liveTable, about: "a writer's time with a live view, and with one that is not live",
	figures: []figure{
		between(live.name, trellisc.name, cost, writeTime.of(oneRow), "single-row INSERT, time over that with a view that is not live").aiming(1.1, 1.02),
		between(live.name, trellisc.name, cost, writeTime.of(thousandRows), "1,000-row INSERT, the same").aiming(1.1, 1.02),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), live, trellisc); err != nil {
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

var liveTransaction = measure{
	name: "live-transaction", table: liveTable, about: "a write and a read of its group, in one transaction",
	figures: []figure{
		keyOfView.overIVM(speedUp, transactionTime, "a write and a read of its group in one transaction, speed over pg_ivm's").aiming(1, 2),
		keyOfGet.overIVM(speedUp, transactionTime, "the same through `revenue_get`").aiming(1, 2),
	},
	run: func(ctx context.Context, t *trial) error {
		return t.readOwnWrites(ctx, func(e *entrant, _ int, r reading) error {
			if err := e.withWorker(ctx, func(await func() error) error {
				for range 200 {
					began := time.Now()
					if err := e.writeThen(r)(ctx, e.conn, e.newOrder()); err != nil {
						return err
					}
					e.record(transactionTime.of(r.label), time.Since(began).Seconds())
				}
				return await()
			}); err != nil {
				return err
			}
			return e.noteBuilds(ctx, r.label)
		})
	},
}

var liveClients = measure{
	name: "live-clients", table: liveTable, about: "8 clients, each with a write and a read of its group in one transaction",
	figures: []figure{
		keyOfView.overIVM(gain, throughput, "8 clients doing that, throughput over pg_ivm's").aiming(4, 10),
		keyOfGet.overIVM(gain, throughput, "the same through `revenue_get`").aiming(4, 10),
	},
	run: func(ctx context.Context, t *trial) error {
		return t.readOwnWrites(ctx, func(e *entrant, round int, r reading) error {
			return e.flatOut(ctx, r.label, load{next: e.scatteredOrders(round), commit: e.writeThen(r)})
		})
	},
}

// overIVM compares a reading of the live view with the only one that pg_ivm has.
func (r reading) overIVM(kind figureKind, what quantity, label string) figure {
	return figure{label: label, kind: kind, ours: series{live.name, what.of(r.label)}, theirs: series{pgIVM.name, what.of(keyOfView.label)}}
}

// readOwnWrites gives a live view and pg_ivm a turn in each round for each way that they can be read by key.
func (t *trial) readOwnWrites(ctx context.Context, turn func(e *entrant, round int, r reading) error) error {
	if err := t.enter(ctx, t.shop(standard, revenue), live, pgIVM); err != nil {
		return err
	}
	return t.interleave(t.rounds, func(e *entrant, round int) error {
		if err := turn(e, round, keyOfView); err != nil || e.name == pgIVM.name {
			return err
		}
		return turn(e, round, keyOfGet)
	})
}

// writeThen returns a transaction that inserts a single order and reads its customer's region.
func (s size) writeThen(r reading) func(context.Context, *pgx.Conn, write) error {
	return func(ctx context.Context, conn *pgx.Conn, order write) error {
		return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, order.sql, order.args...); err != nil {
				return err
			}
			return r.run(ctx, tx.Conn(), order.args[0].(int)%s.regions)
		})
	}
}
