package lifecycle_test

import (
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// publicObjects describes the relations of the schema public, with what is on them.
const publicObjects = `
	SELECT relname, relkind, relacl, reloptions, obj_description(oid, 'pg_class'), pg_get_viewdef(oid), pg_get_indexdef(oid)
	FROM pg_class WHERE relnamespace = 'public'::regnamespace`

func materialized(views string) string { return strings.ReplaceAll(views, "VIEW", "MATERIALIZED VIEW") }

func TestTakeOverIsGivenBack(t *testing.T) {
	t.Parallel()
	for kind, original := range map[string]string{
		"VIEW":              strings.Replace(sales, "sales", "sales WITH (security_barrier)", 1),
		"MATERIALIZED VIEW": materialized(sales) + "CREATE UNIQUE INDEX for_refresh ON sales (region); CREATE INDEX ON sales (n);",
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			db := viewtest.Database(t)
			role, reader := newRole(t, db)
			grant := "GRANT SELECT ON sales TO " + role + ";"
			db.Exec(t, tables+rows+original+grant+"COMMENT ON "+kind+" sales IS 'old'; CREATE VIEW big AS SELECT total FROM sales")
			before := contents(t, db.Pool, publicObjects)
			attached := grant + "GRANT SELECT ON sales TO PUBLIC; COMMENT ON VIEW sales IS 'new'; CREATE UNIQUE INDEX for_refresh ON sales (region);"
			for _, views := range []string{
				takeOver + widened + attached + "CREATE INDEX ON sales (tax); CREATE POLICY p ON sales USING (true); ALTER TABLE sales ENABLE ROW LEVEL SECURITY;",
				takeOver + live + doubled + attached,
				takeOver + live + widened,
			} {
				exact(t, viewtest.Install(t, db, tables, views), writes)
				expect(t, reader, "SELECT total FROM sales", contents(t, db.Pool, "TABLE big"))
				db.Exec(t, "SELECT trellis.give_back('trellis_sales')")
				expect(t, db.Pool, publicObjects, before)
				expect(t, reader, "TABLE sales", contents(t, db.Pool, "SELECT c.region, count(*), sum(o.amount)"+strings.TrimSuffix(joined, ";")))
				expect(t, db.Pool, "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'trellis%'", "(trellis) (trellis_log)")
			}
		})
	}
}

func TestStackOfMaterializedViewsIsTakenOverTogether(t *testing.T) {
	t.Parallel()
	db := viewtest.Database(t)
	db.Exec(t, tables+rows+materialized(sales+grand)+"CREATE UNIQUE INDEX for_refresh ON sales (region)")
	before, old := contents(t, db.Pool, publicObjects), contents(t, db.Pool, "TABLE grand")
	conn := db.Connect(t)
	refused(t, conn, viewtest.Compile(t, tables, takeOver+sales).Install, "materialized view public.grand cannot be moved")

	// Halfway, the upper one is still the user's, and an uninstall leaves both as they were.
	f := viewtest.Install(t, db, tables, takeOver+sales+grand)
	f.Exec(t, "CALL trellis.drain('sales')")
	expect(t, db.Pool, "SELECT relname, relkind FROM pg_class WHERE relname IN ('sales', 'grand')", "(grand,m) (sales,r)")
	expect(t, db.Pool, "TABLE grand", old)
	refused(t, conn, "SELECT trellis.uninstall('trellis_grand')", "together with public.sales")
	f.Exec(t, f.Output.Uninstall)
	expect(t, db.Pool, publicObjects, before)

	for _, views := range []string{sales + grand, live + sales + grand} {
		exact(t, viewtest.Install(t, db, tables, takeOver+views), writes)
		expect(t, db.Pool, "TABLE pg_matviews", "")
		db.Exec(t, "SELECT trellis.give_back('trellis_sales', 'trellis_grand')")
		expect(t, db.Pool, publicObjects, before)
		expect(t, db.Pool, "SELECT n FROM grand", "(12)")
	}
}
