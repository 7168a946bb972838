package runtime_test

import (
	"context"
	"encoding/json"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/runtime"
)

const accented = "\nCREATE VIEW \"größe\" AS SELECT count(*) AS n FROM customers WHERE region <> 'süd\\';"

// exercise uses every call of the runtime through pool.
func exercise(t *testing.T, s *shop, pool *pgxpool.Pool) {
	ctx, view := t.Context(), s.views[0]
	rt := newRuntime(t, pool, runtime.Config{Views: s.views, Workers: 2})
	must(t, rt.Install(ctx))
	must(t, rt.Drain(ctx))
	s.check(t)

	s.Exec(t, "INSERT INTO orders VALUES (1000, 1, 0); INSERT INTO customers VALUES (4, 'süd\\')")
	wantError(t, rt.Await(ctx), runtime.ErrHeld, view.Name)
	held, err := rt.Held(ctx)
	if err != nil || len(held) != 1 || held[0].Since.IsZero() {
		t.Fatalf("held %v: %v", held, err)
	}
	s.Exec(t, "UPDATE orders SET amount = 1 WHERE id = 1000")
	must(t, rt.ReleaseKey(ctx, view, held[0].Source, held[0].Key))
	for _, operation := range []func(context.Context, runtime.View) error{rt.Pause, rt.Rebuild, rt.Resume, rt.Release, rt.Repair} {
		must(t, operation(ctx, view))
	}
	must(t, rt.Recompute(ctx, view, runtime.Row{Source: "public.orders", Key: json.RawMessage(`{"id": 1}`)}))
	must(t, rt.Await(ctx))
	if differences, err := rt.Verify(ctx, view); err != nil || len(differences) > 0 {
		t.Fatalf("verify found %v: %v", differences, err)
	}
	wantState(t, rt, view, runtime.StateCurrent)

	stop := start(t, rt)
	for range 3 {
		s.Exec(t, order)
		s.converge(t)
	}
	gate := s.gate(t, "shares")
	s.Exec(t, order)
	gate.reached(t)
	stop()
	until(t, "the page is cancelled", func() bool { return len(gate.waiting(t)) == 0 })
	gate.open(t)
	must(t, rt.Detach(ctx, view))
}

func TestThroughPgBouncer(t *testing.T) {
	t.Parallel()
	s := shopIn(t, pgtest.Database(t), shares+accented)
	pool := newPool(t, s.Pooler(t), 6)
	exercise(t, s, pool)

	// Its clients take turns on the server connections, so anything left behind would reach the application.
	for range 8 {
		conn, err := pool.Acquire(t.Context())
		must(t, err)
		results, err := conn.Conn().PgConn().Exec(t.Context(), `
			SELECT name FROM pg_prepared_statements UNION ALL SELECT 'a lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
			UNION ALL SELECT name FROM pg_settings WHERE source = 'session' AND name !~ '^transaction_'`).ReadAll()
		conn.Release()
		if must(t, err); len(results[0].Rows) > 0 {
			t.Fatalf("the session keeps %q", results[0].Rows)
		}
	}
}

func TestUnderHostileRoleDefaults(t *testing.T) {
	t.Parallel()
	s := shopIn(t, pgtest.Database(t), shares+accented)
	s.Exec(t, `
		CREATE SCHEMA trap;
		CREATE FUNCTION trap.clock_timestamp() RETURNS timestamptz LANGUAGE plpgsql AS 'BEGIN RAISE ''trapped''; END';
		CREATE FUNCTION trap.equal(integer, integer) RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RAISE ''trapped''; END';
		CREATE FUNCTION trap.equal(text, text) RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RAISE ''trapped''; END';
		CREATE OPERATOR trap.= (LEFTARG = integer, RIGHTARG = integer, FUNCTION = trap.equal);
		CREATE OPERATOR trap.= (LEFTARG = text, RIGHTARG = text, FUNCTION = trap.equal)`)
	defaults := map[string]string{
		"default_transaction_isolation": "serializable", "default_transaction_read_only": "on",
		"statement_timeout": "1s", "lock_timeout": "1ms", "idle_in_transaction_session_timeout": "1s",
		"search_path": "trap, pg_catalog", "client_encoding": "LATIN1", "standard_conforming_strings": "off",
		"DateStyle": "German", "IntervalStyle": "sql_standard", "TimeZone": "Pacific/Chatham",
	}
	if pgtest.Version(t) >= 17 {
		defaults["transaction_timeout"] = "1s"
	}
	// Given at connection time they are defaults like a role's, and leave the test's own connections alone.
	config, err := pgxpool.ParseConfig(s.URL)
	must(t, err)
	config.ConnConfig.RuntimeParams = defaults
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	must(t, err)
	t.Cleanup(pool.Close)
	exercise(t, s, pool)

	t.Run("a wait outlasts the timeouts", func(t *testing.T) {
		rt := newRuntime(t, pool, runtime.Config{Views: s.views})
		must(t, errors.Join(rt.Install(t.Context()), rt.Drain(t.Context())))
		gate := s.gate(t, "shares")
		s.Exec(t, order)
		drained := inBackground(func() error { return rt.Drain(t.Context()) })
		gate.reached(t)
		paused := inBackground(func() error { return rt.Pause(t.Context(), s.views[0]) })
		until(t, "both have waited longer than any timeout", func() bool {
			return pgtest.Value[bool](t, s.Pool, `
				SELECT count(*) = 2 FROM pg_stat_activity
				WHERE datname = current_database() AND wait_event_type = 'Lock' AND xact_start < clock_timestamp() - interval '1100ms'`)
		})
		gate.open(t)
		must(t, <-paused)
		if err := <-drained; !errors.Is(err, runtime.ErrPaused) {
			must(t, err)
		}
		s.check(t)
	})
}
