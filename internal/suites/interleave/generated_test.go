package interleave

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/internal/suites/property"
	"github.com/trellisc/trellisc/internal/testkit/casefile"
	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/script"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
	"github.com/trellisc/trellisc/ir"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the generated views")
	seedCount = flag.Uint64("seeds", 3, "how many generated views to run in each tier")
)

// TestGeneratedViews seals each write of a generated history, and applies the segments shuffled and two at a time.
func TestGeneratedViews(t *testing.T) {
	t.Parallel()
	for _, tier := range property.Tiers {
		for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
			t.Run(fmt.Sprintf("%s/%d", tier, seed), func(t *testing.T) {
				t.Parallel()
				c := concurrentCase(t, tier, seed)
				s := newShuffler(t, c, seed)
				for i, step := range c.Steps {
					t.Log("step", i+1)
					s.write(t, step)
					s.applyShuffled(t)
					s.check(t, c)
				}
			})
		}
	}
}

// concurrentCase returns the first variant of a seed that has a view whose pages may run side by side.
func concurrentCase(t *testing.T, tier property.Tier, seed uint64) casefile.Case {
	t.Helper()
	for variant := range 200 {
		text := property.Generate(tier, seed, variant).String()
		c, err := casefile.Parse(text)
		must(t, err)
		output, err := viewtest.TryCompile(t.Context(), c.Schema, c.View)
		must(t, err)
		// A refusal is the property test's to report.
		if output.Program != nil && slices.ContainsFunc(output.Program.Views, func(v *ir.View) bool { return v.Concurrent }) {
			t.Log(text)
			return c
		}
	}
	t.Fatal("no variant has a view whose pages may run side by side")
	return casefile.Case{}
}

type shuffler struct {
	*viewtest.Fixture
	control, writer        *pgx.Conn
	first, second, hoarder *session
	random                 *rand.Rand
	// view is the lowest one whose pages may run side by side.
	view int
}

func newShuffler(t *testing.T, c casefile.Case, seed uint64) *shuffler {
	t.Helper()
	db := pgtest.Database(t)
	db.Exec(t, c.Schema+";"+c.Data)
	s := &shuffler{
		Fixture: viewtest.Install(t, db, c.Schema, c.View), control: db.Connect(t), writer: db.Connect(t),
		first: connect(t, db), second: connect(t, db), hoarder: connect(t, db), random: rand.New(rand.NewPCG(seed, 0)),
	}
	s.Exec(t, "UPDATE trellis.view SET workers = 4")
	s.Drain(t)
	s.view = pgtest.Value[int](t, s.control, "SELECT min(id) FROM trellis.view WHERE concurrent")
	return s
}

func (s *shuffler) write(t *testing.T, step string) {
	t.Helper()
	for _, statement := range script.Split(step + ";RESET ALL") {
		must(t, statement.Run(t.Context(), s.writer.PgConn()))
		if s.writer.PgConn().TxStatus() == 'I' {
			s.first.run(t, fmt.Sprintf("SELECT trellis.seal(id) FROM trellis.view WHERE id = %d AND built", s.view))
		}
	}
}

// steer makes a random one of the claimable segments the oldest that is not claimed, until the hoarder rolls back.
func (s *shuffler) steer(t *testing.T) {
	t.Helper()
	claimable := fmt.Sprintf(`
		SELECT FROM trellis.segment AS g WHERE view = %d AND NOT drained
		  AND NOT EXISTS (SELECT FROM trellis.segment WHERE view = g.view AND id <= g.id AND barrier AND NOT drained)
		ORDER BY id`, s.view)
	n := pgtest.Value[int](t, s.control, "SELECT count(*) FROM ("+claimable+" FOR UPDATE SKIP LOCKED) AS free")
	s.hoarder.run(t, fmt.Sprintf("BEGIN; %s LIMIT %d FOR UPDATE SKIP LOCKED", claimable, s.random.IntN(max(n, 1))))
}

// applyShuffled leaves one page open while the next runs, which then must wait for whatever it would read stale.
func (s *shuffler) applyShuffled(t *testing.T) {
	t.Helper()
	step := fmt.Sprintf("SELECT trellis.step(%d)", s.view)
	// Pages that run alone take segments in order, and would wait for the hoarder.
	const shared = `
		SELECT NOT trellis.needs_exclusive_page(v, NULL) FROM trellis.view AS v WHERE id = $1`
	const left = `
		SELECT EXISTS (SELECT FROM trellis.segment WHERE view = v.id AND NOT drained) AND error IS NULL AND NOT paused
		FROM trellis.view AS v WHERE id = $1`
	for pgtest.Value[bool](t, s.control, left, s.view) {
		if !pgtest.Value[bool](t, s.control, shared, s.view) {
			s.first.run(t, step)
			continue
		}
		s.steer(t)
		s.first.run(t, "BEGIN; "+step)
		s.hoarder.run(t, "ROLLBACK")
		s.steer(t)
		other := s.second.start(step)
		blocks(t, s.control, s.first, other)
		s.first.run(t, "COMMIT")
		other.wait(t)
		s.hoarder.run(t, "ROLLBACK")
	}
}

func (s *shuffler) check(t *testing.T, c casefile.Case) {
	t.Helper()
	s.Drain(t)
	must(t, oracle.NoRows(t.Context(), s.control, "SELECT name, error FROM trellis.view WHERE error IS NOT NULL"))
	if bad := c.Headers[property.BadHeader]; bad != "" && pgtest.Value[bool](t, s.control, pgtest.Value[string](t, s.control, bad)) {
		return // The query itself may fail. A later step mends the rows.
	}
	must(t, oracle.NoRows(t.Context(), s.control, "TABLE trellis.held"))
	s.Options = c.Options()
	s.Check(t)
}
