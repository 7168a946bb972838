package runtime

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

// outcome is what trellis.step says of its work.
type outcome string

const (
	idle     outcome = "idle"
	applied  outcome = "applied"
	advanced outcome = "advanced"
	built    outcome = "built"
	audited  outcome = "audited"
	busy     outcome = "busy"
)

// more reports whether the next step may have work to do at once.
func (o outcome) more() bool { return o == advanced || o == built || o == audited }

// progressInterval is how often a long step says that it is still at work.
const progressInterval = 5 * time.Second

// step does one transaction's worth of work on a view, and accounts for it.
func (r *Runtime) step(ctx context.Context, name string, opening prelude, sql string, args ...any) (outcome, error) {
	start := time.Now()
	stop := r.reportProgress(ctx, name, start)
	result, err := queryRow(ctx, r.pool, opening, pgx.RowTo[outcome], sql, args...)
	stop()
	elapsed := time.Since(start)
	if ctx.Err() == nil || err == nil {
		r.meter.step(name, result, elapsed, err)
	}
	if result == built {
		r.log.InfoContext(ctx, "built", "view", name, "elapsed", elapsed.Round(time.Millisecond))
	}
	return result, about(name, err)
}

const buildSQL = "SELECT NOT built, coalesce(build_reason, 'installed') FROM trellis.view WHERE name = $1"

// reportProgress logs now and then until it is stopped.
func (r *Runtime) reportProgress(ctx context.Context, name string, start time.Time) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for sleep(ctx, progressInterval) == nil {
			r.logProgress(ctx, name, time.Since(start).Round(time.Second))
		}
	})
	return func() {
		cancel()
		reporter.Wait()
	}
}

func (r *Runtime) logProgress(ctx context.Context, name string, elapsed time.Duration) {
	type build struct {
		Running bool
		Reason  string
	}
	// The pool may have no connection to spare, and the elapsed time is worth saying without one.
	asking, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if b, _ := queryRow(asking, r.pool, read, pgx.RowToStructByPos[build], buildSQL, name); b.Running {
		r.log.InfoContext(ctx, "still building", "view", name, "elapsed", elapsed, "reason", b.Reason)
	} else if ctx.Err() == nil {
		r.log.InfoContext(ctx, "still working", "view", name, "elapsed", elapsed)
	}
}

// maxTidySteps bounds one round of housekeeping, which busy writers could keep going.
const maxTidySteps = 100

// tidy retires drained logs and collects garbage.
func (r *Runtime) tidy(ctx context.Context) error {
	for range maxTidySteps {
		more, err := queryRow(ctx, r.pool, write, pgx.RowTo[bool], "SELECT trellis.tidy()")
		if err != nil || !more {
			return err
		}
	}
	return nil
}
