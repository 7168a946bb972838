package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trellisc/trellisc/internal/lib/cluster"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

// deploy compiles and installs views, in a database that DATABASE_URL names.
func deploy(t *testing.T, views string) *pgtest.DB {
	t.Helper()
	return deployWith(t, schema, views)
}

func deployWith(t *testing.T, tables, views string) *pgtest.DB {
	t.Helper()
	db := pgtest.Database(t)
	db.Exec(t, tables)
	t.Setenv("DATABASE_URL", db.URL)
	project(t, views)
	writeFile(t, "schema.sql", tables)
	trellisc(t, 0, "compile", "view.sql")
	trellisc(t, 0, "install", "views").prints("building").says("'trellisc drain'")
	return db
}

// bypass writes in a way that neither capture nor the audit notices.
func bypass(t *testing.T, db *pgtest.DB, write string) {
	t.Helper()
	db.Exec(t, write)
	db.Exec(t, "UPDATE trellis.progress SET drained = pg_current_snapshot(), sealed = pg_current_snapshot()")
}

func wantShares(t *testing.T, db *pgtest.DB, want int) {
	t.Helper()
	if got := pgtest.Value[int](t, db.Pool, "SELECT sum(share)::integer FROM shares"); got != want {
		t.Errorf("the shares add up to %d, want %d", got, want)
	}
}

func TestALifeOfOperations(t *testing.T) {
	db := deploy(t, shares)
	trellisc(t, 2, "verify").says("is not built", "'trellisc drain'")
	trellisc(t, 0, "drain").prints("VIEW STATE PENDING LAG HELD LOG KEEPS public.shares current 0 0s 0").says("built")
	trellisc(t, 0, "install", "views").prints("current")
	trellisc(t, 0, "__complete", "status", "").prints("public.shares")
	wantShares(t, db, 150)

	trellisc(t, 0, "pause", "shares").prints("paused")
	db.Exec(t, "INSERT INTO orders VALUES (3, 'north', 0), (4, 'north', 100)")
	trellisc(t, 0, "drain").says("warning: public.shares: paused")
	trellisc(t, 0, "verify").prints("is exact, but for 2 pending changes")
	if got := decode[[]statusRow](trellisc(t, 0, "resume", "--json")); got[0].State != "behind" || got[0].Pending != 2 || got[0].LagSeconds <= 0 {
		t.Errorf("got %+v", got)
	}

	trellisc(t, 0, "drain", "shares").prints("degraded").says("warning:", "division by zero")
	trellisc(t, 0, "held").prints(`public.shares public.orders {"id": 3}`, "division by zero")
	if got := decode[[]heldRow](trellisc(t, 0, "held", "shares", "--json")); len(got) != 1 || got[0].Attempts != 1 || got[0].RetryAt.IsZero() {
		t.Errorf("got %+v", got)
	}
	trellisc(t, 0, "verify").prints("is exact, but for what 'trellisc held' lists (1)")
	if got := decode[[]verdict](trellisc(t, 0, "verify", "--json")); got[0].State != "degraded" || got[0].Held != 1 {
		t.Errorf("got %+v", got)
	}
	trellisc(t, 0, "release").says("warning:", "held")
	bypass(t, db, "UPDATE orders SET amount = 1000 WHERE id = 3")
	trellisc(t, 0, "release", "shares", "--source", "orders", "--key", `{"id": 3}`).prints("current")
	trellisc(t, 0, "held").prints("Nothing is held")
	trellisc(t, 0, "held", "--json").prints("[]")
	wantShares(t, db, 161)

	bypass(t, db, "DELETE FROM orders WHERE id = 2")
	trellisc(t, 0, "recompute", "shares", "--source", "orders", "--key", `{"id": 2}`, "--prior", `{"region": "south"}`).prints("behind")
	trellisc(t, 0, "drain")
	wantShares(t, db, 111)

	bypass(t, db, "INSERT INTO orders VALUES (5, 'west', 1)")
	trellisc(t, 1, "verify").prints("public.shares has", "west", "actual no row")
	if got := decode[[]verdict](trellisc(t, 1, "verify", "--json")); got[0].Exact || len(got[0].Differences) == 0 {
		t.Errorf("got %+v", got)
	}
	trellisc(t, 0, "verify", "shares", "--repair").prints("is exact, after repairing")
	wantShares(t, db, 1111)

	bypass(t, db, "DELETE FROM orders WHERE id = 5")
	trellisc(t, 0, "rebuild").prints("current")
	trellisc(t, 0, "verify").prints("public.shares is exact")
	trellisc(t, 0, "detach", "shares").prints("detached")
	trellisc(t, 0, "drain").says("warning: public.shares: detached")
	trellisc(t, 2, "rebuild").says("detached", "install it again")
	trellisc(t, 2, "verify").says("detached", "install it again")
	wantShares(t, db, 111)
}

func TestAStoppedViewFailsADrain(t *testing.T) {
	db := deploy(t, shares)
	db.Exec(t, `
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE insufficient_privilege USING MESSAGE = E'no\e\nway'; END$$;
		CREATE TRIGGER refuse AFTER INSERT ON shares FOR EACH ROW EXECUTE FUNCTION refuse()`)
	trellisc(t, 1, "drain").prints("public.shares is stopped: no").says("public.shares: stopped: no", `\u000Away`, "trellisc resume")
	trellisc(t, 1, "verify").says("public.shares: stopped: no")
	db.Exec(t, "DROP FUNCTION refuse CASCADE")
	trellisc(t, 0, "resume")
	trellisc(t, 0, "drain").prints("current")
}

func TestARenamedViewStaysUntilItIsUninstalled(t *testing.T) {
	db := deploy(t, shares)
	writeFile(t, "view.sql", strings.Replace(shares, "shares", "portions", 1))
	trellisc(t, 0, "compile", "view.sql").prints("removed views/shares_view.go").says("'trellisc uninstall VIEW'")
	trellisc(t, 0, "install", "views/install.sql").prints("public.portions", "public.shares")

	db.Exec(t, "CREATE VIEW mine AS TABLE shares")
	trellisc(t, 2, "uninstall", "shares").says("mine")
	trellisc(t, 0, "drain", "shares").prints("current")
	db.Exec(t, "DROP VIEW mine")
	if r := trellisc(t, 0, "uninstall", "shares").prints("public.portions"); strings.Contains(r.stdout, "shares") ||
		pgtest.Value[bool](t, db.Pool, "SELECT to_regclass('shares') IS NOT NULL") {
		t.Errorf("shares remains:\n%s", r.stdout)
	}
	db.Exec(t, "INSERT INTO orders VALUES (3, 'west', 1)")
	trellisc(t, 0, "drain")
	trellisc(t, 0, "verify").prints("public.portions is exact")
}

func TestInstallTakesAByteOrderMarkAndPassesWarningsOn(t *testing.T) {
	deploy(t, shares)
	writeFile(t, "edited/install.sql", "\uFEFFDO $$BEGIN RAISE WARNING 'take care'; END$$")
	trellisc(t, 0, "install", "edited").says("take care")
}

func TestAFailedConnectionIsSaidOnce(t *testing.T) {
	db := pgtest.Database(t)
	project(t, shares)
	missing, err := url.Parse(db.URL)
	if err != nil {
		t.Fatal(err)
	}
	missing.Path += "_not"
	for _, line := range [][]string{{"status"}, {"compile", "view.sql"}} {
		r := trellisc(t, 2, append(line, "--database-url", missing.String())...)
		if r.says("cannot connect to database"); strings.Count(r.stderr, "3D000") != 1 || strings.Contains(r.stderr, "TLS") {
			t.Errorf("%s said %s", line, r.stderr)
		}
	}
}

func TestNamesAndValuesStayText(t *testing.T) {
	const view, table = "\"a.\\\"\"\x1b[2J\u009b\"", "\"t\x1b[2J\""
	const create = "CREATE TABLE " + table + " (id integer PRIMARY KEY, word text);"
	db := deployWith(t, create, "CREATE VIEW "+view+" AS SELECT sum(word::integer) AS n FROM "+table)
	db.Exec(t, "INSERT INTO "+table+" VALUES (1, $1)", "\x1b]0;\a\u009b\u202e")
	for _, command := range []string{"drain", "status", "held", "verify", "release", "rebuild"} {
		trellisc(t, 0, command).prints("[2J")
		trellisc(t, 0, command, "--json").prints("[2J")
	}
	if got := decode[[]heldRow](trellisc(t, 0, "held", view, "--json")); !strings.Contains(got[0].Error, "\x1b]0;\a\u009b\u202e") {
		t.Errorf("JSON changed the error to %q", got[0].Error)
	}
}

func TestMissingThingsAreNamed(t *testing.T) {
	empty := pgtest.Database(t)
	deploy(t, shares)
	for _, command := range []string{"run", "drain", "status", "verify", "held", "release", "rebuild", "pause", "resume", "detach"} {
		trellisc(t, 2, command, "--database-url", empty.URL).says("this database has no trellis schema", "trellisc install")
		if command != "run" {
			trellisc(t, 2, command, "orders").says("orders: not installed")
		}
	}
	trellisc(t, 2, "install", "views", "--database-url", empty.URL).says("orders")
}

func TestAnotherRoleIsToldWhoMayConnect(t *testing.T) {
	other := pgtest.Database(t)
	address, err := url.Parse(other.URL)
	if err != nil {
		t.Fatal(err)
	}
	address.Path = "/" + deploy(t, shares).Name
	trellisc(t, 2, "status", "--database-url", address.String()).says("42501", "connect as the role that installs")
}

func TestThePGVariablesComeLast(t *testing.T) {
	server := deploy(t, shares).Pool.Config().ConnConfig
	for name, value := range map[string]string{
		"DATABASE_URL": "", "PGHOST": server.Host, "PGPORT": fmt.Sprint(server.Port),
		"PGUSER": server.User, "PGPASSWORD": server.Password, "PGDATABASE": server.Database,
	} {
		t.Setenv(name, value)
	}
	trellisc(t, 0, "status").prints("public.shares")
}

func TestPasswordsAreNeverPrinted(t *testing.T) {
	project(t, shares)
	port, err := cluster.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("DATABASE_URL", fmt.Sprintf("postgres://127.0.0.1:%d", port))
	for _, format := range []string{
		"postgres://me:hunter2@127.0.0.1:%d/shop",
		"postgres://me:%%zzhunter2@127.0.0.1:%d/shop",
		"postgres://me@127.0.0.1:%d/shop?password=hunter2&sslmode=wrong",
		"host=127.0.0.1 port=%d password = 'a hunter2",
	} {
		url := fmt.Sprintf(format, port)
		for _, line := range [][]string{
			{"status", "--database-url", url}, {"compile", "view.sql", "--database-url", url}, {"run", url}, {"install", url}, {url},
		} {
			if r := trellisc(t, 2, line...); r.stderr == "" || strings.Contains(r.stdout+r.stderr, "hunter2") {
				t.Errorf("%q printed:\n%s%s", line, r.stdout, r.stderr)
			}
		}
	}
}

// sharedText is a stream that a test reads while a command writes it.
type sharedText struct {
	mu   sync.Mutex
	text []byte
}

func (s *sharedText) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.text = append(s.text, p...)
	return len(p), nil
}

func (s *sharedText) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.text)
}

// awaitMatch reads until it finds the pattern, and returns its groups.
func awaitMatch(t *testing.T, read func() string, pattern string) []string {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		text := read()
		if match := regexp.MustCompile(pattern).FindStringSubmatch(text); match != nil {
			return match
		}
		if time.Now().After(deadline) {
			t.Fatalf("found no %s in:\n%s", pattern, text)
		}
	}
}

func TestRunServesHealthAndMetrics(t *testing.T) {
	db := deploy(t, shares)
	ctx, interrupt := context.WithCancel(t.Context())
	var log sharedText
	exited := make(chan int, 1)
	go func() {
		exited <- Main(ctx, []string{"run", "--metrics", "127.0.0.1:0", "--workers-per-view", "2", "--json"}, io.Discard, &log)
	}()
	address := awaitMatch(t, log.String, `"address":"(.*?)"`)[1]
	get := func(path string) func() string {
		return func() string {
			response, err := http.Get("http://" + address + path)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body)
			return response.Status + "\n" + string(body)
		}
	}
	awaitMatch(t, get("/healthz"), "^200 ")
	awaitMatch(t, log.String, `"msg":"built","view":"public.shares"`)
	db.Exec(t, "INSERT INTO orders VALUES (3, 'north', 0), (4, 'north', 100)")
	for _, metric := range []string{
		`held\{V\} 1`, `state\{state="degraded",V\} 1`, `state\{state="current",V\} 0`, `pending_changes\{V\} 0`, `lag_seconds\{V\} 0`,
		`state_bytes\{V\} [1-9]`, `builds_for_cost_total\{V\} 0`, `has_notes\{V\} [01]`,
		`log_bytes\{V\} [1-9]`, `builds_total\{V\} 1`, `errors_total\{V\} 0`, `page_seconds_bucket\{V,le="60"\} [1-9]`,
	} {
		awaitMatch(t, get("/metrics"), "trellis_view_"+strings.Replace(metric, "V", `view="public.shares"`, 1))
	}
	wantShares(t, db, 160)
	trellisc(t, 0, "status", "--json").prints(`"workers": 2`)
	trellisc(t, 2, "run", "--metrics", address).says("--metrics: ")

	interrupt()
	if status := <-exited; status != 0 {
		t.Errorf("exited %d:\n%s", status, &log)
	}
}

func TestALongBuildShowsProgressAndCanBeInterrupted(t *testing.T) {
	db := deploy(t, shares)
	db.Exec(t, `
		CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); RETURN NULL; END';
		CREATE TRIGGER dawdle AFTER INSERT ON shares FOR EACH ROW EXECUTE FUNCTION dawdle()`)
	ctx, interrupt := context.WithCancel(t.Context())
	var log sharedText
	exited := make(chan int, 1)
	go func() { exited <- Main(ctx, []string{"drain"}, io.Discard, &log) }()
	awaitMatch(t, log.String, `still building.*public.shares elapsed=`)
	interrupt()
	if status := <-exited; status != 2 {
		t.Errorf("exited %d", status)
	}
	contains(t, log.String(), "interrupted")
	db.Exec(t, "DROP FUNCTION dawdle CASCADE") // which would wait for a build that went on
}
