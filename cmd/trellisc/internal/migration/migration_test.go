package migration

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/output"
	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const (
	schema  = "CREATE TABLE orders (id integer PRIMARY KEY, amount integer); INSERT INTO orders VALUES (1, 5), (2, 5);\n"
	total   = "CREATE VIEW total AS SELECT sum(amount) AS n FROM orders;\n"
	amounts = "CREATE VIEW amounts AS SELECT amount, count(*) AS n FROM orders GROUP BY amount;\n"
	// The later total reads one of the views that come with it.
	later = amounts + `
		CREATE VIEW total AS SELECT sum(n)::bigint AS n FROM amounts;
		CREATE VIEW doubled AS SELECT sum(2 * n) AS n FROM amounts;`
)

var now = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)

func folder(t *testing.T, name string, files ...string) Folder {
	t.Helper()
	tool, err := ToolNamed(name)
	if err != nil {
		t.Fatal(err)
	}
	f := Folder{Tool: tool, Dir: t.TempDir(), Package: "views"}
	for _, file := range files {
		if err := os.WriteFile(filepath.Join(f.Dir, file), []byte("SELECT 1;"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return f
}

func write(t *testing.T, f Folder, views string) []output.Change {
	t.Helper()
	changes, err := f.Plan(viewtest.Compile(t, schema, views).Program, now)
	if err == nil {
		err = output.Apply(changes)
	}
	if err != nil {
		t.Fatal(err)
	}
	return changes
}

func TestNamesFollowTheToolAndTheFolder(t *testing.T) {
	for _, c := range []struct{ tool, existing, want string }{
		{"goose", "", "00001_trellisc_views.sql"},
		{"goose", "9_a.sql 10_b.go README.md", "11_trellisc_views.sql"},
		{"goose", "001_trellisc_views.sql", "002_trellisc_views.sql"},
		{"goose", "20240101000000_a.sql", "20300102030405_trellisc_views.sql"},
		{"golang-migrate", "0007_a.up.sql", "0008_trellisc_views.down.sql 0008_trellisc_views.up.sql"},
		{"dbmate", "", "20300102030405_trellisc_views.sql"},
		{"dbmate", "20401231235959_a.sql", "20410101000000_trellisc_views.sql"},
	} {
		var names []string
		for _, change := range write(t, folder(t, c.tool, strings.Fields(c.existing)...), total) {
			names = append(names, filepath.Base(change.Path))
		}
		if !slices.Equal(names, strings.Fields(c.want)) {
			t.Errorf("%s after %q: got %v, want %s", c.tool, c.existing, names, c.want)
		}
	}
}

// parts reads a migration as its tool would.
func parts(t *testing.T, tool string, files []output.Change) (up, down string) {
	t.Helper()
	if tool == "golang-migrate" {
		return string(files[1].New), string(files[0].New)
	}
	between := func(text, start, end string) (inside, rest string) {
		_, text, started := strings.Cut(text, start)
		inside, rest, ended := strings.Cut(text, end)
		if !started || !ended {
			t.Fatalf("found no %q followed by %q", start, end)
		}
		return inside, rest
	}
	if tool == "dbmate" {
		return between(string(files[0].New), "\n-- migrate:up\n", "\n-- migrate:down\n")
	}
	up, rest := between(string(files[0].New), "\n-- +goose Up\n-- +goose StatementBegin\n", "\n-- +goose StatementEnd\n")
	down, _ = between(rest, "\n-- +goose Down\n-- +goose StatementBegin\n", "\n-- +goose StatementEnd\n")
	return up, down
}

func TestDownRestoresWhatWasThereBefore(t *testing.T) {
	for _, tool := range Names() {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			f, db := folder(t, tool), pgtest.Database(t)
			db.Exec(t, schema)
			migrate := func(sql, want string) {
				t.Helper()
				db.Exec(t, sql)
				db.Exec(t, "CALL trellis.drain()")
				got := pgtest.Value[string](t, db.Pool, "SELECT string_agg(view::text, ' ' ORDER BY name) || ' ' || (TABLE total) FROM trellis.status")
				if got != want {
					t.Fatalf("got %q, want %q", got, want)
				}
			}
			firstUp, firstDown := parts(t, tool, write(t, f, total))
			secondUp, secondDown := parts(t, tool, write(t, f, later))
			migrate(firstUp, "total 10")
			migrate(secondUp, "amounts doubled total 2")
			migrate(secondDown, "total 10")
			db.Exec(t, firstDown)
			if err := oracle.Uninstalled(t.Context(), db.Pool); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestNothingIsWrittenWhileOurNewestIsCurrent(t *testing.T) {
	for _, tool := range Names() {
		f := folder(t, tool)
		written := write(t, f, total)
		up := written[len(written)-1]
		// A user may put statements above ours, and a checkout may change line ends.
		edited := strings.Replace(string(up.New), "-- "+output.Header, "ALTER TABLE orders ADD note text;\n-- "+output.Header, 1)
		if err := os.WriteFile(up.Path, []byte(strings.ReplaceAll(edited, "\n", "\r\n")), 0o600); err != nil {
			t.Fatal(err)
		}
		other := Folder{Tool: f.Tool, Dir: f.Dir, Package: "reports"}
		for i, step := range []struct {
			in     Folder
			views  string
			writes bool
		}{{f, total, false}, {other, amounts, true}, {f, total, false}, {f, later, true}, {f, total, true}} {
			if wrote := len(write(t, step.in, step.views)) > 0; wrote != step.writes {
				t.Errorf("%s, step %d: wrote %v", tool, i, wrote)
			}
		}
	}
}

func TestALineThatTheToolWouldObeyIsRefused(t *testing.T) {
	for tool, line := range map[string]string{"goose": "  -- +goose Down", "dbmate": "-- migrate:down"} {
		_, err := folder(t, tool).Tool.files("", "SELECT '\n"+line+"\n';\n", "")
		if err == nil || !strings.Contains(err.Error(), strings.TrimSpace(line)) {
			t.Errorf("%s: got %v", tool, err)
		}
	}
}
