package coverage

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/compiler"
	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const wallets = `CREATE TABLE wallets (id int PRIMARY KEY, owner varchar(9), closes date);
	CREATE TABLE moves (id int PRIMARY KEY, wallet int, cents int, state varchar(9) DEFAULT 'done');
	INSERT INTO wallets VALUES (1, 'ann', '2000-01-01'), (2, 'bo', '2999-01-01'), (3, NULL, NULL);
	INSERT INTO moves VALUES (1, 1, 5), (2, 1, -7), (3, 2, 0), (4, NULL, 9);`

func TestInlinedFunctionsStayExact(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, wallets+`
		CREATE FUNCTION balance(w int, floor int DEFAULT -100) RETURNS numeric LANGUAGE sql STRICT SECURITY DEFINER SET search_path = ''
			AS 'SELECT coalesce(sum(cents), 0) FROM public.moves WHERE wallet = w AND cents > floor';
		CREATE FUNCTION owner_of(int) RETURNS text LANGUAGE sql AS 'SELECT owner FROM wallets WHERE id = $1';
		CREATE FUNCTION last_move(w wallets) RETURNS moves LANGUAGE sql AS 'SELECT * FROM moves WHERE wallet = w.id ORDER BY id DESC';
		CREATE FUNCTION is_open(w wallets) RETURNS boolean LANGUAGE sql RETURN w.closes > current_date;
		CREATE FUNCTION share(w int, part int) RETURNS bigint LANGUAGE sql AS 'SELECT sum(cents / part) FROM moves WHERE wallet = w';
		CREATE FUNCTION largest(w int, n int) RETURNS TABLE (move int, cents bigint) LANGUAGE sql
			BEGIN ATOMIC SELECT id, cents FROM moves WHERE wallet = w ORDER BY cents DESC, id LIMIT n; END;`, `
		SET TIME ZONE 'UTC';
		CREATE VIEW per_row AS SELECT id, balance(nullif(id, 3)), balance(floor => 0, w => id) AS credit, is_open(w), (last_move(w)).cents,
			CASE WHEN id > 1 THEN share(id, id - 1) END AS share FROM wallets w;
		CREATE VIEW grouped AS SELECT owner_of(wallet), sum(cents), balance(min(wallet)) FROM moves GROUP BY owner_of(wallet);
		CREATE VIEW in_from AS SELECT w.id, l.*, m.id AS last FROM wallets w LEFT JOIN LATERAL largest(w.id, 2) WITH ORDINALITY l ON true, last_move(w) m`)
	for _, step := range []string{
		"SELECT", "INSERT INTO moves VALUES (5, 3, 1), (6, 1, 8)", "UPDATE wallets SET owner = 'ann', closes = '2998-01-01' WHERE id > 1",
		"DELETE FROM moves WHERE id IN (3, 6); UPDATE moves SET wallet = 2 WHERE id = 1", "TRUNCATE moves",
	} {
		f.Step(t, step)
	}
}

func TestAFunctionMayReadAViewOfTheSameCompile(t *testing.T) {
	t.Parallel()
	const function = `SET check_function_bodies = off;
		CREATE FUNCTION balance(w int) RETURNS bigint LANGUAGE sql STABLE AS 'SELECT balance FROM balances WHERE wallet = w';`
	f := viewtest.New(t, wallets+function, `CREATE VIEW shown AS SELECT id, balance(id) FROM wallets;
		CREATE VIEW balances AS SELECT wallet, sum(cents) AS balance FROM moves GROUP BY wallet`)
	f.Step(t, "SELECT")
	f.Step(t, "UPDATE moves SET wallet = 3 WHERE id = 1")

	output, err := viewtest.TryCompile(t.Context(), wallets+function, "CREATE VIEW balances AS SELECT id AS wallet, balance(id) FROM wallets")
	if err != nil || !strings.Contains(output.Diagnostics, "reads itself") {
		t.Errorf("a view that reads itself through a function gave %v\n%s", err, output.Diagnostics)
	}
}

const (
	inlinable = `CREATE VIEW done AS SELECT * FROM moves WHERE state = 'done';
		CREATE FUNCTION doubled(n int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT n * 2';
		CREATE FUNCTION counted(w int) RETURNS bigint LANGUAGE sql RETURN (SELECT count(*) FROM moves WHERE wallet = w AND state IN ('done', 'sent'));
		CREATE FUNCTION balance(w int, floor int DEFAULT 0) RETURNS bigint LANGUAGE sql SET search_path = "$user", public AS $$
			-- It's all that isn't a debit.
			SELECT sum(doubled(cents)) + counted(w) FROM done WHERE wallet = w AND cents >= floor AND state <> 'a  b'
		$$;`
	inlining = "CREATE VIEW v AS SELECT id, balance(id) FROM wallets"
)

// replaced returns the statement of inlinable that holds before, as a replacement with after in its place.
func replaced(before, after string) string {
	for statement := range strings.SplitSeq(inlinable, "CREATE") {
		if strings.Contains(statement, before) {
			return "CREATE OR REPLACE" + strings.Replace(statement, before, after, 1)
		}
	}
	return "no statement holds " + before
}

var changesOfMeaning = []string{
	replaced(">= floor", "> floor"), replaced("'a  b'", "'a b'"), replaced("DEFAULT 0", "DEFAULT 1"), replaced("'sent'", "'void'"),
	replaced("state = 'done'", "true"), "ALTER FUNCTION balance STRICT", "ALTER FUNCTION balance SET search_path = public, other",
	"ALTER FUNCTION counted SET TIME ZONE 'UTC'",
}

func TestInstallChecksInlinedFunctions(t *testing.T) {
	t.Parallel()
	db := viewtest.Database(t)
	db.Exec(t, wallets+inlinable)
	install := viewtest.Compile(t, wallets+inlinable, inlining).Install
	try := func(change, install string) error {
		tx, err := db.Pool.Begin(t.Context())
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback(t.Context()) }()
		_, err = tx.Exec(t.Context(), change+";"+install)
		return err
	}
	for _, change := range changesOfMeaning {
		if err := try(change, install); err == nil || !strings.Contains(err.Error(), "differs from the one that was compiled") {
			t.Errorf("after %s the install gave %v", change, err)
		}
	}
	if err := try(replaced("-- It's all that isn't a debit.", "\r")+"ALTER FUNCTION counted STABLE COST 5", install); err != nil {
		t.Errorf("after a change of no meaning: %v", err)
	}

	dump, err := exec.CommandContext(t.Context(), pgtest.Bin(t, "pg_dump"), "--schema-only", "--dbname", db.URL).Output()
	path := filepath.Join(t.TempDir(), "dump.sql")
	if err != nil || os.WriteFile(path, dump, 0o600) != nil {
		t.Fatalf("pg_dump: %v", err)
	}
	for _, in := range []compiler.Input{{Schemas: []string{path}}, {DatabaseURL: db.URL}} {
		in.Files, in.Texts = []string{"view.sql"}, map[string]string{"view.sql": inlining}
		result, err := compiler.Compile(t.Context(), in)
		if err != nil || result.Program == nil {
			t.Fatalf("%v %+v", err, result)
		}
		if err := try("SELECT", emit.Install(result.Program)); err != nil {
			t.Errorf("compiled from %+v: %v", in, err)
		}
	}
}

func TestReplacingAnInlinedFunctionStopsTheView(t *testing.T) {
	for _, change := range []string{changesOfMeaning[2], changesOfMeaning[3], changesOfMeaning[4]} {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			f := viewtest.New(t, wallets+inlinable, inlining)
			f.Step(t, "SELECT")
			// What the body only calls costs a build, as it does where the query calls it.
			f.Step(t, replaced("n * 2", "n * 3")+replaced("floor", "floor"))
			f.Exec(t, change)
			f.Drain(t)
			got := pgtest.Value[string](t, f.Pool, "SELECT concat_ws(': ', state, error) FROM trellis.status")
			if !strings.HasPrefix(got, "stopped") || !strings.Contains(got, "was replaced") {
				t.Errorf("after %s the view is %s", change, got)
			}
		})
	}
}
