package migrate

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/compiler/internal/source"
)

func TestFoldersRunInTheirToolsOrder(t *testing.T) {
	for _, c := range []struct{ tool, text, run, skipped string }{
		{"goose", "-- +goose Up", "9_a.sql 10_b.sql 20240101120000_c.sql", "11_fill.go README.md ._9_a.sql old/1_a.sql"},
		{"golang-migrate", "", "1_a.up.sql 2_b.up.sql 10_c.up.sql", "1_a.down.sql 10_c.down.sql"},
		{"dbmate", "-- migrate:up", "10_b.sql 9_a.sql", "schema.sql"},
		{"sql-migrate", "-- +migrate Up", "2-a.sql 10-b.sql extra.sql", ""},
		{"Flyway", "", "V1__a.sql V1.2__b.sql more/V1_10__c.sql V2__d.sql V10__e.sql more/R__a.sql R__b.sql", "U2__d.sql afterMigrate.sql"},
		{"Flyway with a baseline", "", "B2__all.sql V3__c.sql", "V1__a.sql V2__b.sql B1__all.sql"},
		{"Prisma", "", "0_init/migration.sql 20240101_a/migration.sql 3_b/migration.sql", "migration_lock.toml 0_init/down.sql"},
		{"supabase/migrations", "", "001_a.sql 20240101_b.sql", "all_at_once.sql"},
		{"Diesel", "", "20140929103759_a/up.sql 2017-09-23-182408_b/up.sql 20171010000000_c/up.sql", "20140929103759_a/down.sql"},
		{"none", "", "2_a/up.sql 10_b/up.sql tables/a.sql z.SQL", "2_a/down.sql .git/a.sql"},
	} {
		dir := filepath.Join(t.TempDir(), c.tool)
		var want []string
		for _, name := range strings.Fields(c.run) {
			want = append(want, filepath.Join(dir, name))
		}
		for _, name := range strings.Fields(c.run + " " + c.skipped) {
			path := filepath.Join(dir, name)
			if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(path, []byte(c.text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		folder, err := Read(dir)
		if err != nil || !slices.Equal(folder.Files, want) {
			t.Errorf("%s: got %q, %v", c.tool, folder.Files, err)
		}
		if len(folder.Code) != strings.Count(c.skipped, ".go") {
			t.Errorf("%s: the programs are %q", c.tool, folder.Code)
		}
	}
}

func TestAFolderWithoutSQLIsAnError(t *testing.T) {
	if _, err := Read(t.TempDir()); err == nil || !strings.Contains(err.Error(), "no .sql file") {
		t.Errorf("got %v", err)
	}
}

func TestUp(t *testing.T) {
	for _, c := range []struct {
		text, want string
		generated  bool
	}{
		{"a; b", "a|b", false},
		{"-- +goose Up\n-- +goose StatementBegin\na\n-- +goose StatementEnd\nb;\n-- +goose Down\n-- +goose StatementBegin\nc;", "a|b", false},
		{"-- +goose NO TRANSACTION\n-- +goose down\nc;\n  --  +goose up\na;", "a", false},
		{"-- +migrate Up notransaction\na;\n-- +migrate Down\nb'", "a", false},
		{"-- migrate:up transaction:false\na\n-- migrate:down\nb;\n-- migrate:up\nc;", "a|c", false},
		{"a;\n---- create above / drop below ----\nb;", "a", false},
		{"-- migrate:downstream\na;", "a", false},
		{generatedLine + "\n-- +goose Up\na;", "", true},
		{"a;\n" + generatedLine + "\nb;", "a", true},
		{"a $$\n" + generatedLine + "\n$$; b;", "a $$\n" + generatedLine + "\n$$|b", false},
	} {
		statements, generated := Up(&source.File{Text: c.text})
		var got []string
		for _, statement := range statements {
			got = append(got, statement.Text())
		}
		if strings.Join(got, "|") != c.want || generated != c.generated {
			t.Errorf("%q: got %q, %t", c.text, got, generated)
		}
	}
}
