package capture_test

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

func TestNewOwnerAddsAPartition(t *testing.T) {
	t.Parallel()
	f := built(t, shapes["partitioned"]+"CREATE TABLE rest PARTITION OF t DEFAULT PARTITION BY LIST (id);", total)
	heir := f.Name + "_heir"
	f.ExecSuper(t, "CREATE ROLE "+heir+"; GRANT "+heir+" TO "+f.Name+"; GRANT CREATE ON SCHEMA public TO "+heir)
	t.Cleanup(func() { f.ExecSuper(t, "DROP OWNED BY "+heir+" CASCADE; DROP ROLE "+heir) })
	conn := f.ConnectSuper(t)
	run(t, conn, "SET SESSION AUTHORIZATION "+heir)

	after(t, f, "ALTER TABLE rest OWNER TO "+heir, "applied")
	run(t, conn, "CREATE TABLE one PARTITION OF rest FOR VALUES IN (1000); INSERT INTO one VALUES (1000, 1)")
	after(t, f, "ALTER TABLE t OWNER TO "+heir, "applied")
	run(t, conn, "CREATE TABLE two PARTITION OF t FOR VALUES FROM (200) TO (300); INSERT INTO t VALUES (200, 2)")
	after(t, f, "ALTER TABLE t OWNER TO "+f.Name+"; ALTER TABLE rest OWNER TO "+f.Name, "applied")
	if pgtest.Value[bool](t, f.Pool, "SELECT has_function_privilege($1, 'trellis_log.t_row()', 'EXECUTE')", heir) {
		t.Error("the former owner keeps its right")
	}
}
