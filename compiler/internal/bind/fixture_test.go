package bind_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/bind"
	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/ddl"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/ir"
)

// declarations is what a view declares when a test is not about settings.
var declarations = ir.Declared{
	SearchPath: []string{"public"},
	Settings:   []ir.Setting{{Name: "TimeZone", Value: "UTC"}, {Name: "lc_monetary", Value: "C"}},
}

func read(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// lines returns the lines of a file that are not comments.
func lines(t testing.TB, name string) []string {
	t.Helper()
	return slices.DeleteFunc(strings.Split(strings.TrimSpace(read(t, name)), "\n"), func(line string) bool { return strings.HasPrefix(line, "--") })
}

// newCatalog returns the catalog of testdata/schema.sql, followed by more DDL.
func newCatalog(t testing.TB, more string) *catalog.Catalog {
	t.Helper()
	cat := catalog.New()
	replayer := ddl.NewReplayer(cat)
	for _, statement := range (&source.File{Name: "schema.sql", Text: read(t, "schema.sql") + more}).Statements() {
		replayer.Replay(statement)
	}
	replayer.Finish()
	return cat
}

func parse(t testing.TB, sql string) catalog.Query {
	t.Helper()
	tree, err := pg.Parse(sql)
	if err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return catalog.Query{Select: tree.Stmts[0].Stmt.GetSelectStmt(), SearchPath: []string{"public"}, Source: sql, File: "view.sql"}
}

func bindView(t testing.TB, cat *catalog.Catalog, declared ir.Declared, sql string) (*plan.View, []diag.Problem) {
	t.Helper()
	var problems diag.List
	view := bind.View(cat, bind.Statement{Name: ir.Name{Schema: "public", Name: "v"}, Text: sql, Query: parse(t, sql)}, declared, &problems)
	if (view == nil) != (problems.Errors() > 0) {
		t.Fatalf("%s: view is %v with problems %v", sql, view, problems.Problems)
	}
	return view, problems.Problems
}

func mustBind(t testing.TB, cat *catalog.Catalog, sql string) *plan.View {
	t.Helper()
	view, problems := bindView(t, cat, declarations, sql)
	if view == nil {
		t.Fatalf("%s: %v", sql, problems)
	}
	return view
}

// newServer returns a connection to a database with testdata/schema.sql, under the settings of declarations.
func newServer(t *testing.T) *pgx.Conn {
	t.Helper()
	conn := pgtest.Database(t).Connect(t)
	if _, err := conn.Exec(t.Context(), "SET TIME ZONE 'UTC'; SET lc_monetary = 'C'; SET jit = off;"+read(t, "schema.sql")); err != nil {
		t.Fatal(err)
	}
	return conn
}
