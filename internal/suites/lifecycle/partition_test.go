package lifecycle_test

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const (
	monthly = `
		CREATE TABLE customers (id int PRIMARY KEY, region text);
		CREATE TABLE orders (month int, customer_id int, amount int) PARTITION BY LIST (month);
		CREATE TABLE january PARTITION OF orders FOR VALUES IN (1);
		CREATE TABLE february PARTITION OF orders FOR VALUES IN (2);
		CREATE TABLE march PARTITION OF orders FOR VALUES IN (3) PARTITION BY RANGE (amount);
		CREATE TABLE small PARTITION OF march FOR VALUES FROM (MINVALUE) TO (50);
		CREATE TABLE large PARTITION OF march DEFAULT;
		INSERT INTO customers VALUES (1, 'north'), (2, 'south');`
	spread  = "INSERT INTO orders SELECT 1 + i % 3, i % 4, i * 7 FROM generate_series(1, 12) AS i;"
	largest = "CREATE VIEW largest AS SELECT customer_id, max(amount) AS amount, count(DISTINCT month) AS months FROM orders GROUP BY customer_id;"
)

var partitionChanges = []string{
	spread,
	"INSERT INTO january VALUES (1, 1, 5); UPDATE february SET amount = amount + 1; DELETE FROM march WHERE amount = 14",
	"UPDATE orders SET month = 1 + month % 3; UPDATE march SET amount = 100 - amount",
	"MERGE INTO orders o USING customers c ON c.id = o.customer_id AND o.month = 1 WHEN MATCHED THEN UPDATE SET month = 2",
	"CREATE TABLE april PARTITION OF orders FOR VALUES IN (4); UPDATE orders SET month = 4 WHERE customer_id = 1",
	"TRUNCATE april; INSERT INTO april VALUES (4, 2, 9)",
	`CREATE TABLE may (gone int, amount int, customer_id int, month int); ALTER TABLE may DROP gone; INSERT INTO may VALUES (70, 1, 5);
	 ALTER TABLE orders ATTACH PARTITION may FOR VALUES IN (5); INSERT INTO orders VALUES (5, 2, 71)`,
	"UPDATE may SET amount = amount + 1; UPDATE orders SET month = 5 WHERE month = 4",
	"INSERT INTO orders VALUES (5, 1, 3); ALTER TABLE orders DETACH PARTITION may; UPDATE may SET amount = 0",
	"TRUNCATE may; INSERT INTO may VALUES (8, 2, 5); ALTER TABLE orders ATTACH PARTITION may FOR VALUES IN (5)",
	"ALTER TABLE orders DETACH PARTITION may; UPDATE may SET amount = 9; ALTER TABLE orders ATTACH PARTITION may FOR VALUES IN (5)",
	"ALTER TABLE orders DETACH PARTITION march; UPDATE small SET customer_id = 1; ALTER TABLE orders ATTACH PARTITION march FOR VALUES IN (3)",
	"CREATE TABLE june PARTITION OF orders FOR VALUES IN (6); UPDATE orders SET month = 6 WHERE month = 5; DROP TABLE june",
	"CREATE TABLE june PARTITION OF orders FOR VALUES IN (6); INSERT INTO june VALUES (6, 1, 1); TRUNCATE june; INSERT INTO june VALUES (6, 2, 2)",
	"TRUNCATE march;" + spread,
	"TRUNCATE orders;" + spread,
	"UPDATE january SET amount = 0; DROP TABLE january",
	"ALTER TABLE orders DETACH PARTITION february CONCURRENTLY",
	"DROP TABLE march",
}

func TestPartitionsNeedNoBuild(t *testing.T) {
	t.Parallel()
	f := built(t, pgtest.Database(t), monthly+spread, sales+largest)
	for _, change := range partitionChanges {
		f.Exec(t, change)
		expect(t, f.Pool, "SELECT * FROM trellis.verify('sales')", "")
		incrementally(t, f, "")
	}
	expect(t, f.Pool, "SELECT tgname FROM pg_trigger WHERE tgrelid = 'february'::regclass", "")
}

func TestPartitionChangesInOnePage(t *testing.T) {
	t.Parallel()
	f := built(t, pgtest.Database(t), monthly+spread, sales+largest)
	for _, change := range partitionChanges[:len(partitionChanges)-4] {
		f.Exec(t, change)
	}
	incrementally(t, f, "")
}

func TestLargePartitionIsAttached(t *testing.T) {
	t.Parallel()
	f := built(t, pgtest.Database(t), monthly+spread, sales)
	f.Step(t, `
		CREATE TABLE april (LIKE orders) WITH (fillfactor = 10);
		INSERT INTO april SELECT 4, i % 3, i FROM generate_series(1, 25000) AS i;
		ALTER TABLE orders ATTACH PARTITION april FOR VALUES IN (4)`)
	incrementally(t, f, "DROP TABLE april")
}

func TestUnfinishedConcurrentDetach(t *testing.T) {
	t.Parallel()
	f := built(t, pgtest.Database(t), monthly+spread, sales)
	reader, detacher := f.Connect(t), f.Connect(t)
	run(t, reader, "BEGIN; TABLE orders")
	ended := start(t, detacher, "ALTER TABLE orders DETACH PARTITION march CONCURRENTLY")
	await(t, f.Pool, "SELECT bool_or(inhdetachpending) FROM pg_inherits")
	f.Exec(t, "SELECT pg_cancel_backend($1)", detacher.PgConn().PID())
	if err := <-ended; err == nil {
		t.Fatal("the detach did not wait for the reader")
	}
	run(t, reader, "COMMIT")

	// Queries of orders leave march out by now, though its triggers still fire.
	incrementally(t, f, "UPDATE march SET amount = amount + 1")
	incrementally(t, f, "UPDATE march SET amount = amount + 1")
	incrementally(t, f, "ALTER TABLE orders DETACH PARTITION march FINALIZE")
}

func TestPartitionThatOnlyABuildSaw(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, monthly+spread+"CREATE TABLE april (LIKE orders); INSERT INTO april VALUES (4, 1, 1);", sales)
	// The step has passed its audit when it comes to wait for the view's lock.
	holder, builder := f.Connect(t), f.Connect(t)
	run(t, holder, "BEGIN; SELECT FROM trellis.lock_row FOR UPDATE; ALTER TABLE orders ATTACH PARTITION april FOR VALUES IN (4)")
	run(t, builder, "ALTER FUNCTION trellis.step SET lock_timeout = 0")
	ended := start(t, builder, "SELECT trellis.step(id, pg_current_snapshot()) FROM trellis.view")
	await(t, f.Pool, blocked(builder))
	run(t, holder, "COMMIT")
	if err := <-ended; err != nil {
		t.Fatal(err)
	}
	f.Check(t)
	incrementally(t, f, "DROP TABLE april")
}

func TestDetachedPartitionInUseHoldsNothingUp(t *testing.T) {
	t.Parallel()
	f := built(t, pgtest.Database(t), monthly+spread, sales)
	f.Exec(t, "ALTER TABLE orders DETACH PARTITION january")
	archiver := f.Connect(t)
	run(t, archiver, "BEGIN; TABLE january")
	incrementally(t, f, "")
	run(t, archiver, "COMMIT")
	incrementally(t, f, "TRUNCATE january; INSERT INTO january VALUES (1, 1, 1)")
	f.Exec(t, f.Output.Uninstall)
	expect(t, f.Pool, "SELECT tgname FROM pg_trigger", "")
}

func TestViewsOfOnePartitionOrChild(t *testing.T) {
	t.Parallel()
	const family = `
		CREATE TABLE parent (amount int); CREATE TABLE child (extra int) INHERITS (parent); INSERT INTO child VALUES (1, 1), (2, 2);`
	f := built(t, pgtest.Database(t), monthly+spread+family, `
		CREATE VIEW of_leaf AS SELECT customer_id, sum(amount) AS total FROM january GROUP BY customer_id;
		CREATE VIEW of_branch AS SELECT customer_id, sum(amount) AS total FROM march GROUP BY customer_id;
		CREATE VIEW of_child AS SELECT sum(amount * extra) AS total FROM child;`+sales)
	for _, change := range partitionChanges[:4] {
		incrementally(t, f, change)
	}
	incrementally(t, f, "UPDATE parent SET amount = amount + 1")
	incrementally(t, f, "TRUNCATE orders, parent; INSERT INTO child VALUES (3, 3);"+spread)
	f.Step(t, "ALTER TABLE orders DETACH PARTITION january; ALTER TABLE orders DETACH PARTITION march; UPDATE january SET amount = 1; UPDATE march SET amount = 2")
	f.Step(t, "UPDATE january SET amount = 3; UPDATE small SET amount = 4")
	f.Step(t, "ALTER TABLE orders ATTACH PARTITION january FOR VALUES IN (1); ALTER TABLE orders ATTACH PARTITION march FOR VALUES IN (3);"+spread)
	incrementally(t, f, spread)
}

func TestWhatCannotBeCapturedStopsTheView(t *testing.T) {
	t.Parallel()
	f := built(t, pgtest.Database(t), monthly+spread, sales)
	f.Exec(t, "CREATE TABLE special () INHERITS (customers)")
	stopped(t, f, "sales", "inheritance children")
	f.Exec(t, "DROP TABLE special")
	f.Exec(t, "CALL trellis.resume('sales')")
	exact(t, f, spread)

	f.ExecSuper(t, "CREATE FOREIGN DATA WRAPPER none; CREATE SERVER nowhere FOREIGN DATA WRAPPER none;"+
		"CREATE FOREIGN TABLE remote PARTITION OF orders FOR VALUES IN (9) SERVER nowhere")
	stopped(t, f, "sales", "foreign table")

	db := pgtest.Database(t)
	db.Exec(t, shapes["partitioned"])
	refused(t, db.Connect(t), viewtest.Compile(t, tables, sales).Install, "partitioned otherwise")
}
