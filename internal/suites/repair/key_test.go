package repair_test

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

func TestAnUnreadPrimaryKeyCanBeWidenedAndReplaced(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, oneJoin)
	w.forbidBuilds(t)
	const held = "SELECT key::text FROM trellis.held ORDER BY 1"
	w.write(t, "INSERT INTO a SELECT i, 1, 'p', '1', 0, true FROM generate_series(6, 8) AS i; UPDATE a SET d = 0, bad = true WHERE id = 3")
	w.page(t)
	w.wantHeld(t, 4, "division by zero")

	// On recent servers, retyping the first column looks to the audit as if the table had had a parent.
	w.allowBuilds(t)
	w.write(t, "ALTER TABLE a ALTER id TYPE bigint; UPDATE a SET id = 5000000000 WHERE id = 8")
	w.Drain(t)
	w.forbidBuilds(t)
	want(t, w, held, `{"id": 3}`, `{"id": 5000000000}`, `{"id": 6}`, `{"id": 7}`)
	w.writeUncaptured(t, "UPDATE a SET g = 'r', d = 1, bad = false WHERE id = 5000000000")
	w.Exec(t, `CALL trellis.release('v', 'a', '{"id": 5000000000}')`)
	w.check(t)
	w.wantHeld(t, 3, "division by zero")

	w.write(t, `ALTER TABLE a ADD "Code" text, ADD shop int DEFAULT 1; UPDATE a SET "Code" = 'c' || id;
		ALTER TABLE a DROP id, ADD PRIMARY KEY (shop, "Code")`)
	w.Drain(t)
	want(t, w, held, `{"Code": "c3", "shop": 1}`, `{"Code": "c6", "shop": 1}`, `{"Code": "c7", "shop": 1}`)
	wantError(t, w, `CALL trellis.release('v', 'a', '{"shop": 1}')`, `lacks a column of the primary key (shop, "Code")`)
	w.writeUncaptured(t, `UPDATE a SET k = 4, d = 1, bad = false WHERE "Code" = 'c3'; UPDATE a SET x = '31' WHERE "Code" = 'c4';
		DELETE FROM a WHERE "Code" = 'c1'`)
	w.Exec(t, `CALL trellis.release('v', 'a', '{"shop": 1, "Code": "c3"}')`)
	w.recompute(t, `{"shop": 1, "Code": "c4"}`, "")
	w.recompute(t, `{"shop": 1, "Code": "c1"}`, `{"k": 1, "g": "p"}`)
	w.page(t)
	w.check(t)
	w.wantHeld(t, 2, "division by zero")

	w.write(t, "ALTER TABLE a DROP shop")
	w.Drain(t)
	want(t, w, "SELECT format('%s %s', n, key) FROM trellis.held", `2 {"d": 0, "g": "p", "k": 1, "x": "1"}`)
	w.Step(t, "DELETE FROM a WHERE bad")
}

func TestAPrimaryKeyThatIsReadNamesARowThatIsGone(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, "CREATE VIEW v AS SELECT g, sum(id) FROM a GROUP BY 1 HAVING 10 / sum(d) >= 0")
	w.Step(t, "UPDATE a SET d = 0 WHERE id = 2")
	w.write(t, "DELETE FROM a WHERE id = 1")
	w.page(t)
	want(t, w, "SELECT format('%s %s', key, n) FROM trellis.held", `{"id": 1} -1`)
}

func TestRecomputeOfAViewThatReadsNoColumnOrAnExtensionsType(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables+"CREATE EXTENSION hstore; ALTER TABLE a ADD tags hstore DEFAULT 'n=>1';", `
		CREATE VIEW total AS SELECT count(*) FROM a;
		CREATE VIEW tagged AS SELECT g, sum((tags -> 'n')::int) FROM a GROUP BY 1;`)
	w.forbidBuilds(t)
	w.writeUncaptured(t, "DELETE FROM a WHERE id = 1; INSERT INTO a (id, g) VALUES (6, 'r'), (7, 'r')")
	w.wantWrong(t)
	w.recompute(t, `{"id": 1}`, `{"g": "p", "tags": "n=>1"}`)
	w.recompute(t, `{"id": 6}`, "")
	w.page(t)
	w.check(t)
}

func TestRecomputeAndReleaseFindRowsByIndex(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, "SET trellis.read_sources = off;"+oneJoin)
	w.write(t, `
		INSERT INTO a SELECT i, i, 'p' FROM generate_series(10, 20000) AS i; INSERT INTO a VALUES (6, 15, NULL, '1', 0, true);
		CREATE INDEX ON a (k)`)
	w.Exec(t, "CALL trellis.rebuild('v')")
	w.Exec(t, "ANALYZE")
	w.writeUncaptured(t, "UPDATE a SET x = '31' WHERE id IN (5, 15)")
	const read = `
		SELECT sum(seq_tup_read + idx_tup_fetch)::bigint FROM pg_stat_xact_all_tables WHERE relid IN ('a'::regclass, 'trellis_v.a_cells'::regclass)`
	conn := w.Connect(t)
	exec(t, conn, `BEGIN;
		SELECT trellis.recompute('v', 'a', '{"id": 5}'), trellis.recompute('v', 'a', '{"id": 15}');
		SELECT trellis.step(id), trellis.try_mending(id, false, 'a', '{"id": 6}') FROM trellis.view; TABLE trellis.held`)
	if rows := pgtest.Value[int](t, conn, read); rows == 0 || rows > 200 {
		t.Fatalf("%d rows of the table and its cells were read, want a few", rows)
	}
	exec(t, conn, "COMMIT")
	w.Drain(t)
	w.check(t)
}

func TestAFailedAssertionIsABadRowEverywhere(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables+"CREATE FUNCTION checked(d int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN ASSERT d > 0; RETURN d; END';",
		"CREATE VIEW v AS SELECT g, sum(checked(d)) FROM a GROUP BY 1")
	w.write(t, "UPDATE a SET d = 0, bad = true WHERE id = 1")
	for _, command := range []string{"drain", "release", "rebuild"} {
		w.Exec(t, "CALL trellis."+command+"('v')")
		w.check(t)
		w.wantHeld(t, 1, "assertion failed")
	}
	w.forbidBuilds(t)
	w.writeUncaptured(t, "UPDATE a SET d = -1, bad = true WHERE id = 3")
	want(t, w, "SELECT expected ->> 'error' FROM trellis.verify('v')", "assertion failed")
	w.Exec(t, "CALL trellis.repair('v')")
	w.writeUncaptured(t, "UPDATE a SET d = -2, bad = true WHERE id = 4")
	w.recompute(t, `{"id": 4}`, "")
	w.page(t)
	w.check(t)
	w.wantHeld(t, 3, "assertion failed")
}

func TestGivingWayToABuildIsNotBlamedOnARow(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables+"CREATE FUNCTION costly(d int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS "+
		"$$ BEGIN IF d < 0 THEN RAISE SQLSTATE 'TR003' USING MESSAGE = 'too costly'; END IF; RETURN d; END $$;",
		"CREATE VIEW v AS SELECT g, sum(costly(d)) FROM a GROUP BY 1")
	w.writeUncaptured(t, "UPDATE a SET d = -1 WHERE id = 1")
	for _, routine := range []string{"build(v)", "repair_view(v)", `release_held(v, 'a', '{"id": 1}')`, "verify(target)"} {
		wantError(t, w, "SELECT trellis.lock_view(id, true, true), trellis."+routine+" FROM trellis.view AS v", "too costly (SQLSTATE TR003)")
	}
}
