package live

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

func TestAReadOfOneKeyReadsLittle(t *testing.T) {
	t.Parallel()
	f := newBank(t)
	f.Exec(t, `
		INSERT INTO accounts SELECT i, 'c' FROM generate_series(3, 3000) AS i;
		INSERT INTO entries (account, cents) SELECT CASE WHEN i % 2 = 0 THEN 1 ELSE 1 + i % 3000 END, 1 FROM generate_series(1, 12000) AS i`)
	f.Drain(t)
	f.Exec(t, "ANALYZE")
	for _, c := range []struct {
		name, before, read, want string
		entries, accounts        int
	}{
		{"with its own write", deposit, "SELECT balance FROM v WHERE id = 1", "(6105)", 0, 5},
		{"by the function, beside other keys", deposit + "; INSERT INTO entries (account, cents) SELECT i, 1 FROM generate_series(2, 500) AS i",
			"SELECT balance FROM v_get(1)", "(6105)", 0, 5},
		{"by the query", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "SELECT balance FROM v WHERE id = 2", "(4)", 10, 5},
		{"by the function's query", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "SELECT balance FROM v_get(2)", "(4)", 10, 5},
	} {
		conn := f.Connect(t)
		run(t, conn, "BEGIN")
		run(t, conn, c.before)
		expect(t, conn, c.read, c.want)
		for table, most := range map[string]int{"entries": c.entries, "accounts": c.accounts, "v_stored": 5} {
			if read := rowsRead(t, conn, table); read > most {
				t.Errorf("%s: it read %d rows of %s, want at most %d", c.name, read, table, most)
			}
		}
		run(t, conn, "ROLLBACK")
	}
}

func TestAReaderWritesNothingAndHoldsNoLog(t *testing.T) {
	t.Parallel()
	f := newBank(t)
	f.Exec(t, deposit)
	page, reader := f.Connect(t), f.Connect(t)
	run(t, page, "BEGIN; SELECT trellis.step(id) FROM trellis.view")
	run(t, reader, "BEGIN READ ONLY; SET LOCAL lock_timeout = 1")
	expect(t, reader, "SELECT balance FROM v WHERE id = 1", "(105)")
	expect(t, reader, "SELECT pg_current_xact_id_if_assigned()", "()")
	expect(t, reader, `
		SELECT relname FROM pg_locks JOIN pg_class ON oid = relation
		WHERE pid = pg_backend_pid() AND relnamespace = 'trellis_log'::regnamespace AND relkind <> 'S'`, "")
}

func TestSelectOnTheViewIsAllThatAReaderNeedsAndGets(t *testing.T) {
	t.Parallel()
	f := newBank(t)
	f.Exec(t, deposit)
	conn := f.ConnectSuper(t)
	run(t, conn, "BEGIN; CREATE ROLE "+f.Name+"_reader; SET ROLE "+f.Name+"_reader; SAVEPOINT stranger")
	for _, read := range []string{"TABLE v", "SELECT * FROM v_get(1)"} {
		refused(t, conn, read, "permission denied")
		run(t, conn, "ROLLBACK TO stranger")
	}
	run(t, conn, "RESET ROLE; GRANT SELECT ON v TO "+f.Name+"_reader; SET ROLE "+f.Name+"_reader; SAVEPOINT reader")
	expect(t, conn, "SELECT v.balance, one.balance FROM v, v_get(1) AS one WHERE v.id = 1", "(105,105)")
	for _, read := range []string{"TABLE v_stored", "TABLE entries", "SELECT trellis_v.pending()"} {
		refused(t, conn, read, "permission denied")
		run(t, conn, "ROLLBACK TO reader")
	}
}

// Only the join tells an entry's owner, and a missing account gives the owner NULL.
func TestTheFunctionSkipsKeysThatAJoinGives(t *testing.T) {
	t.Parallel()
	const query = "SELECT a.owner, sum(e.cents) AS cents FROM entries e LEFT JOIN accounts a ON a.id = e.account GROUP BY a.owner"
	f := viewtest.New(t, bank+`;
		INSERT INTO accounts SELECT i, i FROM generate_series(3, 3000) AS i;
		INSERT INTO entries (account, cents) SELECT i, 1 FROM generate_series(2, 3001) AS i;`, liveOn+"CREATE VIEW v AS "+query+";")
	f.Drain(t)
	f.Exec(t, "ANALYZE")
	conn := f.Connect(t)
	run(t, conn, `
		BEGIN;
		INSERT INTO entries (account, cents) SELECT i, 10 FROM generate_series(1, 300) AS i;
		UPDATE accounts SET owner = 'a' WHERE id = 3;
		DELETE FROM accounts WHERE id = 4`)
	expect(t, conn, "SELECT cents FROM v_get('a')", "(121)")
	if read := rowsRead(t, conn, "v_stored"); read > 5 {
		t.Errorf("it read %d rows of the table, want at most 5", read)
	}
	expect(t, conn, "SELECT one.* FROM unnest(ARRAY['3', '4', '5', NULL]) AS owner, v_get(owner) AS one", "(5,11) (,12)")
}
