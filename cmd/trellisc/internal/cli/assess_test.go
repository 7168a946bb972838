package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/assess"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

const sales = `
CREATE TABLE sales (id integer PRIMARY KEY, shop integer, cents integer, at timestamptz);
INSERT INTO sales SELECT i, i % 20, i % 97, timestamptz '2026-01-01Z' + i * interval '1 minute' FROM generate_series(1, 20000) AS i;
ANALYZE sales;
CREATE MATERIALIZED VIEW totals AS SELECT shop, sum(cents) AS cents FROM sales GROUP BY shop;`

func assessed(t *testing.T, args ...string) map[string]assess.Report {
	t.Helper()
	reports := map[string]assess.Report{}
	for _, report := range decode[[]assess.Report](trellisc(t, 0, append([]string{"assess", "--json"}, args...)...)) {
		reports[strings.TrimPrefix(report.View, "public.")] = report
	}
	return reports
}

func wantVerdicts(t *testing.T, reports map[string]assess.Report, want map[string]string) {
	t.Helper()
	for view, verdict := range want {
		contains(t, string(reports[view].Verdict)+": "+reports[view].Reason, strings.Split(verdict, " … ")...)
	}
	if len(reports) != len(want) {
		t.Errorf("got %d reports, want %d: %+v", len(reports), len(want), reports)
	}
}

func TestAssessThenTakeOver(t *testing.T) {
	db := pgtest.Database(t)
	t.Setenv("DATABASE_URL", db.URL)
	t.Chdir(t.TempDir())
	db.Exec(t, sales+`
		CREATE MATERIALIZED VIEW best AS SELECT max(cents) FROM totals;
		CREATE VIEW "Odd; name" AS SELECT at::date AS day, count(*) FROM sales GROUP BY 1;
		CREATE MATERIALIZED VIEW lucky AS SELECT sum(cents * random()) AS n FROM sales;
		CREATE VIEW over_lucky AS SELECT n + 1 AS n FROM lucky;
		CREATE VIEW copy AS SELECT id, cents FROM sales;
		CREATE MATERIALIZED VIEW running AS SELECT id, sum(cents) OVER (ORDER BY at, id) FROM sales;
		CREATE TABLE notes (id integer); ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE VIEW guarded AS SELECT count(*) FROM notes;
		CREATE VIEW mine WITH (security_invoker) AS SELECT count(*) FROM sales;
		ALTER DATABASE `+db.Name+` SET TimeZone = 'Asia/Tokyo'`)
	reports := assessed(t)
	wantVerdicts(t, reports, map[string]string{
		"totals": "adopt", "best": "adopt", `"Odd; name"`: "adopt", "lucky": "refused … random", "mine": "refused … security_invoker",
		"over_lucky": "refused … public.lucky, which cannot be taken over", "copy": "doubtful … copy most", "running": "doubtful",
		"guarded": "doubtful … row security",
	})
	if got := reports["best"].TakeOverWith; !slices.Equal(got, []string{"public.totals"}) {
		t.Errorf("best goes with %v", got)
	}
	trellisc(t, 0, "assess", "totals", `"Odd; name"`).
		prints("public.totals adopt 20", "writes a second", "setting: SET TimeZone = 'Asia/Tokyo';", "index: CREATE INDEX ON public.sales (shop);")

	trellisc(t, 0, "assess", "totals", `"Odd; name"`, "lucky", "--write", "view.sql").says(`takes over public.totals, public."Odd; name", public.best.`)
	trellisc(t, 2, "assess", "--write", "view.sql").says("is not overwritten")
	trellisc(t, 2, "assess", "sales").says("not a plain or materialized view")
	trellisc(t, 2, "assess", "nope").says("neither a file nor a view")
	trellisc(t, 0, "compile", "view.sql", "--database-url", db.URL)
	trellisc(t, 0, "install", "views")
	db.Exec(t, "UPDATE sales SET cents = 1000000 WHERE id = 1")
	trellisc(t, 0, "drain")
	trellisc(t, 0, "verify").prints(`public."Odd; name" is exact`, "public.best is exact")
	if reports := assessed(t); len(reports) != 6 {
		t.Errorf("with three views maintained, it assesses %+v", reports)
	}
}

func TestAssessFiles(t *testing.T) {
	db := pgtest.Database(t)
	t.Setenv("DATABASE_URL", db.URL)
	db.Exec(t, sales)
	project(t, `
		CREATE VIEW sums AS SELECT shop, sum(cents) AS n FROM :source GROUP BY shop; CREATE VIEW most AS SELECT max(n) FROM sums;
		CREATE VIEW broken AS SELECT nope FROM sales; CREATE VIEW above AS SELECT count(*) FROM broken;
		CREATE VIEW stale AS SELECT count(*) FROM totals;`)
	wantVerdicts(t, assessed(t, "view.sql", "totals", "--set", "source=sales"), map[string]string{
		"sums": "adopt", "most": "adopt", "totals": "adopt", "broken": "refused … nope", "above": "refused … reads a view", "stale": "refused … materialized",
	})
}

func TestAViewThatCannotBeReadStopsNoOther(t *testing.T) {
	db := pgtest.Database(t)
	t.Setenv("DATABASE_URL", db.URL)
	db.Exec(t, sales+"CREATE TABLE busy (n integer); CREATE MATERIALIZED VIEW waits AS SELECT count(*) FROM busy")
	db.ExecSuper(t, "CREATE TABLE secrets (n integer); CREATE VIEW hidden AS SELECT count(*) FROM secrets")
	if _, err := db.Connect(t).Exec(t.Context(), "BEGIN; LOCK busy"); err != nil {
		t.Fatal(err)
	}
	wantVerdicts(t, assessed(t), map[string]string{"totals": "adopt", "waits": "doubtful … lock timeout", "hidden": "doubtful … permission denied"})
}

func TestAssessReadsNoTableAndWorksOnAStandby(t *testing.T) {
	server := pgtest.Cluster(t, "shared_preload_libraries=pg_stat_statements", "autovacuum=off")
	db := server.Database(t)
	db.ExecSuper(t, "CREATE EXTENSION pg_stat_statements")
	db.Exec(t, sales+"CREATE VIEW odd AS SELECT at::time, count(*) FROM sales WHERE cents % 2 = 1 GROUP BY 1")
	for _, sql := range []string{"REFRESH MATERIALIZED VIEW totals", "REFRESH MATERIALIZED VIEW totals", "SELECT * FROM public.totals AS t", "SELECT 1 AS totals"} {
		db.Exec(t, sql)
	}
	if got := assessed(t, "--database-url", db.URL)["totals"]; got.Refreshes == nil || got.Refreshes.Calls != 2 || got.Reads == nil || got.Reads.Calls != 1 {
		t.Errorf("got %+v, %+v", got.Refreshes, got.Reads)
	}

	standby := db.On(t, server.Standby(t))
	reports := assessed(t, "--database-url", standby.URL)
	if got := reports["totals"]; got.Verdict != assess.Adopt || got.Rows != 20 || got.Changes[0].WritesPerSecond != nil || reports["odd"].Rows == 0 {
		t.Errorf("got %+v", reports)
	}
	// A standby starts with no statements of its own.
	const readers = `SELECT query FROM pg_stat_statements WHERE query ~ '(FROM|JOIN) (public\.)?sales\M' AND query !~ '^EXPLAIN'`
	if found := pgtest.Values[string](t, standby.Pool, readers); len(found) > 0 {
		t.Errorf("it ran %q", found)
	}
}

func TestTakeOverKeepsWhatTheViewsMeant(t *testing.T) {
	db := pgtest.Database(t)
	t.Setenv("DATABASE_URL", db.URL)
	t.Chdir(t.TempDir())
	db.Exec(t, `
		CREATE SCHEMA app; CREATE SCHEMA extensions; CREATE EXTENSION citext SCHEMA extensions;
		ALTER DATABASE `+db.Name+` SET search_path = app, public; ALTER DATABASE `+db.Name+` SET DateStyle = 'ISO, DMY';
		SET LOCAL search_path = public, extensions;
		CREATE TABLE rates AS SELECT 1 AS rate; CREATE TABLE app.rates AS SELECT 100 AS rate;
		CREATE TABLE users (id int, email citext, born text); INSERT INTO users VALUES (1, 'Bob@x', '03/04/2000');
		CREATE TABLE orders (email citext); INSERT INTO orders VALUES ('bob@x'), ('BOB@X');
		CREATE FUNCTION rate() RETURNS int LANGUAGE sql STABLE AS 'SELECT max(rate) FROM rates';
		CREATE VIEW joined AS SELECT u.id, count(o.email) * rate() AS n, u.born::date FROM users u LEFT JOIN orders o USING (email) GROUP BY 1, 3`)
	trellisc(t, 0, "assess", "joined", "--write", "view.sql").prints("SET DateStyle = 'ISO, DMY';", "SET search_path = app, public, extensions;")
	trellisc(t, 0, "compile", "view.sql", "--database-url", db.URL)
	trellisc(t, 0, "install", "views")
	trellisc(t, 0, "drain")
	if got := pgtest.Value[string](t, db.Pool, "SELECT j::text FROM public.joined AS j"); got != "(1,200,2000-04-03)" {
		t.Errorf("the view now has %s", got)
	}
}

func TestAssessDoubtsWhatIsInTheWay(t *testing.T) {
	db := pgtest.Database(t)
	t.Setenv("DATABASE_URL", db.URL)
	db.Exec(t, sales+`
		CREATE MATERIALIZED VIEW lucky AS SELECT cents * random() AS n FROM totals;
		CREATE VIEW few AS SELECT id, cents FROM sales WHERE shop = 3;
		CREATE VIEW typed AS SELECT count(*) FROM sales; CREATE FUNCTION f() RETURNS SETOF typed LANGUAGE sql AS 'TABLE typed';
		CREATE TABLE notes (id integer); ALTER TABLE notes ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		CREATE MATERIALIZED VIEW forced AS SELECT count(*) FROM notes;
		CREATE VIEW sorted AS SELECT shop, count(*) FROM sales GROUP BY 1 ORDER BY 2`)
	reports := assessed(t)
	wantVerdicts(t, reports, map[string]string{
		"totals": "doubtful … public.lucky reads it", "lucky": "refused", "few": "doubtful … passes writes",
		"typed": "doubtful … function public.f()", "forced": "doubtful … public.notes is forced", "sorted": "adopt",
	})
	contains(t, strings.Join(reports["sorted"].Notes, " "), "ORDER BY")
}
