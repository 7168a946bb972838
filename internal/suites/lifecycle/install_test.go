package lifecycle_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/script"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

func TestInstallBehindALongTransactionLetsWritersPass(t *testing.T) {
	t.Parallel()
	f := shop(t, sales)
	long, installer := f.Connect(t), f.Connect(t)
	run(t, long, "BEGIN; INSERT INTO orders VALUES (-1, 1, 1, 1)")
	ended := start(t, installer, viewtest.Compile(t, tables, sales+taxes).Install)
	await(t, f.Pool, blocked(installer))
	f.Exec(t, writes)
	run(t, long, "COMMIT")
	if err := <-ended; err != nil {
		t.Fatal(pgtest.Describe(err))
	}
	incrementally(t, f, "")
	exact(t, viewtest.Install(t, f.DB, tables, taxes), writes)
}

func TestInstallDisplacesAutovacuum(t *testing.T) {
	t.Parallel()
	db := pgtest.Cluster(t, "autovacuum_naptime=1s", "deadlock_timeout=500ms").Database(t)
	// At this pace it would take minutes.
	db.Exec(t, tables+`
		ALTER TABLE orders SET (fillfactor = 10, autovacuum_vacuum_cost_limit = 1, autovacuum_vacuum_cost_delay = 100);
		INSERT INTO orders SELECT i, 1, 1, 1 FROM generate_series(1, 50000) AS i`)
	db.Pool.Reset() // A session reports its writes when it ends.
	await(t, db.Pool, "SELECT count(*) > 0 FROM pg_locks WHERE relation = 'orders'::regclass AND mode = 'ShareUpdateExclusiveLock'")
	exact(t, viewtest.Install(t, db, tables, sales), writes)
}

func TestWholeLifeThroughAPooler(t *testing.T) {
	t.Parallel()
	f := shop(t, sales)
	url := f.Pooler(t)
	changed := viewtest.Compile(t, tables, widened+grandTax)
	psql := func(args ...string) {
		t.Helper()
		program(t, "psql", append([]string{"--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--dbname", url}, args...)...)
	}
	psql("--single-transaction", "--file", file(t, changed.Install))
	psql("--command", writes, "--command", "CALL trellis.drain()")
	f.Views = script.Views(widened + grandTax)
	f.Check(t)
	psql("--single-transaction", "--file", file(t, changed.Uninstall))
	if err := oracle.Uninstalled(t.Context(), f.Pool); err != nil {
		t.Error(err)
	}
}

func file(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.sql")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
