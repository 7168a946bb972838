package lifecycle_test

import (
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const live = "SET trellis.live = on;"

// fresh writes without a drain, and fails the test unless the views show it.
func fresh(t *testing.T, f *viewtest.Fixture) {
	t.Helper()
	f.Exec(t, writes)
	for _, view := range f.Views {
		if err := oracle.Check(t.Context(), f.Pool, view, f.Options); err != nil {
			t.Fatal(pgtest.Describe(err))
		}
	}
}

func TestLiveViewKeepsItsIdentity(t *testing.T) {
	t.Parallel()
	db := viewtest.Database(t)
	role, reader := newRole(t, db)
	db.Exec(t, tables+rows+sales+"GRANT SELECT ON sales TO "+role+"; COMMENT ON VIEW sales IS 'kept'; CREATE MATERIALIZED VIEW frozen AS TABLE sales")
	view := contents(t, db.Pool, identity)
	const longer = "CREATE VIEW sales AS SELECT c.region, count(*) AS n, sum(o.amount) AS total, sum(o.tax) AS tax" + joined
	var f *viewtest.Fixture
	for _, version := range []string{takeOver + sales, doubled, longer} {
		f = viewtest.Install(t, db, tables, live+version)
		fresh(t, f)
		exact(t, f, writes)
		expect(t, db.Pool, "TABLE sales_stored", contents(t, reader, "TABLE sales"))
	}

	f.Exec(t, "SELECT trellis.detach('sales')")
	fresh(t, f)
	f.Exec(t, "ALTER TABLE orders ALTER tax TYPE smallint")
	fresh(t, f)
	expect(t, reader, "SELECT sum(n) FROM sales", "(12)")
	f = viewtest.Install(t, db, strings.Replace(tables, "tax int", "tax smallint", 1), live+longer)
	fresh(t, f)
	expect(t, db.Pool, identity, view)
	expect(t, db.Pool, comments, "(kept,)")
	refused(t, reader, "TABLE sales_stored", "permission denied")

	refused(t, db.Connect(t), f.Output.Uninstall, "depend")
	f.Exec(t, "DROP MATERIALIZED VIEW frozen;"+f.Output.Uninstall)
	if err := oracle.Uninstalled(t.Context(), db.Pool); err != nil {
		t.Error(err)
	}
	expect(t, db.Pool, "SELECT relname FROM pg_class WHERE relname LIKE 'sales%'", "")
}

func TestLiveIsTurnedOnAndOff(t *testing.T) {
	t.Parallel()
	f := shop(t, sales+"CREATE INDEX by_n ON sales (n);")
	role, reader := newRole(t, f.DB)
	f.Exec(t, "GRANT SELECT ON sales TO "+role+"; COMMENT ON TABLE sales IS 'kept'; CREATE VIEW big AS SELECT total FROM sales; CREATE POLICY p ON sales USING (true)")
	upper := viewtest.Install(t, f.DB, salesTable, grand)
	refused(t, f.Connect(t), viewtest.Compile(t, tables, live+sales).Install, "policy p")
	f.Exec(t, "DROP POLICY p ON sales")
	for _, version := range []string{live + sales, sales, live + widened, live + doubled, widened} {
		f = viewtest.Install(t, f.DB, tables, version+"CREATE INDEX by_n ON sales (n);")
		table := "sales"
		if strings.HasPrefix(version, live) {
			table = "sales_stored"
			fresh(t, f)
			refused(t, reader, "TABLE sales_stored", "permission denied")
		}
		expect(t, reader, "SELECT total FROM sales", contents(t, f.Pool, "TABLE big"))
		exact(t, f, writes)
		exact(t, upper, "")
		expect(t, f.Pool, comments, "(kept,)")
		expect(t, f.Pool, "SELECT indrelid::regclass FROM pg_index WHERE indexrelid = 'by_n'::regclass", "("+table+")")
	}
	expect(t, f.Pool, "SELECT relname FROM pg_class WHERE relname IN ('sales', 'sales_stored')", "(sales)")
}

func TestStackOfLiveViews(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, tables+rows, live+sales+grand)
	fresh(t, f)
	for _, views := range []string{doubled + grand, widened + grandTax, narrowed + grandCount} {
		f = viewtest.Install(t, f.DB, tables, live+views)
		fresh(t, f)
		exact(t, f, writes)
	}
	expect(t, f.Pool, "SELECT relation FROM trellis.capture", "(customers) (orders) (sales_stored)")

	// A renamed live view is the same view, and its table follows.
	f.Exec(t, "ALTER VIEW grand RENAME TO overall")
	f = viewtest.Install(t, f.DB, tables, live+narrowed+strings.Replace(grandCount, "grand", "overall", 1))
	exact(t, f, writes)
	expect(t, f.Pool, "SELECT live_view, target FROM trellis.view", "(overall,overall_stored) (sales,sales_stored)")

	restored := in(f, pgtest.Database(t))
	role, reader := newRole(t, restored.DB)
	dump := file(t, "")
	program(t, "pg_dump", "--schema-only", "--no-owner", "--no-privileges", "--file", dump, f.URL)
	program(t, "psql", "--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--dbname", restored.URL, "--file", dump)
	restored.Exec(t, rows+"GRANT SELECT ON overall TO "+role)
	fresh(t, restored)
	exact(t, restored, writes)
	expect(t, reader, "TABLE overall", "(12)")
	restored.Exec(t, f.Output.Uninstall)
	expect(t, restored.Pool, "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'v')", "(customers) (orders)")
}

func TestLiveViewThatWasDroppedByHand(t *testing.T) {
	t.Parallel()
	f := shop(t, live+taxes)
	f.Exec(t, "DROP VIEW taxes")
	conn := f.Connect(t)
	refused(t, conn, "CREATE TABLE taxes (mine text);"+f.Output.Install, "public.taxes already exists")
	refused(t, conn, "CREATE VIEW taxes AS SELECT 1;"+f.Output.Install, "public.taxes already exists")
	f.Exec(t, f.Output.Install)
	fresh(t, f)
	f.Exec(t, "DROP VIEW taxes")
	exact(t, viewtest.Install(t, f.DB, tables, taxes), writes)
}

func TestTurningLiveOnLocksAsAReaderDoes(t *testing.T) {
	t.Parallel()
	f := shop(t, taxes)
	f.Exec(t, "CREATE VIEW owed AS SELECT sum(tax) AS tax FROM taxes")
	reader, installer := f.Connect(t), f.Connect(t)
	// This takes the lock on owed and not yet the one on taxes, as a reader has for a moment.
	run(t, reader, "BEGIN; COMMENT ON VIEW owed IS 'in use'")
	ended := start(t, installer, viewtest.Compile(t, tables, live+taxes).Install)
	await(t, f.Pool, blocked(installer))
	run(t, reader, "SET LOCAL lock_timeout = 1; TABLE owed; COMMIT")
	if err := <-ended; err != nil {
		t.Fatal(pgtest.Describe(err))
	}
	f.Exec(t, writes)
	expect(t, f.Pool, "TABLE owed", contents(t, f.Pool, "SELECT sum(tax) FROM orders"))
}
