// Package golden_test compares the compiler's output with the files in the folders beside it.
//
// Each folder is a case. Its inputs are schema.sql, view.sql and, for a view that compiles, writes.sql.
// Every other file is expected output, which `make golden` rewrites. The part of install.sql
// that all views share is kept once, in core.sql.
package golden_test

import (
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sebdah/goldie/v2"

	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/script"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const (
	coreNote = "-- The part that all views share goes here: see ../core.sql.\n"
	// refusedPrefix starts the name of each case that must not compile, so that an update cannot turn one kind into the other.
	refusedPrefix = "refuse_"
)

var inputs = []string{"schema.sql", "view.sql", "writes.sql"}

func TestCore(t *testing.T) {
	assert(t, ".", "core.sql", emit.Core())
}

func TestCases(t *testing.T) {
	for _, entry := range list(t, ".") {
		if dir := entry.Name(); entry.IsDir() {
			t.Run(dir, func(t *testing.T) {
				t.Parallel()
				output, err := viewtest.TryCompile(t.Context(), read(t, dir, "schema.sql"), read(t, dir, "view.sql"))
				if err != nil {
					t.Fatal(err)
				}
				if compiled := output.Program != nil; compiled == strings.HasPrefix(dir, refusedPrefix) {
					t.Fatalf("compiled: %t, against the case's name\n%s", compiled, output.Diagnostics)
				}
				compare(t, dir, outputFiles(t, output))
				if output.Program != nil {
					execute(t, dir)
				}
			})
		}
	}
}

func outputFiles(t *testing.T, output viewtest.Output) map[string]string {
	files := make(map[string]string)
	if output.Diagnostics != "" {
		files["diagnostics.txt"] = output.Diagnostics
	}
	if output.Program == nil {
		return files
	}
	if !strings.Contains(output.Install, emit.Core()) {
		t.Fatal("install.sql does not contain the core")
	}
	files["ir.txt"] = output.Program.String()
	files["install.sql"] = strings.Replace(output.Install, emit.Core(), coreNote, 1)
	files["uninstall.sql"] = output.Uninstall
	glue, err := emit.Go(output.Program, "views")
	if err != nil {
		t.Fatal(err)
	}
	for name, code := range glue {
		files[name+".txt"] = string(code) // the suffix keeps the go tool from taking the folder for a package
	}
	return files
}

// compare checks each expected file, and that the folder holds no others.
func compare(t *testing.T, dir string, files map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		assert(t, dir, name, files[name])
	}
	for _, entry := range list(t, dir) {
		if _, expected := files[entry.Name()]; expected || slices.Contains(inputs, entry.Name()) {
			continue
		}
		if flag.Lookup("update").Value.String() != "true" {
			t.Errorf("%s is neither an input nor an output; make golden deletes it", entry.Name())
		} else if err := os.Remove(filepath.Join(dir, entry.Name())); err != nil {
			t.Error(err)
		}
	}
}

func assert(t *testing.T, dir, name, content string) {
	t.Helper()
	goldie.New(t, goldie.WithFixtureDir(dir), goldie.WithNameSuffix("")).Assert(t, name, []byte(content))
}

// execute runs the expected SQL itself, so that an update cannot bless output that is wrong.
func execute(t *testing.T, dir string) {
	db := &viewtest.Fixture{DB: pgtest.Database(t), Views: script.Views(read(t, dir, "view.sql"))}
	writes := script.Split(read(t, dir, "writes.sql"))
	if len(db.Views) == 0 || len(writes) == 0 {
		t.Fatal("the case needs a view and some writes")
	}
	db.Exec(t, read(t, dir, "schema.sql"))
	db.Step(t, strings.Replace(read(t, dir, "install.sql"), coreNote, emit.Core(), 1))
	for _, write := range writes {
		db.Step(t, write.SQL)
	}
	db.Exec(t, read(t, dir, "uninstall.sql"))
	if err := oracle.Uninstalled(t.Context(), db.Pool); err != nil {
		t.Error(err)
	}
}

func list(t *testing.T, dir string) []os.DirEntry {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	return entries
}

func read(t *testing.T, dir, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}
