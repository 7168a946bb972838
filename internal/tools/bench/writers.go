package main

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/trellisc/trellisc/runtime"
)

var eightWriters = measure{
	name: "writers", table: "writes", about: "8 writers of single orders, until the view is current",
	figures: []figure{
		versus(pgIVM, gain, throughput, "8 writers and a current view, throughput over pg_ivm's").aiming(12, 20),
		versus(trigger, gain, throughput, "the same over the trigger's").aiming(0.9, 1.2),
		versus(bare, gain, throughput, "the same over the bare table's"),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), bare, trellisc, trigger, pgIVM); err != nil {
			return err
		}
		return t.interleave(t.rounds, func(e *entrant, round int) error {
			if e.name != trellisc.name {
				return e.flatOut(ctx, round, func() error { return nil })
			}
			return e.withRuntime(ctx, func(rt *runtime.Runtime) error {
				return e.flatOut(ctx, round, func() error { return rt.Await(ctx) })
			})
		})
	},
}

// flatOut records the rate of writes, over a time that ends when the view shows them all.
func (e *entrant) flatOut(ctx context.Context, round int, await func() error) error {
	conns, err := e.connections(ctx, writers)
	if err != nil {
		return err
	}
	began := time.Now()
	committed, err := load{length: e.trial.shortened(1500 * time.Millisecond), next: func(serial int) write {
		return write{insertOrder, []any{scatter(round, serial, e.customers)}}
	}}.run(ctx, conns)
	if err != nil {
		return err
	}
	err = await()
	e.record(throughput, float64(count(committed))/time.Since(began).Seconds())
	return err
}

// scatter picks one of n at random, the same in every run. A stride would keep writers from ever meeting on a row.
func scatter(round, serial, n int) int {
	return int(rand.NewPCG(uint64(round), uint64(serial)).Uint64() % uint64(n))
}
