//go:build soak

package soak

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/script"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// compileVersions gives two versions of one shape and one of another. They read other columns of logs that other views share.
func (s *soak) compileVersions() {
	for _, outputs := range []string{"count(*) AS n", "count(c.tier) AS n", "count(*) AS n, sum(c.divisor) AS divisors"} {
		view := "CREATE VIEW versioned AS SELECT r.zone, " + outputs + " FROM customers AS c JOIN regions AS r ON r.id = c.region GROUP BY 1;"
		s.versions = append(s.versions, &viewtest.Fixture{DB: s.DB, Output: viewtest.Compile(s.t, schemaSQL, view), Views: script.Views(view)})
	}
}

// checkVersion checks the version that is installed, if one is. A crash may have hidden that from the installer.
func (s *soak) checkVersion() {
	for _, version := range s.versions {
		fingerprint := emit.Fingerprint(version.Output.Program.Views[0])
		if pgtest.Value[bool](s.t, s.Pool, "SELECT EXISTS (SELECT FROM trellis.view WHERE fingerprint = $1)", fingerprint) {
			version.Check(s.t)
		}
	}
}

func install(a *actor) (string, error) {
	a.schema.RLock()
	defer a.schema.RUnlock()
	output := oneOf(a.random, a.versions...).Output
	did, sql := "install", output.Install
	if a.random.IntN(6) == 0 {
		did, sql = "uninstall", output.Uninstall
	}
	if _, err := a.conn.Exec(a.t.Context(), sql); err != nil {
		return did, fmt.Errorf("%s: %w", did, err)
	}
	return did, nil
}

// partition makes, loads, attaches, empties or drops one partition of events.
func partition(a *actor) (string, error) {
	a.schema.RLock()
	defer a.schema.RUnlock()
	part := a.random.IntN(4)
	leaf := fmt.Sprint("events_", part)
	pairs := func(table string) string {
		return fmt.Sprintf("INSERT INTO %s SELECT %d, i FROM generate_series(-%d, %[3]d) AS i", table, part, 1+a.random.IntN(30))
	}
	present, err := a.texts("SELECT relname::text FROM pg_class WHERE relname = '" + leaf + "'")
	switch n := a.random.IntN(6); {
	case err != nil:
		return "", err
	case len(present) == 0 && n < 3:
		return "create and load", a.exec(fmt.Sprintf("CREATE TABLE %s PARTITION OF events FOR VALUES IN (%d)", leaf, part),
			"BEGIN", pairs("events"), "SELECT pg_sleep(0.5)", pairs(leaf), "COMMIT")
	case len(present) == 0:
		return "attach", a.exec("BEGIN", "CREATE TABLE "+leaf+" (LIKE events)", pairs(leaf),
			fmt.Sprintf("ALTER TABLE events ATTACH PARTITION %s FOR VALUES IN (%d)", leaf, part), "COMMIT")
	case n < 3:
		return "drop", a.exec("DROP TABLE " + leaf)
	case n < 4:
		return "truncate", a.exec("BEGIN", "TRUNCATE "+leaf, pairs(leaf), "COMMIT")
	}
	return "write", a.exec(pairs("events"))
}

// dump runs pg_dump --jobs, which aborts if anyone queues for an exclusive lock on a table that it dumps.
func dump(a *actor) (string, error) {
	a.schema.Lock()
	defer a.schema.Unlock()
	// The switch of a version that was just installed drops a table, as DDL would.
	if switching, err := a.texts("SELECT name FROM trellis.view WHERE successor IS NOT NULL"); err != nil || len(switching) > 0 {
		return "put off", err
	}
	folder := filepath.Join(a.t.TempDir(), "dump")
	defer os.RemoveAll(folder)
	command := exec.CommandContext(a.t.Context(), pgtest.Bin(a.t, "pg_dump"), "--jobs", "3", "--format", "directory", "--no-sync", "--file", folder, a.URL)
	if output, err := command.CombinedOutput(); err != nil {
		_ = a.conn.Ping(a.t.Context()) // closes the connection if a crash is to blame
		return "", fmt.Errorf("pg_dump: %w: %s", err, output)
	}
	return "parallel dump", nil
}
