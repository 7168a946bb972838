package runtime_test

import (
	"bytes"
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/runtime"
)

func TestNewChecksItsConfigWithoutConnecting(t *testing.T) {
	pool := newPool(t, pgtest.Database(t).URL, 4)
	for want, config := range map[string]runtime.Config{
		"workers cannot be -1":  {Workers: -1},
		"this one has 4":        {Workers: 5},
		"per view cannot be -2": {WorkersPerView: -2},
		"no name":               {Views: []runtime.View{{}}},
		"listed twice":          {Views: []runtime.View{{Name: "a", Fingerprint: "1"}, {Name: "a", Fingerprint: "2"}}},
	} {
		if _, err := runtime.New(pool, config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", config, err, want)
		}
	}
	if _, err := runtime.New((*pgxpool.Pool)(nil), runtime.Config{}); err == nil {
		t.Error("accepted a nil pool")
	}
	newRuntime(t, pool, runtime.Config{})
	if n := pool.Stat().NewConnsCount(); n != 0 {
		t.Errorf("made %d connections", n)
	}
}

func TestTenReplicasStartAtOnce(t *testing.T) {
	t.Parallel()
	s := shopIn(t, pgtest.Database(t), revenue+counts)
	all := slices.Concat(s.views, glue(t, shares))
	var replicas []<-chan error
	for range 10 {
		rt := newRuntime(t, newPool(t, s.URL, 1), runtime.Config{Views: all})
		replicas = append(replicas, inBackground(func() error {
			if err := rt.Install(t.Context()); err != nil {
				return err
			}
			return rt.Await(t.Context())
		}))
	}
	for _, replica := range replicas {
		must(t, <-replica)
	}
	s.check(t)
	// A second registration would have drawn another id.
	if ids := pgtest.Values[int32](t, s.Pool, "SELECT id FROM trellis.view ORDER BY id"); !slices.Equal(ids, []int32{1, 2, 3}) {
		t.Errorf("registered %v", ids)
	}
}

func TestInstallWaitsForAWriterWithoutStallingOthers(t *testing.T) {
	t.Parallel()
	s := newShop(t, revenue)
	writer := s.Connect(t)
	_, err := writer.Exec(t.Context(), "BEGIN;"+order)
	must(t, err)
	rt := newRuntime(t, s.Pool, runtime.Config{Views: s.views})
	installed := inBackground(func() error { return rt.Install(t.Context()) })
	until(t, "the install waits", func() bool { return len(blockedBy(t, writer)) > 0 })
	s.Exec(t, order)
	_, err = writer.Exec(t.Context(), "COMMIT")
	must(t, err)
	must(t, <-installed)
	must(t, rt.Drain(t.Context()))
	s.check(t)
}

func TestInstallRetriesOnlyPassingFailures(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	rt := newRuntime(t, db.Pool, runtime.Config{})
	for _, c := range []struct {
		condition          string
		failures, attempts int
		code               string
	}{
		{"deadlock_detected", 2, 3, ""},
		{"lock_not_available", 99, 5, "55P03"},
		{"datatype_mismatch", 99, 1, "42804"},
	} {
		db.Exec(t, "DROP SEQUENCE IF EXISTS attempts; CREATE SEQUENCE attempts")
		script := pgtest.Value[string](t, db.Pool,
			"SELECT format('DO $$BEGIN IF nextval(''attempts'') <= %s THEN RAISE %s; END IF; END$$ -- no semicolon', $1::int, $2::text)",
			c.failures, c.condition)
		err := rt.InstallScript(t.Context(), script)
		if server, ok := errors.AsType[*pgconn.PgError](err); (c.code == "") != (err == nil) || (err != nil && (!ok || server.Code != c.code)) {
			t.Errorf("%s: got %v", c.condition, err)
		}
		if n := pgtest.Value[int](t, db.Pool, "SELECT last_value FROM attempts"); n != c.attempts {
			t.Errorf("%s: %d attempts, want %d", c.condition, n, c.attempts)
		}
	}
}

func TestGlueMustMatchWhatIsInstalled(t *testing.T) {
	t.Parallel()
	s := shopIn(t, pgtest.Database(t), revenue)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	refuses := func(views []runtime.View, kind error) {
		t.Helper()
		rt := newRuntime(t, s.Pool, runtime.Config{Views: views})
		_, err := rt.Status(ctx)
		for _, err := range []error{err, rt.Run(ctx), rt.Drain(ctx), rt.Await(ctx, views[0]), rt.Pause(ctx, views[0])} {
			wantError(t, err, kind, views[0].Name)
		}
	}
	refuses(s.views, runtime.ErrNotInstalled)
	if err := newRuntime(t, s.Pool, runtime.Config{}).Run(ctx); !errors.Is(err, runtime.ErrNotInstalled) {
		t.Errorf("Run without the schema: %v", err)
	}

	s.build(t)
	refuses(glue(t, counts), runtime.ErrNotInstalled)
	newer := glue(t, strings.Replace(revenue, "sum(o.amount)", "sum(2 * o.amount)", 1))
	refuses(newer, runtime.ErrMismatch)

	must(t, newRuntime(t, s.Pool, runtime.Config{Views: newer}).Install(ctx))
	refuses(s.views, runtime.ErrMismatch)
	s.build(t) // the older program takes the view back
	s.check(t)
}

func TestARunningReplicaMaintainsTheViewThatReplacesItsOwn(t *testing.T) {
	t.Parallel()
	s := newShop(t, revenue)
	start(t, s.install(t))
	s.converge(t)
	newer := glue(t, strings.Replace(revenue, "sum(o.amount)", "sum(2 * o.amount)", 1))
	must(t, newRuntime(t, s.Pool, runtime.Config{Views: newer}).Install(t.Context()))
	until(t, "the new view is built", func() bool {
		return pgtest.Value[bool](t, s.Pool, "SELECT coalesce(sum(total) = 160, false) FROM revenue")
	})
}

func TestOneDrainBuildsWhatASchemaOnlyRestoreBrought(t *testing.T) {
	t.Parallel()
	s := newShop(t, revenue)
	s.build(t)
	dump, err := exec.CommandContext(t.Context(), pgtest.Bin(t, "pg_dump"), "--schema-only", "--no-owner", s.URL).Output()
	must(t, err)
	s.DB = pgtest.Database(t)
	restore := exec.CommandContext(t.Context(), pgtest.Bin(t, "psql"), "--no-psqlrc", "--set", "ON_ERROR_STOP=1", s.URL)
	restore.Stdin, restore.Stderr = bytes.NewReader(dump), t.Output()
	must(t, restore.Run())
	s.Exec(t, "INSERT INTO customers VALUES (1, 'north');"+order)
	must(t, newRuntime(t, s.Pool, runtime.Config{}).Drain(t.Context()))
	s.check(t)
}
