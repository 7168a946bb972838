package upgrade_test

import (
	"context"
	"errors"
	"fmt"
	osexec "os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
	"github.com/trellisc/trellisc/runtime"
)

// midway returns a database in format 1 that has one of everything that can be in progress.
func midway(t *testing.T) *viewtest.Fixture {
	t.Helper()
	f := release1(t)
	f.Exec(t, badRows+"TRUNCATE visits_1, customers;"+writes)
	f.Drain(t)

	widen(t, f)
	until(t, "the successor is built", func() bool { return step(t, f, "pages") == "built" })
	f.Exec(t, "UPDATE trellis.view SET workers = 2 WHERE name = 'public.revenue'")
	for _, sql := range []string{writes, writes, truncates} {
		f.Exec(t, sql)
		expect(t, f.Pool, "SELECT trellis.seal(id) FROM trellis.view WHERE name = 'public.revenue'")
	}
	step(t, f, "revenue")
	f.Exec(t, writes+`SELECT trellis.recompute('shares', 'orders', '{"id": 1}')`)

	for _, condition := range []string{
		"SELECT bool_and(pending > 0) FROM trellis.status",
		"SELECT count(*) FILTER (WHERE source IS NULL) = 1 AND count(source) = 1 FROM trellis.held",
		"SELECT bool_or(drained) AND bool_or(barrier AND NOT drained) FROM trellis.segment",
		"SELECT bool_or(built AND successor IS NOT NULL) FROM trellis.view",
		"EXISTS (TABLE trellis.floor) AND EXISTS (TABLE trellis.request)",
	} {
		expect(t, f.Pool, condition)
	}
	return f
}

const registered = "SELECT name, fingerprint, workers, (SELECT count(*) FROM trellis.held AS h WHERE h.view = v.target) FROM trellis.view AS v"

// unchangedBy fails the test if a query gives other rows after an action than before.
func unchangedBy(t *testing.T, f *viewtest.Fixture, query string, action func()) {
	t.Helper()
	before, err := oracle.Read(t.Context(), f.Pool, query)
	must(t, err)
	action()
	after, err := oracle.Read(t.Context(), f.Pool, query)
	must(t, err)
	must(t, oracle.Compare(before, after, oracle.Options{}))
}

func upgrade(t *testing.T, f *viewtest.Fixture) {
	t.Helper()
	f.Exec(t, emit.Upgrade())
	expect(t, f.Pool, fmt.Sprint("trellis.format_version() = ", emit.FormatVersion))
}

func TestWorkInProgressIsFinishedWithoutABuild(t *testing.T) {
	t.Parallel()
	f := midway(t)
	f.ExecSuper(t, "CREATE PUBLICATION everything FOR ALL TABLES") // Then a table that is updated needs a replica identity.
	unchangedBy(t, f, registered, func() { upgrade(t, f) })
	rt := newRuntime(t, f)
	if err := rt.Drain(t.Context()); !errors.Is(err, runtime.ErrHeld) {
		t.Fatalf("the drain gave %v, want rows still held", err)
	}
	for _, sql := range []string{mendRows + writes, truncates + writes} {
		f.Exec(t, sql)
		wantBuilds(t, f, rt)
	}
	expect(t, f.Pool, "SELECT bool_and(state = 'current') FROM trellis.status")
}

func TestUpgradeUnderWritersAndAWorkerThenRecompile(t *testing.T) {
	t.Parallel()
	f := midway(t)
	// These two keep their segments and their successor for the upgrade to find.
	f.Exec(t, "UPDATE trellis.view SET paused = true WHERE name IN ('public.revenue', 'public.pages')")

	rt := newRuntime(t, f)
	ctx, stop := context.WithCancel(t.Context())
	var load errgroup.Group
	defer func() { stop(); _ = load.Wait() }() // The last lines check its errors.
	load.Go(func() error { return rt.Run(ctx) })
	var written atomic.Int64
	for _, sql := range []string{
		"INSERT INTO orders (customer_id, amount, price) VALUES (2, 3, 0.25); INSERT INTO visits VALUES (1, '/0', 2)",
		"BEGIN ISOLATION LEVEL REPEATABLE READ; UPDATE customers SET region = left(md5(region), 4) WHERE id = 1; COMMIT",
		"TRUNCATE visits_2; INSERT INTO visits_2 VALUES (2, '/again', 3)",
	} {
		conn := f.Connect(t)
		load.Go(func() error {
			for ctx.Err() == nil {
				if err := errors.Join(exec(t.Context(), conn, sql), exec(t.Context(), conn, "SELECT pg_sleep(0.02)")); err != nil {
					return fmt.Errorf("%s: %w", sql, err)
				}
				written.Add(1)
			}
			return nil
		})
	}
	goesOn := func() {
		writes, pages := written.Load(), rt.Stats().Views["public.shares"].Pages
		until(t, "writers and the worker go on", func() bool {
			return written.Load() > writes+9 && rt.Stats().Views["public.shares"].Pages > pages
		})
	}
	goesOn()
	unchangedBy(t, f, registered, func() { upgrade(t, f) })
	f.Exec(t, mendRows+"UPDATE trellis.view SET paused = false")
	goesOn()
	stop()
	must(t, load.Wait())
	wantBuilds(t, f, rt)

	views, _, _ := strings.Cut(frozen("shop/view.sql"), "CREATE VIEW pages")
	f = viewtest.Install(t, f.DB, frozen("schema.sql"), views+frozen("wider/view.sql"))
	announced := pgtest.Values[string](t, f.Pool, "SELECT view::text FROM trellis.status WHERE state = 'building' ORDER BY 1")
	wantBuilds(t, f, newRuntime(t, f), announced...)
	f.Exec(t, truncates+writes)
	wantBuilds(t, f, newRuntime(t, f))
	f.Exec(t, f.Output.Uninstall)
	must(t, oracle.Uninstalled(t.Context(), f.Pool))
}

// definitions describes the trellis schema, and the trigger functions and tables of its logs.
const definitions = `
	WITH ours AS (SELECT oid FROM pg_namespace WHERE nspname IN ('trellis', 'trellis_log') OR nspname LIKE 'trellisc%')
	SELECT oid::regprocedure::text, concat(proacl, CASE WHEN prokind <> 'a' AND pronamespace = 'trellis'::regnamespace THEN md5(pg_get_functiondef(oid)) END)
	FROM pg_proc WHERE pronamespace IN (TABLE ours)
	UNION ALL
	SELECT oid::regclass::text, concat(relacl, reloptions, relreplident, pg_get_viewdef(oid), pg_get_indexdef(oid))
	FROM pg_class WHERE relnamespace = 'trellis'::regnamespace
	UNION ALL
	SELECT c.oid::regclass || '.' || attname, concat(format_type(atttypid, atttypmod), attnotnull)
	FROM pg_class AS c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped WHERE relnamespace = 'trellis'::regnamespace
	UNION ALL
	SELECT tgrelid::regclass || ' ' || tgname, concat(tgenabled, pg_get_triggerdef(oid)) FROM pg_trigger WHERE tgname LIKE 'trellis%'`

func TestUpgradedSchemaIsLikeAFreshOne(t *testing.T) {
	t.Parallel()
	upgraded, fresh := release1(t), tables(t)
	upgrade(t, upgraded)
	fresh.Exec(t, emit.Core()+frozen("shop/install.sql"))
	var results []oracle.Result
	for _, f := range []*viewtest.Fixture{fresh, upgraded} {
		f.Drain(t)
		result, err := oracle.Read(t.Context(), f.Pool,
			"SELECT object, replace(definition, current_user, 'owner') FROM ("+definitions+") AS d (object, definition)")
		must(t, err)
		results = append(results, result)
	}
	must(t, oracle.Compare(results[0], results[1], oracle.Options{}))
}

func TestUsersObjectsAndGrantsSurvive(t *testing.T) {
	t.Parallel()
	f := release1(t)
	f.Exec(t, `
		CREATE VIEW watched AS SELECT s.*, (SELECT count(*) FROM trellis.held AS h WHERE h.view = s.view) AS listed FROM trellis.status AS s;
		CREATE MATERIALIZED VIEW limits AS SELECT name, max_held FROM trellis.view;
		CREATE TABLE history (seen trellis.status);
		CREATE FUNCTION differences(view regclass) RETURNS bigint RETURN (SELECT count(*) FROM trellis.verify(view));
		COMMENT ON VIEW trellis.status IS 'watched';
		GRANT USAGE ON SCHEMA trellis TO pg_monitor;
		GRANT SELECT ON trellis.status TO pg_monitor WITH GRANT OPTION;
		GRANT EXECUTE ON FUNCTION trellis.held_count TO pg_monitor;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO pg_monitor;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON ROUTINES TO pg_monitor;`)
	const granted = `
		SELECT object, privilege_type, is_grantable
		FROM (SELECT nspname, nspacl FROM pg_namespace WHERE nspname LIKE 'trellis%'
		      UNION ALL SELECT relname, relacl FROM pg_class WHERE relnamespace::regnamespace::text LIKE 'trellis%'
		      UNION ALL SELECT proname, proacl FROM pg_proc WHERE pronamespace::regnamespace::text LIKE 'trellis%') AS o (object, acl),
		  aclexplode(acl)
		WHERE grantee IN ('pg_monitor'::regrole, 0)`
	unchangedBy(t, f, granted, func() { f.ExecSuper(t, emit.Upgrade()) })
	f.Step(t, writes)
	f.Exec(t, "REFRESH MATERIALIZED VIEW limits; INSERT INTO history SELECT s FROM trellis.status AS s")
	expect(t, f.Pool, "SELECT count(*) = 4 AND bool_and(state = 'current' AND listed = 0 AND differences(view) = 0) FROM watched")
	expect(t, f.Pool, "obj_description('trellis.status'::regclass) = 'watched'")
	expect(t, f.Pool, "NOT EXISTS (SELECT FROM pg_proc WHERE pronamespace = 'trellis'::regnamespace AND proowner <> current_user::regrole)")
}

func TestRoleThatWatchedGoesOnWatching(t *testing.T) {
	t.Parallel()
	f := release1(t)
	f.Exec(t, badRows+`
		GRANT USAGE ON SCHEMA trellis, trellis_log, trellis_revenue, trellis_busiest, trellis_shares, trellis_pages TO pg_monitor;
		GRANT SELECT ON ALL TABLES IN SCHEMA trellis, trellis_log, trellis_revenue, trellis_busiest, trellis_shares, trellis_pages TO pg_monitor;
		GRANT SELECT ON ALL SEQUENCES IN SCHEMA trellis_log TO pg_monitor;
		GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA trellis TO pg_monitor`)
	f.Drain(t)
	watcher := f.ConnectSuper(t)
	run(t, watcher, "SET SESSION AUTHORIZATION pg_monitor")
	const watch = "(SELECT sum(held) FROM trellis.status) = 2 AND (SELECT count(*) FROM trellis.held) = 2"
	expect(t, watcher, watch)
	upgrade(t, f)
	expect(t, watcher, watch)
	expect(t, watcher, "NOT has_function_privilege('trellis.step'::regproc, 'EXECUTE')") // it runs as the owner
}

func TestUpgradeHidesNothingFromTheAudit(t *testing.T) {
	t.Parallel()
	f := release1(t)
	f.Exec(t, `
		ALTER TABLE customers DISABLE TRIGGER USER; UPDATE customers SET region = 'unseen'; ALTER TABLE customers ENABLE TRIGGER USER;
		CREATE OR REPLACE FUNCTION share(amount int) RETURNS int LANGUAGE sql IMMUTABLE RETURN 2000 / amount;
		CREATE TABLE visits_3 AS SELECT 3 AS day, '/attached' AS page, 4 AS seconds;
		ALTER TABLE visits ATTACH PARTITION visits_3 FOR VALUES IN (3);
		ALTER TABLE visits DETACH PARTITION visits_1;`)
	upgrade(t, f)
	wantBuilds(t, f, newRuntime(t, f), "revenue", "shares")
}

func TestViewsThatAreNotRunningStopNoUpgrade(t *testing.T) {
	t.Parallel()
	f := release1(t)
	f.ExecSuper(t, "CREATE FOREIGN DATA WRAPPER inert; CREATE SERVER nowhere FOREIGN DATA WRAPPER inert; GRANT USAGE ON FOREIGN SERVER nowhere TO PUBLIC")
	f.Exec(t, `
		SELECT trellis.detach('busiest');
		DROP TABLE customers CASCADE;
		CREATE FOREIGN TABLE visits_3 PARTITION OF visits FOR VALUES IN (3) SERVER nowhere;`)
	upgrade(t, f)
	f.Exec(t, "INSERT INTO visits VALUES (1, '/meanwhile', 5); INSERT INTO orders (customer_id, amount) VALUES (1, 1)")
	f.Drain(t)
	expect(t, f.Pool, "SELECT array_agg(state ORDER BY name) = '{detached,stopped,stopped,current}' FROM trellis.status")

	f.Exec(t, "DROP FOREIGN TABLE visits_3; CREATE TABLE customers (id int PRIMARY KEY, region text);"+frozen("shop/install.sql"))
	f.Exec(t, "CALL trellis.resume('pages')")
	f.Step(t, "")
	f.Step(t, truncates+writes)
}

func TestRestoredDumpsUpgrade(t *testing.T) {
	t.Parallel()
	f := release1(t)
	f.Exec(t, truncates+writes)
	dump := filepath.Join(t.TempDir(), "dump")
	program(t, "pg_dump", "--format", "custom", "--file", dump, f.URL)
	for option, seed := range map[string]string{"--no-comments": "", "--schema-only": rows} {
		restored := shopIn(pgtest.Database(t))
		program(t, "pg_restore", option, "--no-owner", "--exit-on-error", "--dbname", restored.URL, dump)
		upgrade(t, restored)
		restored.Step(t, seed)
		restored.Exec(t, truncates+writes)
		wantBuilds(t, restored, newRuntime(t, restored))
	}
}

func program(t *testing.T, name string, args ...string) {
	t.Helper()
	if output, err := osexec.CommandContext(t.Context(), pgtest.Bin(t, name), args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, output)
	}
}

func TestUpgradeInstallsNothing(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, emit.Upgrade())
	must(t, oracle.Uninstalled(t.Context(), db.Pool))
}

// A migration tool may run every migration of a new database in one transaction.
func TestUpgradeInTheTransactionThatInstalled(t *testing.T) {
	t.Parallel()
	f := tables(t)
	conn := f.Connect(t)
	run(t, conn, "BEGIN; SET LOCAL lock_timeout = '7s'; SET LOCAL search_path = public, pg_catalog;"+frozen("shop/install.sql")+writes)
	const settings = "SELECT string_agg(name || setting, ' ') || current_user FROM pg_settings"
	before := pgtest.Value[string](t, conn, settings)
	run(t, conn, emit.Core())
	if after := pgtest.Value[string](t, conn, settings); after != before {
		t.Errorf("the upgrade changed the session's settings from\n%s\nto\n%s", before, after)
	}
	run(t, conn, writes+"COMMIT")
	f.Step(t, "")
	f.Step(t, truncates+writes)
}
