package runtime

import (
	"context"
	"sync"
)

// Await returns once views, or else all the runtime's, show everything that was
// committed before the call, so that a program can read its own writes. It applies
// changes itself rather than wait for a worker, and gives up when ctx ends.
//
// It does not wait for a view that cannot get there: the error then wraps
// [ErrPaused], [ErrStopped] or [ErrDetached], or [ErrHeld] if everything but the held rows is applied.
//
// Concurrent calls for a view share one connection.
func (r *Runtime) Await(ctx context.Context, views ...View) error {
	views = r.orConfigured(views)
	if len(views) == 0 {
		return r.drain(ctx, nil)
	}
	var failures []error
	for _, view := range views {
		err := about(view.Name, r.await(ctx, view))
		failures = append(failures, err)
		if hopeless(ctx, err) {
			break
		}
	}
	return joinWorst(failures...)
}

func (r *Runtime) await(ctx context.Context, view View) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	view.InstallSQL = "" // too long for a key
	q, next := r.waiters.join(view, func(ctx context.Context) error { return r.drain(ctx, []View{view}) })
	defer r.waiters.leave(q)
	select {
	case <-next.done:
		return next.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// waiters groups the callers of Await. All who arrive during one drain are served by the next.
//
// A drain is cancelled when nobody waits any more, except while Run is running. Otherwise
// callers with short deadlines could each start a long page or a build, abort it, and keep the workers from it.
type waiters struct {
	mu     sync.Mutex
	queues map[View]*queue
	kept   bool
}

// queue is the waiters of one view. A goroutine serves it for as long as it is among the queues.
type queue struct {
	view    View
	next    *round // not yet begun
	waiting int
	cancel  context.CancelFunc
	ended   chan struct{}
}

// round is one drain.
type round struct {
	done chan struct{}
	err  error
}

func (w *waiters) join(view View, drain func(context.Context) error) (*queue, *round) {
	w.mu.Lock()
	defer w.mu.Unlock()
	q := w.queues[view]
	if q == nil {
		ctx, cancel := context.WithCancel(context.Background())
		q = &queue{view: view, cancel: cancel, ended: make(chan struct{})}
		if w.queues == nil {
			w.queues = map[View]*queue{}
		}
		w.queues[view] = q
		go w.serve(ctx, q, drain)
	}
	if q.next == nil {
		q.next = &round{done: make(chan struct{})}
	}
	q.waiting++
	return q, q.next
}

func (w *waiters) serve(ctx context.Context, q *queue, drain func(context.Context) error) {
	defer close(q.ended)
	defer q.cancel()
	for next := w.begin(q); next != nil; next = w.begin(q) {
		next.err = drain(ctx)
		close(next.done)
	}
}

// begin takes the next round, or ends the queue if nobody waits for one.
func (w *waiters) begin(q *queue) *round {
	w.mu.Lock()
	defer w.mu.Unlock()
	next := q.next
	q.next = nil
	if next == nil || q.waiting == 0 {
		w.remove(q)
		return nil
	}
	return next
}

func (w *waiters) remove(q *queue) {
	if w.queues[q.view] == q {
		delete(w.queues, q.view)
	}
}

func (w *waiters) leave(q *queue) {
	w.mu.Lock()
	q.waiting--
	abandoned := q.waiting == 0 && !w.kept
	if abandoned {
		w.remove(q)
	}
	w.mu.Unlock()
	if abandoned {
		q.stop()
	}
}

// keep lets drains outlive their callers until release is called, which stops those that have.
func (w *waiters) keep() (release func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.kept = true
	return func() {
		for _, q := range w.abandon() {
			q.stop()
		}
	}
}

func (w *waiters) abandon() (abandoned []*queue) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.kept = false
	for _, q := range w.queues {
		if q.waiting == 0 {
			w.remove(q)
			abandoned = append(abandoned, q)
		}
	}
	return abandoned
}

func (q *queue) stop() {
	q.cancel()
	<-q.ended
}
