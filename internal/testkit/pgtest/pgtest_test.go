package pgtest_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

const isSuperuser = "SELECT rolsuper FROM pg_roles WHERE rolname = current_user"

func TestDatabaseBelongsToAnOrdinaryRole(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, "CREATE TABLE t (n int); CREATE SCHEMA s; CREATE EXTENSION citext")
	if pgtest.Value[bool](t, db.Pool, isSuperuser) {
		t.Error("the owner is a superuser")
	}
	if !pgtest.Value[bool](t, db.ConnectSuper(t), isSuperuser) {
		t.Error("ConnectSuper is not a superuser")
	}
}

func TestBinMatchesTheServer(t *testing.T) {
	t.Parallel()
	printed, err := exec.Command(pgtest.Bin(t, "pg_dump"), "--version").Output()
	if want := fmt.Sprintf("(PostgreSQL) %d", pgtest.Version(t)); err != nil || !strings.Contains(string(printed), want) {
		t.Errorf("pg_dump --version = %q, %v; want %s", printed, err, want)
	}
}

func TestPoolerReachesTheDatabase(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	conn, err := pgx.Connect(t.Context(), db.Pooler(t))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	if got := pgtest.Value[string](t, conn, "SELECT current_user::text"); got != db.Name {
		t.Errorf("connected as %s, want %s", got, db.Name)
	}
}

func TestClusterRecoversFromACrashAndFeedsAStandby(t *testing.T) {
	t.Parallel()
	server := pgtest.Cluster(t, "work_mem=7MB")
	db := server.Database(t)
	db.Exec(t, "CREATE TABLE kept AS SELECT 1 AS n; CREATE UNLOGGED TABLE lost AS SELECT 1 AS n")
	if err := server.Crash(); err != nil {
		t.Fatal(err)
	}
	if err := server.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	const state = "SELECT concat_ws(' ', (SELECT count(*) FROM kept), (SELECT count(*) FROM lost), current_setting('work_mem'))"
	if got := pgtest.Value[string](t, db.Connect(t), state); got != "1 0 7MB" {
		t.Errorf("after a crash: %s, want 1 0 7MB", got)
	}
	copied := db.On(t, server.Standby(t))
	if !pgtest.Value[bool](t, copied.Pool, "SELECT pg_is_in_recovery() FROM kept") {
		t.Error("the standby is not in recovery")
	}
}
