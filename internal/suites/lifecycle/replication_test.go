package lifecycle_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// prompt keeps replication from waiting seconds between its steps.
var prompt = []string{
	"wal_retrieve_retry_interval=100ms", "max_logical_replication_workers=24", "max_worker_processes=32",
	"max_sync_workers_per_subscription=6", "max_replication_slots=32", "max_wal_senders=32",
}

// subscribe publishes tables of one database to another, and returns a function that waits for it to catch up.
func subscribe(t *testing.T, from, to *pgtest.DB, published string) (caughtUp func()) {
	t.Helper()
	const beat = "CREATE TABLE IF NOT EXISTS beats (id uuid PRIMARY KEY)"
	from.Exec(t, beat)
	to.Exec(t, beat)
	from.ExecSuper(t, "CREATE PUBLICATION everything FOR "+published)
	to.ExecSuper(t, fmt.Sprintf("CREATE SUBSCRIPTION %s CONNECTION '%s' PUBLICATION everything", from.Name, from.SuperURL))
	return func() {
		t.Helper()
		await(t, to.Pool, "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel")
		id := pgtest.Value[string](t, from.Pool, "INSERT INTO beats VALUES (gen_random_uuid()) RETURNING id::text")
		await(t, to.Pool, "SELECT EXISTS (SELECT FROM beats WHERE id = '"+id+"')")
	}
}

func TestLogicalReplication(t *testing.T) {
	t.Parallel()
	primary, secondary := pgtest.Cluster(t, prompt...), pgtest.Cluster(t, prompt...)

	for name, schema := range shapes {
		t.Run("shards into a "+name+" table", func(t *testing.T) {
			f := built(t, secondary.Database(t), strings.TrimSuffix(schema, rows), sales+taxes)
			first, second := primary.Database(t), primary.Database(t)
			first.Exec(t, tables+rows)
			second.Exec(t, tables+"INSERT INTO orders SELECT 1000 + i, i % 3, i, i FROM generate_series(1, 100) AS i")
			waits := []func(){
				subscribe(t, first, f.DB, "TABLE orders, customers, beats"),
				subscribe(t, second, f.DB, "TABLE orders, beats"),
			}
			arrived := func(orders string) {
				t.Helper()
				for _, wait := range waits {
					wait()
				}
				expect(t, f.Pool, "SELECT count(*) FROM orders", orders)
				incrementally(t, f, "")
			}
			arrived("(112)")
			first.Exec(t, writes+"UPDATE orders SET id = id + 101")
			second.Exec(t, writes+"DELETE FROM orders WHERE id > 1090")
			arrived("(101)")
			first.Exec(t, "TRUNCATE customers; INSERT INTO customers VALUES (1, 'east')")
			arrived("(101)")
			// A replicated TRUNCATE takes the other shards' rows too.
			second.Exec(t, "TRUNCATE orders; INSERT INTO orders VALUES (2000, 1, 5, 5)")
			arrived("(1)")
		})
	}

	t.Run("a target published onward", func(t *testing.T) {
		f, onward := built(t, primary.Database(t), tables+rows, sales), secondary.Database(t)
		onward.Exec(t, "CREATE TABLE sales (region text, tax bigint, n bigint, total bigint)")
		caughtUp := subscribe(t, f.DB, onward, "TABLE sales, beats")
		f.ExecSuper(t, "ALTER PUBLICATION everything OWNER TO "+f.Name)
		for _, version := range []string{sales, doubled, widened} {
			f = viewtest.Install(t, f.DB, tables, version)
			exact(t, f, writes+"UPDATE orders SET customer_id = 3 - customer_id")
			caughtUp()
			const shared = "SELECT region, n, total FROM sales"
			expect(t, onward.Pool, shared, contents(t, f.Pool, shared))
		}
		expect(t, onward.Pool, "TABLE sales", contents(t, f.Pool, "TABLE sales"))
	})

	t.Run("a whole database moves", func(t *testing.T) {
		f, copied := built(t, primary.Database(t), tables+rows, sales+grand), secondary.Database(t)
		dump := filepath.Join(t.TempDir(), "dump")
		program(t, "pg_dump", "--schema-only", "--format", "custom", "--file", dump, f.URL)
		program(t, "pg_restore", "--no-owner", "--exit-on-error", "--dbname", copied.URL, dump)
		caughtUp := subscribe(t, f.DB, copied, "ALL TABLES")
		caughtUp()
		f.Step(t, writes+"TRUNCATE customers; INSERT INTO customers VALUES (2, 'east')")
		f.Exec(t, "CALL trellis.rebuild('sales')")
		f.Step(t, writes)
		f.Exec(t, writes)
		caughtUp()
		expect(t, copied.Pool, "TABLE sales", contents(t, f.Pool, "TABLE sales"))

		copied.ExecSuper(t, "DROP SUBSCRIPTION "+f.Name)
		exact(t, in(f, copied), writes)
		exact(t, viewtest.Install(t, copied, tables, taxes), writes)
		// The publication outlives its subscriber, and must not get in the way of a new version.
		exact(t, viewtest.Install(t, f.DB, tables, widened+grandTax), writes)
	})
}

func TestPhysicalStandby(t *testing.T) {
	t.Parallel()
	primary := pgtest.Cluster(t)
	f := built(t, primary.Database(t), shapes["partitioned"], sales+grand)
	standby := in(f, f.On(t, primary.Standby(t)))
	replayed := func() {
		t.Helper()
		await(t, standby.Pool, "SELECT pg_last_wal_replay_lsn() >= '"+pgtest.Value[string](t, f.Pool, "SELECT pg_current_wal_lsn()::text")+"'")
	}
	f.Step(t, writes)
	replayed()
	standby.Check(t)
	expect(t, standby.Pool, "SELECT state, (SELECT count(*) FROM trellis.held) FROM trellis.status", "(current,0) (current,0)")

	// One write is still open when the primary goes, and one is committed but not applied.
	open := f.Connect(t)
	run(t, open, "BEGIN; INSERT INTO orders VALUES (1000, 1, 1, 1)")
	f.Step(t, writes)
	f.Exec(t, "TRUNCATE customers; INSERT INTO customers VALUES (2, 'east')")
	replayed()
	expect(t, standby.Pool, "SELECT state, pending FROM trellis.status WHERE view = 'sales'::regclass", "(behind,2)")
	refused(t, standby.Connect(t), "CALL trellis.drain()", "read-only")
	if err := primary.Crash(); err != nil {
		t.Fatal(err)
	}
	standby.ExecSuper(t, "SELECT pg_promote()")
	incrementally(t, standby, writes)
	incrementally(t, standby, "TRUNCATE odd;"+writes)
}
