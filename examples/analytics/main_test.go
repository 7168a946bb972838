package main

import (
	"flag"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/examples/analytics/views"
	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/script"
	"github.com/trellisc/trellisc/runtime/viewtest"
)

var update = flag.Bool("update", false, "redraw the picture in README.md")

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestGeneratedFilesAreCurrent(t *testing.T) {
	viewtest.Current(t, "view.sql")
}

func TestViewsEqualTheirQueries(t *testing.T) {
	db := pgtest.Database(t)
	var report strings.Builder
	if err := run(t.Context(), db.URL, &report); err != nil {
		t.Fatal(pgtest.Describe(err))
	}
	if !strings.Contains(read(t, "README.md"), "```text\n"+report.String()+"```") {
		t.Errorf("README.md does not show this report:\n%s", &report)
	}
	for _, write := range []string{
		"INSERT INTO sales (store_id, product_id, quantity, sold_on) VALUES (3, 1, 5000, current_date)",
		"UPDATE sales SET sold_on = sold_on - 31 WHERE quantity = 5000",
		"UPDATE products SET price = price * 2, category_id = 2, name = 'urn' WHERE id = 3",
		"UPDATE stores SET country_id = 2 WHERE id = 1",
		"UPDATE countries SET name = 'Peru'",
		"UPDATE sales SET quantity = 1",
		"DELETE FROM sales WHERE product_id = 5",
		"TRUNCATE categories CASCADE",
	} {
		db.Exec(t, write)
		viewtest.Exact(t, db.Pool, views.All...)
		for _, view := range script.Views(read(t, "view.sql")) {
			if err := oracle.Check(t.Context(), db.Pool, view, oracle.Options{}); err != nil {
				t.Fatalf("after %s: %v", write, err)
			}
		}
	}
}

func TestPictureIsCurrent(t *testing.T) {
	command := exec.CommandContext(t.Context(), "go", "tool", "trellisc", "explain", "view.sql", "--format", "mermaid")
	command.Stderr = t.Output()
	picture, err := command.Output()
	if err != nil {
		t.Fatal(err)
	}
	const opening, closing = "```mermaid\n", "```"
	readme := read(t, "README.md")
	before, rest, _ := strings.Cut(readme, opening)
	_, after, _ := strings.Cut(rest, closing)
	want := before + opening + string(picture) + closing + after
	switch {
	case readme == want:
	case *update:
		if err := os.WriteFile("README.md", []byte(want), 0o600); err != nil {
			t.Fatal(err)
		}
	default:
		t.Error("the picture in README.md is stale; run make generate")
	}
}
