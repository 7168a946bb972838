package binding_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// withPlainTwins makes a plain view of each query, and has the fixture compare with that, as it is bound once too.
func withPlainTwins(t *testing.T, f *viewtest.Fixture) {
	t.Helper()
	for i, view := range f.Views {
		f.Exec(t, "CREATE VIEW plain_"+view.Name+" AS "+view.Query)
		f.Views[i].Query = "SELECT * FROM plain_" + view.Name
	}
}

func wantCurrent(t *testing.T, f *viewtest.Fixture) {
	t.Helper()
	err := oracle.NoRows(t.Context(), f.Pool, `
		SELECT name, error FROM trellis.status WHERE state <> 'current' UNION ALL SELECT view::text, error FROM trellis.held`)
	if err != nil {
		t.Fatal(pgtest.Describe(err))
	}
}

func step(t *testing.T, f *viewtest.Fixture, writes string) {
	t.Helper()
	f.Exec(t, writes)
	f.Drain(t)
	wantCurrent(t, f)
	f.Check(t)
}

func TestNothingMadeLaterChangesWhatAViewCalls(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, read(t, "schema.sql"), read(t, "views.sql"))
	withPlainTwins(t, f)
	step(t, f, read(t, "rows.sql"))
	f.Exec(t, read(t, "later.sql"))
	f.Pool.Reset()
	step(t, f, read(t, "rows.sql")+"UPDATE t SET qty = qty + 1, mood = 'sad' WHERE id % 2 = 0; DELETE FROM t WHERE id = 1")
	for _, view := range f.Views {
		f.Exec(t, "CALL trellis.rebuild('"+view.Name+"')")
	}
	step(t, f, `SELECT trellis.recompute(target, 't', '{"id": 2}') FROM trellis.view`)
}

func TestAnInstallTakesNoHelperFromPublic(t *testing.T) {
	t.Parallel()
	const schema = "CREATE TABLE t (g int, x int);"
	db := viewtest.Database(t)
	db.Exec(t, schema+read(t, "helpers.sql"))
	f := viewtest.Install(t, db, schema, "CREATE VIEW v AS SELECT x, rank() OVER (PARTITION BY g ORDER BY x) FROM t;")
	step(t, f, "INSERT INTO t VALUES (1, 1), (1, 1), (1, 2)")
	step(t, f, "DELETE FROM t WHERE x = 2")
}

func TestOnlyAFunctionThatNeedsTheSearchPathIsGivenIt(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, read(t, "schema.sql"), "CREATE VIEW v AS SELECT sum(weigh(qty)) AS a, sum(nested(qty)) AS b FROM t WHERE email <> 'x';")
	wantPath := func(names ...string) {
		t.Helper()
		got := pgtest.Values[string](t, f.Pool, `
			SELECT proname::text FROM pg_proc
			WHERE pronamespace = 'trellis_v'::regnamespace AND starts_with(proname, '_') AND proconfig IS NOT NULL ORDER BY 1`)
		if !slices.Equal(got, names) {
			t.Fatalf("%q have a search path, want %q", got, names)
		}
	}
	step(t, f, read(t, "rows.sql"))
	wantPath("_nested")
	plan := strings.Join(pgtest.Values[string](t, f.Pool, "EXPLAIN (VERBOSE) SELECT trellis_v._weigh(qty) FROM t"), "\n")
	if strings.Contains(plan, "weigh") {
		t.Fatalf("the call is not inlined:\n%s", plan)
	}
	step(t, f, "CREATE OR REPLACE FUNCTION weigh(n numeric) RETURNS numeric LANGUAGE sql IMMUTABLE AS 'SELECT twice(n) + 1'")
	wantPath("_nested", "_weigh")
}

func TestNoSettingOfTheDrainingSessionChangesAValue(t *testing.T) {
	t.Parallel()
	const schema = `
		CREATE TABLE t (name text, list text, at text, body text);
		CREATE FUNCTION odd(body text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
		BEGIN
			RETURN concat_ws(' ', body = NULL, 'a\b', to_tsvector(body));
		END $$;
		CREATE FUNCTION moment(at text) RETURNS timestamptz LANGUAGE sql IMMUTABLE AS 'SELECT at::timestamptz';`
	const views = `CREATE VIEW v AS
		SELECT quote_ident(name) AS name, list::text[] AS list, '{a,NULL}'::text[] || name AS fixed, moment(at), odd(body) FROM t;`
	f := viewtest.New(t, schema, views)
	f.Drain(t)
	f.Exec(t, "INSERT INTO t VALUES ('a', '{NULL}', '2020-01-01 10:00 EST', 'the cats')")
	conn := f.Connect(t)
	for _, statement := range []string{`
		SET transform_null_equals = on; SET array_nulls = off; SET quote_all_identifiers = on; SET standard_conforming_strings = off;
		SET timezone_abbreviations = 'Australia'; SET default_text_search_config = 'pg_catalog.french'; SET search_path = ''`,
		"CALL trellis.drain()",
	} {
		if _, err := conn.Exec(t.Context(), statement); err != nil {
			t.Fatal(pgtest.Describe(err))
		}
	}
	wantCurrent(t, f)
	f.Check(t)
}

func TestTriggersAndChecksOnATargetHaveTheViewsSearchPath(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, read(t, "schema.sql"), `
		CREATE VIEW keyed AS SELECT shop, sum(qty)::small AS qty FROM t GROUP BY shop;
		CREATE VIEW keyless AS SELECT qty::small FROM t;`)
	f.Exec(t, read(t, "helpers.sql")+`
		CREATE TABLE events (what text);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
			INSERT INTO events VALUES (TG_TABLE_NAME || ' ' || TG_OP);
			RETURN NULL;
		END $$;
		CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON keyed FOR EACH ROW EXECUTE FUNCTION note();
		CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON keyless FOR EACH ROW EXECUTE FUNCTION note();`)
	step(t, f, read(t, "rows.sql"))
	step(t, f, "DELETE FROM t WHERE id <> 1; INSERT INTO t (shop, qty) VALUES (3, 7)")
	got := pgtest.Values[string](t, f.Pool, "SELECT DISTINCT what FROM events ORDER BY 1")
	if want := []string{"keyed DELETE", "keyed INSERT", "keyed UPDATE", "keyless DELETE", "keyless INSERT"}; !slices.Equal(got, want) {
		t.Fatalf("the triggers noted %q, want %q", got, want)
	}
}

func TestBoundFunctionsSurviveADump(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, read(t, "schema.sql"), `
		CREATE VIEW v AS
		SELECT id, email IS DISTINCT FROM 'admin' AS other, nullif(email, 'admin'), s.size, earliest(nested(qty)) OVER (ORDER BY id, place)
		FROM t, steps(qty) AS s;`)
	restored, dump := pgtest.Database(t), filepath.Join(t.TempDir(), "dump")
	for _, command := range [][]string{
		{"pg_dump", "--format", "custom", "--file", dump, f.URL},
		{"pg_restore", "--no-owner", "--no-comments", "--exit-on-error", "--dbname", restored.URL, dump},
	} {
		if output, err := exec.CommandContext(t.Context(), pgtest.Bin(t, command[0]), command[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command[0], err, output)
		}
	}
	restored.Exec(t, read(t, "rows.sql"))
	restored.Exec(t, "CALL trellis.drain()")
	if err := oracle.Check(t.Context(), restored.Pool, f.Views[0], f.Options); err != nil {
		t.Fatal(pgtest.Describe(err))
	}
}
