package demo_test

import (
	"context"
	"errors"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/demo"
	"github.com/trellisc/trellisc/internal/lib/cluster"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

// screen collects the demo's output, and calls act once cue has appeared.
type screen struct {
	text strings.Builder
	cue  string
	act  func()
}

func (s *screen) Write(p []byte) (int, error) {
	s.text.Write(p)
	if s.act != nil && strings.Contains(s.text.String(), s.cue) {
		s.act()
		s.act = nil
	}
	return len(p), nil
}

// scratchName is the name of the demo's database and role, on a superuser's URL.
func (s *screen) scratchName() string {
	return regexp.MustCompile(`trellisc_demo_\w+`).FindString(s.text.String())
}

func (s *screen) assertCleanedUp(t *testing.T, db *pgtest.DB) {
	t.Helper()
	name := s.scratchName()
	left := pgtest.Values[string](t, db.Pool, `
		SELECT 'database' FROM pg_database WHERE datname = $1 UNION ALL SELECT 'role' FROM pg_roles WHERE rolname = $1`, name)
	if name == "" || len(left) > 0 {
		t.Errorf("the demo ran as %q and left %v", name, left)
	}
}

func TestOnAThrowawayServer(t *testing.T) {
	t.Setenv(cluster.BinVariable, filepath.Dir(pgtest.Bin(t, "initdb")))
	out := &screen{}
	if err := demo.Run(t.Context(), out, demo.Options{Rows: 2000}); err != nil {
		t.Fatalf("%s\n%s", &out.text, pgtest.Describe(err))
	}
	text := strings.Join(strings.Fields(out.text.String()), " ")
	if strings.Count(text, "Equal to the query.") != 6 {
		t.Errorf("want six comparisons in:\n%s", &out.text)
	}
	for _, want := range []string{"Load 2,000 orders", "overseas 41 ", "TRUNCATE customers; region orders revenue NULL 1999 ", "Stopping the server"} {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, &out.text)
		}
	}
}

func TestInterruptLeavesNothing(t *testing.T) {
	db := pgtest.Database(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	out := &screen{cue: "2. ", act: interrupt}
	if err := demo.Run(ctx, out, demo.Options{DatabaseURL: db.SuperURL, Rows: 10}); !errors.Is(err, context.Canceled) {
		t.Errorf("the demo ends with %v, want the interrupt", err)
	}
	out.assertCleanedUp(t, db)
}

func TestAWrongRowFailsTheDemo(t *testing.T) {
	db := pgtest.Database(t)
	out := &screen{cue: "2. "}
	out.act = func() {
		address, err := url.Parse(db.SuperURL)
		if err != nil {
			t.Fatal(err)
		}
		address.Path = "/" + out.scratchName()
		scratch := pgtest.DB{SuperURL: address.String()}
		scratch.ExecSuper(t, "SELECT trellis.lock_view(id, true, true) FROM trellis.view; INSERT INTO revenue_by_region VALUES ('nowhere', 1, 1)")
	}
	err := demo.Run(t.Context(), out, demo.Options{DatabaseURL: db.SuperURL, Rows: 10})
	if err == nil || !strings.Contains(err.Error(), "differs from its query") {
		t.Errorf("the demo ends with %v, want a difference", err)
	}
	out.assertCleanedUp(t, db)
}

func TestAsAnOrdinaryRole(t *testing.T) {
	db := pgtest.Database(t)
	options := demo.Options{DatabaseURL: db.URL, Rows: 1}
	if err := demo.Run(t.Context(), t.Output(), options); err == nil || !strings.Contains(err.Error(), "create a scratch database") {
		t.Errorf("without CREATEDB the demo ends with %v", err)
	}
	db.ExecSuper(t, "ALTER ROLE "+db.Name+" CREATEDB")
	if err := demo.Run(t.Context(), t.Output(), options); err != nil {
		t.Fatal(pgtest.Describe(err))
	}
	if owned := pgtest.Value[int](t, db.Pool, "SELECT count(*) FROM pg_database WHERE datdba = current_user::regrole"); owned != 1 {
		t.Errorf("the role owns %d databases, want only its own", owned)
	}
}

func TestRefusesANegativeCount(t *testing.T) {
	if err := demo.Run(t.Context(), t.Output(), demo.Options{Rows: -1}); err == nil || !strings.Contains(err.Error(), "not -1") {
		t.Errorf("the demo ends with %v", err)
	}
}
