package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/trellisc/trellisc/runtime"
)

var (
	steady     = steadyRun("steady", "1,000 writes a second for -duration", "")
	steadyOpen = steadyRun("steady-open", "the same beside a transaction that stays open",
		"BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id(), count(*) FROM customers")
)

var (
	pageTime = quantity{name: "page time", unit: seconds}
	quarters = [...]string{"quarter 1", "quarter 2", "quarter 3", "quarter 4"}
)

// steadyRun watches for drift. The bystander's SQL runs first, on a connection that then idles to the end.
func steadyRun(name, about, bystander string) measure {
	drift := func(what quantity, label string) figure {
		return figure{
			label: label, kind: cost,
			ours: series{trellisc.name, what.of(quarters[3])}, theirs: series{trellisc.name, what.of(quarters[0])},
		}
	}
	return measure{
		name: name, about: about, table: "steady", optIn: true, lasting: true,
		figures: []figure{
			drift(pageTime, "page time, last quarter over first"),
			drift(stateBytes, "bytes of state, the same"),
			drift(logBytes, "bytes of logs, the same"),
			absolute(throughput, "the rate that the writers reached"),
		},
		run: func(ctx context.Context, t *trial) error {
			if err := t.enter(ctx, t.shop(standard, revenue), trellisc); err != nil {
				return err
			}
			e := t.entrants[0]
			conns, err := e.connections(ctx, writers+2)
			if err != nil {
				return err
			}
			if _, err := conns[writers+1].Exec(ctx, bystander); err != nil {
				return err
			}
			return e.withRuntime(ctx, func(rt *runtime.Runtime) error {
				var written int
				group, running := errgroup.WithContext(ctx)
				group.Go(func() error { return e.watch(running, rt) })
				group.Go(func() error {
					committed, err := load{length: t.duration, paced: true, next: e.churn}.run(running, conns[1:])
					written = count(committed)
					return err
				})
				if err := group.Wait(); err != nil {
					return err
				}
				e.record(throughput, float64(written)/t.duration.Seconds())
				return rt.Await(ctx)
			})
		},
	}
}

// churn keeps the number of rows as it is: one write in 20 moves a customer, and the others change an order.
func (s size) churn(serial int) write {
	if serial%20 == 0 {
		return write{"UPDATE customers SET region = (region + 1) % $1 WHERE id = $2", []any{s.regions, scatter(0, serial, s.customers)}}
	}
	return write{
		"UPDATE orders SET customer_id = $1, amount = amount + 1 WHERE id = $2",
		[]any{scatter(0, serial, s.customers), 1 + scatter(1, serial, s.orders)},
	}
}

// watch samples the mean page time and the sizes at even intervals, and files them by quarter.
func (e *entrant) watch(ctx context.Context, rt *runtime.Runtime) error {
	const perQuarter = 25
	began, interval := time.Now(), e.trial.duration/time.Duration(len(quarters)*perQuarter)
	var last runtime.ViewStats
	for q, quarter := range quarters {
		for i := range perQuarter {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(time.Until(began.Add(time.Duration(q*perQuarter+i+1) * interval))):
			}
			for _, now := range rt.Stats().Views { // There is one.
				if now.Pages > last.Pages {
					e.record(pageTime.of(quarter), (now.PageTime-last.PageTime).Seconds()/float64(now.Pages-last.Pages))
					last = now
				}
			}
			if err := e.recordSizes(ctx, quarter); err != nil {
				return err
			}
			if err := e.noteBuilds(ctx, quarter); err != nil {
				return err
			}
		}
		fmt.Fprintf(e.trial.out, "  %s ended, after %d pages\n", quarter, last.Pages)
	}
	return nil
}
