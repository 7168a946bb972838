package lifecycle_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const (
	identity = "SELECT 'sales'::regclass::oid"
	takeOver = "SET trellis.take_over = on;"
)

func TestSameShapeKeepsTheTable(t *testing.T) {
	t.Parallel()
	f := shop(t, sales)
	f.Exec(t, "CREATE MATERIALIZED VIEW frozen AS TABLE sales")
	table, old := contents(t, f.Pool, identity), contents(t, f.Pool, "TABLE sales")
	reader := f.Connect(t)
	run(t, reader, "BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE sales")

	f = viewtest.Install(t, f.DB, tables, doubled)
	expect(t, f.Pool, "TABLE sales", old)
	exact(t, f, writes)
	expect(t, f.Pool, identity, table)
	expect(t, reader, "TABLE sales", old)
}

// fittings describes all that a user can put on sales or build over it.
const fittings = `
	SELECT pg_get_indexdef(indexrelid) || indisreplident || coalesce(obj_description(indexrelid), '') FROM pg_index WHERE indrelid = 'sales'::regclass
	UNION ALL SELECT concat(conname, pg_get_constraintdef(oid), obj_description(oid, 'pg_constraint')) FROM pg_constraint
		WHERE conrelid = 'sales'::regclass AND contype <> 'n'
	UNION ALL SELECT concat(pg_get_triggerdef(oid), tgenabled, obj_description(oid, 'pg_trigger')) FROM pg_trigger WHERE tgrelid = 'sales'::regclass
	UNION ALL SELECT concat(attname, attacl, attnotnull, col_description(attrelid, attnum)) FROM pg_attribute
		WHERE attrelid = 'sales'::regclass AND attname IN ('region', 'n', 'total')
	UNION ALL SELECT concat(relname, relacl, reloptions, relrowsecurity, obj_description(oid, 'pg_class'), pg_get_viewdef(oid)) FROM pg_class
		WHERE relnamespace = 'public'::regnamespace
	UNION ALL SELECT concat(pg_get_functiondef(oid), proacl) FROM pg_proc WHERE pronamespace = 'public'::regnamespace
	UNION ALL SELECT pg_get_statisticsobjdef(oid) FROM pg_statistic_ext
	UNION ALL SELECT p::text FROM pg_policies AS p
	UNION ALL SELECT p::text FROM pg_publication_tables AS p`

func TestNewShapeKeepsWhatTheUserAdded(t *testing.T) {
	t.Parallel()
	f := shop(t, sales)
	role, reader := newRole(t, f.DB)
	f.Exec(t, strings.ReplaceAll(`
		GRANT SELECT ON sales TO ROLE WITH GRANT OPTION;
		GRANT SELECT (region, n) ON sales TO PUBLIC;
		COMMENT ON TABLE sales IS 'it''s 100%';
		COMMENT ON COLUMN sales.total IS 'gross';
		ALTER TABLE sales SET (autovacuum_vacuum_scale_factor = 0.01), ALTER n SET NOT NULL, ENABLE ROW LEVEL SECURITY,
			ADD CONSTRAINT "Positive" CHECK (n > 0), ADD CONSTRAINT once UNIQUE (region, n);
		COMMENT ON CONSTRAINT "Positive" ON sales IS 'never empty';
		CREATE INDEX "by total" ON sales (total DESC, lower(region)) INCLUDE (n) WHERE n > 1;
		COMMENT ON INDEX "by total" IS 'for the leaderboard';
		CREATE STATISTICS spread ON region, n FROM sales;
		CREATE POLICY northern ON sales FOR SELECT TO ROLE USING (region = 'north');
		CREATE POLICY sold ON customers USING (region IN (SELECT region FROM sales));
		CREATE FUNCTION noticed() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		CREATE TRIGGER notice AFTER UPDATE OF total ON sales FOR EACH ROW EXECUTE FUNCTION noticed();
		ALTER TABLE sales ENABLE ALWAYS TRIGGER notice;
		CREATE FUNCTION grand_total() RETURNS numeric RETURN (SELECT sum(total) FROM sales);
		CREATE VIEW big WITH (security_barrier) AS SELECT region, total FROM sales WHERE n > 1;
		CREATE VIEW bigger AS SELECT b.region, s.n FROM big b JOIN sales s USING (region);
		CREATE MATERIALIZED VIEW frozen AS TABLE bigger;
		GRANT SELECT ON big TO ROLE;
		CREATE PUBLICATION onward FOR TABLE sales (region, n) WHERE (n > 0) WITH (publish = 'insert');`, "ROLE", role))
	before, old := contents(t, f.Pool, fittings), contents(t, f.Pool, "TABLE sales")

	f = viewtest.Install(t, f.DB, tables, widened)
	expect(t, f.Pool, fittings, before)
	expect(t, f.Pool, "TABLE sales", old)
	exact(t, f, writes)
	expect(t, f.Pool, fittings, before)
	expect(t, reader, "SELECT region FROM sales", "(north)")
	expect(t, reader, "TABLE big", contents(t, f.Pool, "SELECT region, total FROM sales WHERE n > 1"))
	expect(t, f.Pool, "SELECT grand_total()", contents(t, f.Pool, "SELECT 3 * sum(amount) FROM orders"))
}

func TestReplicaIdentityOnTheKey(t *testing.T) {
	t.Parallel()
	f := shop(t, taxes)
	f.Exec(t, "ALTER TABLE taxes ALTER customer_id SET NOT NULL, REPLICA IDENTITY USING INDEX trellis_taxes_key;"+
		"CREATE PUBLICATION onward FOR TABLE taxes (customer_id, tax)")
	const rekeyed = "CREATE VIEW taxes AS SELECT customer_id, id, sum(tax) AS tax FROM orders GROUP BY 1, 2;"
	refused(t, f.Connect(t), viewtest.Compile(t, tables, rekeyed).Install, "replica identity")
	exact(t, viewtest.Install(t, f.DB, tables, strings.Replace(taxes, "sum(", "count(*), sum(", 1)), writes)
}

func TestInstallRefusesToLoseAnything(t *testing.T) {
	t.Parallel()
	f := shop(t, sales)
	role, _ := newRole(t, f.DB)
	compile := func(view string) string { return viewtest.Compile(t, tables, view).Install }
	wide, narrow := compile(widened), compile(narrowed)
	retyped := compile(`CREATE VIEW sales AS SELECT c.region, count(*) AS n, sum(o.amount)::text AS total` + joined)
	conn := f.ConnectSuper(t)
	for _, c := range []struct{ made, install, want string }{
		{"CREATE INDEX mine ON sales (total)", narrow, "index public.mine uses the column total, which goes"},
		{"CREATE INDEX mine ON sales (abs(total))", retyped, "index public.mine does not fit"},
		{"CREATE VIEW mine AS SELECT total FROM sales", narrow, "view public.mine uses the column total, which goes"},
		{"CREATE VIEW mine AS SELECT total FROM sales", retyped, "changes from bigint to text"},
		{"CREATE VIEW mine AS SELECT b FROM sales AS s (a, b)", wide, "by position"},
		{"CREATE VIEW mine AS TABLE sales; RESET ROLE; ALTER VIEW mine OWNER TO " + role, wide, "belongs to role " + role},
		{"CREATE MATERIALIZED VIEW mine AS TABLE sales", wide, "materialized view public.mine cannot be moved"},
		{"CREATE FUNCTION mine() RETURNS SETOF sales LANGUAGE sql AS 'TABLE sales'", wide, "function public.mine()"},
		{"CREATE TABLE mine (copy sales[])", wide, "column copy of table public.mine"},
		{"CREATE TABLE mine (region text REFERENCES sales (region))", wide, "constraint mine_region_fkey"},
		{"CREATE POLICY mine ON sales USING (total > 0)", narrow, "policy mine"},
		{"ALTER TABLE sales ADD mine bigint GENERATED ALWAYS AS (n + 1) STORED", wide, "column mine"},
		{"CREATE VIEW mine AS TABLE trellis_sales.query", wide, "view public.mine depends on it"},
	} {
		run(t, conn, "BEGIN; SET LOCAL ROLE "+f.Name+"; "+c.made)
		refused(t, conn, c.install, c.want)
		run(t, conn, "ROLLBACK")
	}
	f.Step(t, writes)
}

func TestObstacleMadeAfterTheInstallStopsOnlyTheSwitch(t *testing.T) {
	t.Parallel()
	f := shop(t, sales)
	old := contents(t, f.Pool, "TABLE sales")
	f = viewtest.Install(t, f.DB, tables, narrowed)
	f.Exec(t, "CREATE VIEW mine AS SELECT total FROM sales; ALTER TABLE sales ADD CONSTRAINT few CHECK (n < 7); INSERT INTO orders VALUES (21, 0), (22, 0)")
	stopped(t, f, "sales", "view public.mine uses the column total")
	f.Exec(t, "DROP VIEW mine")
	f.Exec(t, "CALL trellis.resume('sales')")
	stopped(t, f, "sales", "constraint few")
	expect(t, f.Pool, "TABLE sales", old)

	f.Exec(t, "ALTER TABLE sales DROP CONSTRAINT few")
	f.Exec(t, "CALL trellis.resume('sales')")
	if outcomes := steps(t, f, "sales"); slices.Contains(outcomes, "built") {
		t.Errorf("the build was lost: %v", outcomes)
	}
	exact(t, f, writes)
}

func TestSwitchWaitsForReadersWithoutLosingTheBuild(t *testing.T) {
	t.Parallel()
	f := shop(t, sales)
	f.Exec(t, "CREATE VIEW big AS SELECT region FROM sales; CREATE INDEX early ON sales (n)")
	old := contents(t, f.Pool, "TABLE sales")
	f = viewtest.Install(t, f.DB, tables, widened)
	waits := func() {
		t.Helper()
		if outcomes := steps(t, f, "sales"); slices.Contains(outcomes, "built") || !slices.Contains(outcomes, "busy") {
			t.Fatalf("the steps were %v, want only waiting", outcomes)
		}
		expect(t, f.Pool, "TABLE sales", old)
		expect(t, f.Pool, "SELECT state FROM trellis.status", "(building)")
	}

	// This snapshot holds no lock, and would find the new table empty.
	early := f.Connect(t)
	run(t, early, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	if outcomes := steps(t, f, "sales"); outcomes[0] != "built" {
		t.Fatalf("the steps were %v, want a build", outcomes)
	}
	waits()
	f.Exec(t, "DROP INDEX early; CREATE INDEX late ON sales (total); "+writes)
	late := f.Connect(t)
	run(t, late, "BEGIN; TABLE big")
	expect(t, early, "TABLE sales", old)
	run(t, early, "COMMIT")
	waits()
	// Having met this reader once, the switch no longer queues behind it.
	expect(t, f.Pool, "SELECT count(*) > 0 FROM pg_locks, trellis.view WHERE virtualtransaction = ANY (awaited) AND relation = target", "(t)")
	run(t, late, "COMMIT")

	if outcomes := steps(t, f, "sales"); slices.Contains(outcomes, "built") {
		t.Errorf("the build was lost: %v", outcomes)
	}
	exact(t, f, writes)
	expect(t, f.Pool, "SELECT indexname FROM pg_indexes WHERE tablename = 'sales'", "(late) (trellis_sales_key)")
}

func TestChangesUnderLoad(t *testing.T) {
	t.Parallel()
	f := shop(t, sales+grandCount)
	f.Exec(t, "CREATE VIEW counted AS SELECT sum(n) AS n FROM sales")
	ctx, stop := context.WithCancel(t.Context())
	var sessions sync.WaitGroup
	defer sessions.Wait()
	defer stop()
	repeat := func(sql string) {
		conn := f.Connect(t)
		sessions.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
				if _, err := conn.Exec(context.WithoutCancel(ctx), sql); err != nil {
					t.Errorf("%s: %s", sql, pgtest.Describe(err))
					return
				}
			}
		})
	}
	const twelve = "DO $$ BEGIN ASSERT (SELECT n FROM %s) = 12; END $$;"
	repeat(fmt.Sprintf(twelve, "counted"))
	repeat("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_sleep(0.01);" + fmt.Sprintf(twelve+twelve, "grand", "counted") + "COMMIT")
	repeat("UPDATE orders SET customer_id = (customer_id + 1) % 4, tax = tax + 1")
	repeat("SELECT trellis.step(id) FROM trellis.view WHERE name = 'public.sales'")
	repeat("SELECT trellis.step(id) FROM trellis.view WHERE name = 'public.grand'")
	for _, views := range []string{widened + grandCount, doubled + grand, widened + grandTax, narrowed + grandCount} {
		f = viewtest.Install(t, f.DB, tables, views)
		f.Drain(t)
		expect(t, f.Pool, "SELECT name, error FROM trellis.status WHERE error <> ''", "")
	}
	stop()
	sessions.Wait()
	exact(t, f, writes)
}

func TestChangingAgainBeforeADrain(t *testing.T) {
	t.Parallel()
	f := shop(t, sales)
	table, old := contents(t, f.Pool, identity), contents(t, f.Pool, "TABLE sales")
	for _, version := range []string{widened, narrowed, doubled, widened, sales} {
		f = viewtest.Install(t, f.DB, tables, version)
		f.Exec(t, writes)
		expect(t, f.Pool, "TABLE sales", old)
	}
	exact(t, f, writes)
	expect(t, f.Pool, identity, table)
}

func TestMigrationsOnANewDatabaseNeedNoDrain(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, tables+rows, sales)
	f.Exec(t, "CREATE INDEX ON sales (n); CREATE VIEW big AS SELECT region FROM sales")
	f = viewtest.Install(t, f.DB, tables, widened)
	f.Exec(t, "CREATE INDEX ON sales (tax)")
	exact(t, f, writes)
}

func TestOnlyTheKeyChanges(t *testing.T) {
	t.Parallel()
	f := shop(t, "CREATE VIEW sales AS SELECT customer_id AS a, max(tax) AS b FROM orders GROUP BY customer_id;")
	for _, query := range []string{
		"SELECT customer_id AS a, tax AS b FROM orders GROUP BY customer_id, tax",
		"SELECT customer_id AS a, 1 AS b FROM orders",
		"SELECT min(tax) AS a, max(tax) AS b FROM orders",
	} {
		f = viewtest.Install(t, f.DB, tables, "CREATE VIEW sales AS "+query+";")
		exact(t, f, writes)
	}
}

func TestTakeOver(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"VIEW", "MATERIALIZED VIEW"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			db := pgtest.Database(t)
			role, reader := newRole(t, db)
			db.Exec(t, tables+rows+strings.Replace(sales, "VIEW", kind, 1)+
				"GRANT SELECT ON sales TO "+role+"; COMMENT ON "+kind+" sales IS 'kept'; CREATE VIEW big AS SELECT total FROM sales")
			indexes := "(trellis_sales_key)"
			if kind != "VIEW" {
				db.Exec(t, "CREATE UNIQUE INDEX for_refresh ON sales (region)")
				indexes = "(for_refresh) " + indexes
			}
			old := contents(t, reader, "TABLE sales")
			refused(t, db.Connect(t), viewtest.Compile(t, tables, widened).Install, "public.sales already exists")

			// Until it is built, an uninstall leaves the user's view as it was.
			db.Exec(t, viewtest.Install(t, db, tables, takeOver+widened).Output.Uninstall)
			f := viewtest.Install(t, db, tables, takeOver+widened)
			expect(t, reader, "TABLE sales", old)
			exact(t, f, writes)
			expect(t, reader, "SELECT total FROM sales", contents(t, db.Pool, "TABLE big"))
			expect(t, db.Pool, "SELECT relkind, obj_description(oid, 'pg_class') FROM pg_class WHERE oid = 'sales'::regclass", "(r,kept)")
			expect(t, db.Pool, "SELECT indexname FROM pg_indexes WHERE tablename = 'sales'", indexes)
		})
	}
}

func TestTakeOverHasLimits(t *testing.T) {
	t.Parallel()
	const reader = "CREATE VIEW regions AS SELECT count(*) AS n FROM sales;"
	f := built(t, pgtest.Database(t), tables+rows+sales, reader)
	install, conn := viewtest.Compile(t, tables, takeOver+doubled).Install, f.Connect(t)
	refused(t, conn, install, "public.regions was compiled to read through it")
	refused(t, conn, "ALTER VIEW sales SET (security_invoker);"+install, "security_invoker")
	refused(t, conn, "ALTER VIEW sales RENAME TO other; CREATE TABLE sales ();"+install, "already exists")

	exact(t, viewtest.Install(t, f.DB, tables, takeOver+doubled+reader), writes)
}

func TestViewToBeTakenOverIsDroppedFirst(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, tables+rows+sales)
	f := viewtest.Install(t, db, tables, takeOver+sales)
	f.Exec(t, "DROP VIEW sales")
	exact(t, f, writes)
}

func TestRenamedTarget(t *testing.T) {
	t.Parallel()
	as := func(name, view string) string { return strings.Replace(view, "sales", name, 1) }
	f := shop(t, sales)
	f.Exec(t, "CREATE SCHEMA reports; ALTER TABLE sales SET SCHEMA reports; ALTER TABLE reports.sales RENAME TO takings; CREATE INDEX mine ON reports.takings (n)")
	f.Exec(t, f.Output.Install)
	f.Views[0].Name = "reports.takings"
	exact(t, f, writes)

	// Under its old name, the view's next version follows the rename.
	f = viewtest.Install(t, f.DB, tables, widened)
	f.Views[0].Name = "reports.takings"
	exact(t, f, writes)

	// Under its new name it is still the same view, and the old name is free.
	f = viewtest.Install(t, f.DB, tables+"CREATE SCHEMA reports;", widened+as("reports.takings", doubled))
	exact(t, f, writes)
	expect(t, f.Pool, "SELECT name FROM trellis.status", "(public.sales) (reports.takings)")
	expect(t, f.Pool, "SELECT indrelid::regclass FROM pg_index WHERE indexrelid = 'reports.mine'::regclass", "(reports.takings)")
}

func TestUninstallInEveryState(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, tables+rows)
	before, err := oracle.Objects(t.Context(), db.Pool)
	if err != nil {
		t.Fatal(err)
	}
	output, wide := viewtest.Compile(t, tables, sales+taxes), viewtest.Compile(t, tables, widened).Install
	const drain = "CALL trellis.drain()"
	for state, statements := range map[string][]string{
		"unbuilt":           nil,
		"paused and behind": {drain, "CALL trellis.pause('sales')", writes},
		"detached":          {drain, "SELECT trellis.detach('sales')"},
		"switching":         {drain, wide, "SELECT trellis.step(id) FROM trellis.view"},
		"renamed, stopped":  {"ALTER TABLE sales RENAME TO other; DROP TABLE taxes CASCADE", drain},
	} {
		for _, statement := range slices.Concat([]string{output.Install}, statements, []string{output.Uninstall, output.Uninstall, writes}) {
			db.Exec(t, statement)
		}
		after, err := oracle.Objects(t.Context(), db.Pool)
		if err == nil {
			err = oracle.Compare(before, after, oracle.Options{})
		}
		if err != nil {
			t.Fatalf("%s: %v", state, err)
		}
	}

	db.Exec(t, output.Install)
	conn := db.Connect(t)
	refused(t, conn, "CREATE VIEW mine AS TABLE sales;"+output.Uninstall, "depend")
	refused(t, conn, "CREATE VIEW mine AS TABLE trellis.status;"+output.Uninstall, "view public.mine depends on it")
	refused(t, conn, "CREATE FUNCTION mine() RETURNS int RETURN trellis.format_version();"+output.Uninstall, "function public.mine()")
}
