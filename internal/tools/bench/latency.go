package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/trellisc/trellisc/runtime"
)

var (
	medianDelay = quantity{name: "median delay", unit: seconds}
	tailDelay   = quantity{name: "99th percentile delay", unit: seconds}
)

var latency = measure{
	name: "latency", table: "catching up", about: "from commit to visible, at 1,000 writes a second",
	figures: []figure{
		absolute(medianDelay, "commit to visible at 1,000 writes a second, median"),
		absolute(tailDelay, "the same, 99th percentile"),
		absolute(throughput, "the rate that the writers reached"),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), trellisc); err != nil {
			return err
		}
		return t.entrants[0].withRuntime(ctx, func(*runtime.Runtime) error {
			return t.interleave(t.rounds, func(e *entrant, round int) error { return e.delays(ctx, round) })
		})
	},
}

// delays gives each writer a region to itself, whose count then says which of its writes are visible.
func (e *entrant) delays(ctx context.Context, round int) error {
	conns, err := e.connections(ctx, writers+1)
	if err != nil {
		return err
	}
	reader := conns[writers]
	before, err := regionCounts(ctx, reader)
	if err != nil {
		return err
	}

	var committed, visible [writers][]time.Time
	var rate float64
	written := make(chan int, 1)
	length := e.trial.shortened(2 * time.Second)
	// A view that never shows a write must not hang the run.
	ctx, cancel := context.WithTimeout(ctx, length+time.Minute)
	defer cancel()
	group, running := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		began := time.Now()
		committed, err = load{length: length, paced: true, next: func(serial int) write {
			return write{insertOrder, []any{scatter(round, serial, e.customers/e.regions)*e.regions + serial%writers}}
		}}.run(running, conns)
		rate = float64(count(committed)) / time.Since(began).Seconds()
		written <- count(committed)
		return err
	})
	group.Go(func() error {
		for total := -1; total < 0 || count(visible) < total; time.Sleep(2 * pace) {
			counts, err := regionCounts(running, reader)
			if err != nil {
				return err
			}
			now := time.Now()
			for writer, n := range counts {
				for len(visible[writer]) < n-before[writer] {
					visible[writer] = append(visible[writer], now)
				}
			}
			select {
			case total = <-written:
			default:
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return err
	}

	var delays []float64
	for writer := range writers {
		for i, at := range committed[writer] {
			delays = append(delays, visible[writer][i].Sub(at).Seconds())
		}
	}
	e.record(medianDelay, quantile(delays, 0.5))
	e.record(tailDelay, quantile(delays, 0.99))
	e.record(throughput, rate)
	return e.noteBuilds(ctx, "")
}

func regionCounts(ctx context.Context, conn *pgx.Conn) (counts []int, err error) {
	err = conn.QueryRow(ctx, "SELECT array_agg(orders ORDER BY region) FROM revenue WHERE region < $1", writers).Scan(&counts)
	return counts, err
}
