package runtime

import (
	"context"
	"maps"
	"slices"
	"time"
)

// Every step audits its view. Views with no work take turns at a step, so that idling costs the same however many there are.
const auditSpacing = 500 * time.Millisecond

// A larger page costs less per change, so a view whose pages are not quick rests between them.
// A live view does not, as each of its readers would pay for the backlog.
const (
	quickPage   = 4 * time.Millisecond
	restFactor  = 4
	maxPageRest = 200 * time.Millisecond
)

// lane is what the scheduler knows about one view.
type lane struct {
	dueView
	active    int       // steps that are running
	started   time.Time // the latest of them
	notBefore time.Time
	busy      backoff
	failing   backoff
	outage    outage
	// gaveWay is when it began to give way to another transaction, and told is set once that has been logged.
	gaveWay time.Time
	told    bool
	// announced is set once its build has been logged.
	announced bool
}

// goOn ends a wait for another transaction.
func (l *lane) goOn() {
	l.busy.reset()
	l.notBefore, l.gaveWay, l.told = time.Time{}, time.Time{}, false
}

// report is the end of a step.
type report struct {
	lane   *lane
	build  bool
	result outcome
	took   time.Duration
	err    error
}

// scheduler hands out workers one step at a time, first to the view that has waited longest.
// Only the goroutine in run touches it.
type scheduler struct {
	*Runtime
	covers  func(name string) bool
	lanes   map[int32]*lane
	reports chan report
	// active counts the running steps, and builds those of them that build.
	active, builds      int
	nextPoll, nextAudit time.Time
	quiet, failing      backoff
	lull                lull
	outage              outage
}

func newScheduler(r *Runtime, covers func(string) bool) *scheduler {
	return &scheduler{
		Runtime: r, covers: covers, reports: make(chan report, r.workers),
		quiet: backoff{first: minPollInterval, limit: maxPollInterval}, failing: errorBackoff(),
		outage: outage{log: r.log, what: "polling"},
	}
}

func (s *scheduler) run(ctx context.Context) {
	for ctx.Err() == nil {
		if !time.Now().Before(s.nextPoll) {
			s.poll(ctx)
		}
		s.dispatch(ctx)
		select {
		case ended := <-s.reports:
			s.settle(ctx, ended)
		case <-time.After(time.Until(s.nextTurn())):
		case <-ctx.Done():
		}
	}
	for range s.active {
		<-s.reports
	}
}

// nextTurn is the time of the next poll or, if earlier, the end of a pause of a view that has work.
func (s *scheduler) nextTurn() time.Time {
	next, now := s.nextPoll, time.Now()
	for _, l := range s.lanes {
		if l.Due && l.notBefore.After(now) && l.notBefore.Before(next) {
			next = l.notBefore
		}
	}
	return next
}

func (s *scheduler) dispatch(ctx context.Context) {
	if s.failing.last > 0 {
		return // the server is out of reach
	}
	now := time.Now()
	for _, l := range slices.SortedFunc(maps.Values(s.lanes), func(a, b *lane) int { return a.started.Compare(b.started) }) {
		switch {
		case l.active >= l.Workers || now.Before(l.notBefore) || !s.hasRoom(l):
		case l.Due:
			s.start(ctx, l, now)
		case l.active == 0 && now.Sub(l.started) >= choreInterval && !now.Before(s.nextAudit):
			s.nextAudit = now.Add(auditSpacing)
			s.start(ctx, l, now)
		}
	}
}

// hasRoom keeps the last worker from builds, which may take minutes, and from a view that has one already.
func (s *scheduler) hasRoom(l *lane) bool {
	free := s.workers - s.active
	switch {
	case free == 0:
		return false
	case l.active > 0:
		return free > 1 || len(s.lanes) == 1
	case !l.Built:
		return s.builds < max(s.workers-1, 1)
	}
	return true
}

func (s *scheduler) start(ctx context.Context, l *lane, now time.Time) {
	view := l.dueView
	s.active++
	if !view.Built {
		s.builds++
		if !l.announced {
			s.log.InfoContext(ctx, "building", "view", view.Name)
		}
	}
	l.announced = !view.Built
	l.active++
	l.started = now
	go func() {
		result, err := s.step(ctx, view.Name, writeLazily, "SELECT trellis.step($1)", view.ID)
		s.reports <- report{lane: l, build: !view.Built, result: result, took: time.Since(now), err: err}
	}()
}

func (s *scheduler) settle(ctx context.Context, ended report) {
	l, now := ended.lane, time.Now()
	s.active--
	l.active--
	if ended.build {
		s.builds--
	}
	if ended.err != nil {
		l.notBefore = now.Add(l.failing.next())
		if ctx.Err() == nil {
			l.outage.failed(ctx, ended.err)
		}
		return
	}
	l.failing.reset()
	if ended.result == busy {
		s.giveWay(ctx, l, now)
		return
	}
	l.outage.worked(ctx)
	l.goOn()
	l.Built = l.Built || ended.result == built
	// After an audit the view may need a build, which the next poll tells.
	l.Due = ended.result == advanced
	if ended.result == applied && !l.Live {
		l.notBefore = now.Add(min(restFactor*(ended.took-quickPage), maxPageRest))
	}
	if ended.result == applied || ended.result.more() {
		s.quiet.reset()
		if soon := now.Add(minPollInterval); soon.Before(s.nextPoll) {
			s.nextPoll = soon
		}
	}
}

func (s *scheduler) giveWay(ctx context.Context, l *lane, now time.Time) {
	l.notBefore = now.Add(l.busy.next())
	if l.gaveWay.IsZero() {
		l.gaveWay = now
	} else if !l.told && now.Sub(l.gaveWay) >= progressInterval {
		l.told = true
		s.log.InfoContext(ctx, stillWaiting, "view", l.Name, "elapsed", since(l.gaveWay))
	}
}
