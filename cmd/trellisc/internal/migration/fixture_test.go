package migration

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/output"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const (
	schema  = "CREATE TABLE orders (id integer PRIMARY KEY, amount integer); INSERT INTO orders VALUES (1, 5), (2, 5);\n"
	total   = "CREATE VIEW total AS SELECT sum(amount) AS n FROM orders;\n"
	doubled = "CREATE VIEW total AS SELECT sum(2 * amount) AS n FROM orders;\n"
	wider   = "CREATE VIEW total AS SELECT sum(amount) AS n, count(*) AS orders FROM orders;\n"
	amounts = "CREATE VIEW amounts AS SELECT amount, count(*) AS n FROM orders GROUP BY amount;\n"
	// The stacked total reads one of the views that come with it.
	stacked = amounts + `
		CREATE VIEW total AS SELECT sum(n)::bigint AS n FROM amounts;
		CREATE VIEW twice AS SELECT sum(2 * n) AS n FROM amounts JOIN orders USING (amount);`
)

var (
	now   = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	usual = Options{BuildWait: time.Minute}
)

func folder(t *testing.T, name string, files ...string) Folder {
	t.Helper()
	tool, err := ToolNamed(name)
	if err != nil {
		t.Fatal(err)
	}
	f := Folder{Tool: tool, Dir: t.TempDir(), Package: "views"}
	for _, file := range files {
		put(t, filepath.Join(f.Dir, file), "SELECT 1;")
	}
	return f
}

func put(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
}

// propose returns the next migration, as another branch would have it.
func propose(t *testing.T, f Folder, views string, options Options) Plan {
	t.Helper()
	plan, err := f.Plan(viewtest.Compile(t, schema, views).Program, options, now)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func writeWith(t *testing.T, f Folder, views string, options Options) Plan {
	t.Helper()
	plan := propose(t, f, views, options)
	if err := output.Apply(plan.Changes); err != nil {
		t.Fatal(err)
	}
	return plan
}

func write(t *testing.T, f Folder, views string) Plan {
	t.Helper()
	return writeWith(t, f, views, usual)
}

// merge brings in another branch's goose migration under a new version.
func merge(t *testing.T, f Folder, version string, theirs Plan) {
	t.Helper()
	put(t, filepath.Join(f.Dir, version+"_theirs.sql"), string(theirs.Changes[0].New))
}

// runner sends migrations to a database in the way that their tool does.
type runner struct {
	*pgtest.DB
	t    *testing.T
	tool string
}

func newRunner(t *testing.T, f Folder) runner {
	r := runner{pgtest.Database(t), t, f.Tool.name}
	r.Exec(t, schema)
	return r
}

// queries returns what the tool sends for one direction of a file. Each query is a transaction, unless it has one statement.
func (r runner) queries(change output.Change, up bool) []string {
	text, base := string(change.New), filepath.Base(change.Path)
	half := func(separator string) string {
		above, below, _ := strings.Cut(text, separator)
		if up {
			return above
		}
		return below
	}
	switch {
	case !strings.HasSuffix(base, ".sql"):
		return nil
	case r.tool == "dbmate":
		return []string{half("\n-- migrate:down\n")}
	case r.tool == "goose":
		return strings.SplitAfter(half("\n-- +goose Down\n"), "-- +goose StatementEnd\n")
	case up == (strings.HasSuffix(base, "down.sql") || base[0] == 'U'):
		return nil
	}
	return []string{text}
}

func (r runner) try(plan Plan, up bool) error {
	changes := slices.Clone(plan.Changes)
	if !up {
		slices.Reverse(changes)
	}
	for _, change := range changes {
		for _, query := range r.queries(change, up) {
			if err := r.send(query); err != nil {
				return err
			}
		}
	}
	return nil
}

// send puts Supabase's build in a pipeline, before the statement with which Supabase records a migration.
func (r runner) send(query string) error {
	if r.tool != "supabase" || !strings.Contains(query, "\nCALL trellis.settle") {
		_, err := r.Pool.Exec(r.t.Context(), query)
		return err
	}
	var pipeline pgconn.Batch
	for _, statement := range []string{query, "SELECT 'recorded'"} {
		pipeline.ExecParams(statement, nil, nil, nil, nil)
	}
	return r.Connect(r.t).PgConn().ExecBatch(r.t.Context(), &pipeline).Close()
}

func (r runner) up(plans ...Plan) runner {
	r.t.Helper()
	for _, plan := range plans {
		if err := r.try(plan, true); err != nil {
			r.t.Fatal(pgtest.Describe(err))
		}
	}
	return r
}

func (r runner) down(plan Plan) runner {
	r.t.Helper()
	if err := r.try(plan, false); err != nil {
		r.t.Fatal(pgtest.Describe(err))
	}
	return r
}

// psql runs a file statement by statement.
func (r runner) psql(path string, flags ...string) string {
	r.t.Helper()
	flags = append(flags, "--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--file", path, r.URL)
	printed, err := exec.CommandContext(r.t.Context(), pgtest.Bin(r.t, "psql"), flags...).CombinedOutput()
	if err != nil {
		r.t.Fatalf("%v: %s", err, printed)
	}
	return string(printed)
}

func (r runner) drain() runner {
	r.t.Helper()
	r.Exec(r.t, "CALL trellis.drain()")
	return r
}

// has checks the names of the maintained views, and the row of the one called total.
func (r runner) has(views, row string) {
	r.t.Helper()
	got := pgtest.Value[string](r.t, r.Pool, "SELECT string_agg(view::text, ' ' ORDER BY name) || ' ' || coalesce((SELECT t::text FROM total AS t), '') FROM trellis.status")
	if want := views + " " + row; got != want {
		r.t.Fatalf("got %q, want %q", got, want)
	}
}
