package runtime_test

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/runtime"
	"github.com/trellisc/trellisc/runtime/viewtest"
)

func TestLiveViewAnswersToEitherName(t *testing.T) {
	t.Parallel()
	s := newShop(t, "SET trellis.live = on;"+shares)
	rt, ctx := s.install(t), t.Context()
	if status := wantState(t, rt, s.views[0], runtime.StateBuilding); !status.Live || status.QueryReason == "" {
		t.Errorf("before its build the status is %+v", status)
	}
	for _, view := range []runtime.View{s.views[0], {Name: "shares"}, {Name: "shares_stored"}} {
		s.Exec(t, order)
		must(t, rt.Await(ctx, view))
		if !pgtest.Value[bool](t, s.Pool, "SELECT (SELECT sum(share) FROM shares_stored) = sum(1000 / amount) FROM orders") {
			t.Errorf("awaiting %s left its table behind", view)
		}
		if status := wantState(t, rt, view, runtime.StateCurrent); status.View != "public.shares" || status.QueryReason != "" {
			t.Errorf("the status of %s is %+v", view, status)
		}
		if differences, err := rt.Verify(ctx, view); err != nil || len(differences) > 0 {
			t.Errorf("verify found %v: %v", differences, err)
		}
	}

	s.Exec(t, "INSERT INTO orders VALUES (1000, 1, 0)")
	wantError(t, rt.Await(ctx), runtime.ErrHeld, "public.shares")
	s.Exec(t, "DELETE FROM orders WHERE id = 1000")
	must(t, rt.Release(ctx, s.views[0]))
	viewtest.Exact(t, s.Pool, s.views...)

	// A program from before the view was live finds its columns under the view's name.
	must(t, s.program(t, shares, `{"customer_id": "integer", "share": "bigint"}`).Await(ctx))
	must(t, rt.Uninstall(ctx, s.views[0]))
	if pgtest.Value[bool](t, s.Pool, "SELECT coalesce(to_regclass('shares'), to_regclass('shares_stored')) IS NOT NULL") {
		t.Error("the view or its table is still there")
	}
}
