package cli

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"
)

const (
	schema = `
CREATE TABLE orders (id integer PRIMARY KEY, region text NOT NULL, amount integer NOT NULL);
INSERT INTO orders VALUES (1, 'north', 10), (2, 'south', 20);`
	shares = "CREATE VIEW shares AS SELECT region, sum(1000 / amount) AS share FROM orders GROUP BY region;\n"
)

// result is what a command line left behind.
type result struct {
	t              *testing.T
	stdout, stderr string
}

// trellisc runs a command line, and checks its exit status and that it printed nothing that a terminal would obey.
func trellisc(t *testing.T, status int, args ...string) result {
	t.Helper()
	var stdout, stderr strings.Builder
	got := Main(t.Context(), args, &stdout, &stderr)
	if got != status {
		t.Fatalf("trellisc %q exited %d, want %d\n%s%s", args, got, status, &stdout, &stderr)
	}
	if strings.ContainsFunc(stdout.String()+stderr.String(), func(r rune) bool { return !unicode.IsPrint(r) && r != '\n' && r != '\t' }) {
		t.Errorf("trellisc %q printed a control character: %q %q", args, &stdout, &stderr)
	}
	return result{t, stdout.String(), stderr.String()}
}

// contains ignores how words are spaced.
func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			t.Errorf("found no %q in:\n%s", want, text)
		}
	}
}

func (r result) prints(wants ...string) result {
	r.t.Helper()
	contains(r.t, r.stdout, wants...)
	return r
}

func (r result) says(wants ...string) result {
	r.t.Helper()
	contains(r.t, r.stderr, wants...)
	return r
}

func decode[T any](r result) (value T) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.stdout), &value); err != nil {
		r.t.Fatalf("%v in:\n%s", err, r.stdout)
	}
	return value
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
}

// project moves into a new folder that has schema.sql and view.sql.
func project(t *testing.T, views string) {
	t.Helper()
	t.Chdir(t.TempDir())
	writeFile(t, "schema.sql", schema)
	writeFile(t, "view.sql", views)
}

func TestEveryCommandHasHelpWithAnExample(t *testing.T) {
	for _, command := range new(app).root().Commands() {
		if command.GroupID != "" {
			trellisc(t, 0, "help", command.Name()).prints("Examples: trellisc " + command.Name())
		}
	}
	trellisc(t, 0).prints("Exit status", "compile")
	trellisc(t, 0, "--version").prints("trellisc version ")
	trellisc(t, 0, "completion", "bash").prints("__trellisc_")
	trellisc(t, 0, "__complete", "compile", "--migration", "").prints("goose golang-migrate dbmate")
}

func TestMisuseExitsTwo(t *testing.T) {
	project(t, shares)
	for line, want := range map[string]string{
		"compil":                                        "Did you mean this? compile",
		"compile":                                       "at least one FILE",
		"compile view.sql --nope":                       "Run 'trellisc compile --help'",
		"compile missing.sql":                           "cannot read missing.sql",
		"compile view.sql --package 9":                  "not a valid name",
		"compile view.sql --migration nope":             "goose, golang-migrate, dbmate",
		"compile view.sql --emit views,sql":             "choose among views, install, go",
		"compile view.sql --no-build":                   "needs --migration",
		"compile view.sql --migration sql --keep share": "names no view",
		"upgrade shares":                                "unknown command",
		"compile view.sql --migrations-dir m":           "needs --migration",
		"compile view.sql --out schema.sql":             "not a directory",
		"explain view.sql --format dot":                 "text or mermaid",
		"install views":                                 "install.sql does not exist",
		"run --workers 0":                               "--workers must be from 1",
		"run --workers-per-view 0":                      "--workers-per-view must be from 1",
		"status a b":                                    "at most 1",
		"release shares --key {}":                       "--source",
		"release --source orders":                       "needs a VIEW",
		"recompute shares":                              "needs --source and --key",
		"help nope":                                     "unknown command",
		"completion nope":                               "unknown command",
		"uninstall":                                     "accepts 1 arg",
		"install view.sql":                              "DIR is the --out folder",
		"detach --database-url=":                        "--database-url is empty",
		"release shares --source=":                      "--source is empty",
		"compile view.sql --schema=":                    "--schema is empty",
		"compile view.sql --out=":                       "--out is empty",
		"demo --rows 0":                                 "at least 1",
		"compile \x1b[2J.sql":                           `\u001B[2J.sql`,
		"compile view.sql --\x1b[2J":                    `\u001B[2J`,
		"compile view.sql --migration goose --out m --migrations-dir m/": "must differ",
	} {
		if r := trellisc(t, 2, strings.Fields(line)...).says(want); r.stdout != "" {
			t.Errorf("%s printed %q", line, r.stdout)
		}
	}
	trellisc(t, 2, "pause", "").says("an argument is empty")
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space left") }

func TestAResultThatCannotBeWrittenIsAFailure(t *testing.T) {
	project(t, shares)
	var stderr strings.Builder
	if status := Main(context.Background(), []string{"explain", "view.sql"}, fullDisk{}, &stderr); status != 2 {
		t.Errorf("exited %d", status)
	}
	contains(t, stderr.String(), "no space left")
}
