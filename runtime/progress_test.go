package runtime_test

import (
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/trellisc/trellisc/runtime"
)

// journal is a log that a test reads while a runtime writes it.
type journal struct {
	mu   sync.Mutex
	text strings.Builder
}

func (j *journal) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(p)
}

func (j *journal) count(words string) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Count(j.text.String(), words)
}

func (j *journal) await(t *testing.T, words string) {
	t.Helper()
	until(t, "the log says "+words, func() bool { return j.count(words) > 0 })
}

func (j *journal) wantOnce(t *testing.T, words string) {
	t.Helper()
	if n := j.count(words); n != 1 {
		t.Errorf("the log says %s %d times", words, n)
	}
}

func (s *shop) journalled(t *testing.T, views []runtime.View) (*runtime.Runtime, *journal) {
	j := &journal{}
	return newRuntime(t, s.Pool, runtime.Config{Views: views, Logger: slog.New(slog.NewTextHandler(j, nil))}), j
}

// The calls are all held up together, so that the test waits for their words only once.
func TestNoLongCallIsSilent(t *testing.T) {
	t.Parallel()
	s := newShop(t, revenue)
	s.install(t)
	gate := s.gate(t, "revenue")
	builder, building := s.journalled(t, s.views)
	start(t, builder)
	gate.reached(t)

	replica, standingBy := s.journalled(t, s.views)
	start(t, replica)
	drainer, draining := s.journalled(t, s.views)
	drained := inBackground(func() error { return drainer.Drain(t.Context()) })
	resumer, resuming := s.journalled(t, s.views)
	resumed := inBackground(func() error { return resumer.Resume(t.Context(), s.views[0]) })
	otherInstall := s.Connect(t)
	_, err := otherInstall.Exec(t.Context(), "BEGIN; SELECT trellis.queue_install()")
	must(t, err)
	installer, installing := s.journalled(t, glue(t, counts))
	installed := inBackground(func() error { return installer.Install(t.Context()) })

	building.await(t, `"still building" view=public.revenue elapsed=`)
	for _, j := range []*journal{standingBy, draining, resuming} {
		j.await(t, `"still waiting for another transaction" view=public.revenue elapsed=`)
	}
	installing.await(t, "still installing")
	must(t, otherInstall.Close(t.Context()))
	gate.open(t)
	for _, ended := range []<-chan error{drained, resumed, installed} {
		must(t, <-ended)
	}
	s.Exec(t, order)
	s.converge(t)
	building.wantOnce(t, "msg=building")
	standingBy.wantOnce(t, "still waiting")
}

func TestALastingFailureIsLoggedOnce(t *testing.T) {
	t.Parallel()
	s := newShop(t, revenue)
	s.build(t)
	mend := s.sabotage(t, "revenue", "disk_full")
	rt, log := s.journalled(t, s.views)
	start(t, rt)
	s.Exec(t, order)
	until(t, "it has failed again and again", func() bool { return rt.Stats().Views["public.revenue"].Errors > 3 })
	log.wantOnce(t, "sabotaged")
	mend()
	log.await(t, "maintenance works again")
	s.check(t)
}

func TestRunOutlastsTheRemovalOfAView(t *testing.T) {
	t.Parallel()
	s := newShop(t, revenue+counts)
	s.build(t)
	rt, log := s.journalled(t, s.views)
	start(t, rt)
	log.await(t, "msg=maintaining view=public.revenue")
	must(t, rt.Uninstall(t.Context(), s.views[0]))
	log.await(t, "msg=uninstalled view=public.revenue")
	s.Exec(t, order)
	s.converge(t, "counts")

	must(t, rt.Install(t.Context()))
	s.converge(t)
	log.wantOnce(t, "uninstalled")
}
