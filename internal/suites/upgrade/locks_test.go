package upgrade_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

func TestUpgradeWaitsWithoutHoldingWriters(t *testing.T) {
	t.Parallel()
	for name, obstacle := range map[string]string{
		"a writer":           "INSERT INTO visits VALUES (1, '/slow', 2)",
		"a page":             "SELECT trellis.step(id) FROM trellis.view WHERE name = 'public.pages'",
		"a reader of status": "TABLE trellis.status",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := release1(t)
			f.Exec(t, writes)
			slow, upgrader := f.Connect(t), f.Connect(t)
			run(t, slow, "BEGIN; "+obstacle)
			upgraded := start(t, upgrader, emit.Upgrade())
			awaitBlock(t, f, upgrader, slow)

			f.Exec(t, writes)
			awaitBlock(t, f, upgrader, slow)
			run(t, slow, "COMMIT")
			must(t, <-upgraded)
			wantBuilds(t, f, newRuntime(t, f))
		})
	}
}

func TestUpgradeTakesTurnsWithScriptsOfRelease1(t *testing.T) {
	t.Parallel()
	f := tables(t)
	old, upgrader := f.Connect(t), f.Connect(t)
	run(t, old, "BEGIN;"+frozen("shop/install.sql"))
	upgraded := start(t, upgrader, "BEGIN;"+emit.Core())
	awaitBlock(t, f, upgrader, old)
	run(t, old, "COMMIT")
	must(t, <-upgraded)

	uninstalled := start(t, old, frozen("shop/uninstall.sql"))
	awaitBlock(t, f, old, upgrader)
	run(t, upgrader, "COMMIT")
	must(t, <-uninstalled)
	must(t, oracle.Uninstalled(t.Context(), f.Pool))
}

func TestTwoUpgradesTakeTurns(t *testing.T) {
	t.Parallel()
	f := release1(t)
	first, second := f.Connect(t), f.Connect(t)
	run(t, first, "BEGIN;"+emit.Upgrade())
	upgraded := start(t, second, emit.Upgrade())
	awaitBlock(t, f, second, first)
	run(t, first, "COMMIT")
	must(t, <-upgraded)
	f.Exec(t, writes)
	wantBuilds(t, f, newRuntime(t, f))
}

func TestWhatWaitedForTheUpgradeGoesOn(t *testing.T) {
	t.Parallel()
	f := release1(t)
	// The step would give up after half a second, which a slow machine may take to see it wait.
	f.Exec(t, "ALTER FUNCTION trellis.step SET lock_timeout = 0")
	id := pgtest.Value[string](t, f.Pool, "SELECT id::text FROM trellis.view WHERE name = 'public.revenue'")
	upgrader, writer, worker, reader := f.Connect(t), f.Connect(t), f.Connect(t), f.Connect(t)
	run(t, writer, writes)
	run(t, writer, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")

	run(t, upgrader, "BEGIN;"+emit.Upgrade())
	wrote := start(t, writer, writes+truncates+"COMMIT")
	stepped := start(t, worker, "SELECT trellis.step("+id+")")
	read := start(t, reader, "TABLE trellis.status")
	awaitBlock(t, f, writer, upgrader)
	awaitBlock(t, f, worker, upgrader)
	awaitBlock(t, f, reader, upgrader)
	run(t, upgrader, "COMMIT")

	must(t, errors.Join(<-wrote, <-read))
	// The body of release 1's step must not run on among the routines of another version.
	const lockNotAvailable = "55P03"
	err := <-stepped
	if server, ok := errors.AsType[*pgconn.PgError](err); !ok || server.Code != lockNotAvailable {
		t.Errorf("the step gave %v, want an error that workers retry", err)
	}
	wantBuilds(t, f, newRuntime(t, f))
}

func TestUpgradeSaysWhyItCannotRun(t *testing.T) {
	t.Parallel()
	f := release1(t)
	refused := func(sql, words string) {
		t.Helper()
		if err := exec(t.Context(), f.Connect(t), sql); err == nil || !strings.Contains(pgtest.Describe(err), words) {
			t.Errorf("got %v, want an error about %q", err, words)
		}
	}
	refused("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;"+emit.Upgrade(), "READ COMMITTED")

	slow := f.Connect(t)
	run(t, slow, "BEGIN; INSERT INTO customers VALUES (7, 'slow')")
	impatient := strings.Replace(emit.Upgrade(), "coalesce(deadline, clock_timestamp() + interval '1 minute')", "clock_timestamp()", 1)
	refused(impatient, "could not upgrade the trellis schema: could not lock public.customers")
	run(t, slow, "COMMIT; SET application_name = pg_dump")
	refused(impatient, "pg_dump is reading this database")
	run(t, slow, "RESET application_name")

	f.ExecSuper(t, "ALTER TABLE customers OWNER TO pg_monitor")
	refused(emit.Upgrade(), "public.customers, which belongs to role pg_monitor")
	expect(t, f.Pool, "trellis.format_version() = 1")
}
