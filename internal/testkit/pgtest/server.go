// Package pgtest gives tests real PostgreSQL databases. It never skips: with no server to be had, the test fails.
package pgtest

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/internal/lib/cluster"
)

// URLVariable is the environment variable that holds a superuser's URL for a scratch server.
// Without it, each test process starts a server of its own.
const URLVariable = "TRELLISC_TEST_DATABASE_URL"

// Options describes a server that suits every test, with any further "name=value" settings.
func Options(settings ...string) cluster.Options {
	return cluster.Options{
		Trust:    true,
		Progress: progress,
		Settings: slices.Concat([]string{
			"fsync=off", "full_page_writes=off", "wal_level=logical", "max_prepared_transactions=20",
			"max_connections=300", "max_locks_per_transaction=256",
		}, settings),
	}
}

func progress(line string) { fmt.Fprintln(os.Stderr, line) }

// sharedURL is the server of Database. A cluster goes away by itself when the process ends.
var sharedURL = sync.OnceValues(func() (string, error) {
	if given := os.Getenv(URLVariable); given != "" {
		if parsed, err := url.Parse(given); err != nil || (parsed.Scheme != "postgres" && parsed.Scheme != "postgresql") {
			return "", fmt.Errorf("%s must look like postgres://user:password@host:port/database", URLVariable)
		}
		return given, nil
	}
	var err error
	if sharedCluster, err = cluster.Start(context.Background(), Options()); err != nil {
		return "", err
	}
	return sharedCluster.URL(), nil
})

// sharedCluster stays referenced, because collecting it would close the pipe that keeps it alive.
var sharedCluster *cluster.Cluster

var sharedVersion = sync.OnceValues(func() (major int, err error) {
	serverURL, err := sharedURL()
	if err != nil {
		return 0, err
	}
	err = withConn(serverURL, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, "SELECT current_setting('server_version_num')::int / 10000").Scan(&major)
	})
	return major, err
})

var sharedBin = sync.OnceValues(func() (string, error) {
	major, err := sharedVersion()
	if err != nil {
		return "", err
	}
	return cluster.Find(context.Background(), major, progress)
})

func withConn(url string, use func(context.Context, *pgx.Conn) error) error {
	// A test's own context has ended by the time it cleans up.
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return use(ctx, conn)
}

// Version is the major version of the server under test.
func Version(t testing.TB) int {
	t.Helper()
	major, err := sharedVersion()
	must(t, "ask the server's version", err)
	return major
}

// Bin is the path of a PostgreSQL program, such as pg_dump, of the version under test.
func Bin(t testing.TB, program string) string {
	t.Helper()
	bin, err := sharedBin()
	must(t, "find PostgreSQL", err)
	path := filepath.Join(bin, program)
	_, err = os.Stat(path)
	must(t, "find "+program, err)
	return path
}

// Server is a cluster that belongs to one test, which may crash, restart or replicate it.
type Server struct {
	*cluster.Cluster
}

// Cluster starts a server of the version under test, with any further "name=value" settings.
func Cluster(t testing.TB, settings ...string) *Server {
	t.Helper()
	return clusterOf(t, filepath.Dir(Bin(t, "initdb")), settings...)
}

// ClusterWithPlpgsqlCheck starts a server that has that extension, of whichever version it can be had for.
func ClusterWithPlpgsqlCheck(t testing.TB) *Server {
	t.Helper()
	bin, err := cluster.FindWithPlpgsqlCheck(t.Context(), progress)
	must(t, "find plpgsql_check", err)
	return clusterOf(t, bin)
}

// ClusterWithPgCron starts a server that has loaded that extension, of whichever version it can be had for.
func ClusterWithPgCron(t testing.TB, settings ...string) *Server {
	t.Helper()
	bin, err := cluster.FindWithPgCron(t.Context(), progress)
	must(t, "find pg_cron", err)
	return clusterOf(t, bin, append([]string{"shared_preload_libraries=pg_cron"}, settings...)...)
}

func clusterOf(t testing.TB, bin string, settings ...string) *Server {
	t.Helper()
	options := Options(settings...)
	options.Bin = bin
	started, err := cluster.Start(t.Context(), options)
	must(t, "start PostgreSQL", err)
	return adopt(t, started)
}

// Standby starts a physical standby of the server. DB.On reaches a database there.
func (s *Server) Standby(t testing.TB) *Server {
	t.Helper()
	started, err := s.Cluster.Standby(t.Context())
	must(t, "start a standby", err)
	return adopt(t, started)
}

func adopt(t testing.TB, started *cluster.Cluster) *Server {
	t.Cleanup(func() {
		if err := started.Stop(); err != nil {
			t.Errorf("stop PostgreSQL: %v", err)
		}
	})
	return &Server{started}
}

// Database creates an empty database on this server, owned by an ordinary role.
func (s *Server) Database(t testing.TB) *DB {
	t.Helper()
	return create(t, s.URL(), newName(), emptyTemplate)
}

func must(t testing.TB, doing string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %s", doing, Describe(err))
	}
}
