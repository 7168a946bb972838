package runtime_test

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/trellisc/trellisc/runtime"
)

func TestVerifyFindsWhatRepairAndRebuildCorrect(t *testing.T) {
	t.Parallel()
	s := newShop(t, revenue)
	rt, view := s.build(t), s.views[0]
	for _, correct := range []func() error{
		func() error { return rt.Repair(t.Context(), view) },
		func() error { return rt.Rebuild(t.Context(), view) },
	} {
		s.bypass(t, order)
		differences, err := rt.Verify(t.Context(), view)
		if must(t, err); len(differences) == 0 || !json.Valid(differences[0].Key) || differences[0].Relation == "" {
			t.Fatalf("verify found %s", differences)
		}
		must(t, correct())
		s.check(t)
		if differences, err = rt.Verify(t.Context(), view); err != nil || len(differences) > 0 {
			t.Fatalf("verify found %s: %v", differences, err)
		}
	}
}

func TestRecomputeJoinsTheCallersTransaction(t *testing.T) {
	t.Parallel()
	s := newShop(t, revenue)
	rt, view := s.build(t), s.views[0]
	s.bypass(t, "DELETE FROM orders WHERE id = 2")
	row := runtime.Row{Source: "orders", Key: json.RawMessage(`{"id": 2}`), Prior: json.RawMessage(`{"customer_id": 2}`)}
	for _, commit := range []bool{false, true} {
		tx, err := s.Connect(t).Begin(t.Context())
		must(t, err)
		must(t, rt.RecomputeTx(t.Context(), tx, view, row))
		if commit {
			must(t, tx.Commit(t.Context()))
		}
		must(t, rt.Drain(t.Context()))
		if err := s.differences(t); (err == nil) != commit {
			t.Fatalf("committed: %v; differences: %v", commit, err)
		}
	}
}

func TestBadRowsAreRefusedByName(t *testing.T) {
	t.Parallel()
	s := newShop(t, counts)
	rt, key := s.build(t), json.RawMessage(`{"id": 1}`)
	for want, row := range map[string]runtime.Row{
		"key must be a JSON object":         {Source: "orders", Key: json.RawMessage("7")},
		"prior image must be a JSON object": {Source: "orders", Key: key, Prior: json.RawMessage("{")},
		`"nowhere" does not exist`:          {Source: "nowhere", Key: key},
		"does not read":                     {Source: "customers", Key: key},
	} {
		errs := []error{rt.Recompute(t.Context(), s.views[0], row)}
		if row.Prior == nil {
			errs = append(errs, rt.ReleaseKey(t.Context(), s.views[0], row.Source, row.Key))
		}
		for _, err := range errs {
			_, fromServer := errors.AsType[*pgconn.PgError](err)
			if err == nil || !strings.HasPrefix(err.Error(), "public.counts: ") || !strings.Contains(err.Error(), want) ||
				fromServer == strings.Contains(want, "JSON") {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
}

func TestReleaseTriesHeldRowsAgain(t *testing.T) {
	t.Parallel()
	s := newShop(t, shares)
	rt, view := s.build(t), s.views[0]
	heldKeys := func(want ...string) {
		t.Helper()
		held, err := rt.Held(t.Context())
		must(t, err)
		var keys []string
		for _, h := range held {
			keys = append(keys, string(h.Key))
		}
		if !slices.Equal(keys, want) {
			t.Fatalf("held %v, want %v", held, want)
		}
	}
	s.Exec(t, "INSERT INTO orders VALUES (1000, 1, 0), (1001, 2, 0)")
	wantError(t, rt.Release(t.Context(), view), runtime.ErrHeld, view.Name)
	heldKeys(`{"id": 1000}`, `{"id": 1001}`)
	wantState(t, rt, view, runtime.StateDegraded)

	s.bypass(t, "UPDATE orders SET amount = 4 WHERE id = 1001")
	wantError(t, rt.ReleaseKey(t.Context(), view, "orders", json.RawMessage(`{"id": 1001}`)), runtime.ErrHeld, view.Name)
	heldKeys(`{"id": 1000}`)
	s.bypass(t, "UPDATE orders SET amount = 4 WHERE id = 1000")
	must(t, rt.Release(t.Context(), view))
	heldKeys()
	s.check(t)
}

func TestAViewIsFoundAsPsqlWouldFindIt(t *testing.T) {
	t.Parallel()
	s := newShop(t, counts)
	rt := s.build(t)
	for _, name := range []string{"counts", "COUNTS", `public."counts"`} {
		if got := wantState(t, rt, runtime.View{Name: name}, runtime.StateCurrent).View; got != "public.counts" {
			t.Errorf("%s is %s", name, got)
		}
	}
	wantError(t, rt.Drain(t.Context(), runtime.View{Name: "orders"}), runtime.ErrNotInstalled, "orders")
}

func TestResumeDoesNotHideAFaultThatRemains(t *testing.T) {
	t.Parallel()
	s := newShop(t, revenue)
	rt, view := s.build(t), s.views[0]
	s.Exec(t, "DROP TABLE customers CASCADE")
	wantError(t, rt.Drain(t.Context()), runtime.ErrStopped, view.Name)
	wantError(t, rt.Resume(t.Context(), view), runtime.ErrStopped, view.Name)
	wantState(t, rt, view, runtime.StateStopped)
}
