// Package examples_test checks the docs: their snippets, their sessions and their links.
package examples_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/examples/shop"
	"github.com/trellisc/trellisc/examples/shop/views"
	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

// snippet is a code block that follows a comment: <!-- from FILE -->, <!-- write FILE -->, <!-- run --> or <!-- prints -->.
type snippet struct{ verb, file, language, code string }

func snippets(t *testing.T, page string) (found []snippet) {
	t.Helper()
	for _, m := range regexp.MustCompile("(?s)<!-- (\\w+) ?(\\S*) -->\n```(\\w*)\n(.*?)```").FindAllStringSubmatch(read(t, page), -1) {
		found = append(found, snippet{m[1], m[2], m[3], m[4]})
	}
	return found
}

func pages(t *testing.T) (found []string) {
	t.Helper()
	for _, pattern := range []string{"../*.md", "../docs/*.md", "*.md", "*/*.md"} {
		paths, err := filepath.Glob(pattern)
		if err != nil || len(paths) == 0 {
			t.Fatalf("no page matches %s: %v", pattern, err)
		}
		found = append(found, paths...)
	}
	return found
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func contains(text, snippet string) bool {
	return strings.Contains(strings.Join(strings.Fields(text), " "), strings.Join(strings.Fields(snippet), " "))
}

func TestSnippetsComeFromTheExamples(t *testing.T) {
	checked := 0
	for _, page := range pages(t) {
		for _, s := range snippets(t, page) {
			if s.verb != "from" {
				continue
			}
			if checked++; !contains(read(t, filepath.Join("..", s.file)), s.code) {
				t.Errorf("%s shows code that %s does not have:\n%s", page, s.file, s.code)
			}
		}
	}
	if checked == 0 {
		t.Error("no page has a snippet from an example")
	}
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(text string) (names []string) {
	punctuation := regexp.MustCompile(`[^\pL\d_ -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(text, -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return names
}

func TestLinksLeadSomewhere(t *testing.T) {
	links := regexp.MustCompile(`\]\(([\w./-]*)(?:#([^)]+))?\)`)
	for _, page := range pages(t) {
		for _, link := range links.FindAllStringSubmatch(read(t, page), -1) {
			target, anchor := page, link[2]
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchors(read(t, target)), anchor) {
				t.Errorf("%s: %s has no heading #%s", page, target, anchor)
			}
		}
	}
}

// follow does what a page tells its reader to, in an empty folder, and compares what is printed.
func follow(t *testing.T, page string, db *pgtest.DB, env ...string) {
	t.Helper()
	dir, printed, compared := t.TempDir(), "", 0
	for _, s := range snippets(t, page) {
		switch s.verb {
		case "write":
			if err := os.WriteFile(filepath.Join(dir, s.file), []byte(s.code), 0o600); err != nil {
				t.Fatal(err)
			}
		case "run":
			session := exec.CommandContext(t.Context(), pgtest.Bin(t, "psql"), "--no-psqlrc", "--set", "ON_ERROR_STOP=1", db.URL)
			if s.language == "sh" {
				session = exec.CommandContext(t.Context(), "sh", "-e")
			}
			session.Dir, session.Stdin = dir, strings.NewReader(s.code)
			session.Env = slices.Concat(os.Environ(), env, []string{"LC_ALL=C", "DATABASE_URL=" + db.URL})
			output, err := session.CombinedOutput()
			if printed = string(output); err != nil {
				t.Fatalf("%s\nfails (%v)\n%s", s.code, err, printed)
			}
		case "prints":
			// The bracket opens the count of rows, so that no further row can follow.
			if compared++; !contains(printed, s.code+"(") {
				t.Errorf("%s shows\n%sbut psql prints\n%s", page, s.code, printed)
			}
		}
	}
	if compared == 0 {
		t.Errorf("%s shows no output", page)
	}
}

func TestTutorial(t *testing.T) {
	t.Parallel()
	build := exec.CommandContext(t.Context(), "go", "tool", "-n", "trellisc")
	build.Stderr = t.Output()
	program, err := build.Output()
	if err != nil {
		t.Fatalf("build trellisc: %v", err)
	}
	db := pgtest.Database(t)
	path := []string{filepath.Dir(strings.TrimSpace(string(program))), filepath.Dir(pgtest.Bin(t, "psql")), os.Getenv("PATH")}
	follow(t, "../docs/tutorial.md", db, "PATH="+strings.Join(path, string(os.PathListSeparator)))
	if err := oracle.Uninstalled(t.Context(), db.Pool); err != nil {
		t.Error(err)
	}
}

func TestWalkthrough(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, shop.Schema)
	db.Exec(t, views.RevenueByRegion.InstallSQL)
	follow(t, "../docs/walkthrough.md", db)
}
