package lifecycle_test

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

const overSales = `CREATE VIEW regions AS SELECT count(*) AS n, sum(total) AS total FROM sales;`

func TestEditsOfATargetAreMended(t *testing.T) {
	t.Parallel()
	f := shop(t, sales+overSales)
	super := f.ConnectSuper(t)
	for _, edit := range []string{
		"TRUNCATE sales",
		"TRUNCATE regions, sales, orders, customers;" + rows,
		"SET LOCAL session_replication_role = replica; DELETE FROM sales; INSERT INTO regions VALUES (1, 1)",
		"SET LOCAL trellis.maintaining = on; UPDATE sales SET total = 0",
		"SET LOCAL trellis.maintaining = on; SET LOCAL trellis.permits = 'on'; UPDATE sales SET total = 0",
		"ALTER TABLE sales DISABLE TRIGGER ALL; INSERT INTO sales VALUES ('x', 1, 1); ALTER TABLE sales ENABLE TRIGGER ALL",
		"ALTER TABLE regions DISABLE TRIGGER ALL; DELETE FROM regions; ALTER TABLE regions ENABLE TRIGGER ALL",
		// That left the triggers in their default mode.
		"SET LOCAL session_replication_role = replica; DELETE FROM regions",
		"DROP TRIGGER trellis_note_edit ON regions; TRUNCATE regions",
		// A drain between these two must not make the load fail, or miss it.
		"ALTER TABLE regions DISABLE TRIGGER ALL",
		"INSERT INTO regions VALUES (1, 1)",
		"ALTER TABLE regions ENABLE TRIGGER ALL",
	} {
		t.Log(edit)
		run(t, super, "BEGIN;"+edit+"; COMMIT")
		expect(t, f.Pool, "SELECT state FROM trellis.status WHERE name = 'public.regions'", "(behind)")
		f.Drain(t)
		f.Check(t)
	}
	refused(t, super, "DELETE FROM regions", "regions is a maintained view")
	incrementally(t, f, writes)
	expect(t, f.Pool, "SELECT DISTINCT state FROM trellis.status", "(current)")
}

func TestTruncateOfATargetNeedsNoRightOnTrellis(t *testing.T) {
	t.Parallel()
	f := shop(t, sales)
	role, cleaner := newRole(t, f.DB)
	f.Exec(t, "GRANT TRUNCATE ON sales TO "+role)
	run(t, cleaner, "BEGIN ISOLATION LEVEL SERIALIZABLE; TRUNCATE sales; TRUNCATE sales; COMMIT")
	run(t, cleaner, "TRUNCATE sales")
	expect(t, f.Pool, "SELECT count(*) FROM trellis.edit", "(1)")
	expect(t, f.Pool, "SELECT due FROM trellis.due()", "(t)")
	pgtest.Value[string](t, f.Pool, "SELECT trellis.step(id) FROM trellis.view")
	expect(t, f.Pool, "SELECT state, build_reason FROM trellis.status", `(building,"its table was emptied or written to")`)
	exact(t, f, writes)
}
