package lifecycle_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

func TestFailedAssertionIsABadRow(t *testing.T) {
	t.Parallel()
	f := built(t, viewtest.Database(t), `
		CREATE TABLE t (id int PRIMARY KEY, x int);
		CREATE FUNCTION checked(x int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN ASSERT x >= 0; RETURN x; END';`,
		"CREATE VIEW v AS SELECT sum(checked(x)) FROM t;")
	for _, workers := range []string{"1", "2"} {
		f.Exec(t, "UPDATE trellis.view SET workers = "+workers+"; INSERT INTO t VALUES (1, -1), (2, 7)")
		for _, command := range []string{"drain", "release", "repair", "rebuild"} {
			f.Exec(t, "CALL trellis."+command+"('v')")
			expect(t, f.Pool, "SELECT sum, error FROM v, trellis.held", `(7,"assertion failed")`)
		}
		f.Step(t, "DELETE FROM t")
	}
}

// The trigger stands for a page that takes too long: it raises what statement_timeout does.
func TestViewThatOutlastsTheTimeoutStarvesNoOther(t *testing.T) {
	t.Parallel()
	f := shop(t, sales+overSales+taxes)
	f.Exec(t, `
		CREATE FUNCTION time_out() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE query_canceled USING MESSAGE = ''timed out''; END';
		CREATE TRIGGER time_out BEFORE INSERT OR UPDATE ON sales EXECUTE FUNCTION time_out();`+writes)
	conn := f.Connect(t)
	refused(t, conn, "CALL trellis.drain()", "timed out", "57014")
	refused(t, conn, "CALL trellis.drain()", "timed out")
	for range 2 {
		f.Exec(t, writes)
		refused(t, conn, "CALL trellis.drain()", "timed out")
		expect(t, f.Pool, "SELECT view, state, notes::text LIKE '%cut short%timed out%' FROM trellis.status",
			"(regions,behind,f) (sales,behind,t) (taxes,current,f)")
	}
	f.Step(t, "DROP TRIGGER time_out ON sales")
	expect(t, f.Pool, "SELECT DISTINCT notes, slow FROM trellis.status, trellis.drain_order(NULL)", "({},{})")
}

// The trigger stands for a generated apply that finds its page too costly, once.
func TestCostlyPageGivesWayToABuild(t *testing.T) {
	t.Parallel()
	f := shop(t, sales)
	f.Exec(t, `
		CREATE SEQUENCE calls;
		CREATE FUNCTION give_way() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
		  IF nextval('public.calls') = 1 THEN
		    RAISE SQLSTATE 'TR003' USING MESSAGE = 'too many cells';
		  END IF;
		  RETURN NULL;
		END $$;
		CREATE TRIGGER give_way BEFORE INSERT OR UPDATE ON sales EXECUTE FUNCTION give_way()`)
	for _, workers := range []string{"1", "2"} {
		f.Exec(t, "ALTER SEQUENCE calls RESTART; UPDATE trellis.view SET workers = "+workers+";"+writes)
		if outcomes := steps(t, f, "sales"); !slices.Contains(outcomes, "built") {
			t.Fatalf("the steps were %v", outcomes)
		}
		expect(t, f.Pool, "SELECT state, held, builds_for_cost, cost_reason, build_reason FROM trellis.status", "(current,0,"+workers+`,"too many cells",)`)
		f.Check(t)
	}
	f.Exec(t, "ALTER SEQUENCE calls RESTART;"+writes+"DELETE FROM trellis_log.orders_log WHERE _xid = pg_current_xact_id(); DELETE FROM trellis_log.customers_log")
	f.Exec(t, "CALL trellis.repair('sales')")
	expect(t, f.Pool, "SELECT state, builds_for_cost FROM trellis.status", "(current,3)")
	f.Check(t)
}

func TestStatusIsTrueAndKeepsNoLocks(t *testing.T) {
	t.Parallel()
	f := shop(t, sales+taxes)
	f.Exec(t, writes)
	role, watcher := newRole(t, f.DB)
	f.Exec(t, strings.ReplaceAll("GRANT USAGE ON SCHEMA trellis TO r_; GRANT SELECT ON trellis.status TO r_; GRANT EXECUTE ON FUNCTION trellis.inspect TO r_", "r_", role))
	run(t, watcher, "BEGIN")
	expect(t, watcher, "SELECT DISTINCT state, notes FROM trellis.status", "(behind,{})")
	expect(t, watcher, "SELECT relation::regclass FROM pg_locks WHERE pid = pg_backend_pid() AND relation >= 16384", "(trellis.status) (trellis.view) (trellis.view_home_key) (trellis.view_pkey)")
	run(t, watcher, "COMMIT")

	expect(t, f.Pool, `
		SELECT state_bytes = (SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND relnamespace = 'trellis_sales'::regnamespace)
		FROM trellis.status WHERE name = 'public.sales'`, "(t)")
	builder := f.Connect(t)
	run(t, builder, "BEGIN; LOCK "+pgtest.Value[string](t, f.Pool, "SELECT format('%I.%I', home, cells) FROM trellis.view JOIN trellis.side ON id = view LIMIT 1"))
	expect(t, f.Pool, "SELECT DISTINCT state_bytes > 0 FROM trellis.status", "(t)")
	run(t, builder, "COMMIT")

	f.Drain(t)
	f.Exec(t, "ALTER TABLE customers RENAME TO former; CREATE TABLE customers (LIKE former); DROP TABLE taxes CASCADE")
	expect(t, f.Pool, "SELECT name, state, notes::text LIKE '%follows the renamed table public.former%' FROM trellis.status",
		"(public.sales,current,t) (public.taxes,stopped,f)")
}

func TestStatusNamesAnOldSnapshot(t *testing.T) {
	t.Parallel()
	f := shop(t, taxes)
	dump, worker := f.Connect(t), f.Connect(t)
	run(t, dump, "BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE orders")
	f.Exec(t, "INSERT INTO orders SELECT i, i, 1, 1 FROM generate_series(100, 1500) AS i")
	run(t, worker, "SET trellis.force_incremental = on; SET synchronous_commit = off")
	run(t, worker, "DO $$ BEGIN FOR i IN 1..200 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$")
	run(t, worker, "CALL trellis.drain()")
	f.Exec(t, "DELETE FROM orders")
	run(t, worker, "CALL trellis.drain()")
	run(t, worker, "SELECT pg_stat_force_next_flush()")
	named := "SELECT notes::text LIKE '%old snapshot%pid " + pgtest.Value[string](t, dump, "SELECT pg_backend_pid()::text") + " %' FROM trellis.status"
	await(t, f.Pool, named)
	run(t, dump, "COMMIT")
	expect(t, f.Pool, named, "(f)")
}
