//go:build soak

package soak

import (
	"bytes"
	"context"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"
)

func buildCommand(t *testing.T) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "trellisc")
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-o", binary, "../../../cmd/trellisc").CombinedOutput(); err != nil {
		t.Fatalf("build trellisc: %v\n%s", err, output)
	}
	return binary
}

// A worker is a trellisc run process, which is started again whenever it is killed.
type worker struct {
	*soak
	binary string
	doomed chan struct{}
}

func (s *soak) startWorkers(binary string) []*worker {
	var running sync.WaitGroup
	s.t.Cleanup(running.Wait)
	workers := make([]*worker, 2)
	for i := range workers {
		w := &worker{soak: s, binary: binary, doomed: make(chan struct{}, 1)}
		workers[i] = w
		running.Go(func() {
			for ctx := s.t.Context(); ctx.Err() == nil; {
				w.live(ctx)
			}
		})
	}
	return workers
}

func (w *worker) kill() {
	select {
	case w.doomed <- struct{}{}:
	default:
	}
}

// live runs one process until it is killed.
func (w *worker) live(ctx context.Context) {
	outages := w.outages.Load()
	var log bytes.Buffer
	command := exec.CommandContext(ctx, w.binary, "run", "--database-url", w.URL, "--workers-per-view", strconv.Itoa(w.workersPerView))
	command.Stderr = &log
	if err := command.Start(); err != nil {
		if ctx.Err() == nil {
			w.t.Errorf("start trellisc run: %v", err)
			<-ctx.Done()
		}
		return
	}
	exited := make(chan error)
	go func() { exited <- command.Wait() }()
	select {
	case <-w.doomed:
		_ = command.Process.Kill() // it may have just exited
		<-exited
		w.tally.add("kill", 0)
	case err := <-exited:
		// It gives up only if the server is down when it starts.
		if ctx.Err() == nil && !w.downSince(outages) {
			w.t.Errorf("trellisc run ended by itself: %v\n%s", err, &log)
			<-ctx.Done()
		}
		time.Sleep(100 * time.Millisecond)
	}
	if !w.downSince(outages) && ctx.Err() == nil && bytes.Contains(log.Bytes(), []byte("SQLSTATE")) {
		w.t.Errorf("trellisc run met an error while the server was up:\n%s", &log)
	}
}

// downSince reports whether the server has been down at any time since the count of outages was read.
func (s *soak) downSince(outages int64) bool { return outages%2 == 1 || s.outages.Load() != outages }
