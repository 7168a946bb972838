package emit_test

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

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
	cores := map[int]string{1: readGlueFile(t, "../internal/suites/upgrade/testdata/release1/core.sql"), emit.FormatVersion: emit.Core()}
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
