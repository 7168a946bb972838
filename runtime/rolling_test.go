package runtime_test

import (
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/script"
	"github.com/trellisc/trellisc/runtime"
)

// program is one version of an application, which reads these columns of counts.
type program struct {
	*runtime.Runtime
	view runtime.View
	sql  string
}

func (s *shop) program(t *testing.T, sql, columns string) program {
	view := glue(t, sql)[0]
	view.Columns = columns
	return program{newRuntime(t, s.Pool, runtime.Config{Views: []runtime.View{view}, Rolling: true}), view, sql}
}

// migrate installs a program's view as a migration does.
func (s *shop) migrate(t *testing.T, to program) {
	s.Exec(t, to.view.InstallSQL)
	s.queries = script.Views(to.sql)
}

const countsColumns = `{"customer_id": "integer", "orders": "bigint"}`

func TestRollingProgramsWorkWhileTheirColumnsAreThere(t *testing.T) {
	t.Parallel()
	s := newShop(t, counts)
	old := s.program(t, counts, countsColumns)
	filtered := s.program(t, strings.Replace(counts, "GROUP BY", "WHERE amount > 5 GROUP BY", 1), countsColumns)
	wider := s.program(t, strings.Replace(counts, "AS orders", "AS orders, sum(amount) AS total", 1), `{"orders": "bigint", "total": "bigint"}`)
	retyped := s.program(t, strings.Replace(counts, "count(*)", "count(*)::text", 1), `{"orders": "text"}`)

	for _, deploy := range []struct {
		installed program
		lacks     map[program]string
	}{
		{old, map[program]string{wider: "total bigint", retyped: "orders text"}},
		{wider, map[program]string{retyped: "orders text"}},
		{retyped, map[program]string{old: "orders bigint", filtered: "orders bigint", wider: "orders bigint, total bigint"}},
	} {
		s.migrate(t, deploy.installed)
		for _, p := range []program{old, filtered, wider, retyped} {
			s.Exec(t, order)
			err := p.Await(t.Context())
			if lacks := deploy.lacks[p]; lacks == "" {
				must(t, err)
			} else if wantError(t, err, runtime.ErrMismatch, "public.counts"); !strings.HasSuffix(err.Error(), ": "+lacks) {
				t.Errorf("got %v, want it to name %s", err, lacks)
			}
			s.check(t)
			wantState(t, p.Runtime, p.view, runtime.StateCurrent)
		}
	}
}

func TestRollingRunStartsBeforeItsMigration(t *testing.T) {
	t.Parallel()
	s := shopIn(t, pgtest.Database(t), revenue)
	early := s.program(t, counts, countsColumns)
	start(t, early.Runtime)
	wantError(t, early.Await(t.Context()), runtime.ErrNotInstalled, "public.counts")

	s.install(t)
	until(t, "it runs without its view", func() bool { return !early.Stats().LastPoll.IsZero() })
	s.migrate(t, s.program(t, strings.Replace(counts, "GROUP BY", "WHERE amount > 5 GROUP BY", 1), ""))
	s.Exec(t, order)
	s.converge(t)
}

func TestRollingInstallOnlyGoesForward(t *testing.T) {
	t.Parallel()
	s := newShop(t, counts)
	old := s.program(t, counts, countsColumns)
	newer := s.program(t, strings.Replace(counts, "GROUP BY", "WHERE amount > 5 GROUP BY", 1), countsColumns)
	wantInstalled := func(p program) {
		t.Helper()
		if got := pgtest.Value[string](t, s.Pool, "SELECT fingerprint FROM trellis.view"); got != p.view.Fingerprint {
			t.Fatalf("%s is installed, want %s", got, p.view.Fingerprint)
		}
	}
	must(t, old.Install(t.Context()))
	must(t, newer.Install(t.Context()))
	must(t, old.Install(t.Context()))
	wantInstalled(newer)

	s.migrate(t, old)
	wantInstalled(old)
}
