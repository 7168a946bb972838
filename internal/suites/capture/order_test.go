package capture_test

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// aroundTruncate writes before and after a TRUNCATE, in one transaction.
const aroundTruncate = `
	INSERT INTO t SELECT i, i FROM generate_series(1, 150) AS i; UPDATE t SET x = x + 1;
	TRUNCATE t; INSERT INTO t VALUES (1, 3), (101, 5), (2, 7); DELETE FROM t WHERE id = 2`

// The database's owner is no superuser and has no extension, as in every test. The rest mocks what managed services do.
func TestRestrictedServer(t *testing.T) {
	t.Parallel()
	eachShape(t, func(t *testing.T, schema string) {
		db := pgtest.Database(t)
		// Aurora refuses the WAL's functions at its default wal_level. Neon may lose the cumulative statistics.
		db.ExecSuper(t, `
			DO $$ BEGIN
				EXECUTE (SELECT format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', string_agg(oid::regprocedure::text, ', '))
				         FROM pg_proc WHERE proname ~ '^pg_(.*wal|control|logical|replication|create_.*_slot)');
			END $$;
			ALTER DATABASE `+db.Name+` SET track_counts = off`)
		db.Exec(t, schema)
		f := viewtest.Install(t, db, schema, total)
		after(t, f, "", "built")
		after(t, f, aroundTruncate, "applied")
		after(t, f, "ALTER TABLE t RENAME x TO y; INSERT INTO t VALUES (1, 1); ALTER TABLE t RENAME y TO x", "applied")

		// Neon empties unlogged tables whenever it suspends a server, and Cloud SQL at a failover or a restore.
		after(t, f, `INSERT INTO t VALUES (1, 1);
			DO $$ BEGIN
				EXECUTE (SELECT 'TRUNCATE ' || string_agg(oid::regclass::text, ', ') FROM pg_class WHERE relpersistence = 'u' AND relkind = 'r');
			END $$`, "applied")
		f.Exec(t, "SELECT trellis.tidy(); TABLE trellis.status")
		f.Exec(t, f.Output.Uninstall)
	})
}

func TestPositionsThatAreSetBack(t *testing.T) {
	t.Parallel()
	eachShape(t, func(t *testing.T, schema string) {
		f := built(t, schema, total)
		for _, reset := range []string{
			"ALTER SEQUENCE trellis_log.t_position RESTART",
			"SELECT setval('trellis_log.t_position', 1); TRUNCATE t",
			"SELECT setval('trellis_log.t_position', trellis.first_position())",
		} {
			after(t, f, aroundTruncate, "applied")
			after(t, f, "INSERT INTO t VALUES (1, 1);"+reset+"; INSERT INTO t VALUES (1, 2)", "built")
		}
		after(t, f, aroundTruncate, "applied")
	})
}

func TestTruncateByATransactionOlderThanTheTriggers(t *testing.T) {
	t.Parallel()
	db := viewtest.Database(t)
	db.Exec(t, shapes["partitioned"]+"INSERT INTO t VALUES (1, 1), (101, 2)")
	old := db.Connect(t)
	run(t, old, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	f := viewtest.Install(t, db, shapes["partitioned"], total)
	f.Drain(t)
	run(t, old, "TRUNCATE low; INSERT INTO t VALUES (1, 4); COMMIT")
	after(t, f, "", "applied")
}
