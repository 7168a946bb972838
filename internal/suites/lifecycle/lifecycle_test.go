// Package lifecycle_test follows views through what a deployment does to them: new versions,
// schema changes, tampering, restores, upgrades, partitions and replication.
package lifecycle_test

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const (
	tables = `
		CREATE TABLE customers (id int PRIMARY KEY, region text, note text);
		CREATE TABLE orders (id int PRIMARY KEY, customer_id int, amount int, tax int, memo text);`
	rows = `
		INSERT INTO customers VALUES (1, 'north'), (2, 'south'), (3, NULL);
		INSERT INTO orders SELECT i, i % 4, i * 10, i FROM generate_series(1, 12) AS i;`
	// writes can be run any number of times, and changes every view's rows each time.
	writes = `
		INSERT INTO orders SELECT max(id) + 1, 1, 7, 3 FROM orders;
		UPDATE orders SET amount = amount + 1, tax = tax + 2 WHERE customer_id = 2;
		DELETE FROM orders WHERE id = (SELECT min(id) FROM orders);
		UPDATE customers SET region = region || '!' WHERE id = 2;`

	joined = ` FROM orders o LEFT JOIN customers c ON c.id = o.customer_id GROUP BY c.region;`
	// sales has three more versions: one of the same shape, one with a column put in, and one with a column taken out.
	sales    = `CREATE VIEW sales AS SELECT c.region, count(*) AS n, sum(o.amount) AS total` + joined
	doubled  = `CREATE VIEW sales AS SELECT c.region, count(*) AS n, sum(2 * o.amount) AS total` + joined
	widened  = `CREATE VIEW sales AS SELECT c.region, sum(o.tax) AS tax, count(*) AS n, sum(3 * o.amount) AS total` + joined
	narrowed = `CREATE VIEW sales AS SELECT c.region, count(*) AS n` + joined
	// taxes shares the log of orders with sales, and reads another column.
	taxes = `CREATE VIEW taxes AS SELECT customer_id, sum(tax) AS tax FROM orders GROUP BY customer_id;`
)

// shop returns a database in which the views are built.
func shop(t *testing.T, views string) *viewtest.Fixture {
	t.Helper()
	return built(t, pgtest.Database(t), tables+rows, views)
}

func built(t *testing.T, db *pgtest.DB, schema, views string) *viewtest.Fixture {
	t.Helper()
	db.Exec(t, schema)
	f := viewtest.Install(t, db, schema, views)
	f.Drain(t)
	return f
}

// in is the same views in another database.
func in(f *viewtest.Fixture, db *pgtest.DB) *viewtest.Fixture {
	moved := *f
	moved.DB = db
	return &moved
}

// exact drains, checks, and checks again after further writes.
func exact(t *testing.T, f *viewtest.Fixture, writes string) {
	t.Helper()
	for _, sql := range []string{"", writes} {
		f.Exec(t, sql)
		f.Drain(t)
		for _, view := range f.Views {
			if reason := pgtest.Values[string](t, f.Pool, "SELECT error FROM trellis.status WHERE view = to_regclass($1) AND error <> ''", view.Name); len(reason) > 0 {
				t.Fatalf("%s is stopped: %s", view.Name, reason)
			}
		}
		f.Check(t)
	}
}

// contents returns the rows of a query as sorted text.
func contents(t *testing.T, on pgtest.Querier, query string) string {
	t.Helper()
	found := pgtest.Values[string](t, on, "SELECT ROW(r.*)::text FROM ("+query+") AS r", pgx.QueryExecModeSimpleProtocol)
	slices.Sort(found)
	return strings.Join(found, " ")
}

func expect(t *testing.T, on pgtest.Querier, query, want string) {
	t.Helper()
	if got := contents(t, on, query); got != want {
		t.Fatalf("%s\n got: %s\nwant: %s", query, got, want)
	}
}

func run(t *testing.T, conn *pgx.Conn, sql string) {
	t.Helper()
	if _, err := conn.Exec(t.Context(), sql); err != nil {
		t.Fatalf("%.200s: %s", sql, pgtest.Describe(err))
	}
}

// start runs SQL in the background.
func start(t *testing.T, conn *pgx.Conn, sql string) <-chan error {
	ended := make(chan error, 1)
	go func() {
		_, err := conn.Exec(t.Context(), sql)
		ended <- err
	}()
	return ended
}

// blocked is the condition that a session waits for a lock.
func blocked(conn *pgx.Conn) string {
	return fmt.Sprintf("SELECT cardinality(pg_blocking_pids(%d)) > 0", conn.PgConn().PID())
}

// await waits until a query is true, for what another server or session does in its own time.
func await(t *testing.T, on pgtest.Querier, condition string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !pgtest.Value[bool](t, on, "SELECT ("+condition+") IS TRUE"); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still false: %s", condition)
		}
	}
}

// refused runs SQL that must fail with a message that holds each of the words.
func refused(t *testing.T, conn *pgx.Conn, sql string, words ...string) {
	t.Helper()
	_, err := conn.Exec(t.Context(), sql)
	if err == nil {
		t.Fatalf("%.200s succeeded, want an error about %q", sql, words)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("want an error about %q, got %s", word, pgtest.Describe(err))
		}
	}
}

// stopped drains, and fails the test unless the view has stopped for a reason that holds these words.
func stopped(t *testing.T, f *viewtest.Fixture, view, words string) {
	t.Helper()
	f.Drain(t)
	got := pgtest.Value[string](t, f.Pool, "SELECT concat_ws(': ', state, error) FROM trellis.status WHERE name = 'public.' || $1", view)
	if !strings.HasPrefix(got, "stopped") || !strings.Contains(got, words) {
		t.Fatalf("%s is %q, want it stopped over %q", view, got, words)
	}
}

// steps works on a view as a worker does, until it has nothing to do or has to wait, and returns the outcomes.
func steps(t *testing.T, f *viewtest.Fixture, view string) []string {
	t.Helper()
	var outcomes []string
	for range 20 {
		outcome := pgtest.Value[string](t, f.Pool, "SELECT trellis.step(id) FROM trellis.view WHERE name = 'public.' || $1", view)
		outcomes = append(outcomes, outcome)
		if !slices.Contains([]string{"advanced", "audited", "built", "applied"}, outcome) {
			return outcomes
		}
	}
	t.Fatalf("%s does not come to rest: %v", view, outcomes)
	return nil
}

// incrementally runs SQL, and fails the test unless the first view comes out exact without a build.
func incrementally(t *testing.T, f *viewtest.Fixture, sql string) {
	t.Helper()
	f.Exec(t, sql)
	if outcomes := steps(t, f, f.Views[0].Name); slices.Contains(outcomes, "built") || outcomes[len(outcomes)-1] != "idle" {
		t.Fatalf("after %s\nthe steps were %v, and the status is %s", sql, outcomes, contents(t, f.Pool, "TABLE trellis.status"))
	}
	f.Drain(t)
	f.Check(t)
}

// newRole makes a role without rights, and returns its name and a connection that acts as it.
func newRole(t *testing.T, db *pgtest.DB) (string, *pgx.Conn) {
	t.Helper()
	name := "test_" + strings.ToLower(rand.Text()[:12])
	db.ExecSuper(t, "CREATE ROLE "+name)
	t.Cleanup(func() { db.ExecSuper(t, "DROP OWNED BY "+name+" CASCADE; DROP ROLE "+name) })
	conn := db.ConnectSuper(t)
	run(t, conn, "SET SESSION AUTHORIZATION "+name)
	return name, conn
}
