package lifecycle_test

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/internal/lib/cluster"
	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

var upgradeTo = flag.String("upgrade-to", "", "the `folder` of the PostgreSQL programs to pg_upgrade to; by default those under test")

const (
	extras = `
		CREATE TYPE size AS ENUM ('small', 'large');
		CREATE FUNCTION size_of(amount int) RETURNS size LANGUAGE sql IMMUTABLE RETURN CASE WHEN amount > 50 THEN 'large'::size ELSE 'small' END;
		CREATE VIEW sized AS SELECT size_of(amount) AS size, tax FROM orders;`
	// variety shares logs, stacks, reads through a view, and uses a function, an enum and the clock.
	variety = taxes + grand + `
		CREATE VIEW sizes AS SELECT size, size::text AS label, sum(tax) AS tax FROM sized WHERE size >= 'small' GROUP BY size;
		CREATE VIEW recent AS SELECT id FROM customers WHERE to_timestamp(id) < now();`
)

// busy returns a database with changes pending, a truncate among them, and a view that waits for its switch.
func busy(t *testing.T, db *pgtest.DB) *viewtest.Fixture {
	t.Helper()
	schema := shapes["partitioned"] + extras
	f := built(t, db, schema, sales+variety)
	f.Step(t, "ALTER TABLE customers DROP note; ALTER TABLE orders DROP memo; CREATE INDEX mine ON sales (n); TRUNCATE odd;"+writes)
	f = viewtest.Install(t, db, schema, widened+variety)
	f.Exec(t, "TRUNCATE customers; INSERT INTO customers VALUES (1, 'east'), (2, 'west');"+writes)
	return f
}

func program(t *testing.T, name string, args ...string) {
	t.Helper()
	if output, err := exec.CommandContext(t.Context(), pgtest.Bin(t, name), args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, output)
	}
}

func TestRestoreIntoAnotherCluster(t *testing.T) {
	t.Parallel()
	f := busy(t, pgtest.Database(t))
	server := pgtest.Cluster(t)
	plain, custom := filepath.Join(t.TempDir(), "dump.sql"), filepath.Join(t.TempDir(), "dump")
	program(t, "pg_dump", "--no-owner", "--file", plain, f.URL)
	program(t, "pg_dump", "--format", "custom", "--file", custom, f.URL)
	restore := func(t *testing.T, args ...string) *viewtest.Fixture {
		db := server.Database(t)
		program(t, "pg_restore", slices.Concat(args, []string{"--no-owner", "--exit-on-error", "--dbname", db.URL, custom})...)
		return in(f, db)
	}
	carriesOn := func(t *testing.T, restored *viewtest.Fixture) {
		exact(t, restored, writes)
		incrementally(t, restored, writes+"TRUNCATE even")
		expect(t, restored.Pool, rights, "")
		expect(t, restored.Pool, "SELECT indrelid::regclass FROM pg_index WHERE indexrelid = 'mine'::regclass", "(sales)")
		restored.Exec(t, "INSERT INTO orders VALUES (1000, 1, 1, 1);"+f.Output.Install)
		incrementally(t, restored, "")
		restored.Exec(t, f.Output.Uninstall)
		if err := oracle.Uninstalled(t.Context(), restored.Pool); err != nil {
			t.Error(err)
		}
	}

	t.Run("as the schema of the next compile", func(t *testing.T) {
		dump, err := os.ReadFile(plain)
		if err != nil {
			t.Fatal(err)
		}
		const views = widened + taxes + grand
		if viewtest.Compile(t, string(dump), views).Install != viewtest.Compile(t, shapes["partitioned"], views).Install {
			t.Error("what is installed changes the output")
		}
	})
	t.Run("plain", func(t *testing.T) {
		db := server.Database(t)
		program(t, "psql", "--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--file", plain, db.URL)
		db.Exec(t, writes+"TRUNCATE odd")
		carriesOn(t, in(f, db))
	})
	t.Run("parallel", func(t *testing.T) { carriesOn(t, restore(t, "--jobs", "3")) })
	t.Run("schema only", func(t *testing.T) {
		restored := restore(t, "--schema-only")
		restored.Exec(t, rows+writes+"TRUNCATE odd")
		carriesOn(t, restored)
	})
}

func TestPgUpgrade(t *testing.T) {
	t.Parallel()
	old := pgtest.Cluster(t)
	f := busy(t, old.Database(t))
	options := pgtest.Options()
	if options.Bin = *upgradeTo; options.Bin == "" {
		options.Bin = old.Bin()
	}
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	upgraded, err := cluster.Start(t.Context(), options)
	check(err)
	t.Cleanup(func() { check(upgraded.Stop()) })
	const checksums = "SHOW data_checksums"
	probe, err := pgx.Connect(t.Context(), upgraded.URL())
	check(err)
	asOld := pgtest.Value[string](t, f.Pool, checksums) == pgtest.Value[string](t, probe, checksums)
	check(probe.Close(t.Context()))
	f.Pool.Reset()
	check(old.Shutdown())
	check(upgraded.Shutdown())
	work, err := cluster.NewSandbox("none")
	check(err)
	t.Cleanup(func() { check(work.Remove()) })
	if !asOld { // PostgreSQL 18 turns them on by default.
		check(work.Run(t.Context(), filepath.Join(upgraded.Bin(), "pg_checksums"), "--disable", "--no-sync", upgraded.DataDir()))
	}
	// The servers that it starts listen only on sockets in the sandbox.
	check(work.Run(t.Context(), filepath.Join(upgraded.Bin(), "pg_upgrade"), "--username", "postgres", "--no-sync", "--socketdir", work.Path(),
		"--old-bindir", old.Bin(), "--old-datadir", old.DataDir(), "--new-datadir", upgraded.DataDir()))
	check(upgraded.Restart(t.Context()))

	f = in(f, f.On(t, &pgtest.Server{Cluster: upgraded}))
	f.Exec(t, writes)
	exact(t, f, writes)
	incrementally(t, f, "TRUNCATE even;"+writes)
}
