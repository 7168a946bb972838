package viewtest_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	fixture "github.com/trellisc/trellisc/internal/testkit/viewtest"
	"github.com/trellisc/trellisc/runtime"
	"github.com/trellisc/trellisc/runtime/viewtest"
)

const (
	schema = "CREATE TABLE items (id int PRIMARY KEY, kind int NOT NULL, parts int NOT NULL);"
	view   = "CREATE VIEW shares AS SELECT kind, sum(100 / parts) AS share FROM items GROUP BY kind;"
)

// recorder keeps a test's failures to itself.
type recorder struct {
	testing.TB
	failures string
}

func (r *recorder) Error(args ...any) { r.failures += fmt.Sprintln(args...) }

func (r *recorder) Errorf(format string, args ...any) { r.Error(fmt.Sprintf(format, args...)) }

// expect runs check, which must fail with want, or pass if that is empty.
func expect(t *testing.T, want string, check func(testing.TB)) {
	t.Helper()
	r := &recorder{TB: t}
	check(r)
	if !strings.Contains(r.failures, want) || (want == "") != (r.failures == "") {
		t.Errorf("the check says %q, want %q", r.failures, want)
	}
}

func TestExact(t *testing.T) {
	for _, c := range []struct{ name, sql, want string }{
		{"pending writes", "UPDATE items SET kind = 2", ""},
		{"a held key", "INSERT INTO items VALUES (2, 1, 0)", "division by zero"},
		{"a wrong row", "SELECT trellis.lock_view(id, true, true) FROM trellis.view; UPDATE shares SET share = 7", "differs from its query"},
		{"paused", "CALL trellis.pause('shares')", "is not running:\npaused"},
		{"another compile", "UPDATE trellis.view SET fingerprint = 'other'", "another compile"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			db := fixture.New(t, schema, view)
			db.Step(t, "INSERT INTO items VALUES (1, 1, 4)")
			db.Exec(t, c.sql)
			shares := runtime.View{Name: "public.shares", Fingerprint: emit.Fingerprint(db.Output.Program.Views[0])}
			expect(t, c.want, func(t testing.TB) { viewtest.Exact(t, db.Pool, shares) })
		})
	}
}

func TestExactWithNothingToCheck(t *testing.T) {
	db := pgtest.Database(t)
	expect(t, "no view", func(t testing.TB) { viewtest.Exact(t, db.Pool) })
	expect(t, "is not installed", func(t testing.TB) { viewtest.Exact(t, db.Pool, runtime.View{Name: "public.shares"}) })
}

func TestCurrent(t *testing.T) {
	t.Setenv("TRELLISC", "")
	located, err := exec.CommandContext(t.Context(), "go", "tool", "-n", "trellisc").Output()
	if err != nil {
		t.Fatalf("build trellisc: %v", err)
	}
	program := strings.TrimSpace(string(located))
	file := filepath.Join(t.TempDir(), "view.sql")
	write := func(sql string) {
		if err := os.WriteFile(file, []byte(schema+sql), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	current := func(t testing.TB) { viewtest.Current(t, file) }

	write(view)
	if printed, err := exec.CommandContext(t.Context(), program, "compile", file).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, printed)
	}
	expect(t, "", current)

	// Outside a module, and with no go command, only PATH and the setting are left.
	t.Chdir(t.TempDir())
	t.Setenv("PATH", t.TempDir())
	expect(t, "trellisc is not found", current)
	t.Setenv("TRELLISC", "./missing")
	expect(t, "TRELLISC names no program", current)
	t.Setenv("TRELLISC", program)
	expect(t, "", current)
	t.Setenv("TRELLISC", "")
	t.Setenv("PATH", filepath.Dir(program))
	expect(t, "", current)

	write(strings.Replace(view, "AS share ", "AS portion ", 1))
	expect(t, "+\tPortion", current)
	write(strings.Replace(view, "parts", "pieces", 1))
	expect(t, "pieces", current)
}
