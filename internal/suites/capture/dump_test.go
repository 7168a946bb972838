package capture_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// restrictions are the lines in which pg_dump puts a random key.
var restrictions = regexp.MustCompile(`(?m)^\\(un)?restrict.*$`)

func program(t *testing.T, input, name string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), pgtest.Bin(t, name), args...)
	command.Stdin = strings.NewReader(input)
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", name, err, output)
	}
	return string(output)
}

func dump(t *testing.T, db *pgtest.DB) string {
	t.Helper()
	return restrictions.ReplaceAllString(program(t, "", "pg_dump", "--schema-only", "--no-owner", "--no-privileges", db.URL), "")
}

// One developer's table once had another column. The other loads the first one's dump, in which the columns have other numbers.
func TestSchemaDumpIsTheSameFromAnyDatabase(t *testing.T) {
	t.Parallel()
	eachShape(t, func(t *testing.T, schema string) {
		migrated := built(t, strings.Replace(schema, "id int,", "id int, gone int,", 1)+"ALTER TABLE t DROP gone;", total)
		want := dump(t, migrated.DB)

		loaded := *migrated
		loaded.DB = pgtest.Database(t)
		program(t, want, "psql", "--no-psqlrc", "--single-transaction", "--set", "ON_ERROR_STOP=1", "--file", "-", loaded.URL)
		loaded.Step(t, "INSERT INTO t VALUES (1, 1)")
		got := strings.Split(dump(t, loaded.DB), "\n")
		for i, line := range strings.Split(want, "\n") {
			if i >= len(got) || got[i] != line {
				t.Fatalf("the dumps differ from line %d on: %q, then %q", i+1, line, got[min(i, len(got)-1)])
			}
		}
	})
}

// The log is written by static statements, whose columns are checked once per plan. A slower statement is for after a rename.
func TestWritersCheckNamesOncePerPlan(t *testing.T) {
	t.Parallel()
	eachShape(t, func(t *testing.T, schema string) {
		db := viewtest.Database(t)
		db.Exec(t, schema)
		f := viewtest.Install(t, db, schema, total)
		writer := f.ConnectSuper(t)
		run(t, writer, "SET track_functions = 'all'; BEGIN; INSERT INTO t VALUES (1, 1)")
		calls := func(name string) int {
			return pgtest.Value[int](t, writer, "SELECT coalesce(pg_stat_get_xact_function_calls($1::text::regproc), 0)", "trellis."+name)
		}
		first := calls("is_unaltered")
		run(t, writer, strings.Repeat("INSERT INTO t VALUES (1, 1);", 10))
		if checks, slow := calls("is_unaltered"), calls("logged_columns"); first == 0 || checks != first || slow != 0 {
			t.Fatalf("%d checks after one write and %d after more, with %d slow statements", first, checks, slow)
		}
		run(t, writer, "ALTER TABLE t RENAME x TO y; INSERT INTO t VALUES (1, 1)")
		if calls("logged_columns") == 0 {
			t.Fatal("the rename went unnoticed")
		}
	})
}

func TestWorkerQueuesNoLockBehindADump(t *testing.T) {
	t.Parallel()
	f := built(t, shapes["plain"], total)
	f.Exec(t, "ALTER TABLE t DISABLE TRIGGER USER; INSERT INTO t VALUES (1, 1); ALTER FUNCTION trellis.lock_captures SET lock_timeout = 0")
	leader, worker := f.Connect(t), f.Connect(t)
	run(t, leader, "SET application_name = 'pg_dump'; BEGIN; LOCK t IN ACCESS SHARE MODE")
	run(t, worker, "SET statement_timeout = '1min'")
	if outcome := pgtest.Value[string](t, worker, "SELECT trellis.step(id)::text FROM trellis.view"); outcome != "busy" {
		t.Fatalf("the step says %q", outcome)
	}
	run(t, leader, "COMMIT")
	after(t, f, "", "built")
}
