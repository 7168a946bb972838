package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/examples/sqlc/views"
	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/runtime/viewtest"
)

func TestGeneratedFilesAreCurrent(t *testing.T) {
	viewtest.Current(t, "view.sql", "--schema", "migrations", "--migration", "goose")
}

func TestMigrateUpRunAndMigrateDown(t *testing.T) {
	db := pgtest.Database(t)
	files, err := filepath.Glob("migrations/*.sql")
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		migrate(t, db, file, "Up")
	}

	var out strings.Builder
	if err := run(t.Context(), db.URL, &out); err != nil {
		t.Fatal(pgtest.Describe(err))
	}
	if want := "post 1 has 4 votes\n+2 Counting without recounting\n"; out.String() != want {
		t.Errorf("the example prints %q, want %q", &out, want)
	}
	viewtest.Exact(t, db.Pool, views.All...)

	for _, file := range slices.Backward(files) {
		migrate(t, db, file, "Down")
	}
	if err := oracle.Uninstalled(t.Context(), db.Pool); err != nil {
		t.Error(err)
	}
}

// migrate runs one section of a migration as goose does: statement by statement, in one transaction.
func migrate(t *testing.T, db *pgtest.DB, file, direction string) {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	err = pgx.BeginFunc(t.Context(), db.Pool, func(tx pgx.Tx) error {
		for _, statement := range sections(t, string(text))[direction] {
			if _, err := tx.Exec(t.Context(), statement); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		t.Fatalf("%s, %s: %s", file, direction, pgtest.Describe(err))
	}
}

// sections splits by goose's rule: a semicolon at the end of a line ends a statement,
// except between StatementBegin and StatementEnd.
func sections(t *testing.T, text string) map[string][]string {
	t.Helper()
	statements := map[string][]string{}
	var direction, pending string
	enclosed := false
	for line := range strings.Lines(text) {
		annotation, annotated := strings.CutPrefix(strings.TrimSpace(line), "-- +goose ")
		switch {
		case !annotated:
			pending += line
		case annotation == "Up" || annotation == "Down":
			direction = annotation
		case annotation == "StatementBegin" || annotation == "StatementEnd":
			enclosed = annotation == "StatementBegin"
		default:
			t.Fatalf("unexpected annotation %q", annotation)
		}
		if !enclosed && (annotation == "StatementEnd" || strings.HasSuffix(annotation, ";")) {
			statements[direction] = append(statements[direction], pending)
			pending = ""
		}
	}
	return statements
}
