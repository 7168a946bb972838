package cost_test

import (
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// The columns are named like the variables and aliases of the statements that write and read a log.
func TestPacksOfOddNamesAndTypes(t *testing.T) {
	t.Parallel()
	named := strings.NewReplacer("{t}", `"t%s$$'""x"`).Replace
	f := viewtest.New(t, named(`
CREATE TYPE spot AS (x integer, y text);
CREATE DOMAIN placed AS spot;
CREATE DOMAIN code AS varchar(5) COLLATE "C" NOT NULL;
CREATE TABLE {t} (
  id integer PRIMARY KEY, parent integer REFERENCES {t} ON UPDATE CASCADE ON DELETE CASCADE, _xid integer, _packed integer,
  slot int4range, logged "char", pack bit(3), place char(4), r spot, pairs placed, image code, "%1$I\" varbit, "new" money
);`), named("CREATE VIEW copied AS SELECT * FROM {t};"))
	f.Drain(t)
	for _, write := range []string{
		`INSERT INTO {t}
		SELECT i, nullif(i / 2, 0), i, i, int4range(i, i + 3), chr(65 + i % 5)::"char", (i % 8)::bit(3), 'a ',
		  CASE i % 3 WHEN 1 THEN ROW(NULL, NULL)::spot WHEN 2 THEN ROW(i, 'x')::spot END, ROW(i, NULL)::spot, 'c' || i % 9, B'10101', i
		FROM generate_series(1, 100) AS i`,
		"UPDATE {t} SET _xid = _xid + (id % 2)",
		"UPDATE {t} SET id = id + 1000 WHERE id < 40",
		`MERGE INTO {t} USING generate_series(51, 150) AS i ON id = i
		WHEN MATCHED AND i % 2 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET _packed = 0
		WHEN NOT MATCHED THEN INSERT (id, image) VALUES (i, 'm')`,
		"DELETE FROM {t} WHERE id = 1002",
	} {
		f.Step(t, named(write))
	}
}

func TestCompressedValuesStayCompressedInTheLog(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t,
		"CREATE TABLE t (note text); INSERT INTO t SELECT repeat('x', 15000) FROM generate_series(1, 200);",
		"CREATE VIEW total AS SELECT sum(length(note)) AS n FROM t;")
	f.Drain(t)
	f.Exec(t, "DELETE FROM t")
	if bytes := pgtest.Value[int](t, f.Pool, "SELECT log_bytes FROM trellis.status"); bytes > 500_000 {
		t.Errorf("200 values of 200 bytes took %d bytes of the log", bytes)
	}
	f.Drain(t)
	f.Check(t)
}
