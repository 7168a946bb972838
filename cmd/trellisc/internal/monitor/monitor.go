// Package monitor serves a runtime's health and Prometheus metrics over HTTP.
package monitor

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/trellisc/trellisc/runtime"
)

const (
	// maxSilence is how long the runtime may go without an answer from the database and still be healthy.
	maxSilence    = 15 * time.Second
	statusTimeout = 5 * time.Second
	// maxScrapes keeps scrapes from taking the connections of the workers.
	maxScrapes = 2
)

var (
	up         = prometheus.NewDesc("trellis_up", "Whether the status of the views could be read.", nil, nil)
	pollErrors = prometheus.NewDesc("trellis_runtime_errors_total", "Failed polls and housekeeping.", nil, nil)
	state      = prometheus.NewDesc("trellis_view_state", "1 for the state that the view is in.", []string{"view", "state"}, nil)

	lag        = perView("lag_seconds", "Age of the oldest pending change.")
	pending    = perView("pending_changes", "Changes that are not applied yet.")
	held       = perView("held", "Held rows and quarantined values.")
	logBytes   = perView("log_bytes", "Size of the logs of the view's sources.")
	stateBytes = perView("state_bytes", "Size of the view's hidden tables and their indexes.")
	notes      = perView("has_notes", "1 if the status names something that slows the view or needs attention.")
	costly     = perView("builds_for_cost_total", "Pages of any process that gave way to a build, which cost less.")
	runsQuery  = perView("live_runs_query", "1 if a read of this live view would run its query, and not use its table.")
	pageTime   = perView("page_seconds", "Time of this process's pages.")
	builds     = perView("builds_total", "Builds by this process.")
	busy       = perView("busy_total", "Times that this process gave way to another transaction.")
	failures   = perView("errors_total", "Failed transactions of this process.")

	states = []runtime.State{
		runtime.StateCurrent, runtime.StateBehind, runtime.StateDegraded, runtime.StateBuilding,
		runtime.StatePaused, runtime.StateStopped, runtime.StateDetached,
	}
)

func perView(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("trellis_view_"+name, help, []string{"view"}, nil)
}

// Handler serves /healthz and /metrics.
func Handler(rt *runtime.Runtime, log *slog.Logger) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{rt, log}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		MaxRequestsInFlight: maxScrapes, ErrorHandling: promhttp.ContinueOnError,
	}))
	// A stopped view leaves the process healthy: restarting it would not help.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if time.Since(rt.Stats().LastPoll) > maxSilence {
			http.Error(w, "no answer from the database", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}

type collector struct {
	rt  *runtime.Runtime
	log *slog.Logger
}

// Describe sends nothing, which makes this an unchecked collector.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	c.collectStatus(out)
	stats := c.rt.Stats()
	sink(out).counter(pollErrors, stats.Errors)
	for name, view := range stats.Views {
		sink(out).counter(builds, view.Builds, name)
		sink(out).counter(busy, view.Busy, name)
		sink(out).counter(failures, view.Errors, name)
		buckets := map[float64]uint64{}
		for bound, pages := range view.PagesWithin {
			buckets[bound.Seconds()] = pages
		}
		sink(out).send(prometheus.NewConstHistogram(pageTime, view.Pages, view.PageTime.Seconds(), buckets, name))
	}
}

func (c collector) collectStatus(out sink) {
	ctx, cancel := context.WithTimeout(context.Background(), statusTimeout)
	defer cancel()
	all, err := c.rt.Status(ctx)
	if err != nil {
		c.log.Warn("cannot read the status for metrics", "error", err)
	}
	out.gauge(up, oneIf(err == nil))
	for _, s := range all {
		out.gauge(lag, s.Lag.Seconds(), s.View)
		out.gauge(pending, float64(s.Pending), s.View)
		out.gauge(held, float64(s.Held), s.View)
		out.gauge(logBytes, float64(s.LogBytes), s.View)
		out.gauge(stateBytes, float64(s.StateBytes), s.View)
		out.gauge(notes, oneIf(s.Notes != ""), s.View)
		out.counter(costly, uint64(s.BuildsForCost), s.View)
		if s.Live {
			out.gauge(runsQuery, oneIf(s.QueryReason != ""), s.View)
		}
		for _, possible := range states {
			out.gauge(state, oneIf(s.State == possible), s.View, string(possible))
		}
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

type sink chan<- prometheus.Metric

func (s sink) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s.send(prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...))
}

func (s sink) counter(desc *prometheus.Desc, value uint64, labels ...string) {
	s.send(prometheus.NewConstMetric(desc, prometheus.CounterValue, float64(value), labels...))
}

// send leaves out a metric whose label is not UTF-8, as a SQL_ASCII database could have.
func (s sink) send(metric prometheus.Metric, err error) {
	if err == nil {
		s <- metric
	}
}
