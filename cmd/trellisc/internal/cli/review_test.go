package cli

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func wantListing(t *testing.T, dir, want string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if err != nil || !slices.Equal(names, strings.Fields(want)) {
		t.Errorf("%s has %v, want %s: %v", dir, names, want, err)
	}
}

func named(name string) string { return strings.Replace(shares, "shares", name, 1) }

func TestEachViewHasItsSQLAndItsPlan(t *testing.T) {
	project(t, shares)
	trellisc(t, 0, "compile", "view.sql")
	wantListing(t, "views", ".gitattributes install.sql shares.plan.txt shares.sql shares_view.go trellis.go uninstall.sql")
	if plan, explained := readFile(t, "views/shares.plan.txt"), trellisc(t, 0, "explain", "view.sql").stdout; plan != explained {
		t.Errorf("the plan is\n%s\nbut explain prints\n%s", plan, explained)
	}
	_, own, _ := strings.Cut(readFile(t, "views/shares.sql"), "\n\n")
	if !strings.Contains(own, "1000") || !strings.Contains(readFile(t, "views/install.sql"), own) {
		t.Errorf("install.sql does not run what is reviewed:\n%s", own)
	}
	contains(t, readFile(t, "views/.gitattributes"), "/install.sql linguist-generated")

	writeFile(t, "views/shares.plan.txt", readFile(t, "views/shares.plan.txt")+"edited\n")
	trellisc(t, 1, "compile", "view.sql", "--check").prints("-edited")
	trellisc(t, 0, "compile", "view.sql")
	if err := os.Remove("views/shares.sql"); err != nil {
		t.Fatal(err)
	}
	trellisc(t, 0, "compile", "view.sql").prints("created views/shares.sql")
}

func TestEmitChoosesAndStaleFilesGo(t *testing.T) {
	project(t, shares+named(`"2024"`))
	trellisc(t, 0, "compile", "view.sql")
	if r := trellisc(t, 0, "compile", "view.sql", "--emit", "views"); strings.Contains(r.stderr, "has left") {
		t.Errorf("no view has left, but it says %s", r.stderr)
	}
	wantListing(t, "views", "2024.plan.txt 2024.sql shares.plan.txt shares.sql")
	writeFile(t, "view.sql", shares)
	trellisc(t, 0, "compile", "view.sql", "--emit", "views,go").says("a view has left")
	wantListing(t, "views", "shares.plan.txt shares.sql shares_view.go trellis.go")
	if strings.Contains(readFile(t, "views/trellis.go"), "go:embed") {
		t.Error("the Go package embeds a file that is not there")
	}
	trellisc(t, 0, "compile", "view.sql", "--emit", "install")
	wantListing(t, "views", "install.sql uninstall.sql")
}

func TestATakenNameIsAvoided(t *testing.T) {
	project(t, shares+named("install")+named("notes")+named(`"Notes"`)+named(`"../nul"`)+named("con")+"CREATE SCHEMA s;"+named("s.shares"))
	mine := map[string]string{"views/.gitattributes": "* text", "views/shares.sql": "SELECT 1;", "views/notes.plan.txt": "view this later"}
	for path, text := range mine {
		writeFile(t, path, text)
	}
	line := []string{"compile", "view.sql", "--emit", "views,install"}
	trellisc(t, 0, line...).says("shares.view.sql", "install.view.sql", "notes.view.sql", ".gitattributes is yours")
	trellisc(t, 0, append(line, "--check")...)
	for _, stem := range strings.Fields("shares.view install.view notes.view Notes.view2 ___nul _con s.shares") {
		contains(t, readFile(t, "views/"+stem+".sql")+readFile(t, "views/"+stem+".plan.txt"), "DO NOT EDIT", "public.orders")
	}
	contains(t, readFile(t, "views/install.sql"), "format_version")
	trellisc(t, 0, "compile", "view.sql", "--emit", "go")
	for path, text := range mine {
		if got := readFile(t, path); got != text {
			t.Errorf("%s has become %q", path, got)
		}
	}
}

func TestCompileSaysWhatAMigrationRemovesOrSettles(t *testing.T) {
	project(t, shares+named("again"))
	line := []string{"compile", "view.sql", "--migration", "goose", "--emit", "views"}
	trellisc(t, 0, line...)
	writeFile(t, "view.sql", shares)
	r := trellisc(t, 0, append(line, "--json")...).says("public.again has left its file")
	if got := decode[compileResult](r); !slices.Equal(got.Removed, []string{"public.again"}) || strings.Contains(r.stderr, "stays wherever") {
		t.Errorf("got %+v and %s", got, r.stderr)
	}

	writeFile(t, "view.sql", strings.Replace(shares, "1000", "2000", 1))
	trellisc(t, 0, line...)
	const third, fourth = "migrations/00003_trellisc_views.sql", "migrations/00004_trellisc_views.sql"
	theirs := readFile(t, third)
	writeFile(t, third, "")
	writeFile(t, "view.sql", strings.Replace(shares, "1000", "3000", 1))
	trellisc(t, 0, line...)
	writeFile(t, third, theirs)
	trellisc(t, 1, append(line, "--check")...).says(third + " and " + fourth + " both change public.shares")
	trellisc(t, 0, line...).prints("00005")
	trellisc(t, 0, append(line, "--check")...)
}
