package lifecycle_test

import (
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

func TestCaptureAudit(t *testing.T) {
	t.Parallel()
	const muted = "RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';"
	for name, schema := range shapes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := built(t, pgtest.Database(t), schema+"CREATE FUNCTION muted() "+muted, sales+taxes)
			trigger, table := "insert", "orders"
			if name == "partitioned" {
				trigger, table = "row", "odd"
			}
			const twice = writes + writes
			for _, tampering := range []string{
				"DROP TRIGGER trellis_orders_EVENT ON orders;" + twice,
				"CREATE OR REPLACE TRIGGER trellis_orders_EVENT AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION muted();" + twice,
				"CREATE OR REPLACE FUNCTION trellis_log.orders_EVENT() " + muted + twice,
				"DROP FUNCTION trellis_log.orders_EVENT CASCADE;" + twice,
				"ALTER TABLE PART DISABLE TRIGGER USER;" + twice,
				"ALTER TABLE PART DISABLE TRIGGER trellis_orders_EVENT;" + twice + "ALTER TABLE PART ENABLE TRIGGER trellis_orders_EVENT",
				"ALTER TABLE orders DISABLE TRIGGER ALL;" + twice + "ALTER TABLE orders ENABLE TRIGGER ALL",
				"ALTER TABLE orders ENABLE TRIGGER ALL; SET LOCAL session_replication_role = replica;" + twice,
				"ALTER TABLE PART DISABLE TRIGGER trellis_orders_truncate; TRUNCATE PART; INSERT INTO orders VALUES (1000, 1, 1, 1), (1001, 1, 1, 1)",
			} {
				t.Log(strings.SplitN(tampering, ";", 2)[0])
				f.ExecSuper(t, strings.NewReplacer("EVENT", trigger, "PART", table).Replace(tampering))
				exact(t, f, twice)
			}

			f.ExecSuper(t, "SET session_replication_role = replica;"+twice+"TRUNCATE customers; INSERT INTO customers VALUES (2, 'east')")
			incrementally(t, f, "")
			f.ExecSuper(t, "SET session_replication_role = local;"+twice)
			incrementally(t, f, "")
		})
	}
}

func TestUnloggedSourceAfterACrash(t *testing.T) {
	t.Parallel()
	server := pgtest.Cluster(t)
	f := built(t, server.Database(t), strings.Replace(tables, "TABLE customers", "UNLOGGED TABLE customers", 1)+rows, sales+taxes)
	restart := func() {
		t.Helper()
		if err := server.Restart(t.Context()); err != nil {
			t.Fatal(err)
		}
		f.Pool.Reset()
	}
	f.Exec(t, writes)
	restart()
	incrementally(t, f, writes)

	f.Exec(t, writes)
	if err := server.Crash(); err != nil {
		t.Fatal(err)
	}
	restart()
	expect(t, f.Pool, "SELECT count(*) FROM customers", "(0)")
	// The view of the logged table needs no build.
	f.Views[0], f.Views[1] = f.Views[1], f.Views[0]
	incrementally(t, f, "INSERT INTO customers VALUES (2, 'east')")
	f.Step(t, writes)
}

func TestRowSecurity(t *testing.T) {
	t.Parallel()
	const secured = "ALTER TABLE orders ENABLE ROW LEVEL SECURITY; CREATE POLICY small ON orders USING (amount < 50);"
	const accepted = "SET row_security = off;"
	if output, err := viewtest.TryCompile(t.Context(), tables+secured, sales); err != nil || !strings.Contains(output.Diagnostics, "row security") {
		t.Errorf("want a refusal, got %q, %v", output.Diagnostics, err)
	}
	db := pgtest.Database(t)
	db.Exec(t, tables+rows+secured)
	conn := db.Connect(t)
	refused(t, conn, viewtest.Compile(t, tables, sales).Install, "public.orders has row security")

	const forced = "ALTER TABLE orders FORCE ROW LEVEL SECURITY;"
	refused(t, conn, forced+viewtest.Compile(t, tables, accepted+sales).Install, "hides rows")
	f := viewtest.Install(t, db, tables+secured, accepted+sales)
	exact(t, f, writes)

	f.Exec(t, forced+"INSERT INTO orders VALUES (100, 1, 1)")
	stopped(t, f, "sales", "row security")
	f.Exec(t, "ALTER TABLE orders NO FORCE ROW LEVEL SECURITY")
	f.Exec(t, "CALL trellis.resume('sales')")
	incrementally(t, f, writes)
}

func TestSecurityInvokerGetsAWarning(t *testing.T) {
	t.Parallel()
	output := viewtest.Compile(t, tables, strings.Replace(sales, "sales", "sales WITH (security_invoker)", 1))
	if !strings.Contains(output.Diagnostics, "warning") || !strings.Contains(output.Diagnostics, "security_invoker") {
		t.Errorf("want a warning, got %q", output.Diagnostics)
	}
}

// A write to a parent hands its triggers the children's rows as well.
func TestInheritanceChildThatNoAuditSaw(t *testing.T) {
	t.Parallel()
	f := built(t, pgtest.Database(t), tables+rows, sales+taxes)
	f.Step(t, `
		UPDATE orders SET amount = amount + 1;
		CREATE TABLE kid () INHERITS (orders);
		INSERT INTO kid VALUES (1000, 1, 1);
		UPDATE orders SET amount = amount + 1;
		DROP TABLE kid`)
	incrementally(t, f, writes)
}

func TestParentThatNoAuditSaw(t *testing.T) {
	t.Parallel()
	f := built(t, pgtest.Database(t), tables+rows, sales)
	f.Step(t, `
		CREATE TABLE whole (LIKE orders) PARTITION BY RANGE (id);
		ALTER TABLE whole ATTACH PARTITION orders DEFAULT;
		UPDATE whole SET amount = amount + 1;
		ALTER TABLE whole DETACH PARTITION orders`)
	f.Step(t, `
		CREATE TABLE elder (LIKE orders);
		ALTER TABLE orders INHERIT elder;
		UPDATE elder SET amount = amount + 1;
		ALTER TABLE orders NO INHERIT elder`)
	incrementally(t, f, "ALTER TABLE orders ALTER amount SET STATISTICS 50;"+writes)
}

// A switch drops a log's sequence while it holds the log. A step that waited for it with the sequence in hand would defeat every attempt.
func TestStepThatWaitsForALogHoldsNoSequence(t *testing.T) {
	t.Parallel()
	f := built(t, pgtest.Database(t), tables+rows, sales)
	f.Exec(t, writes)
	f.Exec(t, "ALTER FUNCTION trellis.step RESET lock_timeout")
	holder, worker := f.Connect(t), f.Connect(t)
	run(t, holder, "BEGIN; LOCK trellis_log.orders_log")
	stepped := make(chan error)
	go func() {
		_, err := worker.Exec(t.Context(), "SELECT trellis.step(id) FROM trellis.view")
		stepped <- err
	}()
	for waiting := false; !waiting; {
		waiting = pgtest.Value[bool](t, f.Pool, "SELECT pg_blocking_pids($1) <> '{}'", worker.PgConn().PID())
	}
	expect(t, f.Pool, "SELECT count(*) FROM pg_locks JOIN pg_database AS d ON d.oid = database "+
		"WHERE datname = current_database() AND relation = 'trellis_log.orders_slot'::regclass", "(0)")
	run(t, holder, "COMMIT")
	if err := <-stepped; err != nil {
		t.Error(err)
	}
}

// Writers queue behind an audit that has locked their table, so it must not wait long for anything else.
func TestAuditThatHoldsATableIsImpatient(t *testing.T) {
	t.Parallel()
	f := built(t, pgtest.Database(t), tables+rows, sales+taxes)
	f.Exec(t, "ALTER TABLE orders DISABLE TRIGGER USER; CREATE TABLE seen (timeout text)")
	f.ExecSuper(t, `
		CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql
		AS 'BEGIN INSERT INTO public.seen VALUES (current_setting(''lock_timeout'')); END';
		CREATE EVENT TRIGGER note ON ddl_command_start EXECUTE FUNCTION note()`)
	f.Drain(t)
	expect(t, f.Pool, "SELECT DISTINCT timeout FROM seen", "(50ms)")
}
