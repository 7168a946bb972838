package main

import (
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/trellisc/trellisc/examples/sqlc/store"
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
	conn := stdlib.OpenDBFromPool(db.Pool)
	defer conn.Close()
	migrations, err := goose.NewProvider(goose.DialectPostgres, conn, os.DirFS("migrations"))
	if err != nil {
		t.Fatal(err)
	}
	must := func(_ []*goose.MigrationResult, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(pgtest.Describe(err))
		}
	}
	wantFirstPost := func(want string) {
		t.Helper()
		if got := pgtest.Value[string](t, db.Pool, "SELECT s::text FROM post_scores AS s WHERE post_id = 1"); got != want {
			t.Errorf("the view has %s, want %s", got, want)
		}
	}

	must(migrations.UpTo(t.Context(), 2))
	if _, err := post(t.Context(), store.New(db.Pool), "Before the change", 1, 1, -1); err != nil {
		t.Fatal(err)
	}
	db.Exec(t, "CALL trellis.drain()")
	wantFirstPost("(1,3,1)")

	// No worker runs, so the new column is the migration's own work.
	must(migrations.Up(t.Context()))
	wantFirstPost("(1,3,1,2)")
	var out strings.Builder
	if err := run(t.Context(), db.URL, &out); err != nil {
		t.Fatal(pgtest.Describe(err))
	}
	if want := "post 2 has 4 votes\n+2 Counting without recounting\n+1 Before the change\n"; out.String() != want {
		t.Errorf("the example prints %q, want %q", &out, want)
	}
	viewtest.Exact(t, db.Pool, views.All...)

	must(migrations.DownTo(t.Context(), 3))
	wantFirstPost("(1,3,1)")
	must(migrations.DownTo(t.Context(), 0))
	if err := oracle.Uninstalled(t.Context(), db.Pool); err != nil {
		t.Error(err)
	}
}
