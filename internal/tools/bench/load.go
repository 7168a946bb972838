package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/trellisc/trellisc/runtime"
)

const (
	writers = 8
	// pace is the time between writes, of all writers together, under a paced load.
	pace = time.Millisecond
)

var throughput = quantity{name: "writes", unit: perSecond}

// withRuntime runs trellisc's runtime, in its default configuration, for as long as use takes.
func (e *entrant) withRuntime(ctx context.Context, use func(*runtime.Runtime) error) (err error) {
	if e.pool == nil {
		if e.pool, err = pgxpool.NewWithConfig(ctx, e.trial.poolConfig(e.database)); err != nil {
			return err
		}
	}
	logger := slog.New(slog.NewTextHandler(e.trial.out, &slog.HandlerOptions{Level: slog.LevelWarn}))
	rt, err := runtime.New(e.pool, runtime.Config{Logger: logger})
	if err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	ended := make(chan error)
	go func() { ended <- rt.Run(running) }()
	err = use(rt)
	stop()
	return errors.Join(err, <-ended)
}

// withWorker runs the runtime beside use if the entrant is trellisc. Await waits for it to catch up.
func (e *entrant) withWorker(ctx context.Context, use func(await func() error) error) error {
	if e.install == "" {
		return use(func() error { return nil })
	}
	return e.withRuntime(ctx, func(rt *runtime.Runtime) error { return use(func() error { return rt.Await(ctx) }) })
}

// load is a run of concurrent transactions of one write each.
type load struct {
	length time.Duration
	// paced loads write 1,000 times a second, and others as fast as they can.
	paced bool
	// next makes a write. Its serial numbers do not repeat, and modulo writers they name the writer.
	next func(serial int) write
	// commit runs a write's transaction. Without it, the write is sent alone.
	commit func(context.Context, *pgx.Conn, write) error
}

// run returns when each of each writer's commits was acknowledged.
func (l load) run(ctx context.Context, conns []*pgx.Conn) (committed [writers][]time.Time, err error) {
	if l.commit == nil {
		l.commit = func(ctx context.Context, conn *pgx.Conn, w write) error {
			_, err := conn.Exec(ctx, w.sql, w.args...)
			return err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	began := time.Now()
	for writer, conn := range conns[:writers] {
		group.Go(func() error {
			for serial := writer; time.Since(began) < l.length; serial += writers {
				if l.paced {
					time.Sleep(time.Until(began.Add(time.Duration(serial) * pace)))
				}
				if err := l.commit(ctx, conn, l.next(serial)); err != nil {
					return err
				}
				committed[writer] = append(committed[writer], time.Now())
			}
			return nil
		})
	}
	err = group.Wait()
	return committed, err
}

func count(committed [writers][]time.Time) (n int) {
	for _, times := range committed {
		n += len(times)
	}
	return n
}
