package emit_test

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// releasedHashes holds the start of the SHA-256 of each released version of the trellis schema. A release adds its own.
var releasedHashes = map[int]string{
	1: "a932a2103104be6c",
}

// A database skips a schema whose version it has, so a change under a released version would never reach it.
func TestReleasedCoreChangesOnlyWithItsVersion(t *testing.T) {
	cores := map[int]string{1: readFile(t, "../internal/suites/upgrade/testdata/release1/core.sql"), emit.FormatVersion: emit.Core()}
	for version, released := range releasedHashes {
		if hash := fmt.Sprintf("%.8x", sha256.Sum256([]byte(cores[version]))); hash != released {
			t.Errorf("version %d hashes to %q, and was released as %q: freeze what was released, and raise FormatVersion", version, hash, released)
		}
		if !strings.Contains(cores[version], emit.Migration(version)) {
			t.Errorf("core/formats/%d differs from what was released", version)
		}
	}
}

func TestCoreUpgradesAndNeverDowngrades(t *testing.T) {
	const (
		schema = "CREATE TABLE visits (page int);"
		writes = "INSERT INTO visits VALUES (1), (2), (2); DELETE FROM visits WHERE page = 1;"
	)
	f := viewtest.New(t, schema, "CREATE VIEW pages AS SELECT page, count(*) AS n FROM visits GROUP BY page;")
	f.Step(t, writes)
	f.Exec(t, writes)

	// A superuser's upgrade leaves everything to the role that had it.
	f.ExecSuper(t, emit.NextCore("ALTER TABLE trellis.view ADD later text; CREATE TABLE trellis.later ();\n"))
	f.Exec(t, "TABLE trellis.later")
	if outcome := pgtest.Value[string](t, f.Pool, "SELECT trellis.step(id) FROM trellis.view"); outcome != "applied" {
		t.Errorf("the first step after an upgrade is %q, want the pending changes applied", outcome)
	}
	f.Check(t)

	before, err := oracle.Objects(t.Context(), f.Pool)
	if err != nil {
		t.Fatal(err)
	}
	f.Exec(t, f.Output.Install)
	after, err := oracle.Objects(t.Context(), f.Pool)
	if err == nil {
		err = oracle.Compare(before, after, oracle.Options{})
	}
	if err != nil {
		t.Fatalf("an older install.sql changed the database: %v", err)
	}

	// An older compiler's views still install.
	viewtest.Install(t, f.DB, schema, "CREATE VIEW pages AS SELECT count(*) AS n FROM visits;").Step(t, writes)
	if version := pgtest.Value[int](t, f.Pool, "SELECT trellis.format_version()"); version != emit.FormatVersion+1 {
		t.Errorf("the schema has version %d, want %d", version, emit.FormatVersion+1)
	}
}

func TestAdvisoryLockStopsNoInstall(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	pgtest.Value[string](t, db.Connect(t), "SELECT pg_advisory_lock(hashtext('trellis'), 0)::text")

	// Without that lock, two first installs still take turns.
	first, second := db.Connect(t), db.Connect(t)
	if _, err := first.Exec(t.Context(), "BEGIN;"+emit.Core()); err != nil {
		t.Fatal(err)
	}
	ended := make(chan error, 1)
	go func() {
		_, err := second.Exec(t.Context(), emit.Core())
		ended <- err
	}()
	for len(ended) == 0 && !pgtest.Value[bool](t, db.Pool, "SELECT pg_blocking_pids($1) = ARRAY[$2::int]", second.PgConn().PID(), first.PgConn().PID()) {
		time.Sleep(5 * time.Millisecond)
	}
	if _, err := first.Exec(t.Context(), "COMMIT"); err != nil {
		t.Fatal(err)
	}
	if err := <-ended; err != nil {
		t.Fatal(pgtest.Describe(err))
	}
	db.Exec(t, "SET LOCAL lock_timeout = '1ms';"+emit.Core())
}

func TestCoreLeavesAnotherSchemaOfItsNameAlone(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, "CREATE SCHEMA trellis")
	if _, err := db.Pool.Exec(t.Context(), emit.Core()); err == nil || !strings.Contains(err.Error(), `schema "trellis" already exists`) {
		t.Errorf("got %v", err)
	}
}
