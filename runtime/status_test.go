package runtime_test

import (
	"strings"
	"testing"

	"github.com/trellisc/trellisc/runtime"
)

func TestPagesThatGiveWayToBuildsAreReported(t *testing.T) {
	t.Parallel()
	s := newShop(t, counts)
	rt := s.build(t)
	start(t, rt)
	until(t, "Run has begun", func() bool { return !rt.Stats().LastPoll.IsZero() })

	// The trigger raises what a costly page does, in one page and not in the build that follows it.
	s.Exec(t, `
		CREATE SEQUENCE writes;
		CREATE FUNCTION costly() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
		  IF nextval('public.writes') = 1 THEN RAISE SQLSTATE 'TR003' USING MESSAGE = 'too many changes'; END IF;
		  RETURN NULL;
		END $$;
		CREATE TRIGGER costly AFTER INSERT OR UPDATE ON counts FOR EACH ROW EXECUTE FUNCTION costly()`)
	s.Exec(t, order)
	s.converge(t)
	until(t, "the page is counted", func() bool { return rt.Stats().Views["public.counts"].BuildsForCost == 1 })
	status := wantState(t, rt, s.views[0], runtime.StateCurrent)
	if status.BuildsForCost != 1 || !strings.Contains(status.CostReason, "too many changes") || status.StateBytes == 0 {
		t.Errorf("the status is %+v", status)
	}
}

func TestStatusHasTheNotes(t *testing.T) {
	t.Parallel()
	s := newShop(t, counts+"CREATE VIEW above AS SELECT max(c.orders) AS most FROM counts c JOIN customers k ON k.id = c.customer_id;")
	rt := s.build(t)
	must(t, rt.Pause(t.Context(), s.views[0]))
	s.Exec(t, order+"; INSERT INTO customers VALUES (9, 'east')")
	wantError(t, rt.Drain(t.Context()), runtime.ErrPaused, "public.counts")
	if status := wantState(t, rt, s.views[1], runtime.StateBehind); !strings.Contains(status.Notes, "public.counts") {
		t.Errorf("the notes are %q, want them to name the view that it waits for", status.Notes)
	}
}
