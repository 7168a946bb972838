package lifecycle_test

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// rights lists what roles other than the owner may do with anything that an install made.
const rights = `
	SELECT name, privilege_type, grantee::regrole FROM (
		SELECT nspname::text, nspacl, nspowner FROM pg_namespace WHERE nspname LIKE 'trellis%'
		UNION ALL SELECT oid::regclass::text, relacl, relowner FROM pg_class
			WHERE relnamespace::regnamespace::text LIKE 'trellis%' OR relname IN ('sales', 'taxes')
		UNION ALL SELECT oid::regproc::text, coalesce(proacl, acldefault('f', proowner)), proowner FROM pg_proc
			WHERE pronamespace::regnamespace::text LIKE 'trellis%'
	) AS made (name, acl, owner), aclexplode(acl) WHERE grantee <> owner`

func TestNoRightsByAccident(t *testing.T) {
	t.Parallel()
	for name, schema := range shapes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.Database(t)
			role, writer := newRole(t, db)
			for _, kind := range []string{"SCHEMAS", "TABLES", "SEQUENCES", "ROUTINES"} {
				db.Exec(t, "ALTER DEFAULT PRIVILEGES GRANT ALL ON "+kind+" TO PUBLIC, "+role)
			}
			f := built(t, db, schema, sales+taxes)
			expect(t, f.Pool, rights, "")

			// Neither a new version nor the audit's mending gives any.
			f = viewtest.Install(t, db, schema, widened+taxes)
			exact(t, f, "ALTER TABLE orders DISABLE TRIGGER USER; ALTER TABLE customers RENAME note TO remark")
			expect(t, f.Pool, rights, "")
			refused(t, writer, "TABLE sales", "permission denied")

			run(t, writer, writes+"TRUNCATE orders; INSERT INTO orders SELECT i, 2, i, i FROM generate_series(1, 40) AS i;"+writes)
			f.Exec(t, "ALTER TABLE orders RENAME amount TO price")
			run(t, writer, "UPDATE orders SET price = price + 1")
			incrementally(t, f, "ALTER TABLE orders RENAME price TO amount")
		})
	}
}

func TestHandEditsAreRefused(t *testing.T) {
	t.Parallel()
	f := shop(t, sales)
	conn := f.ConnectSuper(t)
	for _, version := range []string{doubled, widened} {
		f = viewtest.Install(t, f.DB, tables, version)
		run(t, conn, writes)
		run(t, conn, "CALL trellis.drain()")
		for _, edit := range []string{
			"INSERT INTO sales (region) VALUES ('x')", "UPDATE sales SET n = 0", "DELETE FROM sales",
			"MERGE INTO sales USING customers c ON c.region = sales.region WHEN MATCHED THEN DELETE",
		} {
			refused(t, conn, edit, "sales is a maintained view")
		}
	}
	f.Check(t)
}

func TestAllViewsBelongToOneRole(t *testing.T) {
	t.Parallel()
	f := shop(t, sales)
	role, other := newRole(t, f.DB)
	const schema = "CREATE TABLE visits (page int);"
	f.Exec(t, "GRANT CREATE ON DATABASE "+f.Name+" TO "+role+"; GRANT CREATE ON SCHEMA public TO "+role)
	run(t, other, schema)
	const view = "CREATE VIEW pages AS SELECT page, count(*) AS n FROM visits GROUP BY page;"
	output := viewtest.Compile(t, schema, view)
	refused(t, other, output.Install, "maintained by role "+f.Name)
	refused(t, other, f.Output.Uninstall, "maintained by role "+f.Name)
	super := f.ConnectSuper(t)
	refused(t, super, output.Install, "public.visits belongs to role "+role)

	// What a superuser installs or detaches, the owner can go on maintaining.
	run(t, super, "GRANT "+role+" TO "+f.Name+"; BEGIN;"+output.Install)
	expect(t, super, "SELECT current_user = session_user, current_setting('search_path')", `(t,"""$user"", public")`)
	run(t, super, viewtest.Compile(t, tables, taxes).Install+"SELECT trellis.detach('taxes'); COMMIT")
	expect(t, super, `
		SELECT relowner::regrole FROM pg_class WHERE relnamespace::regnamespace::text LIKE 'trellis%'
		UNION SELECT proowner FROM pg_proc WHERE pronamespace::regnamespace::text LIKE 'trellis%'`, "("+f.Name+")")
	exact(t, f, writes)
	exact(t, viewtest.Install(t, f.DB, schema, view), "INSERT INTO visits VALUES (1), (1)")
}

func TestTableOwnerAddsPartitionsWithoutRightsOnTrellis(t *testing.T) {
	t.Parallel()
	const schema = "CREATE TABLE visits (page int) PARTITION BY LIST (page);"
	db := pgtest.Database(t)
	db.Exec(t, schema)
	db.ExecSuper(t, viewtest.Compile(t, schema, "CREATE VIEW pages AS SELECT count(*) AS n FROM visits;").Install)
	db.ExecSuper(t, "CALL trellis.drain()")
	db.Exec(t, "CREATE TABLE one PARTITION OF visits FOR VALUES IN (1); INSERT INTO visits VALUES (1)")
	db.ExecSuper(t, "CALL trellis.drain()")
	expect(t, db.ConnectSuper(t), "TABLE pages", "(1)")
}
