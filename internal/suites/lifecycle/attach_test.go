package lifecycle_test

import (
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const (
	usersIndexes = "SELECT indexrelid::regclass, pg_get_indexdef(indexrelid, 1, true) FROM pg_index WHERE indrelid::regclass::text LIKE 'sales%' AND indexrelid::regclass::text <> 'trellis_sales_key'"
	comments     = "SELECT obj_description('sales'::regclass, 'pg_class'), (SELECT col_description(attrelid, attnum) FROM pg_attribute WHERE attrelid = 'sales'::regclass AND attname = 'n')"
)

func TestAttachmentsFollowTheFile(t *testing.T) {
	t.Parallel()
	db := viewtest.Database(t)
	role, reader := newRole(t, db)
	const schema = tables + "CREATE FUNCTION home_region() RETURNS text IMMUTABLE RETURN 'north';"
	grant := "GRANT SELECT ON sales TO " + role + ";"
	f := built(t, db, schema+rows, sales+grant+`
		CREATE INDEX CONCURRENTLY by_total ON sales (total DESC) WHERE region LIKE '%s'; CREATE INDEX ON sales (n);
		COMMENT ON VIEW sales IS 'it''s 100%'; COMMENT ON COLUMN sales.n IS 'orders';
		ALTER TABLE sales ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON sales USING (sales.region = home_region());`)
	f.Exec(t, "CREATE INDEX by_hand ON sales (region)")
	expect(t, f.Pool, usersIndexes, "(by_hand,region) (by_total,total) (sales_n_idx,n)")
	expect(t, f.Pool, comments, `("it's 100%",orders)`)
	expect(t, reader, "SELECT region FROM sales", "(north)")

	// A change to these alone costs no build, and leaves what did not change.
	untouched := contents(t, f.Pool, "SELECT 'sales_n_idx'::regclass::oid")
	second := grant + `
		CREATE INDEX by_total ON sales (abs(total)); CREATE INDEX ON sales ( n /* the same */ ); COMMENT ON COLUMN sales.n IS 'count';
		ALTER TABLE sales ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON sales USING (region <> home_region() AND total > 0);`
	f = viewtest.Install(t, db, schema, sales+second)
	incrementally(t, f, "")
	expect(t, f.Pool, usersIndexes, "(by_hand,region) (by_total,\"abs(total)\") (sales_n_idx,n)")
	expect(t, f.Pool, "SELECT 'sales_n_idx'::regclass::oid", untouched)
	expect(t, f.Pool, comments, "(,count)")
	expect(t, reader, "SELECT region FROM sales", "(south)")

	// With a new shape they change at the switch. Those that use a column go with it.
	const reshaped = "CREATE VIEW sales AS SELECT c.region, sum(o.tax) AS tax, count(*) AS n" + joined
	conn := f.Connect(t)
	refused(t, conn, viewtest.Compile(t, schema, reshaped+"CREATE POLICY p ON sales USING (sales.total > 0);").Install, "total does not exist")
	refused(t, conn, viewtest.Compile(t, schema, reshaped+"CREATE INDEX orders_pkey ON sales (n);").Install, "has that name")
	third := `CREATE INDEX by_total ON sales (tax); CREATE INDEX ON sales (n);
		ALTER TABLE sales ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON sales USING (region = home_region() AND tax > 0);`
	f = viewtest.Install(t, db, schema, reshaped+third+grant)
	expect(t, reader, "SELECT region FROM sales", "(south)")
	exact(t, f, writes)
	expect(t, f.Pool, usersIndexes, "(by_hand,region) (by_total,tax) (sales_n_idx,n)")
	expect(t, reader, "SELECT region FROM sales", "(north)")
	refused(t, conn, viewtest.Compile(t, "CREATE TABLE sales (n bigint);", grandCount).Install, "row security")

	incrementally(t, viewtest.Install(t, db, schema, reshaped+strings.Replace(grant, "SELECT", "SELECT (n)", 1)), writes)
	expect(t, f.Pool, usersIndexes, "(by_hand,region)")
	expect(t, f.Pool, "SELECT relrowsecurity, (SELECT count(*) FROM pg_policy) FROM pg_class WHERE oid = 'sales'::regclass", "(f,0)")
	expect(t, reader, "SELECT count(n) FROM sales", "(3)")
	refused(t, reader, "SELECT tax FROM sales", "permission denied")

	viewtest.Install(t, db, schema, reshaped+grant+"REVOKE ALL ON sales FROM "+role)
	refused(t, reader, "SELECT n FROM sales", "permission denied")
}
