package lookups

import (
	_ "embed"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

//go:embed testdata/shop.sql
var schema string

// Customers 1 to 4 have five orders each, and 5 and 6 have none.
const (
	seedCustomers = "INSERT INTO customers SELECT i, 'c' || i FROM generate_series(1, 6) AS i;"
	seedOrders    = "INSERT INTO orders SELECT i, 1 + i % 4, 10 * i FROM generate_series(1, 20) AS i;"
	seedVisits    = "INSERT INTO visits SELECT 1 + i % 2, 1 + i % 5, i FROM generate_series(1, 20) AS i;"
)

const (
	listing = `CREATE VIEW listing AS SELECT o.id, c.name, o.amount FROM orders AS o LEFT JOIN customers AS c ON c.id = o.customer;`
	idle    = `CREATE VIEW idle AS SELECT c.id, c.name FROM customers AS c WHERE NOT EXISTS (SELECT FROM orders AS o WHERE o.customer = c.id);`
	ends    = `CREATE VIEW ends AS SELECT customer, min(amount) AS least, max(amount) AS most, sum(100 / divisor) AS shares FROM orders GROUP BY 1;`
	top     = `CREATE VIEW top AS SELECT id, amount FROM orders ORDER BY amount DESC, id LIMIT 3;`
)

// A form is a way to compile and run a view.
type form struct {
	name     string
	settings string
	forced   bool
}

var (
	lookedUp = form{name: "looked_up"}
	stored   = form{name: "stored", settings: "SET trellis.read_sources = off;"}
	forced   = form{name: "forced", forced: true}
)

// A shop is a database with built views over the seed rows.
type shop struct {
	*viewtest.Fixture
	form
	// worker runs the pages.
	worker *pgx.Conn
}

func open(t *testing.T, in form, views string) *shop {
	t.Helper()
	db := viewtest.Database(t)
	if in.forced {
		db.ExecSuper(t, "ALTER DATABASE "+pgx.Identifier{db.Name}.Sanitize()+" SET trellis.force_incremental = on")
		db.Pool.Reset()
	}
	db.Exec(t, schema+seedCustomers+seedOrders+seedVisits)
	s := &shop{Fixture: viewtest.Install(t, db, schema, in.settings+views), form: in, worker: db.Connect(t)}
	s.drain(t)
	return s
}

// inEachForm runs a test on each form of some views, all of which look something up unless told not to.
func inEachForm(t *testing.T, views string, test func(*testing.T, *shop)) {
	t.Helper()
	t.Parallel()
	for _, in := range []form{lookedUp, stored, forced} {
		t.Run(in.name, func(t *testing.T) {
			t.Parallel()
			s := open(t, in, views)
			for _, view := range s.Views {
				if sources := s.lookedUpBy(t, view.Name); (len(sources) == 0) != (in == stored) {
					t.Fatalf("%s looks up %v", view.Name, sources)
				}
			}
			test(t, s)
		})
	}
}

const ofView = " FROM trellis.view WHERE target = $1::text::regclass"

func (s *shop) lookedUpBy(t *testing.T, view string) []string {
	t.Helper()
	return pgtest.Values[string](t, s.Pool, `
		SELECT DISTINCT s.stem::text FROM trellis.lookup AS l JOIN trellis.source AS s ON (s.view, s.label) = (l.view, l.source)
		WHERE l.view = (SELECT id`+ofView+") ORDER BY 1", view)
}

func (s *shop) drain(t *testing.T) {
	t.Helper()
	run(t, s.worker, "CALL trellis.drain()")
}

// step writes, drains and checks.
func (s *shop) step(t *testing.T, writes string) {
	t.Helper()
	s.Exec(t, writes)
	s.drain(t)
	s.Check(t)
}

// page writes, and applies that to each view without a build.
func (s *shop) page(t *testing.T, writes string) {
	t.Helper()
	before := s.buildsForCost(t)
	s.Exec(t, writes)
	for _, view := range s.Views {
		for outcome := ""; outcome != "applied" && outcome != "idle"; {
			outcome = pgtest.Value[string](t, s.worker, "SELECT trellis.step(id)"+ofView, view.Name)
			if !slices.Contains([]string{"applied", "idle", "advanced", "audited", "busy"}, outcome) || s.buildsForCost(t) != before {
				t.Fatalf("a step of %s was %s after %s\n%s", view.Name, outcome, writes, s.status(t, view.Name, "s::text"))
			}
		}
	}
}

func (s *shop) buildsForCost(t *testing.T) int {
	t.Helper()
	return pgtest.Value[int](t, s.Pool, "SELECT sum(builds_for_cost)::integer FROM trellis.view")
}

// status returns an expression over the view's row s in trellis.status.
func (s *shop) status(t *testing.T, view, expression string) string {
	t.Helper()
	return pgtest.Value[string](t, s.Pool, "SELECT concat("+expression+") FROM trellis.status AS s WHERE view = $1::text::regclass", view)
}

// checkWithout compares each target with what its query would give after a removal, which it rolls back.
func (s *shop) checkWithout(t *testing.T, removal string) {
	t.Helper()
	run(t, s.worker, "BEGIN; "+removal)
	for _, view := range s.Views {
		must(t, oracle.CheckIn(t.Context(), s.worker, view, s.Options))
	}
	run(t, s.worker, "ROLLBACK")
}

func run(t *testing.T, conn *pgx.Conn, sql string) {
	t.Helper()
	if _, err := conn.Exec(t.Context(), sql); err != nil {
		t.Fatalf("%s: %s", sql, pgtest.Describe(err))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(pgtest.Describe(err))
	}
}

// The mutants rely on this test to pass whichever rule of lookups is broken.
func TestOneAtATime(t *testing.T) {
	t.Parallel()
	s := open(t, lookedUp, listing)
	for _, write := range []string{"INSERT INTO orders VALUES (21, 5, 7)", "UPDATE customers SET name = 'x' WHERE id = 5"} {
		s.page(t, write)
		s.Check(t)
	}
}
