package live

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

func TestATransactionReadsItsOwnWrites(t *testing.T) {
	t.Parallel()
	conn := newBank(t).Connect(t)
	for _, level := range []string{"READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"} {
		for _, write := range []string{
			"BEGIN ISOLATION LEVEL " + level, deposit, "SAVEPOINT s; DELETE FROM accounts WHERE id = 1", "ROLLBACK TO s",
			"UPDATE entries SET account = 2", "TRUNCATE entries; " + deposit, "ROLLBACK",
		} {
			run(t, conn, write)
			exact(t, conn, "v", balances)
			expect(t, conn, "(SELECT * FROM v_get(1)) EXCEPT SELECT * FROM ("+balances+") AS b", "")
		}
	}
}

func TestARowTriggerSeesTheRowThatFiredIt(t *testing.T) {
	t.Parallel()
	conn := newBank(t).Connect(t)
	run(t, conn, `
		CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS
			'BEGIN ASSERT (SELECT balance FROM v WHERE id = NEW.account) >= 0, ''overdrawn''; RETURN NULL; END';
		CREATE TRIGGER guard AFTER INSERT ON entries FOR EACH ROW EXECUTE FUNCTION guard();
		INSERT INTO entries (account, cents) VALUES (1, -60)`)
	refused(t, conn, "INSERT INTO entries (account, cents) VALUES (1, -60)", "overdrawn")
}

func TestSerializableReadersCannotBothOverdraw(t *testing.T) {
	t.Parallel()
	f := newBank(t)
	first, second := f.Connect(t), f.Connect(t)
	const withdraw = "INSERT INTO entries (account, cents) VALUES (1, -60); COMMIT"
	run(t, first, "BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT balance FROM v WHERE id = 1")
	run(t, second, "BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT balance FROM v_get(1)")
	run(t, first, withdraw)
	refused(t, second, withdraw, "could not serialize")
}

func TestItRunsTheQueryWhereItMustAndSaysWhy(t *testing.T) {
	t.Parallel()
	const query = "SELECT account, sum(1000 / cents) AS total FROM entries GROUP BY account"
	f := viewtest.New(t, bank, liveOn+"CREATE VIEW v AS "+query+";")
	because := func(reason string) {
		t.Helper()
		expect(t, f.Pool, "SELECT coalesce(query_reason, 'none') LIKE '%"+reason+"%' FROM trellis.status", "(t)")
	}
	for _, state := range []struct{ cause, reason string }{
		{"SELECT", "not built"},
		{deposit, "none"},
		{"CALL trellis.pause('v')", "none"},
		{"CALL trellis.resume('v')", "none"},
		{"ALTER TABLE entries DISABLE TRIGGER ALL; UPDATE entries SET cents = 4; ALTER TABLE entries ENABLE TRIGGER ALL", "has changed"},
		{"INSERT INTO entries (account, cents) SELECT 2, 1 FROM generate_series(1, 2000)", "far behind"},
		{"TRUNCATE v_stored", "by hand"},
		{"UPDATE trellis.view SET error = 'stopped'; " + deposit, "stopped"},
	} {
		f.Exec(t, state.cause)
		exact(t, f.Pool, "v", query)
		because(state.reason)
		f.Drain(t)
	}
	f.Exec(t, "CALL trellis.resume('v')")
	f.Exec(t, "INSERT INTO entries (account, cents) VALUES (3, 0)")
	refused(t, f.Connect(t), "TABLE v", "division by zero")
	f.Drain(t)
	because("holds rows")
	refused(t, f.Connect(t), "TABLE v", "division by zero")
}

func TestItFollowsItsOwnSettingsAndTheReadersClock(t *testing.T) {
	t.Parallel()
	const query = "SELECT at::date AS day, count(*) AS n FROM entries WHERE at <= now() GROUP BY 1"
	f := viewtest.New(t, bank+"UPDATE entries SET at = '2026-01-01 23:00+00';", liveOn+"SET TIME ZONE 'UTC'; CREATE VIEW v AS "+query+";")
	reader := f.Connect(t)
	run(t, reader, "SET TIME ZONE 'Asia/Tokyo'")
	expect(t, reader, "TABLE v", "(2026-01-01,1)")

	// The view's clock passes a row that the reader's has not reached.
	run(t, reader, "BEGIN")
	f.Exec(t, deposit)
	f.Drain(t)
	expect(t, reader, "TABLE v", "(2026-01-01,1)")
	expect(t, reader, "SELECT _known FROM trellis_v.pending()", "(t)")
	run(t, reader, "COMMIT")
	expect(t, reader, "SELECT sum(n) FROM v", "(2)")
}

func TestOverOtherViews(t *testing.T) {
	t.Parallel()
	const total = "SELECT sum(balance) AS total FROM "
	f := viewtest.New(t, bank, "CREATE VIEW lagging AS "+balances+";"+liveOn+"CREATE VIEW v AS "+balances+";"+
		"CREATE VIEW over_live AS "+total+"v; CREATE VIEW over_table AS "+total+"lagging;")
	f.Drain(t)
	conn := f.Connect(t)
	run(t, conn, "BEGIN; "+deposit)
	expect(t, conn, "SELECT * FROM over_live, over_table", "(105,100)")
	run(t, conn, "COMMIT")
	f.Exec(t, "CALL trellis.drain('lagging')")
	f.Exec(t, "CALL trellis.drain('v')")
	expect(t, conn, "SELECT * FROM over_live, over_table", "(105,105)")
}

func TestThroughAPoolerAndOnAStandby(t *testing.T) {
	t.Parallel()
	primary := pgtest.Cluster(t)
	db := primary.Database(t)
	db.Exec(t, bank)
	f := viewtest.Install(t, db, bank, liveOn+"CREATE VIEW v AS "+balances+";")
	f.Drain(t)
	f.Exec(t, deposit)
	for _, reader := range []pgtest.Querier{f.On(t, primary.Standby(t)).Pool, throughPooler(t, db)} {
		expect(t, reader, "SELECT balance FROM v ORDER BY id", "(105) (0)")
		expect(t, reader, "SELECT balance FROM v_get(1)", "(105)")
		expect(t, reader, "SELECT _known FROM trellis_v.pending()", "(t)")
	}
}
