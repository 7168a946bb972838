package migration

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/output"
	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

func TestEachToolGoesUpAndDown(t *testing.T) {
	for tool, undoes := range map[string]bool{
		"goose": true, "golang-migrate": true, "dbmate": true, "prisma": true, "flyway": true, "supabase": false, "drizzle": false,
	} {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			f := folder(t, tool, "U0__undo.sql")
			r, first, second := newRunner(t, f), write(t, f, total), write(t, f, wider)
			if r.up(first, second); tool == "drizzle" {
				r.drain()
			}
			r.has("total", "(10,2)")
			if !undoes {
				return
			}
			if r.down(second); tool != "goose" {
				r.drain()
			}
			r.has("total", "(10)")
			if err := oracle.Uninstalled(t.Context(), r.down(first).Pool); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestPlainFilesRunWithOrWithoutATransaction(t *testing.T) {
	t.Parallel()
	f := folder(t, "sql")
	r := newRunner(t, f)
	for _, change := range write(t, f, total).Changes {
		r.psql(change.Path)
	}
	r.has("total", "(10)")
	var printed string
	for _, change := range write(t, f, wider).Changes {
		printed = r.psql(change.Path, "--single-transaction")
	}
	if !strings.Contains(printed, "left for workers") {
		t.Errorf("the build says %q", printed)
	}
	r.has("total", "(10)")
	r.drain().has("total", "(10,2)")
}

func TestViewsComeAndGoAroundOneAnother(t *testing.T) {
	t.Parallel()
	f := folder(t, "goose")
	r := newRunner(t, f).up(write(t, f, total))
	stack := write(t, f, stacked)
	r.up(stack).has("amounts total twice", "(2)")

	// The view that goes reads a column that goes.
	narrow := write(t, f, "CREATE VIEW amounts AS SELECT DISTINCT amount FROM orders;"+total)
	r.up(narrow).has("amounts total", "(10)")
	r.down(narrow).has("amounts total twice", "(2)")
	r.down(stack).has("total", "(10)")
}

func TestAViewAboveFollowsWithoutBeingInTheMigration(t *testing.T) {
	t.Parallel()
	f := folder(t, "goose")
	r := newRunner(t, f).up(write(t, f, stacked))
	lower := write(t, f, strings.Replace(stacked, "count(*) AS n", "count(*) * 3 AS n, max(id) AS last", 1))
	r.up(lower).has("amounts total twice", "(6)")
	r.down(lower).has("amounts total twice", "(2)")
}

func TestBranchesThatChangeTwoViewsMerge(t *testing.T) {
	t.Parallel()
	f := folder(t, "goose")
	r := newRunner(t, f).up(write(t, f, total))
	theirs := propose(t, f, total+amounts, usual)
	r.up(write(t, f, doubled), theirs).has("amounts total", "(20)")
	merge(t, f, "9", theirs)
	wantNothing(t, f, doubled+amounts)
}

func TestOnlyAViewThatIsStillOursIsRemoved(t *testing.T) {
	t.Parallel()
	like := func(name string) string { return strings.Replace(amounts, "amounts", name, 1) }
	f, elsewhere := folder(t, "goose"), folder(t, "goose")
	neighbour := Folder{Tool: f.Tool, Dir: f.Dir, Package: f.Package, Out: "../neighbour/views"}
	r := newRunner(t, f).up(write(t, f, total+like("gone")+like("kept")+like("moved")+like("near")+like("old")))
	r.up(write(t, neighbour, like("near")), write(t, elsewhere, like("moved")))
	r.Exec(t, "ALTER TABLE old RENAME TO renamed; CREATE INDEX mine ON renamed (n)")

	plan := writeWith(t, f, total+like("renamed"), Options{BuildWait: time.Minute, Keep: []string{"kept"}})
	r.up(plan).has("kept moved near renamed total", "(10)")
	if len(plan.Removed) != 3 || !pgtest.Value[bool](t, r.Pool, "SELECT to_regclass('mine') IS NOT NULL") {
		t.Errorf("it meant to remove %v, or lost the renamed table", plan.Removed)
	}
	wantNothing(t, f, total+like("renamed"))
	r.Exec(t, "ALTER TABLE renamed RENAME TO old")
	r.down(plan).has("gone kept moved near old total", "(10)")
}

func TestTheDownPartGivesBackWhatWasTakenOver(t *testing.T) {
	t.Parallel()
	f := folder(t, "goose")
	r := newRunner(t, f)
	r.Exec(t, strings.Replace(amounts, "VIEW", "MATERIALIZED VIEW", 1)+total+"CREATE UNIQUE INDEX ON amounts (amount)")
	plan := write(t, f, "SET trellis.take_over = on;"+amounts+total)
	r.up(plan).has("amounts total", "(10)")
	r.down(plan).Exec(t, "INSERT INTO orders VALUES (3, 5); REFRESH MATERIALIZED VIEW CONCURRENTLY amounts")
	if got := pgtest.Value[string](t, r.Pool, "SELECT amounts::text || total::text FROM amounts, total"); got != "(5,3)(15)" {
		t.Errorf("got %s", got)
	}
}

func TestTheSwitchWaitsForOldSnapshotsButNotForEver(t *testing.T) {
	t.Parallel()
	f := folder(t, "goose")
	r := newRunner(t, f).up(write(t, f, total))
	plan := writeWith(t, f, wider, Options{BuildWait: 200 * time.Millisecond})
	reader, flyway := r.Connect(t), r.Connect(t)
	for conn, sql := range map[*pgx.Conn]string{reader: "SELECT 1", flyway: "SELECT pg_try_advisory_xact_lock(77430000000000)"} {
		if _, err := conn.Exec(t.Context(), "BEGIN ISOLATION LEVEL REPEATABLE READ; "+sql); err != nil {
			t.Fatal(err)
		}
	}
	if err := r.try(plan, true); err == nil || !strings.Contains(pgtest.Describe(err), strconv.Itoa(int(reader.PgConn().PID()))) {
		t.Fatalf("beside an old snapshot: %v", err)
	}
	r.has("total", "(10)")
	if _, err := reader.Exec(t.Context(), "COMMIT"); err != nil {
		t.Fatal(err)
	}
	plan.Changes[0].New = []byte(strings.ReplaceAll(string(plan.Changes[0].New), "0.2 seconds", "1 minute"))
	r.up(plan).has("total", "(10,2)")
}

func TestAFolderOfRelease1GoesOn(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("../../../../examples/sqlc/migrations/00002_trellisc_views.sql")
	if err != nil {
		t.Fatal(err)
	}
	const (
		votes  = "CREATE TABLE votes (post_id bigint NOT NULL, voter text NOT NULL, points integer NOT NULL, PRIMARY KEY (post_id, voter));"
		scores = "CREATE VIEW post_scores AS SELECT post_id, max(points) AS best FROM votes GROUP BY post_id;"
	)
	f := folder(t, "goose")
	old := Plan{Changes: []output.Change{{Path: filepath.Join(f.Dir, "00002_trellisc_views.sql"), New: text}}}
	put(t, old.Changes[0].Path, string(text))
	r := newRunner(t, f)
	r.Exec(t, votes+"INSERT INTO votes VALUES (1, 'a', 1)")
	r.up(old).drain()

	// Release 1 promised that a view stays when it leaves its file.
	without := write(t, f, total)
	if len(without.Changes) != 2 || len(without.Removed) > 0 || strings.Contains(string(without.Changes[1].New), "$trellis$") {
		t.Fatalf("want the core and then the view alone, got %d files that remove %v", len(without.Changes), without.Removed)
	}
	changed := write(t, f, votes+total+scores)
	wantRow := func(want string) {
		t.Helper()
		if got := pgtest.Value[string](t, r.Pool, "SELECT s::text FROM post_scores AS s"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	r.up(without, changed).has("post_scores total", "(10)")
	wantRow("(1,1)")
	r.down(changed).down(without)
	wantRow("(1,1,1)")
	if err := oracle.Uninstalled(t.Context(), r.down(old).Pool); err != nil {
		t.Error(err)
	}
}
