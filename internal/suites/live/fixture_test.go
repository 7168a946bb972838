package live

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const (
	bank = `
		CREATE TABLE accounts (id int PRIMARY KEY, owner text);
		CREATE TABLE entries (id serial PRIMARY KEY, account int, cents int, at timestamptz DEFAULT now());
		CREATE INDEX ON entries (account);
		INSERT INTO accounts VALUES (1, 'a'), (2, 'b');
		INSERT INTO entries (account, cents) VALUES (1, 100);`
	balances = `SELECT a.id, a.owner, coalesce(sum(e.cents), 0) AS balance FROM accounts a LEFT JOIN entries e ON e.account = a.id GROUP BY a.id`
	liveOn   = "SET trellis.live = on;\n"
	deposit  = "INSERT INTO entries (account, cents) VALUES (1, 5)"
)

func newBank(t *testing.T) *viewtest.Fixture {
	t.Helper()
	f := viewtest.New(t, bank, liveOn+"CREATE VIEW v AS "+balances+";")
	f.Drain(t)
	return f
}

func run(t *testing.T, conn *pgx.Conn, sql string) {
	t.Helper()
	if _, err := conn.Exec(t.Context(), sql); err != nil {
		t.Fatalf("%s: %s", sql, pgtest.Describe(err))
	}
}

func refused(t *testing.T, conn *pgx.Conn, sql, reason string) {
	t.Helper()
	if _, err := conn.Exec(t.Context(), sql); err == nil || !strings.Contains(err.Error(), reason) {
		t.Fatalf("%s gave %v, want an error about %q", sql, err, reason)
	}
}

// expect compares the text of a query's rows, in their order.
func expect(t *testing.T, on pgtest.Querier, query, want string) {
	t.Helper()
	if got := strings.Join(pgtest.Values[string](t, on, "SELECT r::text FROM ("+query+") AS r"), " "); got != want {
		t.Fatalf("%s gave %q, want %q", query, got, want)
	}
}

// exact compares a view with a query in one statement, and so in one snapshot.
func exact(t *testing.T, on pgtest.Querier, view, query string) {
	t.Helper()
	expect(t, on, "(TABLE "+view+" EXCEPT ALL ("+query+")) UNION ALL (("+query+") EXCEPT ALL TABLE "+view+")", "")
}

// rowsRead counts what this transaction has read of a table.
func rowsRead(t *testing.T, conn *pgx.Conn, table string) int {
	t.Helper()
	return pgtest.Value[int](t, conn, "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relid = $1::text::regclass", table)
}

func throughPooler(t *testing.T, db *pgtest.DB) *pgx.Conn {
	t.Helper()
	config, err := pgx.ParseConfig(db.Pooler(t))
	if err != nil {
		t.Fatal(err)
	}
	config.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol
	conn, err := pgx.ConnectConfig(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.PgConn().Conn().Close() })
	return conn
}
