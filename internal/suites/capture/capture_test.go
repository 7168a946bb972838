// Package capture_test checks triggers, logs and the audit: on servers that restrict them, in dumps, under
// changes to what a view depends on, and as a live read sees them.
package capture_test

import (
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const (
	table = "CREATE TABLE t (id int, x int)"
	total = "CREATE VIEW v AS SELECT sum(x) AS total FROM t;"
)

// shapes are the ways to make t that are captured by statement and by row.
var shapes = map[string]string{
	"plain": table + ";",
	"partitioned": table + ` PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (100); CREATE TABLE high PARTITION OF t FOR VALUES FROM (100) TO (200);`,
}

func eachShape(t *testing.T, test func(t *testing.T, schema string)) {
	t.Helper()
	for name, schema := range shapes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, schema)
		})
	}
}

func built(t *testing.T, schema, views string) *viewtest.Fixture {
	t.Helper()
	f := viewtest.New(t, schema, views)
	f.Drain(t)
	return f
}

func run(t *testing.T, conn *pgx.Conn, sql string) {
	t.Helper()
	if _, err := conn.Exec(t.Context(), sql); err != nil {
		t.Fatalf("%s: %s", sql, pgtest.Describe(err))
	}
}

// response steps a view until it rests, and says what that took: "built", "stopped", or "applied" if neither.
func response(t *testing.T, f *viewtest.Fixture, view string) string {
	t.Helper()
	taken := "applied"
	for range 20 {
		outcome := pgtest.Value[string](t, f.Pool, "SELECT trellis.step(id)::text FROM trellis.view WHERE target = $1::text::regclass", view)
		switch {
		case outcome == "idle":
			return taken
		case outcome == "built":
			taken = outcome
		case !slices.Contains([]string{"audited", "advanced", "applied"}, outcome):
			return outcome
		}
	}
	t.Fatalf("%s does not come to rest", view)
	return ""
}

// after runs SQL, and checks how v responds and that it comes out exact.
func after(t *testing.T, f *viewtest.Fixture, sql, want string) {
	t.Helper()
	f.Exec(t, sql)
	if got := response(t, f, "v"); got != want {
		t.Fatalf("v was %s, want %s, after %s\n%q", got, want, sql, pgtest.Values[string](t, f.Pool, "SELECT s::text FROM trellis.status AS s"))
	}
	f.Check(t)
}
