package runtime

import (
	"context"
	"math/rand/v2"
	"time"
)

// backoff gives pauses that double from first to limit.
type backoff struct {
	first, limit, last time.Duration
}

// busyBackoff paces calls while another transaction is in the way.
func busyBackoff() backoff {
	return backoff{first: 4 * time.Millisecond, limit: 500 * time.Millisecond}
}

// errorBackoff paces calls that fail.
func errorBackoff() backoff {
	return backoff{first: 50 * time.Millisecond, limit: 5 * time.Second}
}

// next shortens the pause at random, so that replicas do not move in step.
func (b *backoff) next() time.Duration {
	b.last = min(max(2*b.last, b.first), b.limit)
	return b.last - rand.N(b.last/4)
}

func (b *backoff) reset() { b.last = 0 }

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pause):
		return nil
	}
}

// maxAttempts outlasts a restart of the server: the pauses add up to about 20 seconds.
const maxAttempts = 11

// retry repeats an operation while it fails for a passing reason, a bounded number of times.
func (r *Runtime) retry(ctx context.Context, attempts int, operation func() error) error {
	pauses := errorBackoff()
	for attempt := 1; ; attempt++ {
		err := operation()
		if err == nil || ctx.Err() != nil || !transient(err) || attempt == attempts {
			return err
		}
		r.log.WarnContext(ctx, "trying again", "attempt", attempt, "error", err)
		if err := sleep(ctx, pauses.next()); err != nil {
			return err
		}
	}
}
