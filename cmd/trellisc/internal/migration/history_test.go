package migration

import (
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

func wantNothing(t *testing.T, f Folder, views string) {
	t.Helper()
	if plan := propose(t, f, views, usual); len(plan.Changes) > 0 {
		t.Errorf("%s is not needed", plan.Changes[0].Path)
	}
}

func TestAMigrationHoldsOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	f := folder(t, "goose")
	write(t, f, total+amounts)
	text := string(write(t, f, doubled+amounts).Changes[0].New)
	if lines := strings.Count(text, "\n"); lines > 2200 || strings.Contains(text, "amounts") || strings.Contains(text, "$trellis$") {
		t.Errorf("the migration has %d lines, the other view or the core", lines)
	}
	wantNothing(t, f, amounts+doubled)
	text = string(propose(t, f, doubled+amounts, Options{Reinstall: []string{"amounts"}, NoBuild: true}).Changes[0].New)
	if !strings.Contains(text, "Installs public.amounts.\n") || strings.Contains(text, "settle") || strings.Contains(text, "NO TRANSACTION") {
		t.Errorf("got %.500s", text)
	}
}

func TestHarmlessEditsAndOtherPackagesChangeNothing(t *testing.T) {
	t.Parallel()
	const marked = "CREATE VIEW total AS SELECT sum(amount) AS n  \n-- trellisc view {\n-- trellisc end 0\nFROM orders;"
	f := folder(t, "goose")
	up := write(t, f, marked).Changes[0]
	edited := strings.Replace(string(up.New), headerLine, "ALTER TABLE orders ADD note text;\n"+headerLine, 1)
	put(t, up.Path, strings.NewReplacer("  \n", "\r\n", "\n", "\r\n").Replace(edited))
	for _, other := range []Folder{{f.Tool, f.Dir, "reports", f.Out}, {f.Tool, f.Dir, f.Package, "../billing/views"}} {
		if removed := write(t, other, amounts).Removed; len(removed) > 0 {
			t.Errorf("%+v removes %v", other, removed)
		}
	}
	wantNothing(t, f, marked)

	put(t, up.Path, string(up.New[:strings.LastIndex(string(up.New), "-- trellisc end")]))
	if _, err := f.Plan(viewtest.Compile(t, schema, marked).Program, usual, now); err == nil || !strings.Contains(err.Error(), "is damaged") {
		t.Errorf("a file that was cut short gives %v", err)
	}
}

func TestBranchesThatChangeOneViewConflict(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		theirs   string
		ours     []string
		conflict bool
	}{
		"in two ways":            {doubled + amounts, []string{wider + amounts}, true},
		"one of them twice":      {doubled + amounts, []string{wider + amounts, total + amounts}, true},
		"one of them removes it": {doubled + amounts, []string{amounts}, true},
		"in the same way":        {doubled + amounts, []string{doubled + amounts}, false},
		"to the same end":        {doubled + amounts, []string{wider + amounts, doubled + amounts}, false},
	} {
		f := folder(t, "goose", "10_tables.sql")
		write(t, f, total+amounts)
		theirs := propose(t, f, c.theirs, usual)
		put(t, f.Dir+"/20_other.sql", "")
		for _, views := range c.ours {
			write(t, f, views)
		}
		// Ours run last, so a new database ends as the merged file says. One that had ours before theirs does not.
		merge(t, f, "15", theirs)
		merged := c.ours[len(c.ours)-1]
		if plan := write(t, f, merged); (len(plan.Conflicts) == 1) != c.conflict || (len(plan.Changes) == 1) != c.conflict {
			t.Errorf("%s: got %d files and the conflicts %v", name, len(plan.Changes), plan.Conflicts)
		}
		wantNothing(t, f, merged)
	}
}
