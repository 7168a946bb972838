package lifecycle_test

import (
	"strings"
	"testing"

	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const hiddenTables = "SELECT oid, relfilenode FROM pg_class WHERE relnamespace::regnamespace::text LIKE 'trellis\\_%' AND relkind = 'r' AND relpersistence = 'p'"

func TestBetterSQLForTheSameStateKeepsIt(t *testing.T) {
	t.Parallel()
	const (
		schema = tables + "CREATE TYPE mood AS ENUM ('good', 'bad'); CREATE FUNCTION share(int) RETURNS int IMMUTABLE RETURN 100 / $1;"
		view   = "CREATE VIEW sales AS SELECT c.region, 'good'::mood AS mood, sum(share(o.tax)) AS total" + joined
	)
	f := built(t, viewtest.Database(t), schema+rows, view)
	f.Exec(t, "INSERT INTO orders VALUES (100, 1, 1, 0)")
	f.Drain(t)
	f.Exec(t, "UPDATE orders SET tax = tax + 1 WHERE id = 3")
	const state = "SELECT (SELECT count(*) FROM trellis.held), drained FROM trellis.progress"
	stored, progress := contents(t, f.Pool, hiddenTables), contents(t, f.Pool, state)
	if !strings.HasPrefix(progress, "(1,") {
		t.Fatalf("no row is held: %s", progress)
	}

	// An open writer shows that no source is locked.
	writer := f.Connect(t)
	run(t, writer, "BEGIN; UPDATE orders SET tax = 9 WHERE id = 5")
	script := emit.ViewScript(f.Output.Program.Views[0])
	f.Exec(t, strings.NewReplacer(script.Fingerprint, "better", "\nBEGIN\n  ", "\nBEGIN\n  -- better\n  ").Replace(script.SQL))
	run(t, writer, "COMMIT")
	expect(t, f.Pool, "SELECT fingerprint, superseded FROM trellis.view", "(better,{"+script.Fingerprint+"})")
	expect(t, f.Pool, "SELECT prosrc LIKE '%-- better%' FROM pg_proc WHERE proname = 'apply' AND pronamespace = 'trellis_sales'::regnamespace", "(t)")
	expect(t, f.Pool, hiddenTables, stored)
	expect(t, f.Pool, state, progress)
	incrementally(t, f, "UPDATE orders SET tax = 4 WHERE id = 100;"+writes)
}

func TestKeptCellsKeepTheSettingsOfTheirInstall(t *testing.T) {
	t.Parallel()
	const (
		schema = `CREATE TABLE posts (word text);
			CREATE FUNCTION stem(text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN (tsvector_to_array(to_tsvector($1)))[1]; END';`
		view = "CREATE VIEW stems AS SELECT stem(word), count(*) AS n FROM posts GROUP BY 1;"
	)
	db := viewtest.Database(t)
	db.Exec(t, schema)
	for _, install := range []string{
		"SET LOCAL default_text_search_config = 'pg_catalog.english';" + viewtest.Compile(t, schema, view).Install,
		"SET LOCAL default_text_search_config = 'pg_catalog.simple';" + viewtest.Compile(t, schema, view+"CREATE INDEX ON stems (n);").Install,
	} {
		db.Exec(t, install+"INSERT INTO posts VALUES ('walking')")
		db.Exec(t, "CALL trellis.drain()")
	}
	expect(t, db.Pool, "TABLE stems", "(walk,2)")
}

func TestOlderProgramLeavesTheNewerVersion(t *testing.T) {
	t.Parallel()
	f := shop(t, sales)
	older := f.Output.Install
	f = viewtest.Install(t, f.DB, tables, doubled)
	f.Exec(t, "SET LOCAL trellis.keep_newer = on;"+older)
	exact(t, f, writes)

	// A rollback is not a rolling deploy, and after it the newer version is the one that was replaced.
	newer := f.Output.Install
	f = viewtest.Install(t, f.DB, tables, sales)
	f.Exec(t, "SET LOCAL trellis.keep_newer = on;"+newer)
	exact(t, f, writes)
}

func TestInstallFollowsSwappedNames(t *testing.T) {
	t.Parallel()
	f := shop(t, sales+grand)
	f.Exec(t, `
		CREATE TABLE fresh (LIKE orders INCLUDING ALL); INSERT INTO fresh SELECT id, 2, 1, 1 FROM orders;
		ALTER TABLE orders RENAME TO stale; ALTER TABLE fresh RENAME TO orders`)
	f.Exec(t, f.Output.Install)
	exact(t, f, writes)
	f.Exec(t, "DROP TABLE stale")

	f.Exec(t, "ALTER SCHEMA public RENAME TO former; CREATE SCHEMA public;"+tables+rows)
	f.Exec(t, f.Output.Install)
	exact(t, f, writes)
	f.Exec(t, "DROP TABLE former.orders, former.customers; DROP SCHEMA former")
}

func TestInstallWaitsForAHiddenTableWithoutHoldingWriters(t *testing.T) {
	t.Parallel()
	f := shop(t, sales+taxes)
	hidden := pgtest.Value[string](t, f.Pool, "SELECT min(oid)::regclass::text FROM pg_class WHERE relnamespace = 'trellis_taxes'::regnamespace AND relkind = 'r'")
	vacuum, installer, writer := f.Connect(t), f.Connect(t), f.Connect(t)
	run(t, vacuum, "BEGIN; LOCK "+hidden+" IN SHARE UPDATE EXCLUSIVE MODE")
	views := widened + strings.Replace(taxes, "sum(tax)", "sum(length(memo) + tax)", 1)
	ended := start(t, installer, viewtest.Compile(t, tables, views).Install)
	await(t, f.Pool, blocked(installer))
	run(t, writer, "SET lock_timeout = 1;"+writes+"TABLE sales; TRUNCATE customers")
	run(t, vacuum, "COMMIT")
	if err := <-ended; err != nil {
		t.Fatal(pgtest.Describe(err))
	}
	exact(t, viewtest.Install(t, f.DB, tables, views), writes)
}

// inTwoParts returns an install up to where the views are made, and its last statement.
func inTwoParts(t *testing.T, views string) (slow, last string) {
	t.Helper()
	var scripts []emit.Script
	for _, view := range viewtest.Compile(t, tables, views).Program.Views {
		scripts = append(scripts, emit.ViewScript(view))
		slow += scripts[len(scripts)-1].SQL
	}
	before, after := emit.Together(scripts)
	return before + slow, after
}

func TestSourcesAreLockedAfterAllViewsAreMade(t *testing.T) {
	t.Parallel()
	f := shop(t, sales)
	const views = widened + "CREATE VIEW notes AS SELECT note, count(*) AS n FROM customers GROUP BY note;"
	slow, last := inTwoParts(t, views)
	installer, writer := f.Connect(t), f.Connect(t)
	run(t, installer, "BEGIN;"+slow)
	run(t, writer, "SET lock_timeout = 1;"+writes+"TABLE sales; RESET lock_timeout")

	// A writer that then needs a lock that the install has is not the one to fail.
	run(t, writer, "BEGIN; INSERT INTO orders VALUES (-1, 1, 1, 1)")
	ended := start(t, writer, "TRUNCATE orders; ROLLBACK")
	await(t, f.Pool, blocked(writer))
	refused(t, installer, last, "could not lock")
	if err := <-ended; err != nil {
		t.Fatal(pgtest.Describe(err))
	}
	run(t, installer, "ROLLBACK; BEGIN;"+slow)
	run(t, writer, writes)
	run(t, installer, last+"COMMIT")
	exact(t, viewtest.Install(t, f.DB, tables, views), writes)
}
