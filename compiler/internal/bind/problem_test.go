package bind_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

// troubled adds to the test schema what no view can use.
const troubled = `
CREATE FUNCTION viewer() RETURNS int LANGUAGE sql STABLE AS $$ SELECT current_setting('app.viewer')::int $$;
CREATE FUNCTION lookup(key bigint) RETURNS text LANGUAGE sql IMMUTABLE AS 'SELECT name FROM unnest(ARRAY[1]) u, public."customers" WHERE id = key';
CREATE FUNCTION indirect(key bigint) RETURNS text LANGUAGE plpgsql IMMUTABLE AS 'BEGIN key := key + 1; RETURN lookup(key); END';
CREATE FUNCTION two_steps() RETURNS text LANGUAGE sql IMMUTABLE AS 'SELECT 1; SELECT name FROM unnest(ARRAY[1]) u, public."customers"';
CREATE FUNCTION zoned() RETURNS date LANGUAGE sql STABLE SET TIME ZONE 'Asia/Tokyo' RETURN current_date;
CREATE FUNCTION pathless() RETURNS bigint LANGUAGE sql STABLE SET search_path = '' AS 'SELECT count(*) FROM orders';
CREATE FUNCTION opaque(n int) RETURNS int LANGUAGE plpgsql AS 'BEGIN PERFORM n; RETURN n; END';
CREATE FUNCTION local_day(at timestamptz) RETURNS text LANGUAGE plpgsql AS 'DECLARE d date; BEGIN d := at; RETURN d; END';
CREATE FUNCTION pid(n int) RETURNS int LANGUAGE plpgsql AS 'BEGIN IF n > 0 THEN RETURN n; END IF; RETURN pg_backend_pid(); END';
CREATE FUNCTION excuse(n int) RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN 1 / n; EXCEPTION WHEN others THEN RETURN sqlerrm; END';
CREATE FUNCTION endless(n int) RETURNS int LANGUAGE sql AS 'SELECT endless(n)';
CREATE FUNCTION day_of(at timestamptz) RETURNS date LANGUAGE sql STABLE AS 'SELECT at';
CREATE FUNCTION opaque_step(int, int) RETURNS int LANGUAGE plpgsql AS 'BEGIN LOOP RETURN $1; END LOOP; END';
CREATE AGGREGATE opaque_sum(int) (SFUNC = opaque_step, STYPE = int);
CREATE SEQUENCE numbers;
CREATE FOREIGN TABLE remote (id int) SERVER elsewhere;
CREATE MATERIALIZED VIEW snapshot AS SELECT id FROM orders;
CREATE TABLE parent (id int);
CREATE TABLE child () INHERITS (parent);
CREATE TABLE parts (id int) PARTITION BY RANGE (id);
CREATE TABLE low_part PARTITION OF parts FOR VALUES FROM (0) TO (9);
CREATE TABLE secrets (id int);
ALTER TABLE secrets ENABLE ROW LEVEL SECURITY;
CREATE TABLE places (id int PRIMARY KEY, shape mystery);
CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, name text);
`

var undeclared = ir.Declared{SearchPath: []string{"public"}}

// refusal is a query with one problem. The marks « and » enclose the text that the problem points at.
type refusal struct{ query, says string }

var invalid = []refusal{
	{"SELECT «amuont» + 1, 2 FROM orders GROUP BY 1", "did you mean amount?"},
	{"SELECT «o.name» FROM orders o, customers c", "did you mean c.name?"},
	{"SELECT «id» FROM orders, customers", "write orders.id or customers.id"},
	{"SELECT «orders.id» FROM orders o", "alias, o"},
	{"SELECT x.a, b, count(*) FROM «ordres» x JOIN customers USING (id) GROUP BY 1", "did you mean orders?"},
	{"SELECT 1 FROM orders o, (SELECT «o.id») x", "LATERAL"},
	{"SELECT 1 FROM orders, «orders»", "more than once"},
	{"SELECT «p.x» FROM t", "write (p).field"},
	{"SELECT «lengtth(tx)» FROM t", "did you mean length?"},
	{"SELECT «round(f, 2)» FROM t", "round(numeric, integer)"},
	{"SELECT «kind(s)» FROM t", "not unique"},
	{"SELECT «tx + 1» FROM t", "operator text + integer does not exist"},
	{"SELECT «u::int» FROM t", "cannot be cast"},
	{"SELECT 1::«intger»", "type intger does not exist"},
	{"SELECT i = «'x'» FROM t", "not a valid integer"},
	{"SELECT e = «'gald'» FROM t", "did you mean glad?"},
	{"SELECT coalesce(i, «tx») FROM t", "cannot match types integer and text"},
	{"SELECT 1 FROM t WHERE «i»", "must be of type boolean"},
	{"SELECT 1 FROM t WHERE «sum(i)» > 1", "HAVING"},
	{"SELECT sum(«count(*)») FROM t", "not allowed in the arguments"},
	{"SELECT 1 FROM t WHERE «rank() OVER ()» = 1", "window functions are not allowed in WHERE"},
	{"SELECT «rank()» FROM t", "OVER"},
	{"SELECT 1 FROM t WHERE «unnest(ia)» = 1", "set-returning"},
	{"SELECT sum(qty), «qty» FROM orders", "GROUP BY"},
	{"SELECT region FROM orders GROUP BY region ORDER BY «qty»", "GROUP BY"},
	{"SELECT (SELECT «o.qty» + 1) FROM orders o GROUP BY qty + 1", "GROUP BY"},
	{"SELECT «name» FROM customers GROUP BY ROLLUP (id)", "GROUP BY"},
	{"SELECT «name» FROM deferred GROUP BY id", "GROUP BY"},
	{"SELECT count(*) FROM t GROUP BY «1»", "cannot use an aggregate"},
	{"SELECT id FROM t GROUP BY «2»", "position 2"},
	{"SELECT count(*) FROM t GROUP BY «j»", "needs equality"},
	{"SELECT id FROM t ORDER BY «pt»", "cannot be sorted"},
	{"SELECT DISTINCT i FROM t ORDER BY «b»", "select list"},
	{"SELECT DISTINCT ON (i) id FROM t ORDER BY «b»", "DISTINCT ON"},
	{"SELECT i FROM t UNION SELECT «tx» FROM t", "UNION cannot match"},
	{"SELECT «(SELECT 1, 2)»", "one column"},
	{"SELECT count(*), «count(i)» FROM t", "count is given more than once"},
	{"SELECT «ROW(i, b)» FROM t", "pseudo-type record"},
	{"SELECT «posix || cd» FROM t", "COLLATE"},
	{"SELECT «pathless()»", "in function pathless: table orders does not exist"},
	{"SELECT «$1»", "no parameter"},
	{"SELECT «ARRAY[]»", "empty array"},
	{"SELECT 1 FROM «jsonb_to_record('{}')»", "column definition list"},
	{"WITH «gone AS (DELETE FROM orders)» SELECT 1", "data-modifying"},
	{"WITH RECURSIVE r AS (SELECT n FROM «r») SELECT n FROM r", "not a UNION"},
	{"WITH RECURSIVE r AS (SELECT n FROM «r» UNION SELECT 1) SELECT n FROM r", "after its last UNION"},
	{"WITH RECURSIVE r (n) AS (SELECT 1 UNION SELECT a.n FROM r a, «r» b) SELECT n FROM r", "more than once"},
	{"WITH RECURSIVE r (n) AS (SELECT 1 UNION SELECT id FROM t WHERE id IN (SELECT n FROM «r»)) SELECT n FROM r", "within a subquery"},
	{"WITH RECURSIVE r (n) AS (SELECT 1 UNION SELECT id FROM t LEFT JOIN «r» ON n = id) SELECT n FROM r", "within an outer join"},
	{"WITH RECURSIVE r (n) AS (SELECT 1 UNION (SELECT 2 EXCEPT SELECT n FROM «r»)) SELECT n FROM r", "EXCEPT"},
	{"WITH RECURSIVE r (n) AS (SELECT 1 UNION SELECT max(n) FROM «r») SELECT n FROM r", "aggregates"},
	{"WITH RECURSIVE r (n) AS (SELECT 1 UNION SELECT n FROM r LIMIT «3») SELECT n FROM r", "LIMIT"},
	{"WITH RECURSIVE a (n) AS (SELECT 1 UNION SELECT n FROM b), b AS (SELECT n FROM «a») SELECT n FROM a", "in a circle"},
	{"WITH RECURSIVE r (n) AS (SELECT «1» UNION SELECT n + 0.5 FROM r) SELECT n FROM r", "integer before UNION, but numeric overall"},
	{"WITH RECURSIVE r (n) AS (SELECT «vc» FROM t UNION SELECT n || 'x' FROM r) SELECT n FROM r", "varchar(10) before UNION"},
	{"WITH RECURSIVE r (k) AS (SELECT «tx» FROM t UNION SELECT k || posix FROM r, t) SELECT k FROM r", "collation"},
	{"WITH RECURSIVE r (n) AS (SELECT «bits» FROM t UNION SELECT n FROM r) SELECT n FROM r", "hashed"},
	{"WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT «n, n FROM r») SELECT n FROM r", "1 and 2 columns"},
}

var unsupported = []refusal{
	{"SELECT «random()» * 2", "volatile"},
	{"SELECT «clock_timestamp()»", "use now()"},
	{"SELECT «current_user»", "session"},
	{"SELECT «current_setting('a')»", "session"},
	{"SELECT «enum_range(e)» FROM t", "system catalogs"},
	{"SELECT «viewer()»", "in function viewer: function current_setting depends on the session"},
	{"SELECT «two_steps()»", "two_steps reads table public.customers"},
	{"SELECT («span_of(1)»).low", "call it in FROM"},
	{"SELECT «zoned()»", "sets timezone for itself"},
	{"SELECT «buyers(1)», generate_series(1, 2)", "beside another"},
	{"SELECT 1 FROM ROWS FROM («buyers(1)», generate_series(1, 2))", "beside others"},
	{"SELECT «indirect(1)»", "indirect reads table"},
	{"SELECT «opaque(1)»", "opaque is not declared IMMUTABLE"},
	{"SELECT «local_day(tz)» FROM t", "SET TIME ZONE"},
	{"SELECT «excuse(1)»", "excuse is not declared IMMUTABLE"},
	{"SELECT «pid(1)»", "pid is not declared IMMUTABLE"},
	{"SELECT «current_setting('TimeZone')»", "SET TIME ZONE"},
	{"SELECT «endless(1)»", "endless calls itself"},
	{"SELECT «opaque_sum(i)» FROM t", "opaque_step"},
	{"SELECT d > «'today'» FROM t", "current_date"},
	{"SELECT «coalesce(tx, 'tomorrow')::date» FROM t", "'tomorrow'"},
	{"SELECT «'orders'»::regclass::oid", "reg*"},
	{"WITH RECURSIVE r (n) AS (SELECT 1 UNION SELECT DISTINCT n FROM «r») CYCLE n SET c USING p SELECT n, c FROM r", "no DISTINCT"},
	{"SELECT tx AS x, «tx» AS y, upper(tx) FROM t GROUP BY x, ROLLUP (y)", "could mean either"},
	{"SELECT id FROM «t TABLESAMPLE system (1)»", "TABLESAMPLE"},
	{"SELECT «id FROM t» FOR UPDATE", "FOR UPDATE"},
	{"SELECT «t.xmin» FROM t", "system column"},
	{"SELECT relname FROM «pg_class»", "system catalog"},
	{"SELECT id FROM «remote»", "foreign table"},
	{"SELECT last_value FROM «numbers»", "sequence"},
	{"SELECT 1 FROM «snapshot»", "materialized view"},
	{"SELECT id FROM «parent»", "inheritance children"},
	{"SELECT id FROM «secrets»", "SET row_security = off;"},
	{"SELECT «shape» FROM (SELECT * FROM places) p", "--database-url"},
	{"SELECT id FROM (SELECT DISTINCT «*» FROM places) p", "--database-url"},
	{"SELECT (SELECT «sum(o.qty + (SELECT 1))» FROM customers) FROM orders o", "outer query"},
	{"SELECT (SELECT id FROM t LIMIT «o.qty») FROM orders o", "constant"},
	{"SELECT percentile_disc(«f») WITHIN GROUP (ORDER BY i) FROM t GROUP BY f", "constants"},
	{"SELECT «unnest(pa)» FROM t", "call it in FROM"},
	{"SELECT «xmlelement(name a, i)» FROM t", "XML"},
	{"SELECT «date_trunc('day', tz)» FROM t", "SET TIME ZONE"},
	{"SELECT «tz::date» FROM t", "SET TIME ZONE"},
	{"SELECT «tz::text» FROM t", "SET TIME ZONE"},
	{"SELECT «tx::timestamptz» FROM t", "SET TIME ZONE"},
	{"SELECT «extract(hour FROM tz)» FROM t", "SET TIME ZONE"},
	{"SELECT «to_char(tz, 'YYYY')» FROM t", "SET TIME ZONE"},
	{"SELECT «tz + iv» FROM t", "SET TIME ZONE"},
	{"SELECT «tz - '1 day 2 hours'::interval» FROM t", "SET TIME ZONE"},
	{"SELECT «ts < tz» FROM t", "SET TIME ZONE"},
	{"SELECT coalesce(«d», tz) FROM t", "SET TIME ZONE"},
	{"SELECT tz > «'2024-01-01'» FROM t", "SET TIME ZONE"},
	{"SELECT «to_jsonb(o)» FROM orders o", "SET TIME ZONE"},
	{"SELECT «jsonb_object_agg(id, at)» FROM orders", "SET TIME ZONE"},
	{"SELECT «array_to_json(array_agg(x))» FROM (SELECT at FROM orders) x", "SET TIME ZONE"},
	{"SELECT r.at FROM «jsonb_to_record('{}')» r (at timestamptz)", "SET TIME ZONE"},
	{"SELECT «day_of(tz)» FROM t", "SET TIME ZONE"},
	{"SELECT count(*) OVER (ORDER BY tz RANGE «'1 day'» PRECEDING) FROM t", "SET TIME ZONE"},
	{"SELECT 1 FROM t WHERE tz < now() AND «tz::date» = d", "SET TIME ZONE"},
	{"SELECT «n::money» FROM t", "lc_monetary"},
	{"SELECT m > «'1.5'» FROM t", "lc_monetary"},
	{"SELECT «to_char(n, '9G999')» FROM t", "lc_numeric"},
	{"SELECT «to_char(ts, 'TMMonth')» FROM t", "lc_time"},
	{"SELECT «to_tsvector(tx)» FROM t", "default_text_search_config"},
}

func TestEachProblemIsReportedOnceInItsPlace(t *testing.T) {
	cat := newCatalog(t, troubled)
	for class, refusals := range map[diag.Class][]refusal{diag.Invalid: invalid, diag.Unsupported: unsupported} {
		for _, r := range refusals {
			query := strings.NewReplacer("«", "", "»", "").Replace(r.query)
			_, problems := bindView(t, cat, undeclared, query)
			if len(problems) != 1 {
				t.Errorf("%s has problems %v, want one", query, problems)
				continue
			}
			p := problems[0]
			marked := query[:p.Span.Start] + "«" + query[p.Span.Start:p.Span.End] + "»" + query[p.Span.End:]
			if p.Class != class || marked != r.query || !strings.Contains(p.Message+" "+p.Remedy, r.says) {
				t.Errorf("got %s: %v\nwant %s: class %d, saying %q", marked, p, r.query, class, r.says)
			}
		}
	}
}

func TestAllProblemsAreReportedAtOnce(t *testing.T) {
	_, problems := bindView(t, newCatalog(t, ""), undeclared, "SELECT nope, random(), lengtth(tx) FROM t WHERE tz::date = d AND i = 'x'")
	if len(problems) != 5 {
		t.Errorf("got %v, want five problems", problems)
	}
}

func TestTheReportOfMostlyWrongTextIsShort(t *testing.T) {
	if _, problems := bindView(t, newCatalog(t, ""), undeclared, "SELECT 1 IN ("+strings.Repeat("nope, ", 500)+"1)"); len(problems) != 100 {
		t.Errorf("got %d problems, want the first 100", len(problems))
	}
}

func TestNeedsNoDeclaration(t *testing.T) {
	cat := newCatalog(t, troubled)
	for _, expression := range splitList("now(), tz > now() - interval '90 minutes', tz + i * interval '1 second', tz - make_interval(hours => i), " +
		"tz - tz, extract(epoch FROM tz), (tz AT TIME ZONE 'UTC')::date, date_trunc('day', tz, 'UTC'), date_trunc('day', ts), to_char(d, 'YYYY-MM'), " +
		"tz > '2024-01-01 00:00+02', tz < '2024-01-01T00:00:00Z', tz < 'infinity', concat(d, iv, f), to_jsonb(p), coalesce(m, 0::money), " +
		"to_char(n, '990.00'), (SELECT id FROM (SELECT * FROM places) p ORDER BY id LIMIT 1), (SELECT count(x) FROM deferred x), " +
		"(SELECT id FROM orders ORDER BY at::date), (jb ->> 'today')::date") {
		if _, problems := bindView(t, cat, undeclared, "SELECT "+expression+" FROM t"); len(problems) > 0 {
			t.Errorf("%s: %v", expression, problems)
		}
	}
	accepting := ir.Declared{SearchPath: undeclared.SearchPath, RowSecurityOff: true}
	if _, problems := bindView(t, cat, accepting, "SELECT id FROM secrets"); len(problems) > 0 {
		t.Errorf("with row_security off: %v", problems)
	}
}

func TestClockTakesTheDatabasesZone(t *testing.T) {
	cat := newCatalog(t, "")
	for _, expression := range splitList("now() - interval '21 days', current_date, d > current_date - 7, ts > now(), age(ts), tz::date = current_date, " +
		"coalesce(ts, now()), (WITH p AS (SELECT now() AS at) SELECT date_trunc('day', at) FROM p)") {
		view, problems := bindView(t, cat, undeclared, "SELECT "+expression+" FROM t")
		if view == nil || len(problems) != 1 || !slices.Equal(view.Declared.Settings, []ir.Setting{{Name: "TimeZone"}}) {
			t.Errorf("%s: got %v, want one warning and the zone at install", expression, problems)
		}
	}
}

func TestGrowthIsBounded(t *testing.T) {
	chain := func(step string, length int) string {
		sql := "WITH q0 AS (SELECT id FROM t)"
		for i := 1; i <= length; i++ {
			sql += fmt.Sprintf(", q%d AS (%s)", i, strings.ReplaceAll(step, "previous", fmt.Sprint("q", i-1)))
		}
		return fmt.Sprintf("%s SELECT id::text FROM q%d", sql, length)
	}
	for says, query := range map[string]string{
		"more than 1000 times":  chain("SELECT a.id FROM previous a, previous b", 60),
		"more than 5000 fields": chain("SELECT ROW(id, id) AS id FROM previous", 60),
		"more than 100 deep":    strings.Repeat("SELECT (", 110) + "SELECT 1" + strings.Repeat(")", 110),
		"5000 queries":          "SELECT 1 FROM " + strings.Repeat("(SELECT), ", 6000) + "t",
		"WITH has more":         chain("TABLE previous", 5001),
		"at most 1664 columns":  "SELECT 1 FROM (SELECT " + strings.Repeat("*, ", 9000) + "1 FROM t) x",
		"4096 grouping sets":    "SELECT 1 FROM t GROUP BY ROLLUP (" + strings.Repeat("id, ", 9000) + "id)",
		"grows past":            "SELECT " + strings.Repeat("(", 60) + "ok" + strings.Repeat(" BETWEEN false AND true)", 60) + " FROM t",
	} {
		if _, problems := bindView(t, newCatalog(t, ""), undeclared, query); len(problems) != 1 || !strings.Contains(problems[0].Message, says) {
			t.Errorf("got %v, want one problem that says %q", problems, says)
		}
	}
}

// Dropping or swapping a token of a valid query gives much of what a user can get wrong.
func TestDamagedQueriesAreBoundOrRefused(t *testing.T) {
	cat := newCatalog(t, "")
	queries := lines(t, "queries.txt")
	for _, line := range lines(t, "expressions.txt") {
		for _, expression := range splitList(line) {
			queries = append(queries, "SELECT "+expression+" FROM t")
		}
	}
	for _, query := range queries {
		for _, token := range source.Lex(query) {
			for _, replacement := range []string{"", "nope", "NULL"} {
				damaged := query[:token.Start] + replacement + query[token.Start+len(token.Text):]
				if tree, err := pg.Parse(damaged); err == nil && len(tree.Stmts) == 1 && tree.Stmts[0].Stmt.GetSelectStmt() != nil {
					bindView(t, cat, undeclared, damaged)
				}
			}
		}
	}
}
