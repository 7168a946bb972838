package repair_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// No view reads the column bad. Tests set it on the rows that they expect to be held.
const tables = `
	CREATE TABLE a (id int PRIMARY KEY, k int, g text, x text DEFAULT '1', d int DEFAULT 1, bad boolean DEFAULT false);
	CREATE TABLE b (id int PRIMARY KEY, k int, g text, x text DEFAULT '1', d int DEFAULT 1, bad boolean DEFAULT false);
	CREATE TABLE c (g text, zone text);`

var keylessTables = strings.ReplaceAll(tables, " PRIMARY KEY", "")

// Key 1 has two rows in one cell of each side, 2 has one, and 3 and 4 have no match.
const rows = `
	DELETE FROM a; DELETE FROM b; DELETE FROM c;
	INSERT INTO a VALUES (1, 1, 'p', '2'), (2, 1, 'p', '3'), (3, 2, 'q', '5'), (4, 3, 'q', '7'), (5, NULL, NULL, '11');
	INSERT INTO b VALUES (1, 1, 'p', '13'), (2, 1, 'p', '17'), (3, 2, 'q', '19'), (4, 4, 'q', '23'), (5, NULL, NULL, '29');
	INSERT INTO c VALUES ('p', 'north'), ('q', 'south'), ('q', 'east'), ('r', 'east');`

// The value of a row of each side, which can fail by a cast, a division or an overflow.
const (
	valueA = "a.x::int * 1000 / a.d"
	valueB = "b.x::int * 1000 / b.d"
	sums   = "count(*) AS n, sum(" + valueA + ") AS of_a, sum(" + valueB + ") AS of_b"
)

const oneJoin = "CREATE VIEW v AS SELECT a.g, " + sums + " FROM a LEFT JOIN b ON a.k = b.k GROUP BY 1;"

// sixKinds are the inner and the left join, grouped by both sides, by a and by b.
var sixKinds = func() (views string) {
	for _, join := range []string{"inner", "left"} {
		for _, by := range [][3]string{{"both", "a.g AS ga, b.g AS gb", "1, 2"}, {"a", "a.g", "1"}, {"b", "b.g", "1"}} {
			views += fmt.Sprintf("CREATE VIEW %s_by_%s AS SELECT %s, %s FROM a %[1]s JOIN b ON a.k = b.k GROUP BY %[5]s;\n",
				join, by[0], by[1], sums, by[2])
		}
	}
	return views
}()

const stacks = `
	CREATE VIEW three_tables AS SELECT c.zone, ` + sums + ` FROM a LEFT JOIN b ON a.k = b.k LEFT JOIN c ON c.g = b.g GROUP BY 1;
	CREATE VIEW nested AS SELECT n, sum(of_a) AS of_a, avg(of_b) AS of_b
		FROM (SELECT a.g, ` + sums + ` FROM a FULL JOIN b ON a.k = b.k GROUP BY 1) AS inner_groups GROUP BY 1;
	CREATE VIEW extremes AS SELECT a.g, min(` + valueA + `), max(` + valueB + `) FROM a JOIN b ON a.k = b.k GROUP BY 1;
	CREATE VIEW ranked AS SELECT g, of_b, rank() OVER (ORDER BY of_a)
		FROM (SELECT a.g, ` + sums + ` FROM a LEFT JOIN b ON a.k = b.k GROUP BY 1) AS groups;
	CREATE VIEW timed AS SELECT a.g, ` + sums + `, count(*) FILTER (WHERE to_timestamp(a.k * 1e9) < now()) AS past
		FROM a LEFT JOIN b ON a.k = b.k GROUP BY 1;`

// badValues are the columns x and d of a row that fails, and how it does.
var badValues = []struct{ x, d, error string }{
	{"'many'", "1", "invalid input syntax for type integer"},
	{"'1'", "0", "division by zero"},
	{"'2000000000'", "1", "integer out of range"},
}

// world is a database whose views read the tables a and b.
type world struct {
	*viewtest.Fixture
	// side is the table that a test writes, which its SQL calls {side}, and other the one that it joins.
	side, other string
}

func newWorld(t *testing.T, schema, views string) *world {
	t.Helper()
	w := &world{Fixture: viewtest.New(t, schema+rows, views), side: "a", other: "b"}
	w.Drain(t)
	return w
}

// scenario starts from the standard rows, drained, with nothing held.
type scenario struct {
	name string
	run  func(*testing.T, *world)
}

// everywhere runs scenarios on either side of the six kinds and of the stacks, with and without primary keys.
func everywhere(t *testing.T, scenarios ...scenario) {
	t.Parallel()
	for _, setting := range []struct{ name, schema, views string }{
		{"six kinds", tables, sixKinds}, {"six kinds without keys", keylessTables, sixKinds}, {"stacks", tables, stacks},
	} {
		t.Run(setting.name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, setting.schema, setting.views)
			for _, s := range scenarios {
				for range 2 {
					if !t.Run(s.name+"/"+w.side, func(t *testing.T) { w.play(t, s) }) {
						return // the next would start from a broken view
					}
					w.side, w.other = w.other, w.side
				}
			}
		})
	}
}

// play also makes sure that the scenario got by without a build, and left nothing that shows later.
func (w *world) play(t *testing.T, s scenario) {
	w.forbidBuilds(t)
	s.run(t, w)
	w.allowBuilds(t)
	w.write(t, rows)
	w.Drain(t)
	w.check(t)
	w.wantHeld(t, 0, "")
}

func (w *world) forbidBuilds(t *testing.T) {
	t.Helper()
	w.Exec(t, "ALTER TABLE trellis.view ADD CONSTRAINT no_build CHECK (built)")
}

func (w *world) allowBuilds(t *testing.T) {
	t.Helper()
	w.Exec(t, "ALTER TABLE trellis.view DROP CONSTRAINT IF EXISTS no_build")
}

func (w *world) fill(sql string) string {
	return strings.NewReplacer("{side}", w.side, "{other}", w.other).Replace(sql)
}

func (w *world) write(t *testing.T, sql string) {
	t.Helper()
	w.Exec(t, w.fill(sql))
}

// writeUncaptured writes as if capture were off, in a way that the audit cannot notice.
func (w *world) writeUncaptured(t *testing.T, sql string) {
	t.Helper()
	w.write(t, sql+"; DELETE FROM trellis_log.{side}_log WHERE _xid = pg_current_xact_id()")
}

// damage writes hidden tables or targets as maintenance would, so that the guard does not answer with a build.
func (w *world) damage(t *testing.T, sql string) {
	t.Helper()
	w.Exec(t, "SELECT trellis.lock_view(id, exclusive => true, wait => true) FROM trellis.view;"+sql)
}

// each runs a statement for every view, which it calls {view}.
func (w *world) each(t *testing.T, sql string) {
	t.Helper()
	for _, view := range w.Views {
		w.write(t, strings.ReplaceAll(sql, "{view}", view.Name))
	}
}

// key identifies a row of the side as trellis.held does, or with more columns than it needs.
func (w *world) key(t *testing.T, id int) string {
	t.Helper()
	return pgtest.Value[string](t, w.Pool, w.fill("SELECT to_jsonb({side})::text FROM {side} WHERE id = $1"), id)
}

// recompute logs an image-less change for each view. An empty prior image is none.
func (w *world) recompute(t *testing.T, key, prior string) {
	t.Helper()
	w.Exec(t, w.fill("SELECT trellis.recompute(target, '{side}', $1, nullif($2, '')::jsonb) FROM trellis.view"), key, prior)
}

// page has a worker take one step on each view, which must apply all that there is.
func (w *world) page(t *testing.T) {
	t.Helper()
	want(t, w, "SELECT DISTINCT trellis.step(id) FROM trellis.view", "applied")
}

// makeDue moves the held rows' next retry into the past.
func (w *world) makeDue(t *testing.T) {
	t.Helper()
	w.Exec(t, `DO $$ DECLARE held text; BEGIN
		FOR held IN SELECT trellis.hidden(v, label, 'held') FROM trellis.view AS v JOIN trellis.source ON view = id LOOP
			EXECUTE format('UPDATE %s SET _retry_at = now() - interval ''1 second''', held);
		END LOOP;
		PERFORM trellis.count_held(v) FROM trellis.view AS v;
	END $$`)
}

// compare fails unless each target equals its query over the rows that are not marked bad.
func (w *world) compare(t *testing.T) {
	t.Helper()
	for _, view := range w.Views {
		view.Query = "WITH a AS MATERIALIZED (SELECT * FROM a WHERE NOT bad), b AS MATERIALIZED (SELECT * FROM b WHERE NOT bad) " + view.Query
		if err := oracle.Check(t.Context(), w.Pool, view, w.Options); err != nil {
			t.Fatal(pgtest.Describe(err))
		}
	}
}

func (w *world) verify(t *testing.T) {
	t.Helper()
	if err := oracle.NoRows(t.Context(), w.Pool, "SELECT d.* FROM trellis.view, trellis.verify(target) AS d"); err != nil {
		t.Fatal(pgtest.Describe(err))
	}
}

func (w *world) check(t *testing.T) {
	t.Helper()
	w.compare(t)
	w.verify(t)
}

// wantWrong makes sure that a scenario has left something to mend in every view.
func (w *world) wantWrong(t *testing.T) {
	t.Helper()
	want(t, w, "SELECT name FROM trellis.view WHERE NOT EXISTS (SELECT FROM trellis.verify(target))")
}

// wantHeld fails unless each view holds this many rows of the side, with an error that says this, and its status agrees.
func (w *world) wantHeld(t *testing.T, count int, message string) {
	t.Helper()
	want(t, w, fmt.Sprintf(`
		SELECT DISTINCT format('%%s %%s %%s', state = 'degraded', held, (
			SELECT count(*) FROM trellis.held AS h WHERE h.view = s.view AND source = '{side}'::regclass AND error LIKE '%%%s%%'))
		FROM trellis.status AS s`, message),
		fmt.Sprintf("%.1s %d %[2]d", fmt.Sprint(count > 0), count))
}

// want fails unless a query gives these texts, in this order.
func want(t *testing.T, w *world, query string, texts ...string) {
	t.Helper()
	if got := pgtest.Values[string](t, w.Pool, w.fill(query)); !slices.Equal(got, texts) {
		t.Fatalf("%s\ngives %q, want %q", w.fill(query), got, texts)
	}
}

// wantError fails unless a statement does, with this in its message.
func wantError(t *testing.T, w *world, sql, message string) {
	t.Helper()
	if _, err := w.Pool.Exec(t.Context(), w.fill(sql)); err == nil || !strings.Contains(err.Error(), message) {
		t.Fatalf("%s\ngives the error %v, want one with %q", w.fill(sql), err, message)
	}
}

func exec(t *testing.T, conn *pgx.Conn, sql string) {
	t.Helper()
	if _, err := conn.Exec(t.Context(), sql); err != nil {
		t.Fatalf("%s: %s", sql, pgtest.Describe(err))
	}
}
