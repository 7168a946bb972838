// Package conformance_test checks maintained views against plain ones, a case file at a time.
package conformance_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/casefile"
	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/script"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

var position = regexp.MustCompile(`view\.sql:\d+:\d+`)

func TestCases(t *testing.T) {
	eachCase(t, func(t *testing.T, c casefile.Case) {
		if word, refused := c.Headers["refuse"]; refused {
			checkRefusal(t, c, word)
			return
		}
		runMaintained(t, c, viewtest.Compile(t, c.Schema, c.View), runPlain(t, c), false)
	})
}

func TestCasesAsLiveViews(t *testing.T) {
	eachCase(t, func(t *testing.T, c casefile.Case) {
		c.View = "SET trellis.live = on;\n" + c.View
		if word, refused := c.Headers["refuse"]; refused {
			checkRefusal(t, c, word)
			return
		}
		runMaintained(t, c, viewtest.Compile(t, c.Schema, c.View), runPlain(t, c), true)
	})
}

// eachCase names each case TIER/FILE, so -run Cases/core picks a tier.
func eachCase(t *testing.T, run func(*testing.T, casefile.Case)) {
	paths, err := filepath.Glob("testdata/*.sql")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no cases: %v", err)
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		must(t, path, err)
		c, err := casefile.Parse(string(text))
		must(t, path, err)
		t.Run(c.Headers["needs"]+"/"+strings.TrimSuffix(filepath.Base(path), ".sql"), func(t *testing.T) {
			t.Parallel()
			run(t, c)
		})
	}
}

func checkRefusal(t *testing.T, c casefile.Case, word string) {
	output, err := viewtest.TryCompile(t.Context(), c.Schema, c.View)
	must(t, "compile", err)
	switch {
	case output.Program != nil:
		t.Error("the view compiled")
	case !position.MatchString(output.Diagnostics):
		t.Errorf("the refusal gives no position:\n%s", output.Diagnostics)
	case !strings.Contains(strings.ToLower(output.Diagnostics), strings.ToLower(word)):
		t.Errorf("the refusal does not name %q:\n%s", word, output.Diagnostics)
	}
}

// expectation is what a case does with a plain view.
type expectation struct {
	// results are the view's rows before the first step and after each.
	results []oracle.Result
	// objects are what is left once the view is dropped.
	objects oracle.Result
}

func runPlain(t *testing.T, c casefile.Case) (want expectation) {
	db := setUp(t, c)
	db.write(t, "the plain view", c.View)
	for number, step := range append([]string{""}, c.Steps...) {
		db.write(t, fmt.Sprintf("step %d beside the plain view", number), casefile.Writes(step))
		want.results = append(want.results, db.read(t))
	}
	for _, view := range slices.Backward(script.Views(c.View)) {
		db.Exec(t, "DROP VIEW "+view.Name)
	}
	want.objects = db.objectNames(t)
	return want
}

// runMaintained drains after every step, and never takes a shortcut. With batched the view
// is live instead, is compared after every step, and is drained once for all of them.
func runMaintained(t *testing.T, c casefile.Case, output viewtest.Output, want expectation, batched bool) {
	db := setUp(t, c)
	if !batched {
		db.forceIncremental(t)
	}
	db.exec(t, "install", output.Install)
	for number, step := range append([]string{""}, c.Steps...) {
		stage := fmt.Sprintf("step %d", number)
		if batched {
			stage += " (one drain for all steps)"
		}
		db.write(t, stage, step)
		if batched {
			must(t, stage+", live before the drain", oracle.Compare(want.results[number], db.read(t), c.Options()))
			if c.Headers["needs"] != "repair" { // computing the changes may meet a bad row
				must(t, stage, oracle.ReadsLive(t.Context(), db.reader))
			}
		}
		if batched && 0 < number && number < len(c.Steps) {
			continue
		}
		db.exec(t, stage+": drain", "CALL trellis.drain()")
		if number == 0 && !batched {
			before := db.objects(t)
			db.exec(t, "install again", output.Install)
			must(t, "installing again changed the database", oracle.Compare(before, db.objects(t), oracle.Options{}))
			stage += " (after installing again)"
		}
		must(t, stage, oracle.Compare(want.results[number], db.read(t), c.Options()))
		if batched {
			stored, err := oracle.ReadRelation(t.Context(), db.reader, storedTable(t, db))
			must(t, stage, err)
			must(t, stage+", in the table", oracle.Compare(want.results[number], stored, c.Options()))
		}
		must(t, stage, oracle.Verified(t.Context(), db.Pool, c.Name()))
	}
	db.exec(t, "uninstall", output.Uninstall)
	must(t, "after uninstall", oracle.Compare(want.objects, db.objectNames(t), oracle.Options{}))
}

func storedTable(t *testing.T, db *database) string {
	return pgtest.Value[string](t, db.Pool, "SELECT target::text FROM trellis.view WHERE live_view = $1::text::regclass", db.view)
}

func must(t *testing.T, stage string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %s", stage, pgtest.Describe(err))
	}
}
