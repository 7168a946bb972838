// Package layout_test checks which packages may import which.
package layout_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const (
	module = "github.com/trellisc/trellisc/"
	parser = "github.com/pganalyze/pg_query_go/v5"
	pgx    = "github.com/jackc/pgx/v5"
)

// mayImport says, for the folders with a rule, what their code may import besides its own folder and the standard library.
var mayImport = map[string][]string{
	"ir":       {},
	"compiler": {module + "ir", module + "internal/lib/naming", module + "internal/lib/printable", parser, "google.golang.org/protobuf", pgx, "golang.org/x/text"},
	"emit":     {module + "ir", module + "internal/lib/naming", "github.com/dave/jennifer", "golang.org/x/text"},
	"runtime":  {pgx},
}

var folders = []string{"cmd", "compiler", "docs", "emit", "examples", "golden", "internal", "ir", "runtime"}

type goPackage struct {
	ImportPath                         string
	Name                               string
	Standard                           bool
	Imports, TestImports, XTestImports []string
	CgoFiles                           []string
}

func list(t *testing.T, args ...string) []goPackage {
	t.Helper()
	command := exec.CommandContext(t.Context(), "go", append([]string{"list", "-json"}, args...)...)
	command.Dir = "../../.."
	command.Env = append(os.Environ(), "CGO_ENABLED=1")
	var complaints bytes.Buffer
	command.Stderr = &complaints
	printed, err := command.Output()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &complaints)
	}
	var packages []goPackage
	for decoder := json.NewDecoder(bytes.NewReader(printed)); decoder.More(); {
		var p goPackage
		if err := decoder.Decode(&p); err != nil {
			t.Fatal(err)
		}
		packages = append(packages, p)
	}
	if len(packages) == 0 {
		t.Fatalf("go list %v found nothing", args)
	}
	return packages
}

func under(path, root string) bool { return path == root || strings.HasPrefix(path, root+"/") }

func standard(path string) bool {
	first, _, _ := strings.Cut(path, "/")
	return !strings.Contains(first, ".")
}

func TestImportsFollowTheArrows(t *testing.T) {
	for _, p := range list(t, "./...") {
		folder, _, _ := strings.Cut(strings.TrimPrefix(p.ImportPath, module), "/")
		if !slices.Contains(folders, folder) {
			t.Errorf("%s is outside the folders %v", p.ImportPath, folders)
		}
		for _, path := range slices.Concat(p.Imports, p.TestImports, p.XTestImports) {
			if under(path, parser) && folder != "compiler" {
				t.Errorf("%s imports the parser, which stays inside compiler", p.ImportPath)
			}
		}
		allowed, ruled := mayImport[folder]
		// Nothing can import a command, such as a generator.
		if !ruled || p.Name == "main" {
			continue
		}
		for _, path := range p.Imports {
			if !standard(path) && !under(path, module+folder) &&
				!slices.ContainsFunc(allowed, func(root string) bool { return under(path, root) }) {
				t.Errorf("%s imports %s; it may import %v", p.ImportPath, path, allowed)
			}
		}
	}
}

// layer is a package's place in the one direction that imports go, from the top down.
type layer int

const (
	lib     layer = iota // internal/lib: what the product shares, and which knows nothing of it
	product              // everything outside internal
	testkit              // internal/testkit: what tests share
	suites               // internal/suites: tests that span the product
	tools                // internal/tools: programs for maintainers
)

var groups = map[string]layer{"lib": lib, "testkit": testkit, "suites": suites, "tools": tools}

func layerOf(t *testing.T, path string) layer {
	t.Helper()
	rest, internal := strings.CutPrefix(path, module+"internal/")
	if !internal {
		return product
	}
	group, _, grouped := strings.Cut(rest, "/")
	found, known := groups[group]
	if !known || !grouped {
		t.Fatalf("%s belongs in a folder under one of internal's %v", path, slices.Sorted(maps.Keys(groups)))
	}
	return found
}

func TestInternalImportsGoOneWay(t *testing.T) {
	for _, p := range list(t, "-tags", "soak,slow", "./...") {
		own := layerOf(t, p.ImportPath)
		check := func(imports []string, highest layer) {
			for _, path := range imports {
				if strings.HasPrefix(path, module) && layerOf(t, path) > highest {
					t.Errorf("%s imports %s; the order is lib, the product, testkit, suites, tools", p.ImportPath, path)
				}
			}
		}
		check(p.Imports, own)
		check(slices.Concat(p.TestImports, p.XTestImports), max(own, testkit))
	}
}

func TestRuntimeNeedsNoCgo(t *testing.T) {
	for _, p := range list(t, "-deps", "./runtime/...") {
		if !p.Standard && len(p.CgoFiles) > 0 {
			t.Errorf("runtime depends on %s, which uses cgo", p.ImportPath)
		}
	}
}
