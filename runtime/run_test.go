package runtime_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/runtime"
)

func TestRunWithoutViewsMaintainsAllThatAreInstalled(t *testing.T) {
	t.Parallel()
	s := newShop(t, revenue+counts)
	must(t, newRuntime(t, s.Pool, runtime.Config{Views: glue(t, revenue)}).Install(t.Context()))
	rt := newRuntime(t, s.Pool, runtime.Config{})
	stop := start(t, rt)
	s.converge(t, "revenue")
	if err := rt.Run(t.Context()); err == nil {
		t.Error("Run ran twice at once")
	}

	s.install(t)
	s.converge(t)
	s.Exec(t, order)
	s.converge(t)
	stop()
	stats := rt.Stats().Views["public.counts"]
	if stats.Builds != 1 || stats.Pages != 1 || stats.PageTime <= 0 || stats.PagesWithin[time.Minute] != 1 || stats.Errors != 0 {
		t.Errorf("counted %+v", stats)
	}
}

func TestRunLeavesOtherViewsAlone(t *testing.T) {
	t.Parallel()
	s := newShop(t, revenue+counts)
	all := s.install(t)
	start(t, newRuntime(t, s.Pool, runtime.Config{Views: s.views[:1]}))
	s.converge(t, "revenue")
	s.Exec(t, order)
	s.converge(t, "revenue")
	wantState(t, all, s.views[1], runtime.StateBuilding)
}

func TestSeveralProcessesRunAtOnce(t *testing.T) {
	t.Parallel()
	s := newShop(t, revenue+counts)
	s.install(t)
	for range 3 {
		start(t, newRuntime(t, newPool(t, s.URL, 4), runtime.Config{Views: s.views, Workers: 3, WorkersPerView: 2}))
	}
	for i := range 60 {
		s.Exec(t, order)
		s.Exec(t, "UPDATE customers SET region = $1 WHERE id = $2", []string{"north", "east"}[i%2], i%3+1)
		if i == 30 {
			s.Exec(t, "TRUNCATE orders")
		}
	}
	s.converge(t)
}

func TestATroubledViewStarvesNoOther(t *testing.T) {
	t.Parallel()
	// Each has two workers' worth of trouble in it, or a single worker, and returns its remedy.
	for name, c := range map[string]struct {
		workers int
		trouble func(*testing.T, *shop, *runtime.Runtime) func()
	}{
		"slow": {2, func(t *testing.T, s *shop, _ *runtime.Runtime) func() {
			s.Exec(t, "UPDATE trellis.view SET workers = 4")
			gate := s.gate(t, "revenue")
			return func() { gate.reached(t); gate.open(t) }
		}},
		"two long builds": {2, func(t *testing.T, s *shop, _ *runtime.Runtime) func() {
			first, second := s.gate(t, "revenue"), s.gate(t, "shares")
			s.Exec(t, "UPDATE trellis.view SET built = false WHERE name <> 'public.counts'; "+order)
			return func() { first.open(t); second.open(t) }
		}},
		"locked": {1, func(t *testing.T, s *shop, rt *runtime.Runtime) func() {
			holder := s.Connect(t)
			_, err := holder.Exec(t.Context(), "BEGIN; LOCK revenue IN EXCLUSIVE MODE")
			must(t, err)
			return func() {
				until(t, "it gives way", func() bool { return rt.Stats().Views["public.revenue"].Busy > 0 })
				must(t, holder.Close(t.Context()))
			}
		}},
		"failing": {1, func(t *testing.T, s *shop, rt *runtime.Runtime) func() {
			mend := s.sabotage(t, "revenue", "disk_full")
			return func() {
				until(t, "it fails", func() bool { return rt.Stats().Views["public.revenue"].Errors > 0 })
				mend()
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, revenue+shares+counts)
			s.build(t)
			rt := newRuntime(t, newPool(t, s.URL, 4), runtime.Config{Workers: c.workers})
			remedy := c.trouble(t, s, rt)
			start(t, rt)
			for range 3 {
				s.Exec(t, order)
				s.converge(t, "counts")
			}
			if s.differences(t, "revenue") == nil {
				t.Fatal("revenue was in no trouble")
			}
			remedy()
			s.converge(t)
		})
	}
}

func TestStoppingRunCancelsItsPage(t *testing.T) {
	t.Parallel()
	s := newShop(t, revenue)
	rt := s.install(t)
	gate := s.gate(t, "revenue")
	stop := start(t, rt)
	gate.reached(t)
	stop()
	until(t, "the build is gone", func() bool { return len(gate.waiting(t)) == 0 })
	wantState(t, rt, s.views[0], runtime.StateBuilding)

	gate.open(t)
	start(t, rt)
	s.converge(t)
}

func TestRunAuditsEachIdleView(t *testing.T) {
	t.Parallel()
	s := newShop(t, counts+"\nCREATE VIEW regions AS SELECT region, count(*) AS n FROM customers GROUP BY region;")
	start(t, s.build(t))
	s.Exec(t, "ALTER TABLE orders DISABLE TRIGGER USER;"+order)
	s.Exec(t, "ALTER TABLE customers DISABLE TRIGGER USER; INSERT INTO customers VALUES (4, 'west')")
	s.converge(t)
}

func TestRunRetiresTheLog(t *testing.T) {
	t.Parallel()
	s := newShop(t, counts)
	rt := s.build(t)
	for logged, size := int64(0), int64(0); size < 3<<19; {
		s.Exec(t, "INSERT INTO orders (customer_id, amount) SELECT n % 3, 1 FROM generate_series(1, 20000) AS n")
		logged += 20000
		status := wantState(t, rt, s.views[0], runtime.StateBehind)
		if status.Pending != logged || status.Lag <= 0 || status.LogBytes <= size {
			t.Fatalf("status is %+v", status)
		}
		size = status.LogBytes
	}
	start(t, rt)
	s.converge(t)
	until(t, "the log is small again", func() bool { return wantState(t, rt, s.views[0], runtime.StateCurrent).LogBytes < 1<<20 })
}

func TestRunOutlastsKilledConnections(t *testing.T) {
	t.Parallel()
	s := newShop(t, revenue)
	s.build(t)
	gate := s.gate(t, "revenue")
	start(t, newRuntime(t, newPool(t, s.URL, 4), runtime.Config{}))
	s.Exec(t, order)
	gate.reached(t)
	s.Pool.Reset()
	killed := pgtest.Values[bool](t, gate.conn,
		"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = current_user AND pid <> pg_backend_pid()")
	if !slices.Contains(killed, true) {
		t.Fatal("found no connection to kill")
	}
	gate.open(t)
	s.converge(t)
}

// The two share a server, as one of their own is slow to start.
func TestOnAServerOfItsOwn(t *testing.T) {
	t.Parallel()
	server := pgtest.Cluster(t, "autovacuum=off")
	s := shopIn(t, server.Database(t), revenue)
	s.build(t)

	t.Run("idle writes no WAL", func(t *testing.T) {
		rt := newRuntime(t, s.Pool, runtime.Config{Views: s.views, WorkersPerView: 1})
		start(t, rt)
		// The server logs a little now and then by itself, so one quiet spell is the proof. Audits and housekeeping fall within it.
		const mark = "SELECT pg_current_wal_insert_lsn()::text || ' ' || pg_snapshot_xmax(pg_current_snapshot())"
		until(t, "a spell passes without WAL", func() bool {
			before, end := pgtest.Value[string](t, s.Pool, mark), time.Now().Add(2200*time.Millisecond)
			until(t, "the spell is over", func() bool { return rt.Stats().LastPoll.After(end) })
			return pgtest.Value[string](t, s.Pool, mark) == before
		})
	})

	t.Run("a standby is read, and left when there is work to do", func(t *testing.T) {
		pool := s.On(t, server.Standby(t)).Pool
		rt := newRuntime(t, pool, runtime.Config{Views: s.views})
		wantState(t, rt, s.views[0], runtime.StateCurrent)
		_, err := rt.Held(t.Context())
		must(t, err)
		if differences, err := rt.Verify(t.Context(), s.views[0]); err != nil || len(differences) > 0 {
			t.Errorf("verify found %s: %v", differences, err)
		}
		if err := rt.Await(t.Context()); err == nil || !strings.Contains(err.Error(), "the server is a standby") {
			t.Errorf("Await: %v", err)
		}
		until(t, "the connection is closed", func() bool { return pool.Stat().TotalConns() == 0 })
	})

	t.Run("restarts", func(t *testing.T) {
		rt := newRuntime(t, newPool(t, s.URL, 4), runtime.Config{Views: s.views})
		must(t, server.Shutdown())
		start(t, rt)
		for _, halt := range []func() error{server.Shutdown, server.Crash} {
			must(t, halt())
			awaited := inBackground(func() error { return rt.Await(t.Context()) })
			must(t, server.Restart(t.Context()))
			must(t, <-awaited)
			s.Pool.Reset()
			s.Exec(t, order)
			s.converge(t)
		}
	})
}
