package runtime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// Drain builds what is unbuilt and applies everything committed before the
// call, to views or else to all of the runtime's. It is safe beside Run.
//
// A view that cannot be made exact does not keep the others from it. The result
// joins an [*Error] for each such view, which wraps [ErrHeld], [ErrPaused],
// [ErrStopped], [ErrDetached] or what else went wrong. Held rows are reported only if nothing else is wrong.
func (r *Runtime) Drain(ctx context.Context, views ...View) error {
	drained := r.drain(ctx, r.orConfigured(views))
	err := r.tidy(ctx)
	// Whatever failed the drain may fail this too, and need not be said twice.
	if err != nil && ctx.Err() == nil && !transient(err) && (drained == nil || errors.Is(drained, ErrHeld)) {
		return fmt.Errorf("retire logs: %w", err)
	}
	return drained
}

func (r *Runtime) drain(ctx context.Context, views []View) error {
	var chain []installed
	err := r.retry(ctx, maxAttempts, func() (err error) {
		chain, err = r.chain(ctx, views)
		return err
	})
	if err != nil {
		return err
	}
	// A view whose page keeps being cancelled is tried again only after the others have had their turn.
	// Those after it take another too, as they may read it.
	failures := make([]error, len(chain))
	from := 0
	err = r.retry(ctx, maxAttempts, func() error {
		for i := from; i < len(chain); i++ {
			failures[i] = about(chain[i].Name, r.drainView(ctx, chain[i], views))
			if hopeless(ctx, failures[i]) {
				break
			}
		}
		if from = slices.IndexFunc(failures, transient); from >= 0 {
			return failures[from]
		}
		return nil
	})
	if err != nil && !slices.Contains(failures, err) {
		failures[from] = about(chain[from].Name, err) // ctx ended between two attempts
	}
	return joinWorst(failures...)
}

// drainView returns what keeps a view from being exact, or from being read as one of views describes it.
func (r *Runtime) drainView(ctx context.Context, v installed, views []View) error {
	if err := r.catchUp(ctx, v, false); err != nil {
		return err
	}
	// Only now, as catching up may have switched the view to a table of another shape.
	if i := slices.IndexFunc(views, func(view View) bool { return view.Name == v.Name }); i >= 0 {
		if err := r.checkColumns(ctx, views[i], v); err != nil {
			return err
		}
	}
	return r.obstacle(ctx, v)
}

// cut is the transactions to wait for, and the time to advance the clock to.
type cut struct {
	Snapshot string
	AsOf     time.Time
}

func (r *Runtime) takeCut(ctx context.Context) (cut, error) {
	return queryRow(ctx, r.pool, read, pgx.RowToStructByPos[cut], "SELECT pg_current_snapshot()::text, clock_timestamp()")
}

// catchUp steps one view until everything committed so far is applied, or it cannot go on.
func (r *Runtime) catchUp(ctx context.Context, v installed, evenPaused bool) error {
	c, err := r.takeCut(ctx)
	pauses, progress := busyBackoff(), r.newLoopProgress(v.Name)
	for err == nil {
		var result outcome
		result, err = r.step(ctx, v.Name, write, "SELECT trellis.step($1, $2, $3, $4)", v.ID, c.Snapshot, c.AsOf, evenPaused)
		progress.stepped(ctx, result)
		switch {
		case err != nil:
		case result == busy:
			err = sleep(ctx, pauses.next())
		case result == audited:
			// The audit may have logged changes of its own.
			var later cut
			later, err = r.takeCut(ctx)
			c.Snapshot = later.Snapshot
		case result == idle || result == applied:
			return nil
		case !result.more():
			// If it was resumed in the meantime, there is still work to do.
			if err = r.obstacle(ctx, v); errors.Is(err, ErrHeld) || (evenPaused && errors.Is(err, ErrPaused)) {
				err = nil
			}
			if err == nil {
				err = sleep(ctx, pauses.next())
			}
		}
	}
	return err
}

// condition is what can keep a view from being exact.
type condition struct {
	installed
	Detached, Paused bool
	Error            string
	Held             int64
}

const (
	conditionColumns = "id, name, fingerprint, detached, paused, coalesce(error, ''), trellis.held_count(id)"
	conditionSQL     = "SELECT " + conditionColumns + " FROM trellis.view WHERE id = $1"
)

// halt returns why the view is not maintained, if it is not.
func (c condition) halt() error {
	switch {
	case c.Detached:
		return ErrDetached
	case c.Error != "":
		return fmt.Errorf("%w: %s", ErrStopped, c.Error)
	case c.Paused:
		return ErrPaused
	}
	return nil
}

// obstacle returns what keeps a view from being exact, if anything does.
func (r *Runtime) obstacle(ctx context.Context, v installed) error {
	c, err := queryRow(ctx, r.pool, read, pgx.RowToStructByPos[condition], conditionSQL, v.ID)
	if err != nil {
		return err
	}
	if err := c.halt(); err != nil || c.Held == 0 {
		return err
	}
	first, err := query(ctx, r.pool, read, scanHeld, heldSQL+" LIMIT 1", []string{v.Name})
	switch {
	case err != nil || len(first) == 0:
		return err
	case c.Held == 1:
		return fmt.Errorf("%w: %v", ErrHeld, first[0])
	}
	return fmt.Errorf("%w: %v, and %d more", ErrHeld, first[0], c.Held-1)
}
