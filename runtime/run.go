package runtime

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

// choreInterval is how often each view is audited, and the logs are tidied.
const choreInterval = time.Second

// Run keeps the runtime's views, and the maintained views that they read, up to
// date until ctx ends. It then cancels its statements and returns nil.
//
// It fails only at its start, as when a view is not installed or does not match.
// It waits for a server that is out of reach, and logs and outlasts later errors.
// Any number of processes may run it, but a Runtime only once at a time.
func (r *Runtime) Run(ctx context.Context) error {
	if !r.running.CompareAndSwap(false, true) {
		return errors.New("the runtime is already running")
	}
	defer r.running.Store(false)

	k := &keeper{Runtime: r, stored: map[int32]bool{}}
	const untilReachable = -1
	err := r.retry(ctx, untilReachable, func() error { return k.survey(ctx, r.views) })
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

// keeper does what Run must do now and then, apart from the scheduler so that it never delays a page.
type keeper struct {
	*Runtime
	// scope holds the names of the views to maintain.
	scope atomic.Pointer[map[string]bool]
	// stored marks the views that have been given Config.WorkersPerView. That is
	// done once, or two processes that disagree would take turns for ever.
	stored map[int32]bool
	known  map[string]condition
}

func (k *keeper) covers(name string) bool { return len(k.views) == 0 || (*k.scope.Load())[name] }

func (k *keeper) run(ctx context.Context) {
	// From here on a view that a newer program replaces is still maintained: any worker can drive any view.
	var named []View
	for _, view := range k.views {
		named = append(named, View{Name: view.Name})
	}
	for sleep(ctx, choreInterval) == nil {
		err := errors.Join(k.survey(ctx, named), k.tidy(ctx))
		if err != nil && ctx.Err() == nil {
			k.meter.fail()
			k.log.WarnContext(ctx, "housekeeping failed", "error", err)
		}
	}
}

// survey finds the views to maintain, restored ones included, and logs what has become of them.
func (k *keeper) survey(ctx context.Context, views []View) error {
	chain, err := k.chain(ctx, views)
	if err != nil {
		return err
	}
	scope := map[string]bool{}
	var unseen []string
	for _, v := range chain {
		scope[v.Name] = true
		if !k.stored[v.ID] {
			unseen = append(unseen, v.Name)
		}
	}
	k.scope.Store(&scope)
	if err := k.storeWorkers(ctx, unseen); err != nil {
		return err
	}
	for _, v := range chain {
		k.stored[v.ID] = true
	}
	return k.logChanges(ctx, slices.Collect(maps.Keys(scope)))
}

func (k *keeper) logChanges(ctx context.Context, names []string) error {
	conditions, err := query(ctx, k.pool, read, pgx.RowToStructByPos[condition], conditionSQL+" WHERE name = ANY ($1)", names)
	if err != nil {
		return err
	}
	known := map[string]condition{}
	for _, now := range conditions {
		k.logChange(ctx, k.known[now.Name], now)
		known[now.Name] = now
	}
	k.known = known
	return nil
}

func (k *keeper) logChange(ctx context.Context, before, now condition) {
	if before == now {
		return
	}
	log := k.log.With("view", now.Name)
	if before.Fingerprint != "" && before.Fingerprint != now.Fingerprint {
		log.WarnContext(ctx, "replaced by another compile", "fingerprint", now.Fingerprint)
	}
	switch halt := now.halt(); {
	case errors.Is(halt, ErrStopped):
		log.ErrorContext(ctx, "stopped", "error", now.Error)
	case halt != nil:
		log.WarnContext(ctx, halt.Error())
	case now.Held > 0:
		log.WarnContext(ctx, "maintaining, with rows or values held", "held", now.Held)
	default:
		log.InfoContext(ctx, "maintaining")
	}
}
