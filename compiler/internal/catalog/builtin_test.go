package catalog

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

func TestBuiltinsReferOnlyToEachOther(t *testing.T) {
	b := builtins()
	for name, overloads := range b.schema.Functions {
		for _, f := range overloads {
			if f.Result == nil || slices.Contains(f.Args, nil) || (len(f.ArgNames) > 0 && len(f.ArgNames) != len(f.Args)) {
				t.Errorf("function %s is incomplete: %+v", name, f)
			}
		}
	}
	for name, overloads := range b.schema.Operators {
		for _, o := range overloads {
			if o.Right == nil || o.Function == nil {
				t.Errorf("operator %s is incomplete: %+v", name, o)
			}
		}
	}
	if got := Builtin("int4range").Multirange; got != Builtin("int4multirange") {
		t.Errorf("the multirange of int4range is %v", got)
	}
}

// Functions differ between versions, but types, operators and casts are only ever added.
func TestBuiltinsMatchServer(t *testing.T) {
	query, err := os.ReadFile(filepath.Join("generate", "builtin.sql"))
	if err != nil {
		t.Fatal(err)
	}
	known := map[string]bool{}
	for line := range strings.Lines(builtinText) {
		known[strings.TrimRight(strings.TrimSuffix(strings.TrimSpace(line), ";recent"), ";")] = true
	}
	for _, line := range pgtest.Values[string](t, pgtest.Database(t).Pool, string(query), "pg_catalog") {
		if line = strings.TrimRight(line, ";"); !known[line] && !strings.HasPrefix(line, "function;") {
			t.Errorf("builtin.txt lacks %s", line)
		}
	}
}

func BenchmarkLoadBuiltins(b *testing.B) {
	for b.Loop() {
		loadBuiltins()
	}
}
