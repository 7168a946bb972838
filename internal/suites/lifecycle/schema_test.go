package lifecycle_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/script"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// shapes are the ways to make orders that are captured by statement and by row.
var shapes = map[string]string{
	"plain": tables + rows,
	"partitioned": strings.Replace(tables, "memo text)", "memo text) PARTITION BY HASH (id)", 1) + `
		CREATE TABLE even PARTITION OF orders FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE odd PARTITION OF orders FOR VALUES WITH (MODULUS 2, REMAINDER 1);` + rows,
}

// follow has the view judged by a plain view of its query, which PostgreSQL keeps up with renames.
func follow(t *testing.T, f *viewtest.Fixture) {
	t.Helper()
	f.Exec(t, "CREATE VIEW plain AS "+f.Views[0].Query)
	f.Views[0].Query = "TABLE plain"
}

// warm has a session plan its triggers for good.
func warm(t *testing.T, conn *pgx.Conn) {
	t.Helper()
	for range 6 {
		run(t, conn, writes)
	}
}

func TestRenames(t *testing.T) {
	t.Parallel()
	const swap = `
		ALTER TABLE orders RENAME amount TO spare; ALTER TABLE orders RENAME tax TO amount; ALTER TABLE orders RENAME spare TO tax;`
	const bulk = "INSERT INTO orders SELECT max(id) + generate_series(1, 40), 2, 5, 9 FROM orders;"
	for name, schema := range shapes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := built(t, pgtest.Database(t), schema, sales)
			follow(t, f)
			cached, repeatable := f.Connect(t), f.Connect(t)
			warm(t, cached)
			warm(t, repeatable)
			for _, c := range []struct {
				rename string
				names  []string
			}{
				{swap, nil},
				{swap, nil},
				{`ALTER TABLE orders RENAME customer_id TO "Who's %s"`, []string{"customer_id", `"Who's %s"`}},
				{`ALTER TABLE orders RENAME "Who's %s" TO customer_id; ALTER TABLE orders RENAME TO purchases`, []string{"orders", "purchases"}},
				{"CREATE SCHEMA shop; ALTER TABLE purchases SET SCHEMA shop; CREATE TABLE orders ()", []string{"orders", "shop.purchases"}},
				{"ALTER SCHEMA shop RENAME TO store", []string{"orders", "store.purchases"}},
			} {
				renamed := strings.NewReplacer(c.names...).Replace(writes + bulk)
				run(t, repeatable, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
				f.Exec(t, c.rename)
				run(t, repeatable, renamed+"COMMIT")
				run(t, cached, renamed)
				incrementally(t, f, "")

				// The audit has written the triggers anew by now.
				run(t, cached, renamed)
				incrementally(t, f, renamed)
			}
			f.Exec(t, "CALL trellis.rebuild('sales')")
			f.Check(t)
		})
	}
}

func TestWriterOlderThanTheInstall(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, tables+rows)
	first, second := db.Connect(t), db.Connect(t)
	run(t, first, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	run(t, second, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	f := viewtest.Install(t, db, tables, sales)
	f.Drain(t)
	follow(t, f)
	run(t, first, writes+"COMMIT")
	incrementally(t, f, "")

	f.Exec(t, "ALTER TABLE orders RENAME amount TO price")
	run(t, second, "INSERT INTO orders VALUES (100, 1, 5); COMMIT")
	exact(t, f, strings.ReplaceAll(writes, "amount", "price"))
}

func TestEnumLabels(t *testing.T) {
	t.Parallel()
	const schema = `
		CREATE TYPE state AS ENUM ('open', 'paid', 'void');
		CREATE TABLE bills (id serial PRIMARY KEY, state state);`
	const more = "INSERT INTO bills (state) SELECT unnest(enum_range(NULL::state));"
	for _, query := range []string{
		"SELECT state, count(*) FILTER (WHERE state = 'paid') AS paid, count(*) AS n FROM bills WHERE state NOT IN ('void') GROUP BY state",
		"SELECT ARRAY[state] AS states, count(*) AS n FROM bills GROUP BY 1",
		"SELECT a.state, b.states, count(*) AS n FROM bills a JOIN (SELECT id, ARRAY[state] AS states FROM bills) b ON b.id = a.id + 1 GROUP BY 1, 2",
		"SELECT upper(state::text) AS state, count(*) AS n FROM bills GROUP BY 1",
	} {
		f := built(t, pgtest.Database(t), schema+more, "CREATE VIEW states AS "+query+";")
		follow(t, f)
		worker := f.Connect(t)
		for _, change := range []string{
			"ALTER TYPE state RENAME VALUE 'paid' TO 'settled'",
			"ALTER TYPE state RENAME VALUE 'open' TO 'paid'; ALTER TYPE state RENAME VALUE 'void' TO 'open'",
			"ALTER TYPE state ADD VALUE 'draft' BEFORE 'paid'",
		} {
			run(t, worker, more)
			run(t, worker, "CALL trellis.drain()")
			run(t, worker, more+change)
			run(t, worker, more)
			run(t, worker, "CALL trellis.drain()")
			f.Check(t)
		}
	}
}

func TestCompositeTypeGainsAnAttribute(t *testing.T) {
	t.Parallel()
	const schema = "CREATE TYPE place AS (city text); CREATE TABLE visits (place place); INSERT INTO visits VALUES (ROW('a')), (ROW('b')), (ROW('b'));"
	f := built(t, pgtest.Database(t), schema, `
		CREATE VIEW places AS SELECT place, count(*) AS n FROM visits GROUP BY place;
		CREATE VIEW copies AS SELECT place FROM visits;
		CREATE VIEW spelled AS SELECT place::text, count(*) AS n FROM visits GROUP BY 1;`)
	f.Exec(t, "ALTER TYPE place ADD ATTRIBUTE country text")
	exact(t, f, "INSERT INTO visits VALUES (ROW('a', NULL)), (ROW('a', 'x')); DELETE FROM visits WHERE (place).city = 'b'")
}

func TestRenamedTypeOrFunction(t *testing.T) {
	t.Parallel()
	const schema = `
		CREATE SCHEMA billing;
		CREATE TYPE billing.state AS ENUM ('open', 'paid');
		CREATE FUNCTION billing.gross(net int) RETURNS int LANGUAGE sql IMMUTABLE RETURN net * 2;
		CREATE TABLE billing.bills (id serial PRIMARY KEY, state billing.state, net int);`
	const view = `CREATE VIEW states AS SELECT state, sum(billing.gross(net)) AS gross FROM billing.bills WHERE state <> 'open' GROUP BY state;`
	const more = "INSERT INTO billing.bills (state, net) VALUES ('paid', 1), ('open', 2);"
	f := built(t, pgtest.Database(t), schema+more, view)
	f.Step(t, more)

	// The old name now leads to another function.
	f.Exec(t, "ALTER FUNCTION billing.gross RENAME TO twice; CREATE FUNCTION billing.gross(net int) RETURNS int LANGUAGE sql IMMUTABLE RETURN net * 3;"+more)
	stopped(t, f, "states", "renamed")
	f.Exec(t, "SELECT trellis.detach('states');"+f.Output.Install)
	exact(t, f, more)

	f.Exec(t, "ALTER TYPE billing.state RENAME TO status;"+more)
	f.Pool.Reset()
	exact(t, f, more)
	f.Exec(t, "ALTER TYPE billing.status RENAME TO state")

	renamed := strings.NewReplacer("billing", "accounts").Replace
	f.Exec(t, "ALTER SCHEMA billing RENAME TO accounts;"+renamed(more))
	stopped(t, f, "states", "renamed")
	exact(t, viewtest.Install(t, f.DB, renamed(schema), renamed(view)), renamed(more))
}

func TestKeyThatTheResultReliesOn(t *testing.T) {
	t.Parallel()
	const schema = tables + rows + "ALTER TABLE customers ADD UNIQUE (region);"
	const view = "CREATE VIEW sales AS SELECT sum(o.amount) AS total FROM orders o LEFT JOIN customers c ON c.id = o.customer_id;"
	f := built(t, pgtest.Database(t), schema, view)
	incrementally(t, f, "ALTER TABLE customers DROP CONSTRAINT customers_region_key, DROP CONSTRAINT customers_pkey, ADD CONSTRAINT once UNIQUE (id)")

	f.Exec(t, "ALTER TABLE customers DROP CONSTRAINT once; INSERT INTO customers VALUES (1, 'again')")
	stopped(t, f, "sales", "unique key on public.customers (id)")
	refused(t, f.Connect(t), "SELECT trellis.detach('sales');"+f.Output.Install, "unique key on public.customers (id)")
	exact(t, viewtest.Install(t, f.DB, strings.Replace(tables, " PRIMARY KEY", "", 1), view), writes)
}

func TestGeneratedColumnIsRedefined(t *testing.T) {
	t.Parallel()
	f := built(t, pgtest.Database(t), tables+rows+"ALTER TABLE orders ADD gross int GENERATED ALWAYS AS (amount + tax) STORED;",
		"CREATE VIEW sales AS SELECT sum(gross) AS total FROM orders;")
	incrementally(t, f, writes)
	if pgtest.Version(t) >= 17 {
		exact(t, f, "ALTER TABLE orders ALTER gross SET EXPRESSION AS (amount + 2 * tax)")
	}
	exact(t, f, "ALTER TABLE orders ALTER gross DROP EXPRESSION; UPDATE orders SET gross = 1")
}

func TestUnreadColumnsAreFree(t *testing.T) {
	t.Parallel()
	for name, schema := range shapes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := built(t, pgtest.Database(t), schema, sales)
			cached := f.Connect(t)
			warm(t, cached)
			for _, change := range []string{
				"ADD placed timestamptz NOT NULL DEFAULT now()", "ADD luck float8 DEFAULT random()",
				"ALTER tax TYPE numeric", "DROP memo", "ADD memo json", "ALTER amount SET NOT NULL",
			} {
				run(t, cached, writes+"ALTER TABLE orders "+change+";"+writes)
				incrementally(t, f, writes)
			}
			f.Exec(t, "VACUUM FULL")
			incrementally(t, f, writes)
			refused(t, cached, "ALTER TABLE orders DROP amount", "depend")
			refused(t, cached, "ALTER TABLE orders ALTER amount TYPE bigint", "used by a view")
		})
	}
}

func TestRetypeInOneMigration(t *testing.T) {
	t.Parallel()
	const other = "CREATE VIEW largest AS SELECT max(amount) AS amount FROM orders;"
	f := shop(t, sales+other)
	bystander := viewtest.Install(t, f.DB, tables, taxes)
	f.Drain(t)
	f.Exec(t, "CREATE INDEX mine ON sales (total); CREATE VIEW regions AS SELECT region FROM sales;")
	cached := f.Connect(t)
	warm(t, cached)
	old := contents(t, f.Pool, "TABLE sales")

	const alter = "SELECT trellis.detach('sales'), trellis.detach('largest'); ALTER TABLE orders ALTER amount TYPE numeric USING amount / 4.0;"
	refused(t, cached, alter+f.Output.Install, "differ from those compiled")
	f.Output = viewtest.Compile(t, strings.Replace(tables, "amount int", "amount numeric", 1), sales+other)
	f.Exec(t, alter+f.Output.Install)
	expect(t, f.Pool, "TABLE sales", old)
	run(t, cached, writes)
	incrementally(t, bystander, "")
	exact(t, f, writes)
	expect(t, f.Pool, "SELECT indrelid::regclass FROM pg_index WHERE indexrelid = 'mine'::regclass", "(sales)")
}

func TestDropCascadeStopsOnlyItsReaders(t *testing.T) {
	t.Parallel()
	for name, schema := range shapes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := built(t, pgtest.Database(t), schema, sales+taxes)
			cached := f.Connect(t)
			warm(t, cached)
			f.Drain(t)
			old, both := contents(t, f.Pool, "TABLE sales"), f.Views
			f.Views = script.Views(taxes)

			const others = "INSERT INTO orders (id, customer_id, tax) SELECT max(id) + 1, 1, 1 FROM orders; UPDATE orders SET tax = tax + 1;"
			f.Exec(t, "ALTER TABLE orders DROP amount CASCADE")
			run(t, cached, others)
			stopped(t, f, "sales", "dropped")
			exact(t, f, others)
			expect(t, f.Pool, "TABLE sales", old)

			f.Exec(t, "ALTER TABLE orders ADD amount int DEFAULT 3;"+f.Output.Install)
			f.Views = both
			exact(t, f, writes)

			f.Exec(t, "DROP TABLE orders CASCADE; UPDATE customers SET region = 'east'")
			stopped(t, f, "sales", "dropped")
			stopped(t, f, "taxes", "dropped")
			f.Exec(t, "DROP TABLE customers CASCADE;"+schema+f.Output.Install)
			exact(t, f, writes)
			expect(t, f.Pool, "SELECT relation FROM trellis.capture", "(customers) (orders)")
		})
	}
}

func TestRedefinedFunctionOrPlainView(t *testing.T) {
	t.Parallel()
	const schema = tables + rows + `
		CREATE FUNCTION rate() RETURNS int LANGUAGE sql IMMUTABLE RETURN 2;
		CREATE FUNCTION gross(net int) RETURNS int LANGUAGE sql IMMUTABLE RETURN net * rate();
		CREATE VIEW large AS SELECT customer_id, amount FROM orders WHERE amount > 20;`
	const view = "CREATE VIEW sales AS SELECT customer_id, sum(gross(amount)) AS total FROM large GROUP BY customer_id;"
	f := built(t, pgtest.Database(t), schema, view)
	f.Exec(t, "CREATE OR REPLACE FUNCTION rate() RETURNS int LANGUAGE sql IMMUTABLE RETURN 5")
	exact(t, f, writes)
	f.Exec(t, "CREATE OR REPLACE FUNCTION gross(net int) RETURNS int LANGUAGE sql IMMUTABLE RETURN net * 3")
	exact(t, f, writes)

	f.Exec(t, "CREATE OR REPLACE VIEW large AS SELECT customer_id, amount FROM orders WHERE amount > 50")
	stopped(t, f, "sales", "plain view")
	// The same file would keep the old definition.
	f.Exec(t, f.Output.Install)
	stopped(t, f, "sales", "plain view")
	exact(t, viewtest.Install(t, f.DB, strings.Replace(schema, "> 20", "> 50", 1), view), writes)
}
