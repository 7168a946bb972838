package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

const liveTable = "live"

var (
	readTime        = quantity{name: "read", unit: seconds}
	tailReadTime    = quantity{name: "99th percentile read", unit: seconds}
	transactionTime = quantity{name: "write and read", unit: seconds}
)

// reading is a way to read the revenue view. One by key takes the region as $1.
type reading struct{ label, sql string }

var (
	keyOfTable = reading{"table by key", "SELECT * FROM revenue_stored WHERE region = $1"}
	keyOfView  = reading{"view by key", "SELECT * FROM revenue WHERE region = $1"}
	keyOfGet   = reading{"revenue_get", "SELECT * FROM revenue_get($1)"}
	keyOfQuery = reading{"query by key", "SELECT * FROM (" + revenue.query + ") AS plain WHERE region = $1"}

	wholeTable = reading{"whole table", "SELECT * FROM revenue_stored"}
	wholeView  = reading{"whole view", "SELECT * FROM revenue"}
	wholeQuery = reading{"whole query", revenue.query}
)

// over compares two readings of one live view's database.
func (r reading) over(other reading, label string) figure {
	return figure{label: label, kind: cost, ours: series{live.name, readTime.of(r.label)}, theirs: series{live.name, readTime.of(other.label)}}
}

// run fails if it finds nothing, which would be quick and wrong.
func (r reading) run(ctx context.Context, conn *pgx.Conn, args ...any) error {
	tag, err := conn.Exec(ctx, r.sql, args...)
	if err == nil && tag.RowsAffected() == 0 {
		return fmt.Errorf("%s: no row for %v", r.label, args)
	}
	return err
}

// read times each reading once. The turn decides which goes first.
func (e *entrant) read(ctx context.Context, turn int, readings []reading, args ...any) error {
	for i := range readings {
		r, began := readings[(turn+i)%len(readings)], time.Now()
		if err := r.run(ctx, e.conn, args...); err != nil {
			return err
		}
		e.record(readTime.of(r.label), time.Since(began).Seconds())
	}
	return nil
}

func (e *entrant) readKey(ctx context.Context, turn int) error {
	return e.read(ctx, turn, []reading{keyOfTable, keyOfView, keyOfGet}, scatter(0, turn, e.regions))
}

var liveRead = measure{
	name: "live-read", table: liveTable, about: "a read of a live view by key, with nothing pending",
	figures: []figure{
		keyOfView.over(keyOfTable, "read by key with nothing pending, time over the stored table's").aiming(3, 1.5),
		keyOfGet.over(keyOfTable, "the same through `revenue_get`").aiming(3, 1.5),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), live); err != nil {
			return err
		}
		return t.interleave(t.rounds, func(e *entrant, _ int) error {
			for turn := range 200 {
				if err := e.readKey(ctx, turn); err != nil {
					return err
				}
			}
			return nil
		})
	},
}

var liveReadBusy = measure{
	name: "live-read-busy", table: liveTable, about: "a read of a live view by key, beside 1,000 writes a second and a worker",
	figures: []figure{
		keyOfView.over(keyOfTable, "read by key beside 1,000 writes a second and a worker, time over the stored table's").aiming(6, 3),
		keyOfGet.over(keyOfTable, "the same through `revenue_get`").aiming(6, 3),
		{label: "99th percentile of a read through the view", ours: series{live.name, tailReadTime.of(keyOfView.label)}},
		{label: "the same through `revenue_get`", ours: series{live.name, tailReadTime.of(keyOfGet.label)}},
		{label: "the rate that the writers reached", ours: series{live.name, throughput}},
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), live); err != nil {
			return err
		}
		e := t.entrants[0]
		if err := e.withWorker(ctx, func(func() error) error {
			return t.interleave(t.rounds, func(e *entrant, round int) error { return e.readBesideWriters(ctx, round) })
		}); err != nil {
			return err
		}
		for _, r := range []reading{keyOfView, keyOfGet} {
			e.record(tailReadTime.of(r.label), quantile(t.samples[series{e.name, readTime.of(r.label)}], 0.99))
		}
		return e.noteBuilds(ctx, "")
	},
}

func (e *entrant) readBesideWriters(ctx context.Context, round int) error {
	conns, err := e.connections(ctx, 1+writers)
	if err != nil {
		return err
	}
	var written int
	began, length := time.Now(), e.trial.shortened(2*time.Second)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		committed, err := load{length: length, paced: true, next: e.scatteredOrders(round)}.run(ctx, conns[1:])
		written = count(committed)
		return err
	})
	group.Go(func() error {
		for turn := 0; turn == 0 || time.Since(began) < length; turn++ {
			time.Sleep(5 * pace) // A reader that never rests would take a core from the worker.
			if err := e.readKey(ctx, turn); err != nil {
				return err
			}
		}
		return nil
	})
	err = group.Wait()
	e.record(throughput, float64(written)/time.Since(began).Seconds())
	return err
}

var liveWhole = measure{
	name: "live-whole", table: liveTable, about: "a read of a whole live view, with one order pending",
	figures: []figure{
		wholeView.over(wholeTable, "whole read with one order pending, time over the stored table's"),
		wholeView.over(wholeQuery, "the same over the plain query's").aiming(0.05, 0),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), live); err != nil {
			return err
		}
		return t.interleave(t.rounds, func(e *entrant, _ int) error {
			for turn := range 20 {
				w := e.newOrder()
				if _, err := e.timed(ctx, w.sql, w.args...); err != nil {
					return err
				}
				if err := e.read(ctx, turn, []reading{wholeTable, wholeView}); err != nil {
					return err
				}
				if err := e.exec(ctx, e.catchUp); err != nil {
					return err
				}
			}
			return e.read(ctx, 0, []reading{wholeQuery})
		})
	},
}

var liveBehind = measure{
	name: "live-behind", table: liveTable, about: "a read of a live view with 500k orders pending and no worker",
	figures: []figure{
		wholeView.over(wholeQuery, "whole read with 500k orders pending, time over the plain query's").aiming(1.5, 1.1),
		keyOfView.over(keyOfQuery, "read by key, over the plain query's for that key").aiming(1.5, 1.1),
		keyOfGet.over(keyOfQuery, "the same through `revenue_get`").aiming(1.5, 1.1),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), live); err != nil {
			return err
		}
		e := t.entrants[0]
		w := e.newOrders(t.scaled(500_000))
		if _, err := e.timed(ctx, w.sql, w.args...); err != nil {
			return err
		}
		if err := e.exec(ctx, vacuumOrders); err != nil {
			return err
		}
		return t.interleave(t.rounds, func(e *entrant, round int) error {
			if err := e.read(ctx, round, []reading{wholeView, wholeQuery}); err != nil {
				return err
			}
			return e.read(ctx, round, []reading{keyOfView, keyOfGet, keyOfQuery}, round%e.regions)
		})
	},
}
