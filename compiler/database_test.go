package compiler

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/internal/testkit/casefile"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

const emptyDatabase = `DO $$
DECLARE statement text;
BEGIN
    FOR statement IN
        SELECT format('DROP SCHEMA %I CASCADE', nspname) FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema)'
        UNION ALL SELECT format('DROP PUBLICATION %I', pubname) FROM pg_publication
    LOOP
        EXECUTE statement;
    END LOOP;
    CREATE SCHEMA public;
END $$`

func TestAServerAndItsDDLGiveTheSamePlans(t *testing.T) {
	cases, err := filepath.Glob("../internal/suites/conformance/testdata/*.sql")
	if err != nil || len(cases) == 0 {
		t.Fatalf("no cases: %v", err)
	}
	db := pgtest.Database(t)
	for _, path := range cases {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		c, err := casefile.Parse(string(text))
		if err != nil {
			t.Fatal(err)
		}
		if c.Headers["refuse"] != "" {
			continue
		}
		t.Run(filepath.Base(path), func(t *testing.T) {
			db.ExecSuper(t, emptyDatabase+";"+c.Schema)
			inFolder(t, "ddl.sql", c.Schema, "view.sql", c.View)
			view := []string{"view.sql"}
			want := plans(t, Input{Files: view, Schemas: []string{"ddl.sql"}})
			for i, got := range plans(t, Input{Files: view, DatabaseURL: db.URL}) {
				// A server prints a plain view or a function in its own words, so positions in it differ.
				if strings.Contains(c.Schema, " VIEW ") || len(got.Inlined.Functions) > 0 {
					got.Root, got.ReadThrough, got.Inlined.Functions = want[i].Root, want[i].ReadThrough, want[i].Inlined.Functions
				}
				if !reflect.DeepEqual(got, want[i]) {
					t.Errorf("the plans of %s differ", got.Name)
				}
			}
		})
	}
}

func TestExtensionsComeFromTheServer(t *testing.T) {
	db := pgtest.Database(t)
	db.ExecSuper(t, `CREATE SCHEMA ext; CREATE EXTENSION citext; CREATE EXTENSION hstore;
		CREATE EXTENSION ltree SCHEMA ext; CREATE EXTENSION "uuid-ossp"`)
	db.Exec(t, `DO $$ BEGIN EXECUTE 'CREATE TABLE people (email citext, facts hstore, id uuid)'; END $$`)
	db.ExecSuper(t, "CREATE TABLE teams (email citext, path ext.ltree)")
	inFolder(t, "view.sql", `SET search_path = public, ext;
		CREATE VIEW v AS
		SELECT email, facts -> 'city' AS city, subpath(path, 0, 1) AS root, uuid_generate_v5(id, email) AS key, count(*) AS n
		FROM people JOIN teams USING (email) WHERE path <@ 'a.b' AND facts ? 'city' GROUP BY 1, 2, 3, 4`)
	for _, url := range []string{db.URL, db.Pooler(t)} {
		expect(t, outputs(t, Input{DatabaseURL: url}), "v(email public.citext, city text, root ext.ltree, key uuid, n bigint)")
	}
}

func TestUsualExtensionsNeedNoServer(t *testing.T) {
	const schema = `CREATE SCHEMA ext; CREATE EXTENSION citext; CREATE EXTENSION IF NOT EXISTS citext SCHEMA ext;
		CREATE EXTENSION hstore WITH SCHEMA ext; CREATE EXTENSION ltree; ALTER EXTENSION ltree SET SCHEMA ext;
		CREATE EXTENSION pg_trgm; CREATE EXTENSION pgcrypto; CREATE EXTENSION intarray;
		CREATE TABLE people (email citext PRIMARY KEY, facts ext.hstore, path ext.ltree, teams int[], aliases citext[])`
	db := pgtest.Database(t)
	db.ExecSuper(t, schema)
	inFolder(t, "ddl.sql", schema, "view.sql", `SET search_path = public, ext;
		CREATE VIEW v AS
		SELECT subpath(a.path, 0, 1) AS root, max(a.email) AS last, sum(similarity(a.email, b.facts -> 'mail')) AS alike,
			count(DISTINCT digest(a.email::text, 'md5')) AS n, sum(icount(a.teams & b.teams)) AS shared
		FROM people a JOIN people b ON a.email = b.aliases[1] WHERE a.path <@ 'a.b' AND a.email LIKE '%@%' GROUP BY 1`)
	for _, in := range []Input{{Schemas: []string{"ddl.sql"}}, {DatabaseURL: db.URL}} {
		expect(t, outputs(t, in), "v(root ext.ltree, last public.citext, alike real, n bigint, shared bigint)")
	}
	db.ExecSuper(t, emit.Install(compile(t, Input{Schemas: []string{"ddl.sql"}}).Program))
}

func TestFilesAddOnlyWhatTheServerLacks(t *testing.T) {
	db := pgtest.Database(t)
	db.Exec(t, shop)
	inFolder(t,
		"schema.sql", "CREATE TABLE orders (id int, amount int); ALTER TABLE orders ALTER amount TYPE real, ADD shop int",
		"view.sql", `CREATE TABLE shops (shop int, name text);
			CREATE VIEW v AS SELECT name, sum(amount) AS total FROM orders JOIN shops USING (shop) GROUP BY name`)
	expect(t, outputs(t, Input{DatabaseURL: db.URL}), "v(name text, total numeric)")
}

func TestADumpWithDataAndPlaceholderViews(t *testing.T) {
	db := pgtest.Database(t)
	// A view that relies on a primary key is dumped as a placeholder first.
	db.Exec(t, shop+`CREATE VIEW keyed AS SELECT id, region, sum(amount) AS amount FROM orders GROUP BY id;
		CREATE VIEW above AS SELECT region, amount FROM keyed;
		INSERT INTO orders VALUES (1, '''; DROP TABLE orders; /*', 1)`)
	dump, err := exec.CommandContext(t.Context(), pgtest.Bin(t, "pg_dump"), "--clean", "--if-exists", "--create", "--dbname", db.URL).Output()
	if err != nil {
		t.Fatalf("pg_dump: %v", err)
	}
	inFolder(t, "dump.sql", string(dump), "view.sql", strings.Replace(totals, "orders", "above", 1))
	for _, in := range []Input{{Schemas: []string{"dump.sql"}}, {DatabaseURL: db.URL}} {
		expect(t, outputs(t, in), "totals(region text, total numeric)")
		if sources := compile(t, in).Program.Views[0].Sources; len(sources) != 1 || sources[0].Table.Name != "orders" {
			t.Errorf("the sources are %+v", sources)
		}
	}
}
