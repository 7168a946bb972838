// Package examples_test checks the snippets that the docs take from the examples.
package examples_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/examples/shop"
	"github.com/trellisc/trellisc/examples/shop/views"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

// snippets returns the code blocks of a page that follow a comment: its submatches, then the code.
func snippets(t *testing.T, page, comment string) [][]string {
	t.Helper()
	found := regexp.MustCompile("(?s)<!-- "+comment+" -->\n```\\w*\n(.*?)```").FindAllStringSubmatch(read(t, page), -1)
	if len(found) == 0 {
		t.Fatalf("%s has no snippet marked %q", page, comment)
	}
	return found
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func contains(text, snippet string) bool {
	return strings.Contains(strings.Join(strings.Fields(text), " "), strings.Join(strings.Fields(snippet), " "))
}

func TestSnippetsComeFromTheExamples(t *testing.T) {
	for _, page := range []string{"README.md", "docs/tutorial.md", "docs/go.md"} {
		for _, snippet := range snippets(t, page, `from (\S+)`) {
			if file, code := snippet[1], snippet[2]; !contains(read(t, file), code) {
				t.Errorf("%s shows code that %s does not have:\n%s", page, file, code)
			}
		}
	}
}

func TestTutorialPrintsWhatItSays(t *testing.T) {
	db := pgtest.Database(t)
	db.Exec(t, shop.Schema)
	db.Exec(t, views.RevenueByRegion.InstallSQL)
	outputs := snippets(t, "docs/tutorial.md", "prints")
	for i, session := range snippets(t, "docs/tutorial.md", "run") {
		psql := exec.CommandContext(t.Context(), pgtest.Bin(t, "psql"), "--no-psqlrc", "--set", "ON_ERROR_STOP=1", db.URL)
		psql.Stdin = strings.NewReader(session[1])
		// The bracket opens the count of rows, so that no further row can follow.
		if printed, err := psql.CombinedOutput(); err != nil || !contains(string(printed), outputs[i][1]+"(") {
			t.Errorf("%s\nprints (%v)\n%s", session[1], err, printed)
		}
	}
}
