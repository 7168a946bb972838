package pgtest

import (
	"fmt"
	"net"
	"net/url"
	"strconv"
	"syscall"
	"testing"

	"github.com/trellisc/trellisc/internal/lib/cluster"
)

const poolerConfig = `[databases]
%[1]s = host=%[2]s port=%[3]d dbname=%[1]s user=%[1]s password=%[4]s

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %[5]d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
pidfile = pgbouncer.pid
`

// Pooler starts PgBouncer in transaction mode in front of the database, and returns the owner's URL through it.
// Successive transactions get different server connections wherever there are several.
func (db *DB) Pooler(t testing.TB) string {
	t.Helper()
	program, err := cluster.FindPgBouncer(t.Context(), progress)
	must(t, "find PgBouncer", err)
	port, err := cluster.FreePort()
	must(t, "start PgBouncer", err)
	dir, err := cluster.NewSandbox("pgbouncer.pid")
	must(t, "start PgBouncer", err)
	t.Cleanup(func() { must(t, "clean up after PgBouncer", dir.Remove()) })

	server := db.Pool.Config().ConnConfig
	config, err := dir.WriteFile("pgbouncer.ini", fmt.Sprintf(poolerConfig, db.Name, server.Host, server.Port, server.Password, port))
	must(t, "configure PgBouncer", err)
	pooler, err := dir.Start(program, config)
	must(t, "start PgBouncer", err)
	t.Cleanup(func() { must(t, "stop PgBouncer", pooler.End(syscall.SIGQUIT)) })

	address := url.URL{
		Scheme: "postgres", User: url.User(db.Name), Host: net.JoinHostPort("127.0.0.1", strconv.Itoa(port)),
		Path: "/" + db.Name, RawQuery: "sslmode=disable",
	}
	must(t, "start PgBouncer", pooler.AwaitReady(t.Context(), address.String()))
	return address.String()
}
