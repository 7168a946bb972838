package runtime

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

// progressInterval is how often a long call says that it is still at work.
const progressInterval = 5 * time.Second

const stillWaiting = "still waiting for another transaction"

func since(start time.Time) time.Duration { return time.Since(start).Round(time.Second) }

// whileLong calls report now and then, until it is stopped.
func whileLong(ctx context.Context, report func(ctx context.Context, elapsed time.Duration)) (stop func()) {
	start := time.Now()
	ctx, cancel := context.WithCancel(ctx)
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for sleep(ctx, progressInterval) == nil {
			report(ctx, since(start))
		}
	})
	return func() {
		cancel()
		reporter.Wait()
	}
}

// announce logs a message now and then, until it is stopped.
func (r *Runtime) announce(ctx context.Context, message string, attributes ...any) (stop func()) {
	return whileLong(ctx, func(ctx context.Context, elapsed time.Duration) {
		r.log.With(attributes...).InfoContext(ctx, message, "elapsed", elapsed)
	})
}

const buildSQL = "SELECT NOT built, coalesce(build_reason, 'installed') FROM trellis.view WHERE name = $1"

func (r *Runtime) logLongStep(ctx context.Context, name string, elapsed time.Duration) {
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

// loopProgress speaks for a long run of steps, each too short to speak for itself.
type loopProgress struct {
	log         *slog.Logger
	view        string
	start, told time.Time
	pages       int
}

func (r *Runtime) newLoopProgress(view string) *loopProgress {
	now := time.Now()
	return &loopProgress{log: r.log, view: view, start: now, told: now}
}

func (p *loopProgress) stepped(ctx context.Context, result outcome) {
	if result == advanced {
		p.pages++
	}
	switch {
	case time.Since(p.told) < progressInterval:
		return
	case result == busy:
		p.log.InfoContext(ctx, stillWaiting, "view", p.view, "elapsed", since(p.start))
	case result == advanced:
		p.log.InfoContext(ctx, "still applying changes", "view", p.view, "elapsed", since(p.start), "pages", p.pages)
	}
	p.told = time.Now()
}

// reminderInterval is how often a failure that goes on is logged again.
const reminderInterval = time.Minute

// outage logs the failures of something that Run tries again and again, without filling the log.
type outage struct {
	log  *slog.Logger
	what string
	// cause is the failure that was logged last, at told.
	cause string
	told  time.Time
}

func (o *outage) failed(ctx context.Context, err error) {
	if err.Error() != o.cause || time.Since(o.told) >= reminderInterval {
		o.cause, o.told = err.Error(), time.Now()
		o.log.WarnContext(ctx, o.what+" failed, and will be tried again", "error", err)
	}
}

func (o *outage) worked(ctx context.Context) {
	if o.cause != "" {
		o.cause = ""
		o.log.InfoContext(ctx, o.what+" works again")
	}
}
