package cli

import (
	"net/url"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

func TestUpgrade(t *testing.T) {
	db := pgtest.Database(t)
	t.Setenv("DATABASE_URL", db.URL)
	trellisc(t, 0, "upgrade").prints("nothing to upgrade")
	for _, name := range []string{"00001_posts.sql", "00002_trellisc_views.sql"} {
		up, _, _ := strings.Cut(readFile(t, "../../../../examples/sqlc/migrations/"+name), "-- +goose Down")
		db.Exec(t, up)
	}
	trellisc(t, 0, "drain").prints("public.post_scores current")
	if got := decode[upgradeResult](trellisc(t, 0, "upgrade", "--json")); got != (upgradeResult{1, emit.FormatVersion}) {
		t.Errorf("got %+v", got)
	}
	trellisc(t, 0, "status").prints("public.post_scores current")
	trellisc(t, 0, "upgrade").prints("up to date")
	db.Exec(t, "CREATE OR REPLACE FUNCTION trellis.format_version() RETURNS integer LANGUAGE sql STABLE RETURN 99")
	trellisc(t, 0, "upgrade").prints("version 99, which is newer")
}

func TestCommandsWarnOfMoreRightsThanTheOwners(t *testing.T) {
	db := deploy(t, shares)
	trellisc(t, 0, "status", "--database-url", db.SuperURL).says("warning: role", "is a superuser", `connect as "`+db.Name+`"`)

	worker := db.Name + "_worker"
	db.ExecSuper(t, "CREATE ROLE "+worker+" LOGIN PASSWORD 'secret' IN ROLE "+db.Name)
	t.Cleanup(func() { db.ExecSuper(t, "DROP ROLE "+worker) })
	address, _ := url.Parse(db.URL)
	address.User = url.UserPassword(worker, "secret")
	for _, url := range []string{db.URL, address.String()} {
		if r := trellisc(t, 0, "status", "--database-url", url); r.stderr != "" {
			t.Errorf("with the owner's rights it says %s", r.stderr)
		}
	}
	db.ExecSuper(t, "GRANT pg_read_all_data TO "+worker)
	trellisc(t, 0, "drain", "--database-url", address.String()).says("is a member of other roles")
}
