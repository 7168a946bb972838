package runtime

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// Polls come quickly after a page, and slow down while there is nothing to do.
	minPollInterval = 10 * time.Millisecond
	maxPollInterval = 50 * time.Millisecond
	// A look at the logs costs by the view, so while none has work the pause after it grows with their number.
	restPerView = 5 * time.Millisecond
	maxRest     = 250 * time.Millisecond
	// pollTimeout gives up on a connection that has gone silent.
	pollTimeout = 10 * time.Second
)

// dueView is a running view, as a poll finds it.
type dueView struct {
	ID      int32
	Name    string
	Workers int
	Due     bool
	Built   bool
	// Ticking is set if its clock advances so often that a second's delay would show.
	Ticking bool
	// Live is set if its readers compute whatever is pending.
	Live bool
}

// dueSQL goes through JSON for the column that format 1 lacks.
const dueSQL = `
SELECT id, d.name, d.workers, d.due, v.built, coalesce(v.clock_tick < '10 seconds', false), to_jsonb(v) @> '{"live": true}'
FROM trellis.due() AS d JOIN trellis.view AS v USING (id)`

const snapshotSQL = "SELECT pg_catalog.pg_current_snapshot()::pg_catalog.text"

// lull spares an idle server from looking at every log: while its snapshot stays the same, nothing has committed.
type lull struct {
	// until is when to look anyway, for what falls due by time alone.
	until time.Time
	// snapshot was taken before the last look.
	snapshot string
}

func (s *scheduler) poll(ctx context.Context) {
	asking, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	rest, err := s.findWork(asking)
	if err != nil {
		if ctx.Err() == nil {
			s.meter.fail()
			s.outage.failed(ctx, err)
		}
		s.lull = lull{}
		s.nextPoll = time.Now().Add(s.failing.next())
		return
	}
	s.meter.polled()
	s.outage.worked(ctx)
	s.failing.reset()
	s.nextPoll = time.Now().Add(max(s.quiet.next(), rest))
}

// findWork returns the least pause before the next poll.
func (s *scheduler) findWork(ctx context.Context) (rest time.Duration, err error) {
	if time.Now().Before(s.lull.until) {
		snapshot, err := queryRow(ctx, s.pool, prelude{beginRead}, pgx.RowTo[string], snapshotSQL)
		if err != nil || snapshot == s.lull.snapshot {
			return 0, err
		}
		s.lull.snapshot = snapshot
	}
	// It writes nothing, but must fail on a standby, where no page could run.
	views, err := query(ctx, s.pool, write, pgx.RowToStructByPos[dueView], dueSQL)
	if err != nil {
		return 0, err
	}
	rest = min(time.Duration(len(views))*restPerView, maxRest)
	views = slices.DeleteFunc(views, func(v dueView) bool { return !s.covers(v.Name) })
	s.updateLanes(views)
	s.lull.until = time.Time{}
	if s.quiet.last < maxPollInterval || slices.ContainsFunc(views, func(v dueView) bool { return v.Due }) {
		return 0, nil
	}
	if !slices.ContainsFunc(views, func(v dueView) bool { return v.Ticking }) {
		s.lull.until = time.Now().Add(choreInterval)
	}
	return rest, nil
}

func (s *scheduler) updateLanes(views []dueView) {
	lanes := make(map[int32]*lane, len(views))
	for _, view := range views {
		l := s.lanes[view.ID]
		if l == nil {
			l = &lane{busy: busyBackoff(), failing: errorBackoff(), outage: outage{log: s.log.With("view", view.Name), what: "maintenance"}}
		}
		if !view.Due && l.busy.last > 0 && l.failing.last == 0 {
			// Whoever was in the way has done the work.
			l.goOn()
		}
		l.dueView = view
		lanes[view.ID] = l
	}
	s.lanes = lanes
}
