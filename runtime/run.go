package runtime

import (
	"context"
	"errors"
	"sync"
	"time"
)

// choreInterval is how often the logs are tidied, and at most how often a view with no work is audited.
const choreInterval = time.Second

// Run keeps the runtime's views, and the maintained views that they read, up to
// date until ctx ends. It then cancels its statements and returns nil.
//
// It fails only at its start, as when a view is not installed or does not match; see [Config.Rolling].
// It waits for a server that is out of reach, and logs and outlasts later errors.
// Any number of processes may run it, but a Runtime only once at a time.
func (r *Runtime) Run(ctx context.Context) error {
	if !r.running.CompareAndSwap(false, true) {
		return errors.New("the runtime is already running")
	}
	defer r.running.Store(false)

	k := &keeper{Runtime: r}
	err := k.beginWhenReady(ctx)
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return err
	}
	defer r.waiters.keep()()
	var chores sync.WaitGroup
	defer chores.Wait()
	chores.Go(func() { k.run(ctx) })
	newScheduler(r, k.covers).run(ctx)
	return nil
}
