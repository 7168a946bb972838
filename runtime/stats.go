package runtime

import (
	"maps"
	"sync"
	"time"
)

// Stats is what one Runtime has done since New. [Runtime.Status] has the figures of the views themselves.
type Stats struct {
	// LastPoll is when Run last heard from the database. While all is well, that is a moment ago.
	LastPoll time.Time
	// Errors counts the failures of Run that concern no one view.
	Errors uint64
	// Views has the figures of each view that was worked on, by name.
	Views map[string]ViewStats
}

// ViewStats counts the transactions that worked on one view.
type ViewStats struct {
	// Pages applied changes, Builds built the view, Busy ones gave way to another, and Errors failed.
	Pages, Builds, Busy, Errors uint64
	// BuildsForCost counts the pages, of any process, that Run has seen give way to a build because that cost less.
	BuildsForCost uint64
	// PageTime is the time of all pages together.
	PageTime time.Duration
	// PagesWithin is a cumulative histogram: how many pages took at most each of a fixed set of times.
	PagesWithin map[time.Duration]uint64
}

// Stats returns a copy of the runtime's counters. It does not use the database.
func (r *Runtime) Stats() Stats {
	r.meter.mu.Lock()
	defer r.meter.mu.Unlock()
	stats := r.meter.stats
	stats.Views = map[string]ViewStats{}
	for name, view := range r.meter.stats.Views {
		view.PagesWithin = maps.Clone(view.PagesWithin)
		stats.Views[name] = view
	}
	return stats
}

var pageMilliseconds = []time.Duration{1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, 60_000}

type meter struct {
	mu    sync.Mutex
	stats Stats
}

func (m *meter) polled() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.LastPoll = time.Now()
}

func (m *meter) fail() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.Errors++
}

// update changes the figures of one view.
func (m *meter) update(name string, change func(*ViewStats)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	view, seen := m.stats.Views[name]
	if !seen {
		view.PagesWithin = map[time.Duration]uint64{}
		for _, bound := range pageMilliseconds {
			view.PagesWithin[bound*time.Millisecond] = 0
		}
	}
	change(&view)
	if m.stats.Views == nil {
		m.stats.Views = map[string]ViewStats{}
	}
	m.stats.Views[name] = view
}

func (m *meter) builtForCost(name string, pages uint64) {
	m.update(name, func(view *ViewStats) { view.BuildsForCost += pages })
}

func (m *meter) step(name string, result outcome, elapsed time.Duration, err error) {
	m.update(name, func(view *ViewStats) {
		switch {
		case err != nil:
			view.Errors++
		case result == busy:
			view.Busy++
		case result == built:
			view.Builds++
		case result == applied || result == advanced:
			view.Pages++
			view.PageTime += elapsed
			for bound := range view.PagesWithin {
				if elapsed <= bound {
					view.PagesWithin[bound]++
				}
			}
		}
	})
}
