package emit_test

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/emit"
)

var (
	// What a comment or a message for people mentions is no call.
	prose      = regexp.MustCompile(`--.*|HINT = .*|MESSAGE = (?:format\(\s*)?'(?:[^']|'')*'`)
	definition = regexp.MustCompile(`CREATE OR REPLACE (?:FUNCTION|PROCEDURE|AGGREGATE) (trellis\.\w+\()|CREATE OR REPLACE VIEW (trellis\.\w+)`)
	mention    = regexp.MustCompile(`\btrellis\.\w+\(?`)
)

// moduleFiles returns the code of a module's files by path.
func moduleFiles(t *testing.T, module string) map[string]string {
	paths, err := filepath.Glob(filepath.Join("core", module, "*.sql"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("%s has no files (%v)", module, err)
	}
	files := map[string]string{}
	for _, path := range paths {
		text := readFile(t, path)
		if !strings.Contains(emit.Core(), text) {
			t.Errorf("%s is not listed in its module.txt", path)
		}
		files[path] = prose.ReplaceAllString(text, "")
	}
	return files
}

func TestModulesCallOnlyThoseBelow(t *testing.T) {
	var files []map[string]string
	definedIn := map[string]int{}
	for level, module := range emit.Modules {
		files = append(files, moduleFiles(t, module))
		for _, code := range files[level] {
			for _, match := range definition.FindAllStringSubmatch(code, -1) {
				name := match[1] + match[2]
				if other, defined := definedIn[name]; !defined {
					definedIn[name] = level
				} else if other != level {
					t.Errorf("%s and %s both define %s", emit.Modules[other], module, strings.TrimSuffix(name, "("))
				}
			}
		}
	}
	if definedIn["trellis.step("] <= definedIn["trellis.digest("] {
		t.Fatalf("the routines were not found: %v", definedIn)
	}
	for level := range emit.Modules {
		for path, code := range files[level] {
			for _, name := range slices.Compact(slices.Sorted(slices.Values(mention.FindAllString(code, -1)))) {
				if definedIn[name] > level {
					t.Errorf("%s uses %s, of the later module %s", path, strings.TrimSuffix(name, "("), emit.Modules[definedIn[name]])
				}
			}
		}
	}
}
