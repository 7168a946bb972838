package migration

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/compiler"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

func TestNamesFollowTheToolAndTheFolder(t *testing.T) {
	t.Parallel()
	// In the names, T stands for trellisc_views.
	for _, c := range []struct{ tool, existing, want string }{
		{"goose", "", "00001_T.sql"},
		{"goose", "9_a.sql 10_b.go README.md", "11_T.sql"},
		{"goose", "001_trellisc_views.sql", "002_T.sql"},
		{"goose", "20240101000000_a.sql", "20300102030405_T.sql"},
		{"golang-migrate", "0007_a.up.sql", "0008_T.down.sql 0008_T.up.sql 0009_T_build.down.sql 0009_T_build.up.sql"},
		{"dbmate", "", "20300102030405_T.sql 20300102030406_T_build.sql"},
		{"dbmate", "20401231235959_a.sql", "20410101000000_T.sql 20410101000001_T_build.sql"},
		{"sql", "", "0001_T.sql 0002_T_build.sql"},
		{"sql", "1700000000000_a.sql", "1893553445000_T.sql 1893553445001_T_build.sql"},
		{"supabase", "001_a.sql", "002_T.sql 003_T_build.sql"},
		{"prisma", "0_init/migration.sql migration_lock.toml", "20300102030405_T/down.sql 20300102030405_T/migration.sql 20300102030406_T_build/migration.sql"},
		{"drizzle", "", "0000_T.sql meta/_journal.json"},
		{"drizzle", "20240101000000_a/migration.sql", "20300102030405_T/migration.sql"},
		{"flyway", "V1.9__a.sql more/V1_10__b.sql R__c.sql", "V1_11__T.sql V1_11__T.sql.conf V1_12__T_build.sql V1_12__T_build.sql.conf"},
	} {
		f := folder(t, c.tool, strings.Fields(c.existing)...)
		var names []string
		for _, change := range write(t, f, total).Changes {
			name, _ := filepath.Rel(f.Dir, change.Path)
			names = append(names, strings.Replace(filepath.ToSlash(name), "trellisc_views", "T", 1))
		}
		if !slices.Equal(names, strings.Fields(c.want)) {
			t.Errorf("%s after %q: got %v, want %s", c.tool, c.existing, names, c.want)
		}
	}
}

func TestWhatAToolWouldRunWronglyIsRefused(t *testing.T) {
	t.Parallel()
	holding := func(comment string) string { return "CREATE VIEW v AS SELECT count(*)\n" + comment + "\nFROM orders;" }
	for _, c := range []struct{ tool, existing, views, want string }{
		{"goose", "", holding("  -- as in +goose Down"), "+goose Down"},
		{"dbmate", "", holding("-- migrate:downstream"), "migrate:down"},
		{"drizzle", "", holding("/* " + breakpoint + " */"), breakpoint},
		{"supabase", "9_a.sql", total, "would run 10 before 9"},
		{"drizzle", "meta/_journal.json", total, "cannot read"},
	} {
		_, err := folder(t, c.tool, strings.Fields(c.existing)...).Plan(viewtest.Compile(t, schema, c.views).Program, usual, now)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v", c.tool, err)
		}
	}
}

func TestDrizzlesJournalGainsALaterEntry(t *testing.T) {
	t.Parallel()
	f := folder(t, "drizzle", "0003_a.sql")
	earlier := journalEntry{Index: 3, Version: "6", When: now.UnixMilli() + 5, Tag: "0003_a", Breakpoints: true}
	text, _ := json.Marshal(journal{"7", "postgresql", []journalEntry{earlier}})
	put(t, filepath.Join(f.Dir, "meta/_journal.json"), string(text))
	plan := write(t, f, total)
	var got journal
	err := json.Unmarshal(plan.Changes[1].New, &got)
	want := []journalEntry{earlier, {Index: 4, Version: "7", When: earlier.When + 1, Tag: "0004_trellisc_views", Breakpoints: true}}
	if err != nil || !slices.Equal(got.Entries, want) || !plan.LeftToWorkers {
		t.Errorf("got %+v: %v", got, err)
	}
}

func TestFlywayLeavesPlaceholdersAndTheBuildAlone(t *testing.T) {
	t.Parallel()
	changes := write(t, folder(t, "flyway"), total).Changes
	if install, build := string(changes[1].New), string(changes[3].New); install != "placeholderReplacement=false\n" || build != install+"executeInTransaction=false\n" {
		t.Errorf("the settings are %q and %q", install, build)
	}
}

func TestTheCompilerReadsAFolderThatHasOurMigrations(t *testing.T) {
	t.Parallel()
	for _, tool := range Names() {
		f, dir := folder(t, tool), t.TempDir()
		write(t, f, total+amounts)
		write(t, f, wider)
		view, tables := filepath.Join(dir, "view.sql"), filepath.Join(dir, "tables.sql")
		put(t, view, wider)
		put(t, tables, schema)
		result, err := compiler.Compile(t.Context(), compiler.Input{Files: []string{view}, Schemas: []string{tables, f.Dir}})
		if err != nil || len(result.Diagnostics) > 0 {
			t.Fatalf("%s: %v %v", tool, result, err)
		}
		if again, err := f.Plan(result.Program, usual, now); err != nil || len(again.Changes) > 0 {
			t.Errorf("%s wants %d more files: %v", tool, len(again.Changes), err)
		}
	}
}
