package upgrade_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/internal/suites/upgrade/testdata/release1/shop"
	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/script"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
	"github.com/trellisc/trellisc/runtime"
	exact "github.com/trellisc/trellisc/runtime/viewtest"
)

// The scripts run as the up and down parts of release 1's migrations do, between which stands one of this release.
func TestScriptsOfRelease1RunOnThisFormat(t *testing.T) {
	t.Parallel()
	f := tables(t)
	f.Exec(t, emit.Core())
	install := func() {
		f.Views = script.Views(frozen("shop/view.sql"))
		f.Step(t, frozen("shop/install.sql"))
		f.Step(t, truncates+writes)
	}
	install()
	before, err := oracle.Objects(t.Context(), f.Pool)
	must(t, err)
	f.Exec(t, frozen("shop/install.sql"))
	after, err := oracle.Objects(t.Context(), f.Pool)
	must(t, err)
	must(t, oracle.Compare(before, after, oracle.Options{}))

	widen(t, f)
	f.Step(t, writes)
	viewtest.Install(t, f.DB, frozen("schema.sql"), frozen("shop/view.sql")).Step(t, writes)
	install()
	expect(t, f.Pool, fmt.Sprint("trellis.format_version() = ", emit.FormatVersion))
	f.Exec(t, frozen("shop/uninstall.sql"))
	must(t, oracle.Uninstalled(t.Context(), f.Pool))
}

func TestUninstallOfThisReleaseRunsOnFormat1(t *testing.T) {
	t.Parallel()
	f := release1(t)
	f.Exec(t, viewtest.Compile(t, frozen("schema.sql"), frozen("shop/view.sql")).Uninstall)
	must(t, oracle.Uninstalled(t.Context(), f.Pool))
}

// Release 1's generated package is compiled against this runtime.
func TestRuntimeDrivesViewsOfRelease1(t *testing.T) {
	t.Parallel()
	for format, core := range map[int]string{1: "", emit.FormatVersion: emit.Core()} {
		t.Run(fmt.Sprint("format ", format), func(t *testing.T) {
			t.Parallel()
			f, ctx := tables(t), t.Context()
			f.Exec(t, core)
			rt := newRuntime(t, f, shopViews()...)
			must(t, rt.Install(ctx))
			wantBuilds(t, f, rt, "busiest", "pages", "revenue", "shares")
			operate(t, f, rt)

			running, stop := context.WithCancel(ctx)
			defer stop()
			ran := make(chan error, 1)
			go func() { ran <- rt.Run(running) }()
			f.Exec(t, "INSERT INTO visits VALUES (1, '/run', 42)")
			until(t, "the worker has applied the write", func() bool {
				row, _ := shop.GetPages(ctx, f.Pool, pgtype.Text{String: "/run", Valid: true}) // At first there is no such row.
				return row.Seconds == 42
			})
			stop()
			must(t, <-ran)

			exact.Exact(t, f.Pool, shop.All...)
			must(t, errors.Join(rt.Detach(ctx, shop.Shares), rt.Uninstall(ctx, runtime.View{Name: "busiest"})))
			expect(t, f.Pool, fmt.Sprint("to_regclass('busiest') IS NULL AND trellis.format_version() = ", format))
		})
	}
}

// operate uses the calls that look at a view and mend it.
func operate(t *testing.T, f *viewtest.Fixture, rt *runtime.Runtime) {
	ctx := t.Context()
	f.Exec(t, badRows)
	if err := rt.Await(ctx, shop.Shares); !errors.Is(err, runtime.ErrHeld) {
		t.Fatalf("Await gave %v, want rows held", err)
	}
	held, err := rt.Held(ctx)
	must(t, err)
	status, err := rt.Status(ctx, shop.Shares)
	must(t, err)
	if len(held) != 2 || status[0].State != runtime.StateDegraded || status[0].Held != 2 {
		t.Fatalf("held are %v, and the status is %+v", held, status)
	}
	f.Exec(t, mendRows)
	must(t, rt.ReleaseKey(ctx, shop.Shares, held[1].Source, held[1].Key))

	must(t, rt.Drain(ctx))
	f.Exec(t, "UPDATE trellis_revenue.orders_cells SET _n = _n + 1")
	if differences, err := rt.Verify(ctx, shop.Revenue); err != nil || len(differences) == 0 {
		t.Fatalf("Verify found nothing (%v)", err)
	}
	must(t, rt.Repair(ctx, shop.Revenue))
	must(t, rt.Recompute(ctx, shop.Revenue, runtime.Row{Source: "orders", Key: json.RawMessage(`{"id": 1}`)}))
	for _, operation := range []func(context.Context, runtime.View) error{rt.Pause, rt.Rebuild, rt.Resume, rt.Release} {
		must(t, operation(ctx, shop.Revenue))
	}
	drainAndCheck(t, f, rt)
}

func TestInstallUpgradesInATransactionOfItsOwn(t *testing.T) {
	t.Parallel()
	f := release1(t)
	const schema = "CREATE TABLE slow (x int);"
	f.Exec(t, schema)
	slow := f.Connect(t)
	run(t, slow, "BEGIN; LOCK slow IN ROW EXCLUSIVE MODE")
	install, rt := viewtest.Compile(t, schema, "CREATE VIEW fast AS SELECT count(*) FROM slow").Install, newRuntime(t, f)
	ended := make(chan error, 1)
	go func() { ended <- rt.InstallScript(t.Context(), install) }()
	until(t, "the schema is upgraded while the view waits", func() bool { return holds(t, f.Pool, "trellis.format_version() > 1") })
	f.Exec(t, writes)
	run(t, slow, "COMMIT")
	must(t, <-ended)
	wantBuilds(t, f, rt, "fast")
}

// oldRuntime sends the statements of release 1's runtime, and notes each with the types and values of its result.
type oldRuntime struct {
	*testing.T
	conn       *pgx.Conn
	statements map[string]string
	transcript []string
}

func (r *oldRuntime) send(name string, args ...any) string {
	r.Helper()
	rows, err := r.conn.Query(r.Context(), r.statements[name], args...)
	must(r.T, err)
	line := name + ":"
	for _, field := range rows.FieldDescriptions() {
		line += fmt.Sprint(" ", field.DataTypeOID)
	}
	found, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) ([]any, error) {
		values, err := row.Values()
		return slices.DeleteFunc(values, varies), err
	})
	must(r.T, err)
	result := fmt.Sprint(found)
	if result == "[[audited]]" {
		return r.send(name, args...) // When the audit has something to note is no promise.
	}
	r.transcript = append(r.transcript, line+" "+result)
	return result
}

// varies reports whether a value is a time or a size, which no two databases share.
func varies(value any) bool {
	switch value := value.(type) {
	case time.Time, pgtype.Interval:
		return true
	case int64:
		return value >= 8192
	}
	return false
}

// catchUp steps a view as Await does. How many steps that takes is no promise.
func (r *oldRuntime) catchUp(id int) {
	r.Helper()
	noted := len(r.transcript)
	until(r.T, "the view is caught up", func() bool {
		cut := pgtest.Value[string](r.T, r.conn, "SELECT pg_current_snapshot()::text")
		outcome := r.send("stepToCut", id, cut, time.Now(), false)
		return outcome == "[[idle]]" || outcome == "[[applied]]"
	})
	r.transcript = r.transcript[:noted]
}

func (r *oldRuntime) session(f *viewtest.Fixture) {
	const revenue, busiest, shares, pages = 1, 2, 3, 4
	r.send("adopt")
	r.send("byName", "public.revenue")
	r.send("byRelation", "public.busiest")
	r.send("chain", busiest)
	r.send("scope", []string{"public.busiest"})
	r.send("readers", revenue)
	r.send("storeWorkers", 2, []string{"public.revenue"})
	r.send("stepToCut", pages, "1:1:", time.Time{}, false)

	f.Exec(r.T, badRows)
	r.send("due")
	r.send("status", nil)
	r.send("step", shares)
	r.send("held", nil)
	r.send("condition", shares)
	r.send("releaseKey", shares, pgtest.Value[uint32](r.T, r.conn, "SELECT 'public.orders'::regclass::oid"), `{"id": -1}`)
	f.Exec(r.T, mendRows)
	r.send("recompute", shares, "public.orders", `{"id": 1}`, nil)
	for _, id := range []int{revenue, busiest, shares} {
		r.catchUp(id)
	}
	for _, name := range []string{"release", "repair", "verify", "audit", "condition"} {
		r.send(name, shares)
	}
	r.send("tidy")

	for _, command := range []string{"pause", "resume", "rebuild"} {
		r.send("setState", pages, command)
		r.send("build", "public.pages")
		r.send("step", pages)
	}
	f.Check(r.T)
	r.send("detach", pages)
	r.send("uninstall", busiest)
	r.send("step", pages)
	r.send("step", busiest)
	r.send("status", nil)
}

func TestStatementsOfRelease1GetTheSameAnswers(t *testing.T) {
	t.Parallel()
	statements := map[string]string{}
	for _, named := range strings.Split(frozen("statements.sql"), "-- name: ")[1:] {
		name, sql, _ := strings.Cut(named, "\n")
		statements[name] = sql
	}
	var transcripts [2][]string
	for i, between := range []string{"", emit.Upgrade()} {
		f := release1(t)
		r := &oldRuntime{T: t, conn: f.Connect(t), statements: statements}
		run(t, r.conn, between+"SET search_path = pg_catalog, pg_temp")
		r.session(f)
		transcripts[i] = r.transcript
	}
	for i, want := range transcripts[0] {
		if got := transcripts[1][i]; got != want {
			t.Errorf("after the upgrade\n got %s\nwant %s", got, want)
		}
	}
	for name := range statements {
		if !slices.ContainsFunc(transcripts[0], func(line string) bool { return strings.HasPrefix(line, name+":") }) {
			t.Errorf("%s was not sent", name)
		}
	}
}
