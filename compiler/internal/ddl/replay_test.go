package ddl_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/ddl"
	"github.com/trellisc/trellisc/compiler/internal/live"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/ir"
)

func replayOn(cat *catalog.Catalog, text string) *catalog.Catalog {
	replayer := ddl.NewReplayer(cat)
	for _, statement := range (&source.File{Name: "schema.sql", Text: text}).Statements() {
		replayer.Replay(statement)
	}
	replayer.Finish()
	return cat
}

func replay(text string) *catalog.Catalog { return replayOn(catalog.New(), text) }

func readFile(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func readServer(t *testing.T, db *pgtest.DB) *catalog.Catalog {
	t.Helper()
	database, err := live.Read(t.Context(), db.URL)
	if err != nil {
		t.Fatal(err)
	}
	return database.Database().Catalog
}

func compare(t *testing.T, what string, got, want []string) {
	t.Helper()
	for _, line := range got {
		if !slices.Contains(want, line) {
			t.Errorf("%s has: %s", what, line)
		}
	}
	for _, line := range want {
		if !slices.Contains(got, line) {
			t.Errorf("%s lacks: %s", what, line)
		}
	}
}

var heirColumn = regexp.MustCompile(`^(public.dog column) \d+`)

// unordered drops the positions of the columns that a table with two parents has, which no dump keeps.
func unordered(lines []string) []string {
	lines = slices.Clone(lines)
	for i, line := range lines {
		lines[i] = heirColumn.ReplaceAllString(line, "$1")
	}
	return lines
}

var scripts = []string{"tables.sql", "alter.sql", "families.sql", "types.sql", "blocks.sql", "indexes.sql"}

// The server is the judge: a script, its dumps and the catalog that it leaves must all read the same.
func TestReplayAgreesWithTheServer(t *testing.T) {
	names := scripts
	if pgtest.Version(t) >= 18 {
		names = append(slices.Clone(names), "pg18.sql")
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, script := pgtest.Database(t), pgtest.FitCollations(t, readFile(t, name))
			conn := db.Connect(t)
			for _, statement := range (&source.File{Text: script}).Statements() {
				if _, err := conn.Exec(t.Context(), statement.Text()); err != nil {
					t.Fatalf("%s: %v", statement.Text(), err)
				}
			}
			want := describe(replayOn(readServer(t, db), ""))
			compare(t, "the script", describe(replay(script)), want)
			compare(t, "the script over the server", describe(replayOn(readServer(t, db), script)), want)
			for _, flag := range []string{"--schema-only", "--clean"} {
				dump, err := exec.CommandContext(t.Context(), pgtest.Bin(t, "pg_dump"), flag, "--dbname", db.SuperURL).Output()
				if err != nil {
					t.Fatalf("pg_dump: %v", err)
				}
				compare(t, "the dump with "+flag, unordered(describe(replay(string(dump)))), unordered(want))
			}
		})
	}
}

func relation(t *testing.T, cat *catalog.Catalog, name string) *catalog.Relation {
	t.Helper()
	r := cat.Relation(ddl.DefaultPath(), ir.Name{Name: name})
	if r == nil {
		t.Fatalf("there is no relation %s", name)
	}
	return r
}

func TestNewerGrammarNeedsNoNewerServer(t *testing.T) {
	cat := replay(readFile(t, "pg18.sql"))
	var notNull, virtual []string
	for _, column := range relation(t, cat, "modern").Columns {
		if column.NotNull {
			notNull = append(notNull, column.Name)
		}
		if column.Virtual {
			virtual = append(virtual, column.Name)
		}
	}
	compare(t, "NOT NULL", notNull, []string{"b", "d", "thrice"})
	compare(t, "VIRTUAL", virtual, []string{"twice", "thrice"})
	for name, keys := range map[string]int{"modern": 1, "rooms": 1, "stays": 0} {
		if r := relation(t, cat, name); r.Unknown != "" || len(r.Constraints) != keys {
			t.Errorf("%s has %d keys, want %d; %s", name, len(r.Constraints), keys, r.Unknown)
		}
	}
}

func TestWhatCannotBeFollowedIsMarked(t *testing.T) {
	const base = `CREATE TYPE mood AS ENUM ('ok'); CREATE FUNCTION f(numeric) RETURNS int RETURN 1;
		CREATE TABLE fine (a int); CREATE TABLE t (a int, m mood); CREATE VIEW inner_view AS SELECT a FROM t;`
	for script, want := range map[string]string{
		"CREATE TABLE v (a int,)":                                                                 "schema.sql:2:126: syntax error",
		"CREATE TABLE u (a int) CREATE TABLE v (a int)":                                           "does not parse",
		"CREATE TABLE v (a int); ALTER TABLE v FROB a":                                            "does not parse",
		"CREATE TABLE v (LIKE elsewhere)":                                                         "takes columns from elsewhere",
		"CREATE TABLE v AS SELECT nothing FROM t":                                                 "could not be worked out",
		"CREATE TABLE v (); DO $$ BEGIN IF x THEN DROP TABLE v; END IF; END $$":                   "DO block",
		"CREATE VIEW v AS SELECT f(a) FROM t; ALTER FUNCTION f RENAME TO g":                       "function f was renamed",
		"CREATE VIEW v AS SELECT f(a) FROM t; CREATE FUNCTION f(int) RETURNS int RETURN 2":        "other arguments",
		"CREATE VIEW v AS SELECT 'ok'::mood; ALTER TYPE mood RENAME TO feeling":                   "type mood was renamed",
		"CREATE VIEW v AS SELECT m = 'ok' FROM t; ALTER TYPE mood RENAME VALUE 'ok' TO 'so'":      "enum label ok",
		"CREATE VIEW v AS SELECT m FROM t; ALTER TABLE t DROP m CASCADE":                          "dropped with column m",
		"CREATE VIEW v AS SELECT a FROM inner_view; ALTER VIEW inner_view RENAME a TO b":          "was renamed",
		"CREATE VIEW v AS TABLE inner_view; CREATE OR REPLACE VIEW inner_view AS SELECT * FROM t": "gained columns",
	} {
		cat := replay(base + script)
		if got := relation(t, cat, "v").Unknown; !strings.Contains(got, want) {
			t.Errorf("%s: v is unknown because %q, want %q", script, got, want)
		}
		if got := relation(t, cat, "fine").Unknown; got != "" {
			t.Errorf("%s: another table is unknown because %s", script, got)
		}
	}
}

func TestOnlyWhatEveryBranchEndsWithIsCertain(t *testing.T) {
	words := strings.NewReplacer("retype", "ALTER TABLE t ALTER a TYPE text;", "other", "ALTER TABLE t ALTER a TYPE date;")
	for body, known := range map[string]bool{
		"IF x THEN other retype ELSE retype END IF;":                            true,
		"IF x THEN retype other ELSE retype END IF;":                            false,
		"IF x THEN retype ELSE other END IF;":                                   false,
		"IF x THEN retype ELSIF y THEN retype END IF;":                          false,
		"IF x THEN retype ELSIF y THEN NULL; ELSE retype END IF;":               false,
		"IF x THEN IF y THEN retype END IF; ELSE retype END IF;":                false,
		"WHILE x LOOP IF y THEN retype ELSE retype END IF; END LOOP;":           false,
		"IF x THEN RETURN; retype ELSE retype END IF;":                          false,
		"LOOP retype END LOOP;":                                                 false,
		"IF (CASE WHEN x THEN y END) THEN retype END IF;":                       false,
		"IF x THEN retype ELSE retype END IF; EXCEPTION WHEN OTHERS THEN NULL;": false,
	} {
		cat := replay("CREATE TABLE t (a int); DO $$ BEGIN " + words.Replace(body) + " END $$")
		if a := relation(t, cat, "t").Column("a"); (a.Unknown == "") != known || (known && a.Type.Name != "text") {
			t.Errorf("%s leaves %q", body, describeRelation(relation(t, cat, "t")))
		}
	}
}

func TestAMissingTypeNamesItsExtension(t *testing.T) {
	table := relation(t, replay("CREATE TABLE t (a public.ltree, b other)"), "t")
	for column, named := range map[string]bool{"a": true, "b": false} {
		if why := table.Column(column).Type.Unknown; strings.Contains(why, "CREATE EXTENSION") != named {
			t.Errorf("the type of %s is unknown because %s", column, why)
		}
	}
}

func TestAnUncertainBlockNeverAddsAPromise(t *testing.T) {
	cat := replay(`CREATE TABLE t (id int PRIMARY KEY, a int, b int NOT NULL, c int, d int);
		DO $$ BEGIN
			IF random() > 0.5 THEN
				ALTER TABLE t DROP CONSTRAINT t_pkey, ALTER b DROP NOT NULL, ALTER a TYPE text;
			ELSIF NOT EXISTS (SELECT 'one') THEN
				ALTER TABLE t ADD CONSTRAINT one UNIQUE (c);
			END IF;
			IF NOT EXISTS (SELECT FROM t) THEN ALTER TABLE t ALTER c SET NOT NULL; END IF;
		END $$;
		DO $$ BEGIN ALTER TABLE t ADD UNIQUE (d); EXCEPTION WHEN others THEN NULL; END $$;
		DO $$ BEGIN EXECUTE 'CREATE TABLE hidden ()'; END $$`)
	table := relation(t, cat, "t")
	if len(table.Constraints) > 0 || table.Column("b").NotNull || table.Column("c").NotNull {
		t.Errorf("t promises too much: %q", describeRelation(table))
	}
	if table.Column("a").Unknown == "" || table.Column("d").Unknown != "" {
		t.Errorf("only column a should be unknown: %q", describeRelation(table))
	}
	if len(cat.Gaps) != 3 {
		t.Errorf("gaps are %q, want the three blocks", cat.Gaps)
	}
}

func TestATypeMayComeAfterItsColumn(t *testing.T) {
	column := relation(t, replay("CREATE TABLE t (m mood[]); CREATE TYPE mood AS ENUM ('ok')"), "t").Column("m")
	if elem := column.Type.Elem; elem.Unknown != "" || elem.Kind != catalog.Enum || typeName(column.Type) != "public._mood" {
		t.Errorf("the column has type %+v", elem)
	}
}

func TestReservedSchemasAreLeftAlone(t *testing.T) {
	cat := replay(`CREATE SCHEMA trellis; CREATE TABLE trellis_v.log (a int); CREATE TABLE pg_catalog.mine (a int);
		ALTER FUNCTION lower(text) RENAME TO upper2; DROP TYPE int4 CASCADE; ALTER FUNCTION random() IMMUTABLE; DROP SCHEMA pg_catalog`)
	compare(t, "the catalog", describe(cat), []string{"schema public"})
	builtin := cat.Schemas[ir.CatalogSchema]
	if builtin.Functions["upper2"] != nil || builtin.Types["int4"] == nil || builtin.Relations["mine"] != nil ||
		slices.ContainsFunc(builtin.Functions["random"], func(f *catalog.Function) bool { return f.Volatility != catalog.Volatile }) {
		t.Error("pg_catalog was changed")
	}
}

// FuzzReplay holds replay to its word that no statements, in any order, can fail it.
func FuzzReplay(f *testing.F) {
	for _, name := range append(slices.Clone(scripts), "pg18.sql") {
		script := readFile(f, name)
		f.Add(script)
		parts := strings.Split(script, ";\n")
		slices.Reverse(parts)
		f.Add(script + strings.Join(parts, ";\n") + ";" + script)
	}
	f.Fuzz(func(t *testing.T, text string) {
		file, problem := source.Decode("f", []byte(text))
		if problem != nil {
			return
		}
		for name, s := range replay(file.Text).Schemas {
			for key, r := range s.Relations {
				if r.Schema != s || s.Name != name || r.Name != key {
					t.Fatalf("%s is filed as %s.%s", r.QualifiedName(), name, key)
				}
			}
		}
	})
}
