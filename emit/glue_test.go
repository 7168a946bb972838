package emit_test

import (
	"bytes"
	"fmt"
	"go/format"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/compiler"
	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/ir"
)

// TestGlueInAnotherModule generates a package for awkward types and names, and
// runs testdata/glue/check_test.go in it, without cgo and outside this module.
func TestGlueInAnotherModule(t *testing.T) {
	t.Parallel()
	tables, views := sampleSQL(readSamples(t))
	db := pgtest.Database(t)
	db.ExecSuper(t, "CREATE SCHEMA ext AUTHORIZATION "+db.Name+"; CREATE EXTENSION citext SCHEMA ext; CREATE EXTENSION hstore SCHEMA ext")
	db.Exec(t, readFile(t, "testdata/glue/schema.sql")+tables)

	dir := t.TempDir()
	writeGlueFile(t, dir, "view.sql", readFile(t, "testdata/glue/view.sql")+views)
	result, err := compiler.Compile(t.Context(), compiler.Input{Files: []string{filepath.Join(dir, "view.sql")}, DatabaseURL: db.URL})
	if err != nil || result.Program == nil {
		t.Fatalf("compile: %v %v", err, result)
	}
	install := emit.Install(result.Program)
	db.Exec(t, install)
	db.Exec(t, "CALL trellis.drain()")
	db.Exec(t, "ANALYZE by_place")

	files, err := emit.Go(result.Program, "views")
	if err != nil {
		t.Fatal(err)
	}
	for name, source := range files {
		if formatted, err := format.Source(source); err != nil || !bytes.Equal(formatted, source) {
			t.Errorf("gofmt would change %s (%v)", name, err)
		}
		writeGlueFile(t, dir, name, string(source))
	}
	writeGlueFile(t, dir, "install.sql", install)
	writeGlueFile(t, dir, "check_test.go", readFile(t, "testdata/glue/check_test.go"))
	writeGlueFile(t, dir, "subjects_test.go", subjectsSource(result.Program, string(files["trellis.go"])))
	writeModule(t, dir)

	command := exec.CommandContext(t.Context(), "go", "test", "-vet=all", "-count=1")
	command.Dir = dir
	command.Env = append(os.Environ(), "CGO_ENABLED=0", "GOPROXY=off", "GOWORK=off", "GOFLAGS=-mod=mod",
		"DIRECT_URL="+db.URL, "POOLER_URL="+db.Pooler(t))
	if printed, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, printed)
	}
}

// sample is a type, with two values as SQL.
type sample struct {
	sqlType string
	key     bool
	values  [2]string
}

// readSamples returns the samples of types.txt, and an array of each.
func readSamples(t *testing.T) (samples []sample) {
	for line := range strings.Lines(readFile(t, "testdata/glue/types.txt")) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		parts := strings.Split(line, "¦")
		s := sample{sqlType: strings.TrimSpace(parts[0]), key: strings.TrimSpace(parts[1]) == "key"}
		for i, value := range parts[2:] {
			s.values[i] = ir.QuoteLiteral(strings.TrimSpace(value)) + "::" + s.sqlType
		}
		samples = append(samples, s)
		if !strings.HasSuffix(s.sqlType, "[]") && !slices.Contains([]string{"numbers", "int2vector"}, s.sqlType) {
			samples = append(samples, sample{s.sqlType + "[]", s.key, [2]string{
				fmt.Sprintf("ARRAY[[%s, NULL], [%s, NULL]]::%s[]", s.values[0], s.values[1], s.sqlType), "'{}'",
			}})
		}
	}
	return samples
}

// sampleSQL stores the samples in columns that may be NULL and in ones that may not, and reads them as values and as keys.
func sampleSQL(samples []sample) (tables, views string) {
	const keysPerView = 30 // an index takes 32 columns
	for _, table := range []struct{ name, constraint string }{{"optional", ""}, {"required", " NOT NULL"}} {
		var columns, first, second, keys []string
		for i, s := range samples {
			name := fmt.Sprintf("c%d", i)
			columns = append(columns, name+" "+s.sqlType+table.constraint)
			first, second = append(first, s.values[0]), append(second, s.values[1])
			if s.key {
				keys = append(keys, name)
			}
		}
		tables += fmt.Sprintf("CREATE TABLE %s (id int PRIMARY KEY, %s); INSERT INTO %[1]s VALUES (1, %[3]s), (2, %s);\n",
			table.name, strings.Join(columns, ", "), strings.Join(first, ", "), strings.Join(second, ", "))
		views += fmt.Sprintf("CREATE VIEW %s_values AS SELECT * FROM %[1]s;\n", table.name)
		for chunk := range slices.Chunk(keys, keysPerView) {
			views += fmt.Sprintf("CREATE VIEW %s_by_%s AS SELECT %s, count(*) FROM %[1]s GROUP BY %[3]s;\n",
				table.name, chunk[0], strings.Join(chunk, ", "))
		}
		if table.constraint == "" {
			views += liveSampleSQL(table.name, keys)
		}
	}
	return tables + "INSERT INTO optional VALUES (3);", views
}

// liveSampleSQL declares a live view whose key has a spread of the types, as those are passed to its function.
func liveSampleSQL(table string, keys []string) string {
	var spread []string
	for chunk := range slices.Chunk(keys, 7) {
		spread = append(spread, chunk[0])
	}
	return fmt.Sprintf("SET trellis.live = on; CREATE VIEW live_keys AS SELECT %s, count(*) FROM %s GROUP BY %[1]s; SET trellis.live = off;\n",
		strings.Join(spread, ", "), table)
}

// subjectsSource tells the checks of every view, under the name that All lists in its place.
func subjectsSource(program *ir.Program, shared string) string {
	names := regexp.MustCompile(`(?m)^\t(\S+),$`).FindAllStringSubmatch(shared, -1)
	source := "package views\n\nvar subjects = []subject{\n"
	for i, view := range program.Views {
		name, get, after := names[i][1], "nil", "nil"
		if view.Target.Keyed {
			get = "Get" + name
		}
		if len(view.Target.Key) > 0 {
			after = "List" + name + "After"
		}
		var columns [][2]string
		for _, column := range view.Target.Columns {
			columns = append(columns, [2]string{ir.QuoteIdent(column.Name), column.Type.String()})
		}
		source += fmt.Sprintf("{%s, List%[1]s, %s, %s, %#v, %#v},\n", name, get, after, view.Target.Key, columns)
	}
	return source + "}\n"
}

// writeModule makes dir a module that has our requirements, which are therefore in the module cache.
func writeModule(t *testing.T, dir string) {
	const module = "github.com/trellisc/trellisc"
	root, err := filepath.Abs("..")
	if err != nil {
		t.Fatal(err)
	}
	ours := readFile(t, "../go.mod")
	if regexp.MustCompile(`(?m)^(replace|exclude)\b`).MatchString(ours) {
		t.Error("go install refuses a module that has a replace or exclude directive")
	}
	ours = regexp.MustCompile(`(?m)^(module|tool) .*$`).ReplaceAllString(ours, "")
	writeGlueFile(t, dir, "go.mod", fmt.Sprintf("module example.com/views\n%s\nrequire %s v0.0.0\nreplace %[2]s => %q\n", ours, module, root))
	writeGlueFile(t, dir, "go.sum", readFile(t, "../go.sum"))
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func writeGlueFile(t *testing.T, dir, name, text string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}
