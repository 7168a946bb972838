// Package supabase_test runs the example against a stand-in for Supabase's roles and default privileges.
package supabase_test

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/script"
)

const (
	ann = "00000000-0000-0000-0000-00000000000a"
	bob = "00000000-0000-0000-0000-00000000000b"

	insufficientPrivilege = "42501"
)

// project is a copy of the example's folder, and its database.
type project struct {
	t             *testing.T
	dir, trellisc string
	// postgres runs the migrations, and api is the session of the API, which takes a role for each request.
	postgres, api *pgx.Conn
	applied       []string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(pgtest.Describe(err))
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func newProject(t *testing.T) *project {
	t.Helper()
	address, err := url.Parse(pgtest.Cluster(t).URL())
	must(t, err)
	connect := func(role, sql string) *pgx.Conn {
		address.User = url.User(role)
		conn := (&pgtest.DB{URL: address.String()}).Connect(t)
		_, err := conn.Exec(t.Context(), sql)
		must(t, err)
		return conn
	}
	connect("postgres", "CREATE ROLE supabase_admin LOGIN SUPERUSER")
	connect("supabase_admin", "ALTER ROLE postgres RENAME TO bootstrap;"+read(t, "testdata/platform.sql"))

	build := exec.CommandContext(t.Context(), "go", "tool", "-n", "trellisc")
	build.Stderr = t.Output()
	program, err := build.Output()
	must(t, err)
	p := &project{
		t: t, dir: t.TempDir(), trellisc: strings.TrimSpace(string(program)),
		postgres: connect("postgres", fmt.Sprintf("INSERT INTO auth.users VALUES ('%s'), ('%s')", ann, bob)),
		api:      connect("authenticator", ""),
	}
	must(t, os.CopyFS(p.dir, os.DirFS(".")))
	return p
}

func (p *project) migrations() []string {
	paths, err := filepath.Glob(filepath.Join(p.dir, "supabase", "migrations", "*.sql"))
	must(p.t, err)
	return paths
}

func (p *project) compile(views string) {
	p.t.Helper()
	must(p.t, os.WriteFile(filepath.Join(p.dir, "view.sql"), []byte(views), 0o600))
	command := exec.CommandContext(p.t.Context(), p.trellisc,
		"compile", "view.sql", "--schema", "supabase/migrations", "--migration", "supabase", "--emit", "views")
	command.Dir = p.dir
	if printed, err := command.CombinedOutput(); err != nil {
		p.t.Fatalf("compile: %v\n%s", err, printed)
	}
}

// addMigration makes a file of the example the newest migration.
func (p *project) addMigration(file string) {
	p.t.Helper()
	folder, newest := filepath.Split(slices.Max(p.migrations()))
	digits, _, _ := strings.Cut(newest, "_")
	version, err := strconv.ParseInt(digits, 10, 64)
	must(p.t, err)
	must(p.t, os.Rename(filepath.Join(p.dir, file), fmt.Sprintf("%s%d_%s", folder, version+1, file)))
}

// push applies the new migrations as Supabase does: each is one pipeline, which ends in the statement that records it.
func (p *project) push() {
	p.t.Helper()
	for _, path := range p.migrations()[len(p.applied):] {
		var pipeline pgconn.Batch
		for _, statement := range script.Split(read(p.t, path) + "SELECT 'recorded';") {
			pipeline.ExecParams(statement.SQL, nil, nil, nil, nil)
		}
		must(p.t, p.postgres.PgConn().ExecBatch(p.t.Context(), &pipeline).Close())
		p.applied = append(p.applied, path)
	}
}

func (p *project) drain() {
	p.t.Helper()
	_, err := p.postgres.Exec(p.t.Context(), "CALL trellis.drain()")
	must(p.t, err)
}

// request runs a statement as the API would for a role and a user, and returns the integers that it gives.
func (p *project) request(role, user, sql string) (values []int64, err error) {
	ctx := p.t.Context()
	err = pgx.BeginFunc(ctx, p.api, func(tx pgx.Tx) error {
		const become = "SELECT set_config('role', $1, true), set_config('request.jwt.claims', json_build_object('sub', nullif($2, ''))::text, true)"
		if _, err := tx.Exec(ctx, become, role, user); err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, sql, pgx.QueryExecModeExec) // Collecting reports the error.
		values, err = pgx.CollectRows(rows, pgx.RowTo[int64])
		return err
	})
	return values, err
}

func (p *project) want(role, user, sql string, want ...int64) {
	p.t.Helper()
	if got, err := p.request(role, user, sql); err != nil || !slices.Equal(got, want) {
		p.t.Errorf("%s: %s gives %v, %v; want %v", role, sql, got, err, want)
	}
}

func (p *project) wantDenied(role, user string, statements ...string) {
	p.t.Helper()
	for _, sql := range statements {
		got, err := p.request(role, user, sql)
		if denial, ok := errors.AsType[*pgconn.PgError](err); !ok || denial.Code != insufficientPrivilege {
			p.t.Errorf("%s: %s gives %v, %v; want it denied", role, sql, got, err)
		}
	}
}

// privileges lists what the API's roles may do with the schemas of trellisc, and with any relation but the application's table.
const privileges = `
SELECT concat_ws(' ', role, privilege, name) FROM unnest('{anon,authenticated,service_role}'::text[]) AS role, LATERAL (
  SELECT privilege, nspname::text FROM pg_namespace, unnest('{USAGE,CREATE}'::text[]) AS privilege
  WHERE nspname LIKE 'trellis%' AND has_schema_privilege(role, oid, privilege)
  UNION ALL
  SELECT privilege, relname FROM pg_class, unnest('{SELECT,INSERT,UPDATE,DELETE,TRUNCATE,REFERENCES,TRIGGER}'::text[]) AS privilege
  WHERE relowner = 'postgres'::regrole AND relkind IN ('r', 'p', 'v') AND relname <> 'expenses' AND has_table_privilege(role, oid, privilege)
) AS held (privilege, name) ORDER BY 1`

// checkAccess expects Ann to have spent 700 and Bob 50, and the views to be drained.
func (p *project) checkAccess() {
	p.t.Helper()
	granted := []string{"authenticated SELECT my_total", "authenticated SELECT spending", "service_role SELECT spending", "service_role SELECT totals"}
	if got := pgtest.Values[string](p.t, p.postgres, privileges); !slices.Equal(got, granted) {
		p.t.Errorf("the roles have %q, want %q", got, granted)
	}
	const getBob = "SELECT cents FROM totals_get('" + bob + "')"
	closed := []string{"SELECT cents FROM totals", "SELECT cents FROM totals_stored", getBob, "SELECT count(*) FROM trellis.status"}
	p.wantDenied("anon", "", append(closed, "SELECT cents FROM spending", "SELECT cents FROM my_total")...)
	p.wantDenied("authenticated", ann, closed...)

	p.want("authenticated", ann, "SELECT cents FROM spending ORDER BY 1", 200, 500)
	p.want("authenticated", bob, "SELECT cents FROM spending", 50)
	p.want("authenticated", ann, "SELECT cents FROM my_total", 700)
	p.want("service_role", "", "SELECT cents FROM spending ORDER BY 1", 50, 200, 500)
	p.want("service_role", "", getBob, 50)
}

func TestEachRoleGetsWhatTheFilesGrant(t *testing.T) {
	p := newProject(t)
	views := read(t, "view.sql")
	p.compile(views)
	p.addMigration("my_total.sql")
	p.push()

	p.want("authenticated", ann, "INSERT INTO expenses (category, cents) VALUES ('rent', 500), ('food', 100), ('toys', 9)")
	p.want("authenticated", ann, "UPDATE expenses SET cents = 200 WHERE category = 'food'")
	p.want("authenticated", ann, "DELETE FROM expenses WHERE category = 'toys'")
	p.want("authenticated", bob, "INSERT INTO expenses (category, cents) VALUES ('food', 50)")
	p.want("authenticated", ann, "SELECT cents FROM spending")
	p.want("authenticated", ann, "SELECT cents FROM my_total", 700)
	p.drain()
	p.checkAccess()

	// A new column in the middle gives each view a new relation, which the default privileges reach again.
	p.compile(strings.ReplaceAll(views, "sum(cents)", "count(*) AS entries, sum(cents)"))
	p.push()
	p.want("authenticated", bob, "SELECT entries FROM spending", 1)
	p.checkAccess()
}
