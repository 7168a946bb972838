// Package upgrade_test checks the two promises to users of release 1: what it stored opens whole, and what it wrote
// and sends keeps working. Release 1's output is frozen in testdata/release1.
package upgrade_test

import (
	"context"
	"embed"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/internal/suites/upgrade/testdata/release1/shop"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/script"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
	"github.com/trellisc/trellisc/runtime"
)

const (
	rows = `
		INSERT INTO customers VALUES (1, 'north'), (2, 'south'), (3, NULL);
		INSERT INTO orders (customer_id, amount, price) SELECT i % 5, i, i / 4.0 FROM generate_series(1, 40) AS i;
		INSERT INTO visits SELECT 1 + i % 2, '/' || i % 3, i FROM generate_series(1, 12) AS i;`
	// writes can be run any number of times, and changes every view's rows each time. Its first statement logs a pack.
	writes = `
		INSERT INTO orders (customer_id, amount, price) SELECT i % 4, 7, 1.5 FROM generate_series(1, 20) AS i;
		UPDATE orders SET amount = amount + 1 WHERE id = 7;
		DELETE FROM orders WHERE id = (SELECT max(id) FROM orders WHERE customer_id = 3);
		UPDATE customers SET region = left(md5(region), 4) WHERE id = 2;
		INSERT INTO visits VALUES (1, '/0', 5), (2, '/4', 6);`
	// truncates leaves images on both sides of each marker.
	truncates = `
		INSERT INTO customers VALUES (9, 'lost'); TRUNCATE customers; INSERT INTO customers VALUES (1, 'east'), (2, 'west');
		INSERT INTO visits VALUES (2, '/lost', 9); TRUNCATE visits_2; INSERT INTO visits VALUES (2, '/kept', 9);`
	// badRows has shares hold a row and quarantine a value, until mendRows.
	badRows  = "INSERT INTO orders (id, customer_id, amount) VALUES (-1, 1, 0), (-2, 8, 5), (-3, 8, -5);"
	mendRows = "UPDATE orders SET amount = 2 WHERE id IN (-1, -3);"

	coreNote = "-- The part that all views share goes here: see ../core.sql.\n"
)

//go:embed testdata/release1/*.sql testdata/release1/*/*.sql
var frozenFiles embed.FS

// frozen returns a file of release 1, with its core in place.
func frozen(name string) string {
	text, err := frozenFiles.ReadFile("testdata/release1/" + name)
	if err != nil {
		panic(err)
	}
	if before, after, found := strings.Cut(string(text), coreNote); found {
		return before + frozen("core.sql") + after
	}
	return string(text)
}

func shopIn(db *pgtest.DB) *viewtest.Fixture {
	return &viewtest.Fixture{DB: db, Views: script.Views(frozen("shop/view.sql"))}
}

// tables returns a database with the shop's tables and no view yet.
func tables(t *testing.T) *viewtest.Fixture {
	t.Helper()
	f := shopIn(pgtest.Database(t))
	f.Exec(t, frozen("schema.sql")+rows)
	return f
}

var installed = pgtest.NewTemplate(func() string { return frozen("schema.sql") + rows + frozen("shop/install.sql") })

// release1 returns a database in format 1, in which the shop's views are built.
func release1(t *testing.T) *viewtest.Fixture {
	t.Helper()
	f := shopIn(installed.Database(t))
	f.Drain(t)
	return f
}

// widen installs release 1's later version of pages, whose table has another shape.
func widen(t *testing.T, f *viewtest.Fixture) {
	t.Helper()
	f.Exec(t, frozen("wider/install.sql"))
	f.Views[len(f.Views)-1] = script.Views(frozen("wider/view.sql"))[0]
}

// shopViews returns the handles of release 1's generated package.
func shopViews() []runtime.View {
	views, install := slices.Clone(shop.All), frozen("shop/install.sql")
	for i := range views {
		views[i].InstallSQL = install
	}
	return views
}

func newRuntime(t *testing.T, f *viewtest.Fixture, views ...runtime.View) *runtime.Runtime {
	t.Helper()
	rt, err := runtime.New(f.Pool, runtime.Config{Views: views, Workers: 2, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	must(t, err)
	return rt
}

// drainAndCheck drains through a runtime, and returns the views that it has built since it was made.
func drainAndCheck(t *testing.T, f *viewtest.Fixture, rt *runtime.Runtime) (built []string) {
	t.Helper()
	must(t, rt.Drain(t.Context()))
	f.Check(t)
	for name, stats := range rt.Stats().Views {
		if stats.Builds > 0 {
			built = append(built, strings.TrimPrefix(name, "public."))
		}
	}
	slices.Sort(built)
	return built
}

// wantBuilds fails the test unless a drain makes every view exact, and builds just these to do so.
func wantBuilds(t *testing.T, f *viewtest.Fixture, rt *runtime.Runtime, want ...string) {
	t.Helper()
	if built := drainAndCheck(t, f, rt); !slices.Equal(built, want) {
		t.Errorf("built %v, want %v", built, want)
	}
}

func step(t *testing.T, f *viewtest.Fixture, view string) string {
	t.Helper()
	return pgtest.Value[string](t, f.Pool, "SELECT trellis.step(id) FROM trellis.view WHERE name = 'public.' || $1", view)
}

// expect fails the test unless a condition holds.
func expect(t *testing.T, on pgtest.Querier, condition string) {
	t.Helper()
	if !holds(t, on, condition) {
		t.Fatalf("false: %s", condition)
	}
}

func holds(t *testing.T, on pgtest.Querier, condition string) bool {
	t.Helper()
	return pgtest.Value[bool](t, on, "SELECT ("+condition+") IS TRUE", pgx.QueryExecModeExec)
}

// until waits for what another session does in its own time. Its deadline only keeps a failing test from hanging.
func until(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// awaitBlock returns once one session waits for a lock of another.
func awaitBlock(t *testing.T, f *viewtest.Fixture, waiter, holder *pgx.Conn) {
	t.Helper()
	until(t, "a session waits for the other", func() bool {
		return pgtest.Value[bool](t, f.Pool, "SELECT $1 = ANY (pg_blocking_pids($2))", holder.PgConn().PID(), waiter.PgConn().PID())
	})
}

func exec(ctx context.Context, conn *pgx.Conn, sql string) error {
	_, err := conn.Exec(ctx, sql)
	return err
}

func run(t *testing.T, conn *pgx.Conn, sql string) {
	t.Helper()
	must(t, exec(t.Context(), conn, sql))
}

// start runs SQL in the background.
func start(t *testing.T, conn *pgx.Conn, sql string) <-chan error {
	ended := make(chan error, 1)
	go func() { ended <- exec(t.Context(), conn, sql) }()
	return ended
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(pgtest.Describe(err))
	}
}
