package main

import (
	"context"
	"math/rand/v2"
	"time"
)

var eightWriters = measure{
	name: "writers", table: "writes", about: "8 writers of single orders, until the view is current",
	figures: []figure{
		versus(bare, gain, throughput, "8 writers and a current view, throughput over the bare table's").aiming(0.75, 0.85),
		versus(trigger, gain, throughput, "the same over the trigger's").aiming(0.9, 1.2),
		versus(pgIVM, gain, throughput, "the same over pg_ivm's"),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), bare, trellisc, trigger, pgIVM); err != nil {
			return err
		}
		return t.interleave(t.rounds, func(e *entrant, round int) error {
			return e.flatOut(ctx, "", load{next: e.scatteredOrders(round)})
		})
	},
}

// flatOut records the rate of a load, over a time that ends when the view's table shows all its writes.
func (e *entrant) flatOut(ctx context.Context, label string, l load) error {
	conns, err := e.connections(ctx, writers)
	if err != nil {
		return err
	}
	l.length = e.trial.shortened(1500 * time.Millisecond)
	if err := e.withWorker(ctx, func(await func() error) error {
		began := time.Now()
		committed, err := l.run(ctx, conns)
		if err != nil {
			return err
		}
		err = await()
		e.record(throughput.of(label), float64(count(committed))/time.Since(began).Seconds())
		return err
	}); err != nil {
		return err
	}
	return e.noteBuilds(ctx, label)
}

// scatteredOrders makes single orders for random customers.
func (s size) scatteredOrders(round int) func(serial int) write {
	return func(serial int) write { return write{insertOrder, []any{scatter(round, serial, s.customers)}} }
}

// scatter picks one of n at random, the same in every run. A stride would keep writers from ever meeting on a row.
func scatter(round, serial, n int) int {
	return int(rand.NewPCG(uint64(round), uint64(serial)).Uint64() % uint64(n))
}
