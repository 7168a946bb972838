//go:build soak

package soak

import (
	"context"
	_ "embed"
	"flag"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

var (
	duration = flag.Duration("duration", 2*time.Minute, "how long to write, in each mode")
	seed     = flag.Uint64("seed", 0, "fixes what each actor does, though not when; random by default")

	//go:embed testdata/schema.sql
	schemaSQL string
	//go:embed testdata/views.sql
	viewsSQL string
)

const (
	// roundLength is the time between two comparisons. It is short, as a truncate or a build wipes out a fault.
	roundLength = 10 * time.Second
	// patience is how long a statement, or the workers' catching up, may take before it counts as stalled.
	patience = time.Minute
)

// noteRebuilds records each build that nobody asked for, which would hide the fault that caused it.
const noteRebuilds = `
	CREATE TABLE rebuilds (view text, reason text);
	CREATE FUNCTION note_rebuild() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
	  INSERT INTO public.rebuilds VALUES (NEW.name, NEW.build_reason);
	  RETURN NULL;
	END $$;
	CREATE TRIGGER note_rebuild AFTER UPDATE ON trellis.view FOR EACH ROW
	WHEN (OLD.built AND NOT NEW.built AND NEW.build_reason NOT IN ('asked for', coalesce(NEW.cost_reason, '')))
	EXECUTE FUNCTION note_rebuild()`

// writeNotices has the pages of a view write one of its own sources.
const writeNotices = `
	CREATE FUNCTION write_notice() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
	  INSERT INTO public.notices VALUES (NEW.tier);
	  RETURN NULL;
	END $$;
	CREATE TRIGGER write_notice AFTER UPDATE ON noticed FOR EACH ROW WHEN (OLD.n <> NEW.n) EXECUTE FUNCTION write_notice()`

// A soak is one server with the views in it.
type soak struct {
	*viewtest.Fixture
	t              *testing.T
	server         *pgtest.Server
	workersPerView int
	tally          tally
	// calm rounds have no bad row, recompute or truncate, each of which makes a view's pages run alone for a while.
	calm bool
	// outages is odd while the server is down, and tells a connection that it has been since.
	outages atomic.Int64
	// tables keeps the application from deadlocking itself: a transaction that truncates and writes two tables runs alone.
	tables sync.RWMutex
	// schema keeps the application's DDL and truncates away from a parallel dump, which they would abort.
	schema sync.RWMutex
	// versions are those of a view that is installed over and over.
	versions []*viewtest.Fixture
}

func TestSoak(t *testing.T) {
	if *seed == 0 {
		*seed = rand.Uint64()
	}
	t.Logf("-seed %d", *seed)
	binary := buildCommand(t)
	t.Run("one_worker", func(t *testing.T) { run(t, binary, 1) })
	t.Run("several_workers", func(t *testing.T) { run(t, binary, 4) })
}

func run(t *testing.T, binary string, workersPerView int) {
	server := pgtest.Cluster(t)
	db := server.Database(t)
	db.Exec(t, schemaSQL)
	s := &soak{Fixture: viewtest.Install(t, db, schemaSQL, viewsSQL), t: t, server: server, workersPerView: workersPerView}
	s.Exec(t, noteRebuilds)
	s.Exec(t, writeNotices)
	s.compileVersions()
	// Small pages go in rounds, which take their locks out of order.
	s.Exec(t, "UPDATE trellis.view SET page_bytes = 2000 WHERE target = 'by_zone'::regclass")
	s.Drain(t)
	workers := s.startWorkers(binary)
	defer func() { t.Log(s.tally.String()) }()

	random := rand.New(rand.NewPCG(*seed, uint64(workersPerView)))
	for left := *duration; left > 0 && !t.Failed(); left -= roundLength {
		s.round(random, workers)
		s.settle()
		s.calm = !s.calm
	}
	s.checkCoverage()
}

// round runs every actor for a while.
func (s *soak) round(random *rand.Rand, workers []*worker) {
	ctx, stop := context.WithTimeout(s.t.Context(), roundLength)
	defer stop()
	var actors sync.WaitGroup
	for _, a := range s.actors() {
		a.random = rand.New(rand.NewPCG(random.Uint64(), 0))
		actors.Go(func() {
			if err := a.run(ctx); err != nil {
				s.t.Errorf("%s: %s", a.name, pgtest.Describe(err))
				stop()
			}
		})
	}
	killer, crashAfter := rand.New(rand.NewPCG(random.Uint64(), 0)), time.Duration(random.Int64N(int64(roundLength*3/4)))
	actors.Go(func() {
		for pause(ctx, killer, 2*time.Second) {
			workers[killer.IntN(len(workers))].kill()
		}
	})
	actors.Go(func() {
		select {
		case <-ctx.Done():
		case <-time.After(crashAfter):
			s.crash()
		}
	})
	actors.Wait()
}

func (s *soak) crash() {
	start := time.Now()
	s.outages.Add(1)
	defer s.outages.Add(1)
	if err := s.server.Crash(); err != nil {
		s.t.Errorf("crash the server: %v", err)
	}
	if err := s.server.Restart(s.t.Context()); err != nil {
		s.t.Errorf("restart the server: %v", err)
	}
	s.Pool.Reset()
	s.tally.add("crash", time.Since(start))
}

// settle mends the bad rows, leaves it to the workers to catch up, and compares each view with its query.
func (s *soak) settle() {
	t, start := s.t, time.Now()
	t.Helper()
	if t.Failed() {
		return
	}
	s.Exec(t, "UPDATE orders SET divisor = 2 WHERE divisor = 0; UPDATE customers SET divisor = 2 WHERE divisor = 0")
	// A crash may have cut the operator off between a pause and its resume.
	for _, view := range pgtest.Values[string](t, s.Pool, "SELECT name FROM trellis.view WHERE paused") {
		s.Exec(t, "CALL trellis.resume('"+view+"')")
	}
	for {
		behind := pgtest.Values[string](t, s.Pool, "SELECT s::text FROM trellis.status AS s WHERE state <> 'current'")
		if len(behind) == 0 {
			break
		}
		if time.Since(start) > patience {
			held := pgtest.Values[string](t, s.Pool, "SELECT h::text FROM trellis.held AS h LIMIT 20")
			t.Fatalf("the workers do not catch up:\n%s\nheld:\n%s", strings.Join(behind, "\n"), strings.Join(held, "\n"))
		}
		time.Sleep(50 * time.Millisecond)
	}
	s.tally.add("catch up", time.Since(start))
	s.Check(t)
	s.checkVersion()
	if rebuilds := pgtest.Values[string](t, s.Pool, "SELECT r::text FROM rebuilds AS r"); len(rebuilds) > 0 {
		t.Fatalf("views were built again unasked: %v", rebuilds)
	}
}

// checkCoverage fails a run that passed by doing too little.
func (s *soak) checkCoverage() {
	if s.t.Failed() {
		return
	}
	if !pgtest.Value[bool](s.t, s.Pool, "SELECT EXISTS (TABLE notices)") {
		s.t.Error("the trigger on a target never fired")
	}
	s.calm = false
	wanted := []string{"crash", "kill", "dumper: parallel dump", "live reader: " + fromChanges}
	for _, a := range s.actors() {
		wanted = append(wanted, a.name)
	}
	for _, name := range wanted {
		if !s.tally.has(name) {
			s.t.Errorf("nothing was done by %q", name)
		}
	}
}

// pause waits for a random time below limit, and reports whether to go on.
func pause(ctx context.Context, random *rand.Rand, limit time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(time.Duration(random.Int64N(int64(limit)))):
	}
	return ctx.Err() == nil
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
