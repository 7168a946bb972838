package migrate

import (
	"errors"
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
		{"node-pg-migrate", "-- Up Migration\n-- Down Migration", "1700000000000_a.sql 20240101000000000_b.sql 1800000000000_c.sql", ""},
		{"db-migrate", "", "sqls/20240101-a-up.sql sqls/20240102-b-up.sql", "20240101-a.js sqls/20240101-a-down.sql sqls/20240102-b-down.sql"},
		{"Postgrator", "", "1.do.a.sql 2.do.sql 10.do.c.sql", "1.undo.a.sql 2.undo.sql"},
		{"Graphile Migrate", "", "committed/000001.sql committed/000002-b.sql current.sql", "afterReset.sql fixtures/f.sql"},
		{"pop", "", "1_a.postgres.up.sql 2_b.up.sql", "1_a.mysql.up.sql 1_a.postgres.down.sql"},
		{"Atlas", "", "10_b.sql 9_a.sql", "atlas.sum"},
		{"Hasura", "", "default/1_a/up.sql default/2_b/up.sql", "default/1_a/down.sql"},
		{"twins", "", "1_a.sql 2_b_up.sql 3_drill_down.sql 4_up_c.sql", "1_a_rollback.sql 2_b_down.sql 4_down_c.sql down/1_a.sql"},
		{"a folder each way", "", "up/1_a.sql up/2_b.sql", "down/1_a.sql down/2_b.sql"},
		{"none", "", "2_a/up.sql 10_b/up.sql tables/a.sql z.SQL", "2_a/down.sql .git/a.sql"},
	} {
		files := map[string]string{}
		for _, name := range strings.Fields(c.run + " " + c.skipped) {
			files[name] = c.text
		}
		folder := wantOrder(t, c.tool, files, c.run)
		if len(folder.Code) != strings.Count(c.skipped, ".go") || len(folder.Doubts) > 0 {
			t.Errorf("%s: the programs are %q, and the doubts %v", c.tool, folder.Code, folder.Doubts)
		}
	}
}

// wantOrder makes a folder of that name, and checks which of its files run.
func wantOrder(t *testing.T, name string, files map[string]string, run string) Folder {
	t.Helper()
	dir := filepath.Join(t.TempDir(), name)
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	var want []string
	for _, name := range strings.Fields(run) {
		want = append(want, filepath.Join(dir, name))
	}
	folder, err := Read(dir)
	if err != nil || !slices.Equal(folder.Files, want) {
		t.Errorf("%s: got %q, %v", name, folder.Files, err)
	}
	return folder
}

func TestToolsThatListTheirMigrations(t *testing.T) {
	wantOrder(t, "Drizzle", map[string]string{
		"0001_a.sql": "", "0001_b.sql": "", "0002_dropped.sql": "", drizzleJournal: `{"entries": [{"tag": "0001_b"}, {"tag": "0001_a"}]}`,
	}, "0001_b.sql 0001_a.sql")
	wantOrder(t, "Sqitch", map[string]string{
		"deploy/users.sql": "", "deploy/users@v1.sql": "", "deploy/app/flips.sql": "", "revert/users.sql": "", "verify/users.sql": "",
		sqitchPlan: "%project=x\n\nusers 2020-01-01T00:00:00Z A <a@b> # One.\n# Note\napp/flips [users] …\n@v1 …\nusers [users@v1] …\n",
	}, "deploy/users@v1.sql deploy/app/flips.sql deploy/users.sql")
	wantOrder(t, "yoyo", map[string]string{
		"1_a.sql": "-- depends: 3_c", "2_b.sql": "-- depends: 1_a gone", "3_c.sql": "", "3_c.rollback.sql": "",
	}, "3_c.sql 1_a.sql 2_b.sql")
}

func TestAnAmbiguousLayoutIsSaid(t *testing.T) {
	for _, c := range []struct{ run, skipped, text, doubt string }{
		{"9_a.sql 10_b.sql", "", "", "before 10_b.sql, by number"},
		{"1_a.sql seed.sql", "", "", "has no number"},
		{"1_a.sql", "later/2_b.sql", "", "subfolder"},
		{"1_add_a.sql 1_undo_the_a.sql", "", "", "may undo"},
		{"1_a.sql", "", "a;\n-- Down Migration\nb;", "none opens an up part"},
		{"V1__a.sql", "2_b.sql", "", "Flyway's names"},
		{"V1__a.sql U2__b.sql V3__c.sql", "", "", "refinery"},
		{"1_a/migration.sql", "2_b.sql", "", "a folder each"},
		{"changes/a.sql", "db.changelog-master.xml", "", "changelog is not followed"},
	} {
		files := map[string]string{}
		for _, name := range strings.Fields(c.run + " " + c.skipped) {
			files[name] = c.text
		}
		if doubts := wantOrder(t, "m", files, c.run).Doubts; len(doubts) != 1 || !strings.Contains(doubts[0].Message, c.doubt) {
			t.Errorf("%s %s: the doubts are %v", c.run, c.skipped, doubts)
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
		{"-- Up Migration\na\n--- down migration ---\nb;", "a", false},
		{"-- Down Migration\nb;\n-- Up Migration\na;", "a", false},
		{"-- Down migration is not needed.\na;", "a", false},
		{"-- +goose Up\n-- Up migration\na;\n-- Down migration would lose b.\nb;", "a|b", false},
		{"a\n-- up\nb\n-- down\nc;", "a\n-- up\nb\n-- down\nc", false},
		{"-- Up\na;\n-- Down\nb;", "a", false},
		{"-- // Create a.\na;\n-- //@UNDO\nb;", "a", false},
		{"# Users\n\n# --- !Ups\na;\n# --- !Downs\nb;", "a", false},
		{"-- atlas:txtar\n-- checks.sql --\nc;\n-- migration.sql --\na;\n-- down.sql --\nb;", "a", false},
		{"--liquibase formatted sql\n--changeset me:1\na\n--rollback b\n--changeset me:2\nc", "a|c", false},
		{"a\n--> statement-breakpoint\nb\n--;;\nc", "a|b|c", false},
		{"-- migrate:downstream\na;", "a", false},
		{generatedLine + "\n-- +goose Up\na;", "", true},
		{"a;\n" + generatedLine + "\nb;", "a", true},
		{"a $$\n" + generatedLine + "\n$$; b;", "a $$\n" + generatedLine + "\n$$|b", false},
	} {
		statements, generated := Up(&source.File{Name: "1_a.sql", Text: c.text})
		var got []string
		for _, statement := range statements {
			got = append(got, statement.Text())
		}
		if strings.Join(got, "|") != c.want || generated != c.generated {
			t.Errorf("%q: got %q, %t", c.text, got, generated)
		}
	}
}
