package runtime_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/runtime"
)

func TestAwaitReadsEachCallersWrites(t *testing.T) {
	t.Parallel()
	for _, workers := range []int{0, 1, 3} {
		t.Run(fmt.Sprint(workers, " workers"), func(t *testing.T) {
			s := newShop(t, counts)
			rt := newRuntime(t, newPool(t, s.URL, 6), runtime.Config{Views: s.views, WorkersPerView: workers})
			must(t, rt.Install(t.Context()))
			if workers > 0 {
				start(t, rt)
			}
			var callers sync.WaitGroup
			for customer := 100; customer < 108; customer++ {
				callers.Go(func() {
					for want := 1; want <= 5; want++ {
						var got int
						_, err := s.Pool.Exec(t.Context(), "INSERT INTO orders (customer_id, amount) VALUES ($1, 1)", customer)
						err = errors.Join(err, rt.Await(t.Context(), s.views[0]),
							s.Pool.QueryRow(t.Context(), "SELECT orders FROM counts WHERE customer_id = $1", customer).Scan(&got))
						if err != nil || got != want {
							t.Errorf("read %d orders after writing %d: %v", got, want, err)
						}
					}
				})
			}
			callers.Wait()
			s.check(t)
			if got := wantState(t, rt, s.views[0], runtime.StateCurrent).Workers; got != max(workers, 1) {
				t.Errorf("stored %d workers", got)
			}
		})
	}
}

func TestAwaitDrainsTheViewsBelow(t *testing.T) {
	t.Parallel()
	s := newShop(t, counts+"\nCREATE VIEW histogram AS SELECT orders, count(*) AS customers FROM counts GROUP BY orders;")
	s.install(t)
	rt := newRuntime(t, s.Pool, runtime.Config{Views: s.views[1:]})
	histogram := func() string {
		return pgtest.Value[string](t, s.Pool, "SELECT concat(string_agg(orders || ':' || customers, ' ' ORDER BY orders)) FROM histogram")
	}
	for _, c := range [][2]string{{"", "1:3"}, {order, "1:1 2:2"}, {"TRUNCATE orders", ""}, {order, "1:2"}} {
		s.Exec(t, c[0])
		if must(t, rt.Await(t.Context())); histogram() != c[1] {
			t.Errorf("after %q the histogram is %q, want %q", c[0], histogram(), c[1])
		}
	}

	must(t, rt.Pause(t.Context(), s.views[0]))
	wantError(t, rt.Await(t.Context()), runtime.ErrPaused, "public.counts")
	must(t, rt.Resume(t.Context(), s.views[0]))

	if err := rt.Uninstall(t.Context(), s.views[0]); err == nil || !strings.Contains(err.Error(), "first uninstall public.histogram") {
		t.Errorf("Uninstall of the view below: %v", err)
	}

	start(t, rt)
	s.Exec(t, order)
	until(t, "Run has maintained the view below too", func() bool { return histogram() == "2:2" })
}

func TestAwaitDoesNotWaitForAnOpenTransaction(t *testing.T) {
	t.Parallel()
	s := newShop(t, revenue)
	rt := s.build(t)
	writer := s.Connect(t)
	_, err := writer.Exec(t.Context(), "BEGIN;"+order)
	must(t, err)
	s.Exec(t, order)
	must(t, rt.Await(t.Context()))
	s.check(t)
	_, err = writer.Exec(t.Context(), "COMMIT")
	must(t, errors.Join(err, rt.Await(t.Context())))
	s.check(t)
}

func TestCancellingAwaitCancelsItsPage(t *testing.T) {
	t.Parallel()
	s := newShop(t, revenue)
	rt := s.build(t)
	gate := s.gate(t, "revenue")
	s.Exec(t, order)
	ctx, cancel := context.WithCancel(t.Context())
	awaited := inBackground(func() error { return rt.Await(ctx, s.views[0]) })
	gate.reached(t)
	cancel()
	wantError(t, <-awaited, context.Canceled, "public.revenue")
	until(t, "the page is gone", func() bool { return len(gate.waiting(t)) == 0 })

	gate.open(t)
	must(t, rt.Await(t.Context(), s.views[0]))
	s.check(t)
}

// Otherwise a stream of impatient callers could keep a long build from ever ending.
func TestBesideRunAPageOutlivesItsCaller(t *testing.T) {
	t.Parallel()
	s := newShop(t, revenue)
	s.install(t)
	must(t, newRuntime(t, s.Pool, runtime.Config{Views: glue(t, counts)}).Install(t.Context()))
	// Its workers leave revenue alone, so only Await can build it.
	rt := newRuntime(t, s.Pool, runtime.Config{Views: glue(t, counts)})
	start(t, rt)
	until(t, "Run has begun", func() bool { return !rt.Stats().LastPoll.IsZero() })

	gate := s.gate(t, "revenue")
	ctx, cancel := context.WithCancel(t.Context())
	awaited := inBackground(func() error { return rt.Await(ctx, s.views[0]) })
	gate.reached(t)
	cancel()
	wantError(t, <-awaited, context.Canceled, "public.revenue")
	gate.open(t)
	s.converge(t)
}

func TestAwaitAndDrainSayWhatIsInTheWay(t *testing.T) {
	t.Parallel()
	s := newShop(t, shares+counts)
	rt, view := s.build(t), s.views[0]
	// The other view is drained whatever has become of the first.
	ends := func(kind error, text string) {
		t.Helper()
		s.Exec(t, order)
		for _, err := range []error{rt.Await(t.Context(), view), rt.Drain(t.Context())} {
			wantError(t, err, kind, "public.shares")
			if !strings.Contains(err.Error(), text) {
				t.Errorf("%q does not say %q", err, text)
			}
		}
		s.check(t, "counts")
	}

	must(t, rt.Pause(t.Context(), view))
	ends(runtime.ErrPaused, "paused")
	must(t, rt.Resume(t.Context(), view))

	mend := s.sabotage(t, "shares", "insufficient_privilege")
	ends(runtime.ErrStopped, "sabotaged")
	if status := wantState(t, rt, view, runtime.StateStopped); status.Error != "sabotaged" {
		t.Errorf("status is %+v", status)
	}
	mend()
	must(t, rt.Resume(t.Context(), view))

	s.Exec(t, "INSERT INTO orders VALUES (1000, 1, 0)")
	ends(runtime.ErrHeld, `row {"id": 1000} of public.orders (division by zero)`)
	s.Exec(t, "DELETE FROM orders WHERE id = 1000")
	must(t, rt.Await(t.Context()))
	s.check(t)

	must(t, rt.Detach(t.Context(), view))
	ends(runtime.ErrDetached, "detached")
	for _, operation := range []func(context.Context, runtime.View) error{rt.Pause, rt.Resume, rt.Rebuild, rt.Release, rt.Repair} {
		wantError(t, operation(t.Context(), view), runtime.ErrDetached, "public.shares")
	}
	s.build(t)
	s.check(t)
}

// A program that tolerates ErrHeld would otherwise read a stale view.
func TestHeldRowsHideNoOtherFailure(t *testing.T) {
	t.Parallel()
	s := newShop(t, shares+counts)
	rt := s.build(t)
	s.Exec(t, "INSERT INTO orders VALUES (1000, 1, 0)")
	must(t, rt.Pause(t.Context(), s.views[1]))
	for _, err := range []error{rt.Await(t.Context()), rt.Drain(t.Context())} {
		if wantError(t, err, runtime.ErrPaused, "public.counts"); errors.Is(err, runtime.ErrHeld) {
			t.Errorf("%v passes for ErrHeld", err)
		}
	}
}

func TestTheClockAdvancesWithoutAWrite(t *testing.T) {
	t.Parallel()
	const stamped = "SET trellis.clock_tick = '%s'; CREATE VIEW stamped AS SELECT count(*) AS n, now() AS at FROM orders;"
	shows := func(t *testing.T, s *shop, moment time.Time) bool {
		return pgtest.Value[bool](t, s.Pool, "SELECT at >= $1 FROM stamped", moment)
	}
	now := func(t *testing.T, s *shop) time.Time {
		return pgtest.Value[time.Time](t, s.Pool, "SELECT clock_timestamp()")
	}

	t.Run("Run follows the tick", func(t *testing.T) {
		s := newShop(t, fmt.Sprintf(stamped, "100 milliseconds"))
		start(t, s.build(t))
		for range 3 {
			moment := now(t, s)
			until(t, "the clock advances", func() bool { return shows(t, s, moment) })
		}
	})
	t.Run("Await does not wait for it", func(t *testing.T) {
		s := newShop(t, fmt.Sprintf(stamped, "1 day"))
		rt := s.build(t)
		moment := now(t, s)
		start(t, rt)
		spell := time.Now().Add(200 * time.Millisecond)
		until(t, "Run has polled for a while", func() bool { return rt.Stats().LastPoll.After(spell) })
		if shows(t, s, moment) {
			t.Error("Run advanced the clock before its tick")
		}
		if must(t, rt.Await(t.Context())); !shows(t, s, moment) {
			t.Error("Await left the clock behind")
		}
	})
}

func TestAwaitGivesUpOnAllViewsWhenItCannotConnect(t *testing.T) {
	t.Parallel()
	s := newShop(t, revenue+counts)
	s.ExecSuper(t, "ALTER ROLE "+s.Name+" NOLOGIN")
	err := newRuntime(t, newPool(t, s.URL, 1), runtime.Config{Views: s.views}).Await(t.Context())
	if _, connecting := errors.AsType[*pgconn.ConnectError](err); !connecting || strings.Contains(err.Error(), "counts") {
		t.Errorf("got %v", err)
	}
}
