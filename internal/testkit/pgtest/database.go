package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// poolSize leaves room for several workers beside a test's own writers.
const poolSize = 16

// DB is a database that lasts as long as one test.
type DB struct {
	// Name is the name of the database and of the ordinary role that owns it.
	Name string
	// URL connects as the owner, and SuperURL as a superuser.
	URL, SuperURL string
	// Pool connects as the owner.
	Pool *pgxpool.Pool
}

// Database creates an empty database, owned by an ordinary role, on the server that all tests share.
func Database(t testing.TB) *DB {
	t.Helper()
	return sharedDatabase(t, emptyTemplate)
}

const emptyTemplate = "template0"

func sharedDatabase(t testing.TB, template string) *DB {
	t.Helper()
	serverURL, err := sharedURL()
	must(t, "start PostgreSQL", err)
	name := newName()
	t.Cleanup(func() {
		err := execEach(serverURL, "DROP DATABASE IF EXISTS "+name+" WITH (FORCE)", "DROP ROLE IF EXISTS "+name)
		if err != nil {
			t.Errorf("drop the test's database: %s", Describe(err))
		}
	})
	return create(t, serverURL, name, template)
}

func newName() string { return "test_" + strings.ToLower(rand.Text()[:12]) }

func create(t testing.TB, serverURL, name, template string) *DB {
	t.Helper()
	password := rand.Text()
	must(t, "create a database", execEach(serverURL,
		fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", name, password),
		fmt.Sprintf("CREATE DATABASE %s OWNER %[1]s TEMPLATE %s ENCODING 'UTF8'", name, template)))
	return open(t, serverURL, url.UserPassword(name, password))
}

func open(t testing.TB, serverURL string, owner *url.Userinfo) *DB {
	t.Helper()
	address, err := url.Parse(serverURL)
	must(t, "read the server's URL", err)
	db := &DB{Name: owner.Username()}
	address.Path = "/" + db.Name
	address.RawQuery = without(address.Query(), "dbname")
	db.SuperURL = address.String()
	address.User = owner
	address.RawQuery = without(address.Query(), "user", "password")
	db.URL = address.String()

	config, err := pgxpool.ParseConfig(db.URL)
	must(t, "read the database's URL", err)
	config.MaxConns = poolSize
	db.Pool, err = pgxpool.NewWithConfig(context.Background(), config)
	must(t, "open a pool", err)
	t.Cleanup(db.Pool.Close)
	return db
}

func without(query url.Values, keys ...string) string {
	for _, key := range keys {
		query.Del(key)
	}
	return strings.ReplaceAll(query.Encode(), "+", "%20")
}

func execEach(url string, statements ...string) error {
	return withConn(url, func(ctx context.Context, conn *pgx.Conn) error { return execAll(ctx, conn, statements...) })
}

func execAll(ctx context.Context, conn *pgx.Conn, statements ...string) error {
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// On is the same database as seen on a physical standby of its server.
func (db *DB) On(t testing.TB, standby *Server) *DB {
	t.Helper()
	return open(t, standby.URL(), url.UserPassword(db.Name, db.Pool.Config().ConnConfig.Password))
}

// Exec runs SQL as the owner. Without arguments it may be several statements, which make one transaction.
func (db *DB) Exec(t testing.TB, sql string, args ...any) {
	t.Helper()
	_, err := db.Pool.Exec(t.Context(), sql, args...)
	must(t, excerpt(sql), err)
}

// ExecSuper runs SQL as a superuser, on a new connection.
func (db *DB) ExecSuper(t testing.TB, sql string) {
	t.Helper()
	must(t, excerpt(sql), execEach(db.SuperURL, sql))
}

// Connect opens a connection as the owner, which is closed when the test ends.
func (db *DB) Connect(t testing.TB) *pgx.Conn {
	t.Helper()
	return connect(t, db.URL)
}

// ConnectSuper opens a connection as a superuser, which is closed when the test ends.
func (db *DB) ConnectSuper(t testing.TB) *pgx.Conn {
	t.Helper()
	return connect(t, db.SuperURL)
}

func connect(t testing.TB, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	must(t, "connect", err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// Querier is a pool, a connection or a transaction.
type Querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// Value returns the result of a query that gives one row of one column.
func Value[T any](t testing.TB, on Querier, sql string, args ...any) T {
	t.Helper()
	rows, _ := on.Query(t.Context(), sql, args...) // Collecting reports the error.
	value, err := pgx.CollectExactlyOneRow(rows, pgx.RowTo[T])
	must(t, excerpt(sql), err)
	return value
}

// Values returns the results of a query that gives one column.
func Values[T any](t testing.TB, on Querier, sql string, args ...any) []T {
	t.Helper()
	rows, _ := on.Query(t.Context(), sql, args...) // Collecting reports the error.
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	must(t, excerpt(sql), err)
	return values
}

// Describe is an error's message with the detail, hint and context that the server sent along.
func Describe(err error) string {
	text := err.Error()
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		for _, field := range [][2]string{
			{"DETAIL", server.Detail}, {"HINT", server.Hint}, {"QUERY", server.InternalQuery}, {"CONTEXT", server.Where},
		} {
			if field[1] != "" {
				text += "\n" + field[0] + ": " + field[1]
			}
		}
	}
	return text
}

func excerpt(sql string) string {
	return fmt.Sprintf("%.300s", strings.TrimSpace(sql))
}
