package runtime

import (
	"context"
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

// step does one transaction's worth of work on a view, and accounts for it.
func (r *Runtime) step(ctx context.Context, name string, opening prelude, sql string, args ...any) (outcome, error) {
	start := time.Now()
	stop := whileLong(ctx, func(ctx context.Context, elapsed time.Duration) { r.logLongStep(ctx, name, elapsed) })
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
