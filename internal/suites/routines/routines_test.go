//go:build slow

package routines_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// findings checks each routine of the schemas that match a pattern, and a trigger function as its first trigger calls it.
const findings = `
	WITH routines AS MATERIALIZED (
	  SELECT p.oid, t.tgrelid, t.tgoldtable, t.tgnewtable
	  FROM pg_proc AS p JOIN pg_language AS l ON l.oid = p.prolang
	    LEFT JOIN LATERAL (SELECT * FROM pg_trigger WHERE tgfoid = p.oid ORDER BY oid LIMIT 1) AS t ON true
	  WHERE l.lanname = 'plpgsql' AND p.pronamespace::regnamespace::text ~ $1 AND (p.prorettype <> 'trigger'::regtype OR t.oid IS NOT NULL))
	SELECT r.oid::regproc || ':' || concat_ws(' ', f.lineno, f.level, f.message, f.detail) AS finding
	FROM routines AS r, checker.plpgsql_check_function_tb(
	  r.oid, coalesce(r.tgrelid, 0), fatal_errors => false, extra_warnings => false, oldtable => r.tgoldtable, newtable => r.tgnewtable) AS f`

// intended matches the findings that are no fault.
var intended = regexp.MustCompile(strings.Join([]string{
	`cast "text(\[\])?" value to`, // a literal without a type, or text that is meant to be parsed
	`^trellis\.(commit_refusal|begin_command|settle):\d+ error .*(termination|cannot commit)`, // they try a COMMIT to learn how it fails
	`^trellis_log\.\w+:\d* ?warning unused variable`,                                          // one declaration serves every kind of trigger
	`^trellis\.quick_batch:\d+ warning cannot determinate`,                                    // each view has its own function to call
}, "|"))

func check(t *testing.T, conn *pgx.Conn, schemas string) {
	t.Helper()
	for _, finding := range pgtest.Values[string](t, conn, findings, schemas) {
		if !intended.MatchString(finding) {
			t.Error(finding)
		}
	}
}

// within runs SQL and then a test, and undoes both.
func within(t *testing.T, conn *pgx.Conn, sql string, test func()) {
	t.Helper()
	defer func() { _, _ = conn.Exec(t.Context(), "ROLLBACK") }() // Should it fail, so does the next statement.
	if _, err := conn.Exec(t.Context(), "BEGIN;"+sql); err != nil {
		t.Fatal(pgtest.Describe(err))
	}
	test()
}

func TestSlowRoutinesPassPlpgsqlCheck(t *testing.T) {
	db := pgtest.ClusterWithPlpgsqlCheck(t).Database(t)
	db.ExecSuper(t, "CREATE SCHEMA checker AUTHORIZATION "+db.Name+"; CREATE EXTENSION plpgsql_check SCHEMA checker")
	db.Exec(t, emit.Core())
	conn := db.Connect(t)

	t.Run("a planted fault", func(t *testing.T) {
		within(t, conn, "CREATE FUNCTION planted() RETURNS void LANGUAGE plpgsql AS 'BEGIN PERFORM missing FROM trellis.view; END'", func() {
			if found := pgtest.Values[string](t, conn, findings, "^public$"); len(found) != 1 {
				t.Errorf("found %q, want the missing column", found)
			}
		})
	})
	t.Run("core", func(t *testing.T) {
		upgrade := "CREATE SCHEMA trellisc_upgrade;" + read(t, glob(t, "../../../emit/core/upgrade/*.sql")...)
		const schema = "CREATE TABLE t (x int);" // for the core's trigger functions to have a table
		within(t, conn, upgrade+schema+viewtest.Compile(t, schema, "CREATE VIEW v AS SELECT x FROM t").Install, func() {
			check(t, conn, "^(trellis|trellisc_upgrade)$")
		})
	})

	generated := func(name, schema, views string) {
		t.Run(name, func(t *testing.T) {
			install := viewtest.Compile(t, schema, views).Install
			within(t, conn, schema+install, func() { check(t, conn, `^"?trellis_`) })
		})
	}
	for _, writes := range glob(t, "../../../golden/*/writes.sql") {
		dir := filepath.Dir(writes)
		generated(filepath.Base(dir), read(t, dir+"/schema.sql"), read(t, dir+"/view.sql"))
	}
	for _, views := range glob(t, "../coverage/testdata/views/*.sql") {
		generated(filepath.Base(views), read(t, "../coverage/testdata/schema.sql"), read(t, views))
	}
	const release1 = "../upgrade/testdata/release1/"
	t.Run("release 1", func(t *testing.T) {
		within(t, conn, read(t, release1+"schema.sql", release1+"shop/install.sql"), func() { check(t, conn, "^trellis_") })
	})
}

func glob(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 {
		t.Fatalf("nothing matches %s (%v)", pattern, err)
	}
	return paths
}

func read(t *testing.T, paths ...string) string {
	t.Helper()
	var text []byte
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		text = slices.Concat(text, content)
	}
	return string(text)
}
