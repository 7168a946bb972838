package runtime_test

import (
	"context"
	"errors"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

// A proxy's timeout, or a job that ends long statements, cancels as statement_timeout does, and cannot be lifted.
func TestViewWhosePagesAreCancelledStarvesNoOther(t *testing.T) {
	t.Parallel()
	s := newShop(t, counts+revenue)
	rt := s.build(t)
	gate := s.gate(t, "counts")
	s.Exec(t, order)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	drained := inBackground(func() error { return rt.Drain(ctx) })

	gate.reached(t)
	pgtest.Value[bool](t, s.Pool, "SELECT pg_cancel_backend($1)", gate.waiting(t)[0])
	s.converge(t, "revenue")
	gate.reached(t)
	cancel()
	if err := <-drained; !errors.Is(err, context.Canceled) {
		t.Errorf("Drain gave %v", err)
	}
	gate.open(t)
	must(t, rt.Drain(t.Context()))
	s.check(t)
}
