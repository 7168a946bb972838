package lookups

import (
	_ "embed"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/script"
)

//go:embed testdata/freeze.sql
var freezeSQL string

// A point is a place in a page at which testdata/freeze.sql can stop it.
type point string

const (
	atSnapshot point = "snapshot" // it has chosen its batch
	atLocked   point = "locked"   // it has locked the sources that it looks up, and found their past intact
	atMidway   point = "midway"   // it has made its first lookup, or moved its first node
)

// A race is a shop in which a user acts beside a frozen page.
type race struct {
	*shop
	user, control *pgx.Conn
}

func (s *shop) race(t *testing.T) *race {
	t.Helper()
	s.Exec(t, freezeSQL)
	s.worker = s.Connect(t) // the old one has plans that call the routines unwrapped
	return &race{shop: s, user: s.Connect(t), control: s.Connect(t)}
}

func (r *race) points() []point {
	if r.form == stored {
		return []point{atSnapshot}
	}
	return []point{atSnapshot, atLocked, atMidway}
}

// A call is SQL that has been sent. Its answer is its first value, if it has one.
type call struct {
	pid    uint32
	done   chan struct{}
	answer string
	err    error
}

func start(t *testing.T, conn *pgx.Conn, sql string) *call {
	c := &call{pid: conn.PgConn().PID(), done: make(chan struct{})}
	go func() {
		defer close(c.done)
		results, err := conn.PgConn().Exec(t.Context(), sql).ReadAll()
		if c.err = err; err == nil && len(results[0].Rows) > 0 {
			c.answer = string(results[0].Rows[0][0])
		}
	}()
	t.Cleanup(func() { <-c.done })
	return c
}

func (c *call) wait(t *testing.T) string {
	t.Helper()
	<-c.done
	must(t, c.err)
	return c.answer
}

// blocks waits until the call has ended or is blocked by the holder, and says which.
func (r *race) blocks(t *testing.T, holder *pgx.Conn, c *call) bool {
	t.Helper()
	for !pgtest.Value[bool](t, r.control, "SELECT $2 = ANY (pg_blocking_pids($1))", c.pid, holder.PgConn().PID()) {
		select {
		case <-c.done:
			c.wait(t)
			return false
		case <-time.After(2 * time.Millisecond):
		}
	}
	return true
}

// freeze starts a page of the view, and returns once that stands at a point.
func (r *race) freeze(t *testing.T, view script.View, at point) *call {
	t.Helper()
	run(t, r.control, "SELECT pg_advisory_lock(1)")
	run(t, r.worker, "SET frost.point = '"+string(at)+"'")
	page := start(t, r.worker, "SELECT trellis.step(id) FROM trellis.view WHERE target = '"+view.Name+"'::regclass")
	if !r.blocks(t, r.control, page) {
		t.Fatalf("the page of %s was %s before it reached %s", view.Name, page.answer, at)
	}
	return page
}

func (r *race) thaw(t *testing.T) {
	t.Helper()
	run(t, r.control, "SELECT pg_advisory_unlock(1)")
}

// beside has the user run SQL while a page of some writes stands at a point, and returns that page's outcome.
// If the page applies its batch, the target must be the view as of the page's snapshot, and otherwise as it was.
func (r *race) beside(t *testing.T, view script.View, at point, writes, sql string) string {
	t.Helper()
	read := func(query string) oracle.Result {
		result, err := oracle.Read(t.Context(), r.Pool, query)
		must(t, err)
		return result
	}
	want := read(view.Query)
	r.Exec(t, writes)
	written := read(view.Query)

	page := r.freeze(t, view, at)
	other := start(t, r.user, sql)
	r.blocks(t, r.worker, other)
	r.thaw(t)
	other.wait(t)
	outcome := page.wait(t)
	if outcome == "applied" {
		want = written
	}
	if err := oracle.Compare(want, read("TABLE "+view.Name), r.Options); err != nil {
		t.Fatalf("the page of %s was %s, with %s at %s, and left it wrong: %v", view.Name, outcome, sql, at, err)
	}
	return outcome
}

// reseed brings the first rows back by ordinary writes.
func (r *race) reseed(t *testing.T) {
	t.Helper()
	r.Exec(t, "DELETE FROM orders; DELETE FROM customers;"+seedCustomers+seedOrders)
	r.drain(t)
}
