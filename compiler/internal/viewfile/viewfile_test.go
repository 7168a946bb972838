package viewfile

import (
	"reflect"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/ddl"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/ir"
)

func read(files ...string) *Reader {
	cat := catalog.New()
	reader := &Reader{Catalog: cat, Replayer: ddl.NewReplayer(cat), Problems: &diag.List{}}
	for _, text := range files {
		reader.Read((&source.File{Name: "view.sql", Text: text}).Statements())
	}
	return reader
}

func lastView(t *testing.T, files ...string) *View {
	t.Helper()
	reader := read(files...)
	if len(reader.Problems.Problems) > 0 || len(reader.Views) == 0 {
		t.Fatalf("%q: %d views, %+v", files, len(reader.Views), reader.Problems.Problems)
	}
	return reader.Views[len(reader.Views)-1]
}

func TestQueryIsTheSelectAsWritten(t *testing.T) {
	const query = "WITH data AS (SELECT 1 AS a) -- why\nSELECT 'é' AS b FROM data"
	for _, text := range []string{
		"CREATE VIEW v AS " + query,
		"-- é\ncreate or replace view public.v (b) as /* x */\n" + query + " -- y\n; -- z",
		"CREATE VIEW v WITH (security_barrier, security_invoker = off) AS " + query + " WITH LOCAL CHECK OPTION;",
		"CREATE MATERIALIZED VIEW IF NOT EXISTS v AS " + query + "\nWITH NO DATA;",
		"CREATE OR REPLACE MATERIALIZED VIEW v WITH (fillfactor = 50) AS " + query + " WITH /* x */ DATA",
		"DROP MATERIALIZED VIEW IF EXISTS v; BEGIN; CREATE VIEW db.public.v AS " + query + "; COMMIT;",
	} {
		view := lastView(t, text)
		if name := text[view.Span.Start:view.Span.End]; view.Text != query || view.Name.String() != "public.v" || !strings.HasSuffix(name, "v") {
			t.Errorf("%q: view %s at %q is %q", text, view.Name, name, view.Text)
		}
	}
}

func TestSettingsReachTheViewsAfterThem(t *testing.T) {
	public := []string{"public"}
	pinned := func(pairs ...string) ir.Declared {
		declared := ir.Declared{SearchPath: public}
		for i := 0; i < len(pairs); i += 2 {
			declared.Settings = append(declared.Settings, ir.Setting{Name: pairs[i], Value: pairs[i+1]})
		}
		return declared
	}
	for set, want := range map[string]ir.Declared{
		`SET SESSION "TimeZone" TO 'Asia/Tokyo'`:                pinned("TimeZone", "Asia/Tokyo"),
		"SET TIME ZONE 'UTC'; SET TIME ZONE LOCAL":              pinned(),
		"SET TIME ZONE 'UTC'; SET timezone = DEFAULT":           pinned(),
		"SET TIME ZONE 'UTC'; RESET TIME ZONE":                  pinned(),
		"SET TIME ZONE 'UTC'; SET SCHEMA 'a'; RESET ALL":        pinned(),
		"SET lc_time = 'C'; SET intervalstyle = ISO_8601":       pinned("IntervalStyle", "iso_8601", "lc_time", "C"),
		"SET extra_float_digits = -1; SET bytea_output = 'hex'": pinned("bytea_output", "hex", "extra_float_digits", "-1"),
		"SET statement_timeout = 0; SET array_nulls = true":     pinned(),
		"SET row_security = false":                              {SearchPath: public, RowSecurityOff: true},
		"SET trellis.take_over = on":                            {SearchPath: public, TakeOver: true},
		"SET trellis.live = on; SET trellis.read_sources = off": {SearchPath: public, Live: true, ReadSourcesOff: true},
		"SET trellis.store = 'a'; SET trellis.store = ''":       pinned(),
		`SET trellis.store = 'Orders, s."B, c", orders'`:        {SearchPath: public, Store: []ir.Name{{Schema: "public", Name: "orders"}, {Schema: "s", Name: "B, c"}}},
		"CREATE SCHEMA s; CREATE TABLE s.t (); SET search_path = public, s; SET trellis.look_up = t": {
			SearchPath: []string{"public", "s"}, LookUp: []ir.Name{{Schema: "s", Name: "t"}}},
		"SET trellis.clock_tick = '1 min 30 Seconds'":                 {SearchPath: public, ClockTick: "1 min 30 seconds"},
		`SET search_path TO "$user", public, "B", pg_catalog, public`: {SearchPath: []string{"public", "B"}},
	} {
		if got := lastView(t, set+"; CREATE VIEW v AS SELECT 1; SET TIME ZONE 'Later'").Declared; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v", set, got)
		}
	}
	if got := lastView(t, "SET TIME ZONE 'UTC'; SET search_path = a", "CREATE VIEW v AS SELECT 1").Declared; !reflect.DeepEqual(got, pinned()) {
		t.Errorf("settings reach the next file: %+v", got)
	}
}

func TestDeclaredValuesMeanWhatTheServerMakesOfTheStatement(t *testing.T) {
	conn := pgtest.Database(t).Connect(t)
	const show = `SELECT concat_ws(' ', timestamptz '2024-07-03 12:00Z', current_setting('DateStyle'))`
	const reset = "SET TIME ZONE 'Africa/Cairo'; SET DateStyle = 'ISO, MDY';"
	run := func(sql string) string {
		if _, err := conn.Exec(t.Context(), reset+sql); err != nil {
			t.Fatalf("%s: %v", sql, err)
		}
		return pgtest.Value[string](t, conn, show)
	}
	for _, set := range []string{
		"SET TIME ZONE UTC", "SET timezone = 'europe/berlin'", "SET TIME ZONE -7", "SET TIME ZONE 5.5", "SET TIME ZONE '+02:00'",
		"SET TIME ZONE INTERVAL '-08:30' HOUR TO MINUTE", "SET TIME ZONE INTERVAL '5' HOUR", "SET TIME ZONE INTERVAL '5:45' HOUR",
		"SET TIME ZONE INTERVAL '90' HOUR TO MINUTE", "SET TIME ZONE INTERVAL '2 hours'", "SELECT set_config('TimeZone', 'Asia/Kolkata', false)",
		"SET DateStyle = German", "SET DateStyle = 'ymd, german'", "SET DateStyle TO SQL, European", "SET DateStyle = DMY; SET DateStyle = Postgres",
	} {
		declared := lastView(t, set+"; CREATE VIEW v AS SELECT 1").Declared.Settings[0]
		if got, want := run("SET "+declared.Name+" = "+ir.QuoteLiteral(declared.Value)), run(set); got != want {
			t.Errorf("%s: declared as %q, which gives %s and not %s", set, declared.Value, got, want)
		}
	}
	for _, tick := range []string{"1s", "500 ms", "1.5 hours", "00:00:10", "1 day 2h 3m 4s", "1 second 5 milliseconds"} {
		declared := lastView(t, "SET trellis.clock_tick = '"+tick+"'; CREATE VIEW v AS SELECT 1").Declared
		if !pgtest.Value[bool](t, conn, "SELECT $1::text::interval > '0'", declared.ClockTick) {
			t.Errorf("the tick %q is not positive", tick)
		}
	}
}

func TestProblems(t *testing.T) {
	const view = "CREATE VIEW v AS SELECT 1 AS a;"
	for _, c := range []struct {
		text  string
		class diag.Class
		says  string
	}{
		{"SET trellis.tick = '1s'", diag.Invalid, "no setting trellis.tick"},
		{"SET trellis.clock_tick = 5", diag.Invalid, "positive interval"},
		{"SET trellis.clock_tick = '0 s'", diag.Invalid, "positive interval"},
		{"SET trellis.clock_tick = '-1s'", diag.Invalid, "positive interval"},
		{"SET trellis.take_over = maybe", diag.Invalid, "on or off"},
		{"SET trellis.store = 'a b'", diag.Invalid, "commas between"},
		{"SET trellis.store = 'a,'", diag.Invalid, "commas between"},
		{"SET trellis.store = 'a'; SET trellis.look_up = 'public.a';" + view, diag.Invalid, "named by both"},
		{"SET trellis.read_sources = off; SET trellis.look_up = 'a';" + view, diag.Invalid, "read_sources is off"},
		{"SET trellis.force_incremental = on", diag.Invalid, "of a session"},
		{"SET DateStyle = 'ISO, DYM'", diag.Invalid, "a style and an order"},
		{"SET timezone = a, b", diag.Invalid, "one value"},
		{"SET standard_conforming_strings = off", diag.Unsupported, "standard_conforming_strings = on"},
		{"SET time_zone = 'UTC'", diag.Warning, "no effect"},
		{"CREATE TEMP VIEW v AS SELECT 1", diag.Unsupported, "temporary"},
		{"CREATE VIEW trellis_x.v AS SELECT 1", diag.Unsupported, "reserved"},
		{"SET search_path = '';" + view, diag.Invalid, "no schema"},
		{"SET search_path = reports, public;" + view, diag.Warning, "goes into schema public"},
		{"SET search_path = public, pg_catalog; CREATE FUNCTION lower(text) RETURNS int RETURN 1;" + view, diag.Unsupported, "public.lower"},
		{"CREATE SCHEMA s CREATE VIEW v AS SELECT 1", diag.Unsupported, "within CREATE SCHEMA"},
		{"CREATE VIEW v WITH (security_invoker) AS SELECT 1", diag.Warning, "security_invoker"},
		{view + "\nCREATE OR REPLACE VIEW public.v AS SELECT 2", diag.Invalid, "already defined at view.sql:1"},
		{view + "GRANT SELECT ON other, public.v TO app", diag.Warning, "nothing to public.other"},
		{view + "CREATE TRIGGER t AFTER INSERT ON v EXECUTE FUNCTION f()", diag.Warning, "after install.sql"},
		{view + "ALTER POLICY p ON v USING (true)", diag.Warning, "after install.sql"},
		{view + "ALTER TABLE v ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY", diag.Warning, "FORCE"},
		{view + "CREATE INDEX i ON v (a); CREATE INDEX i ON v (a DESC)", diag.Invalid, "already has an index named i"},
		{view + "CREATE POLICY p ON v USING (true); CREATE POLICY p ON v USING (false)", diag.Invalid, "already has a policy named p"},
		{"SET trellis.live = on;" + view + "CREATE POLICY p ON v USING (true)", diag.Unsupported, "no policy"},
		{"SET trellis.live = on;" + view + "CREATE POLICY p ON v_stored USING (true)", diag.Unsupported, "no policy"},
		{"SET trellis.live = on;" + view + "ALTER TABLE v ENABLE ROW LEVEL SECURITY", diag.Unsupported, "no policy"},
		{"SET trellis.live = on; CREATE VIEW " + strings.Repeat("v", 57) + " AS SELECT 1", diag.Unsupported, "56 bytes"},
		{view + "ALTER VIEW v OWNER TO app", diag.Warning, "after install.sql"},
		{view + "REFRESH MATERIALIZED VIEW v", diag.Warning, "kept up to date"},
		{view + "INSERT INTO t VALUES (1); SELECT * FROM v", diag.Warning, "not run"},
		{view + "GRANT SELECT other TO", diag.Invalid, "syntax error"},
	} {
		got := read(c.text).Problems.Problems
		if len(got) != 1 || got[0].Class != c.class || !strings.Contains(got[0].Message+" "+got[0].Remedy, c.says) {
			t.Errorf("%s: got %+v", c.text, got)
		}
	}
}
