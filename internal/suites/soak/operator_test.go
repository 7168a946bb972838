//go:build soak

package soak

import (
	"fmt"
)

// operate does what an operator might, to one view.
func operate(a *actor) (string, error) {
	// A crash may have come between a pause and its resume, and the views above would refuse their commands.
	if err := a.exec("SELECT trellis.set_state(id, 'resume') FROM trellis.view WHERE paused"); err != nil {
		return "", err
	}
	view := oneOf(a.random, a.Views...).Name
	call := func(procedure string) string { return fmt.Sprintf("CALL trellis.%s('%s')", procedure, view) }
	switch n := a.random.IntN(100); {
	case n < 15 && !a.calm:
		return "recompute", a.writeUnlogged()
	case n < 20:
		a.tables.RLock()
		defer a.tables.RUnlock()
		// Its old image may be one that the views have not heard of yet.
		return "write over a recompute", a.exec(a.putOrder(unloggedIDs+a.random.IntN(4), "0", 1))
	case n < 40:
		return "release", a.exec(call("release"))
	case n < 48:
		return "drain", a.exec(call("drain"))
	case n < 52:
		return "pause", a.exec(call("pause"), call("resume"))
	case n < 55:
		return "status", a.exec("TABLE trellis.status", "TABLE trellis.held")
	}
	if verified, err := a.verify(view); err != nil || !verified {
		return "verify put off", err
	}
	// These would wipe out a fault, so they follow a verify.
	switch a.random.IntN(12) {
	case 0:
		return "rebuild", a.exec(call("rebuild"))
	case 1:
		return "repair", a.exec(call("repair"))
	}
	return "verify", nil
}

// verify checks a view under load, unless it is unbuilt or has yet to hear of a write with capture off.
func (a *actor) verify(view string) (bool, error) {
	waiting, err := a.texts(fmt.Sprintf(
		"SELECT name FROM trellis.view AS v WHERE coalesce(live_view, target) = '%s'::regclass AND (NOT built OR v.id IN (SELECT view FROM trellis.request))", view))
	if err != nil || len(waiting) > 0 {
		return false, err
	}
	return true, a.expectNone(fmt.Sprintf("SELECT d::text FROM trellis.verify('%s') AS d", view))
}

// writeUnlogged changes an order and takes that out of the log, and asks each view of orders to recompute it.
func (a *actor) writeUnlogged() error {
	a.tables.RLock()
	defer a.tables.RUnlock()
	id := unloggedIDs + a.random.IntN(4)
	write := oneOf(a.random, a.putOrder(id, "0", 1), a.putOrder(id, "0", 5), fmt.Sprint("DELETE FROM orders WHERE id = ", id))
	return a.exec("BEGIN",
		fmt.Sprintf("SELECT set_config('soak.prior', coalesce((SELECT to_jsonb(o)::text FROM orders AS o WHERE id = %d), ''), true)", id),
		write,
		"DELETE FROM trellis_log.orders_log WHERE _xid = pg_current_xact_id()",
		fmt.Sprintf(`
			SELECT trellis.recompute(v.target, 'orders', '{"id": %d}', nullif(current_setting('soak.prior'), '')::jsonb)
			FROM trellis.view AS v WHERE v.id IN (SELECT view FROM trellis.source WHERE stem = 'orders')`, id),
		"COMMIT")
}
