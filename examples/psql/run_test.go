// Package psql_test runs the example that uses no Go.
package psql_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

func TestScript(t *testing.T) {
	build := exec.CommandContext(t.Context(), "go", "tool", "-n", "trellisc")
	build.Stderr = t.Output()
	program, err := build.Output()
	if err != nil {
		t.Fatalf("build trellisc: %v", err)
	}
	db := pgtest.Database(t)
	path := []string{filepath.Dir(strings.TrimSpace(string(program))), filepath.Dir(pgtest.Bin(t, "psql")), os.Getenv("PATH")}

	script := exec.CommandContext(t.Context(), "sh", "run.sh")
	script.Env = append(os.Environ(), "LC_ALL=C", "DATABASE_URL="+db.URL, "PATH="+strings.Join(path, string(os.PathListSeparator)))
	script.Stderr = t.Output()
	printed, err := script.Output()
	if err != nil {
		t.Fatalf("run.sh: %v\n%s", err, printed)
	}
	const want = `region | orders | revenue --------+--------+--------- north | 2 | 30.00 south | 1 | 5.00 (2 rows) ` +
		`region | orders | revenue --------+--------+--------- south | 3 | 35.00 (1 row)`
	if got := strings.Join(strings.Fields(string(printed)), " "); got != want {
		t.Errorf("run.sh prints\n%s\nwant\n%s", got, want)
	}
	if err := oracle.Uninstalled(t.Context(), db.Pool); err != nil {
		t.Error(err)
	}
}
