package interleave

import (
	_ "embed"
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

var (
	//go:embed testdata/schema.sql
	schemaSQL string
	//go:embed testdata/seed.sql
	seedSQL string
	//go:embed testdata/freeze.sql
	freezeSQL string
	//go:embed testdata/invariants.sql
	invariantsSQL string
)

var everyPoint = flag.Bool("every-point", false, "play truncates and releases at every point for all views, not only for the first")

// What the sessions run against the view v.
const (
	viewID = "(SELECT id FROM trellis.view WHERE target = 'v'::regclass)"
	// page waits for the lock row, as a drain does, and workerPage gives way.
	page       = "SELECT trellis.step(" + viewID + ", pg_current_snapshot())"
	workerPage = "SELECT trellis.step(" + viewID + ")"
	// release is the one transaction of trellis.release that follows its drain.
	release = "SELECT trellis.try_mending(" + viewID + ", false, NULL, NULL)"
	tidy    = "SELECT trellis.tidy()"

	lockRow = "lock_row"
)

// A stage is a database with the view v, which has several workers, and perhaps views over it.
type stage struct {
	*viewtest.Fixture
	// control arranges and observes. The first session gets frozen, and the others run beside it.
	control             *pgx.Conn
	first, second, user *session
	// These are queries for what is wrong in the derived tables, in the cells of the sources, and in the targets.
	invariants, cells, differences string
	// stride is the distance between the points that a scene plays. Each scene starts one further than the last.
	stride, scenes int
}

func newStage(t *testing.T, db *pgtest.DB, views string) *stage {
	t.Helper()
	db.Exec(t, schemaSQL)
	s := &stage{Fixture: viewtest.Install(t, db, schemaSQL, views), stride: 1}
	s.Exec(t, freezeSQL)
	s.Drain(t)
	s.connect(t)
	s.setWorkers(t, 4)
	s.invariants = pgtest.Value[string](t, s.control, "SELECT coalesce(("+invariantsSQL+"), 'SELECT 1 WHERE false')", false)
	s.cells = pgtest.Value[string](t, s.control, invariantsSQL, true)
	differences := []string{
		"SELECT error FROM trellis.view WHERE error IS NOT NULL",
		"SELECT 'rebuilt: ' || reason FROM interleave.rebuild",
	}
	for _, view := range s.Views {
		differences = append(differences, fmt.Sprintf(`
			SELECT '%[1]s lacks ' || d::text FROM ((%[2]s) EXCEPT ALL TABLE %[1]s) AS d UNION ALL
			SELECT '%[1]s should not have ' || d::text FROM (TABLE %[1]s EXCEPT ALL (%[2]s)) AS d`, view.Name, view.Query))
	}
	s.differences = strings.Join(differences, " UNION ALL ")
	return s
}

func (s *stage) connect(t *testing.T) {
	t.Helper()
	s.control, s.first, s.second, s.user = s.Connect(t), connect(t, s.DB), connect(t, s.DB), connect(t, s.DB)
	s.exec(t, "SET jit = off; SET trellis.force_incremental = on")
}

// sample has later scenes play a third of their points. It suits scenes whose locks do not depend on the view.
func (s *stage) sample() {
	if !*everyPoint {
		s.stride = 3
	}
}

// play runs a subtest. A failed one leaves locks behind, so it ends the stage.
func play(t *testing.T, name string, scene func(*testing.T)) {
	t.Helper()
	if !t.Run(name, scene) {
		t.FailNow()
	}
}

func (s *stage) exec(t *testing.T, sql string) {
	t.Helper()
	if _, err := s.control.Exec(t.Context(), sql); err != nil {
		t.Fatalf("%s: %s", sql, pgtest.Describe(err))
	}
}

func (s *stage) count(t *testing.T, from string) int {
	t.Helper()
	return pgtest.Value[int](t, s.control, "SELECT count(*) FROM "+from)
}

// table is the name of the hidden table that has a role.
func (s *stage) table(t *testing.T, role string) string {
	t.Helper()
	return pgtest.Value[string](t, s.control, "SELECT relation::text FROM interleave.watched WHERE role = $1", role)
}

func (s *stage) setWorkers(t *testing.T, workers int) {
	t.Helper()
	s.exec(t, fmt.Sprintf("UPDATE trellis.view SET workers = %d", workers))
}

func (s *stage) drain(t *testing.T) {
	t.Helper()
	s.exec(t, "CALL trellis.drain()")
}

// reset brings the sources and the views back to the seed rows.
func (s *stage) reset(t *testing.T) {
	t.Helper()
	s.exec(t, seedSQL)
	s.drain(t)
}

// seal commits each write as a segment of its own.
func (s *stage) seal(t *testing.T, writes ...string) {
	t.Helper()
	for _, write := range writes {
		s.exec(t, write)
		if !pgtest.Value[bool](t, s.control, "SELECT trellis.seal("+viewID+")") {
			t.Fatalf("%s left nothing to seal", write)
		}
	}
}

const undrained = "trellis.segment WHERE NOT drained AND view = " + viewID

// skippingOldest keeps the oldest segment claimed for a while, as a slow worker would.
func (s *stage) skippingOldest(t *testing.T, meanwhile func()) {
	t.Helper()
	s.user.run(t, "BEGIN; SELECT FROM "+undrained+" ORDER BY id LIMIT 1 FOR UPDATE")
	meanwhile()
	s.user.run(t, "ROLLBACK")
}

// unlogged is a write of one table as if capture were off, which the audit does not notice.
func unlogged(table, write string) string {
	return write + "; DELETE FROM trellis_log." + table + "_log WHERE _xid = pg_current_xact_id()"
}

func (s *stage) checkNone(t *testing.T, query string) {
	t.Helper()
	if wrong := pgtest.Values[string](t, s.control, query); len(wrong) > 0 {
		t.Fatalf("wrong rows:\n%s", strings.Join(wrong, "\n"))
	}
}

func (s *stage) checkInvariants(t *testing.T) {
	t.Helper()
	s.checkNone(t, s.invariants)
}

// checkExact drains nothing, so a page that is left over fails it.
func (s *stage) checkExact(t *testing.T) {
	t.Helper()
	s.checkNone(t, s.differences)
	s.checkInvariants(t)
}
