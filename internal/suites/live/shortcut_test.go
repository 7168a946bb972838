package live

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const (
	hasShortcut = "SELECT (trellis.quick_batch(v)).view IS NOT NULL FROM trellis.view AS v"
	weighed     = "SELECT account, sum(weigh(cents)) AS total FROM entries GROUP BY account"
	weigh       = "CREATE OR REPLACE FUNCTION weigh(cents int) RETURNS int LANGUAGE sql IMMUTABLE RETURN 1000 / cents"
	// bigDeposit fills a slot of the log, so that a drain empties it.
	bigDeposit = "INSERT INTO entries (account, cents) SELECT 2, 1 FROM generate_series(1, 150000)"
)

// bypasses are ways to make the table and the log disagree with the sources, which a drain then mends.
var bypasses = map[string]string{
	"disabled_triggers": "ALTER TABLE entries DISABLE TRIGGER USER; " + deposit + "; ALTER TABLE entries ENABLE TRIGGER USER",
	"replaced_function": "CREATE OR REPLACE FUNCTION trellis_log.entries_insert() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'; " + deposit,
	"dropped_function":  "DROP FUNCTION trellis_log.entries_insert CASCADE; " + deposit,
	"abandoned_log":     "SELECT setval('trellis_log.entries_slot', 3); " + deposit,
	"positions_reset":   "SELECT setval('trellis_log.entries_position', 1); " + deposit,
	"positions_back":    "SELECT setval('trellis_log.entries_position', trellis.first_position()); " + deposit,
	"truncated_source":  "TRUNCATE entries; " + deposit,
	"truncated_table":   "TRUNCATE v_stored",
	"edited_table":      "BEGIN; SET LOCAL trellis.maintaining = on; UPDATE v_stored SET total = 0; COMMIT",
	"unguarded_table":   "ALTER TABLE v_stored DISABLE TRIGGER USER; UPDATE v_stored SET total = 0; ALTER TABLE v_stored ENABLE TRIGGER USER",
	"users_function":    weigh + " + 1",
}

// warmed returns a session that has planned the shortcut of a view, and takes it.
func warmed(t *testing.T, f *viewtest.Fixture) *pgx.Conn {
	t.Helper()
	conn := f.Connect(t)
	exact(t, conn, "v", weighed)
	expect(t, conn, hasShortcut, "(t)")
	return conn
}

// newScales has had a truncate, so its view has a floor.
func newScales(t *testing.T) *viewtest.Fixture {
	t.Helper()
	f := viewtest.New(t, bank+weigh+";", liveOn+"CREATE VIEW v AS "+weighed+";")
	f.Drain(t)
	f.Step(t, "TRUNCATE entries; "+deposit)
	return f
}

func TestKeptPlansNoticeWhatBypassesCapture(t *testing.T) {
	t.Parallel()
	for name, bypass := range bypasses {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newScales(t)
			worker, late := warmed(t, f), warmed(t, f)
			run(t, late, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
			f.Exec(t, bypass)
			expect(t, worker, hasShortcut, "(f)")
			exact(t, worker, "v", weighed)

			// What is planned under a snapshot from before must not vouch for a later one.
			exact(t, late, "v", weighed)
			run(t, late, "COMMIT")
			exact(t, late, "v", weighed)

			run(t, worker, "CALL trellis.drain()")
			exact(t, worker, "v_stored", weighed)
			expect(t, worker, hasShortcut, "(t)")
		})
	}
}

func TestShortcutWaitsForHeldRowsAndChildren(t *testing.T) {
	t.Parallel()
	f := newScales(t)
	worker := warmed(t, f)
	run(t, worker, "INSERT INTO entries (account, cents) VALUES (1, 0)")
	run(t, worker, "CALL trellis.drain()")
	expect(t, worker, hasShortcut, "(f)")
	refused(t, worker, "TABLE v", "division by zero")
	run(t, worker, "DELETE FROM entries WHERE cents = 0")
	run(t, worker, "CALL trellis.drain()")
	expect(t, worker, hasShortcut, "(t)")

	f.Exec(t, "CREATE TABLE child () INHERITS (entries); INSERT INTO child (account, cents) VALUES (1, 5)")
	exact(t, worker, "v", weighed)
	expect(t, worker, "SELECT trellis.step(id) FROM trellis.view", "(stopped)")
}

func TestShortcutKnowsThatASlotWasEmptied(t *testing.T) {
	t.Parallel()
	f := newScales(t)
	reader := warmed(t, f)
	f.Exec(t, deposit)
	run(t, reader, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	f.Step(t, bigDeposit)
	expect(t, f.Pool, "SELECT pg_relation_size('trellis_log.entries_log_0')", "(0)")
	exact(t, reader, "v", weighed)
}

// An unrelated transaction that was open at the last page could have had images in the slot, for all that its number says.
func TestAnEmptiedSlotDoesNotKeepLaterReadersFromTheTable(t *testing.T) {
	t.Parallel()
	f := newScales(t)
	other := f.Connect(t)
	run(t, other, "BEGIN; SELECT pg_current_xact_id()")
	f.Step(t, bigDeposit)
	expect(t, f.Pool, "SELECT pg_relation_size('trellis_log.entries_log_0')", "(0)")
	run(t, other, "COMMIT")
	expect(t, f.Pool, "SELECT query_reason FROM trellis.status", "()")
}

// A step in the caller's transaction runs under the view's abbreviations, and leaves the caller its own.
func TestAbbreviationsAreTheViewsAndThenTheCallers(t *testing.T) {
	t.Parallel()
	const query = "SELECT id, at AT TIME ZONE 'EST' AS local FROM entries"
	f := viewtest.New(t, bank, liveOn+"CREATE VIEW v AS "+query+";")
	f.Drain(t)
	conn := f.Connect(t)
	f.Exec(t, deposit)
	run(t, conn, "BEGIN; SET LOCAL timezone_abbreviations = 'Australia'")
	const offsets = "SELECT DISTINCT local - (at AT TIME ZONE 'UTC') FROM entries JOIN "
	expect(t, conn, offsets+"v USING (id)", "(-05:00:00)")
	expect(t, conn, "SELECT trellis.step(id) FROM trellis.view", "(applied)")
	expect(t, conn, offsets+"v_stored USING (id)", "(-05:00:00)")
	expect(t, conn, "SELECT current_setting('timezone_abbreviations')", "(Australia)")
}

// The session plans the shortcut before the audit has heard of the policy, and ALTER ROLE need not end that plan.
func TestShortcutLeavesRowSecurityToTheAudit(t *testing.T) {
	t.Parallel()
	f := newScales(t)
	f.ExecSuper(t, "ALTER ROLE "+f.Name+" BYPASSRLS")
	worker := warmed(t, f)
	f.Exec(t, "ALTER TABLE entries ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY p ON entries USING (account = 2)")
	run(t, worker, "CALL trellis.drain()")
	expect(t, worker, hasShortcut, "(f)")
	f.ExecSuper(t, "ALTER ROLE "+f.Name+" NOBYPASSRLS")
	expect(t, worker, "SELECT trellis.step(id) FROM trellis.view", "(stopped)")
}

func TestShortcutKnowsALowerViewThatAllowsEdits(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, bank, liveOn+"CREATE VIEW v AS "+balances+"; CREATE VIEW total AS SELECT sum(balance) FROM v;")
	f.Exec(t, "DROP TRIGGER trellis_refuse_edit ON v_stored")
	f.Drain(t)
	f.Exec(t, deposit)
	expect(t, f.Pool, "TABLE total", "(105)")
}
