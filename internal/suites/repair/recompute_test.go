package repair_test

import "testing"

func TestRecompute(t *testing.T) {
	everywhere(t,
		scenario{"repairs uncaptured writes", func(t *testing.T, w *world) {
			moved, deleted := w.key(t, 1), w.key(t, 3)
			w.writeUncaptured(t, `
				UPDATE {side} SET k = 5, g = 'r', x = '31' WHERE id = 1;
				DELETE FROM {side} WHERE id = 3;
				INSERT INTO {side} VALUES (6, 3, 's', '37'), (7, 4, 's', '41')`)
			w.wantWrong(t)
			w.recompute(t, w.key(t, 1), moved)
			w.recompute(t, `{"id": 3, "k": 2}`, deleted) // only its hint names the cell, and key 2 is left without a match
			w.recompute(t, w.key(t, 6), "")
			w.recompute(t, w.key(t, 7), "")
			w.page(t)
			w.check(t)
		}},
		scenario{"adds to the page's own changes", func(t *testing.T, w *world) {
			// Key 2 loses its match behind an insert and a delete, and key 1 gains a captured row beside an uncaptured change.
			deleted := w.key(t, 3)
			w.write(t, "INSERT INTO {side} VALUES (6, 2, 'q', '31'), (7, 1, 'p', '37')")
			w.writeUncaptured(t, "DELETE FROM {side} WHERE id IN (3, 6); UPDATE {side} SET x = '41' WHERE id = 1")
			w.write(t, "DELETE FROM {side} WHERE id = 2; UPDATE {other} SET x = '43' WHERE id IN (1, 3)")
			w.recompute(t, deleted, "")
			w.recompute(t, w.key(t, 1), "")
			w.page(t)
			w.check(t)
		}},
		scenario{"leaves a change in flight to its page", func(t *testing.T, w *world) {
			writer := w.Connect(t)
			exec(t, writer, w.fill("BEGIN; INSERT INTO {side} VALUES (6, 1, 'p', '31')"))
			w.writeUncaptured(t, "UPDATE {side} SET x = '37' WHERE id = 1")
			w.recompute(t, w.key(t, 1), "")
			w.page(t)
			exec(t, writer, "COMMIT")
			// This one sees the insert, which no page has applied yet, and must leave it out.
			w.Exec(t, w.fill("SELECT trellis.try_mending(id, false, '{side}', $1) FROM trellis.view"), w.key(t, 1))
			w.page(t)
			w.check(t)
		}},
		scenario{"beside other bad rows", func(t *testing.T, w *world) {
			w.write(t, "INSERT INTO {side} VALUES (6, 1, 'p', '1', 0, true)")
			w.page(t)
			w.writeUncaptured(t, "UPDATE {side} SET x = '31' WHERE id = 1")
			w.recompute(t, w.key(t, 1), "")
			w.page(t)
			w.check(t)
			w.wantHeld(t, 1, "division by zero")

			w.writeUncaptured(t, "INSERT INTO {side} VALUES (7, 1, 'p', '2', 0, true); UPDATE {side} SET x = '37' WHERE id = 1")
			w.recompute(t, w.key(t, 1), "")
			w.page(t)
			w.check(t)
			w.wantHeld(t, 2, "division by zero")
		}},
		scenario{"holds a row that has gone bad", func(t *testing.T, w *world) {
			w.writeUncaptured(t, "UPDATE {side} SET x = 'many', bad = true WHERE id = 3")
			w.recompute(t, w.key(t, 3), "")
			w.page(t)
			w.check(t)
			w.wantHeld(t, 1, "invalid input")
		}},
		scenario{"around a pending truncate", func(t *testing.T, w *world) {
			for _, truncated := range []string{w.side, w.other} {
				w.writeUncaptured(t, "UPDATE {side} SET x = '31' WHERE id = 1")
				w.recompute(t, w.key(t, 1), "")
				w.write(t, "TRUNCATE "+truncated+"; INSERT INTO "+truncated+" VALUES (1, 1, 'r', '37'), (3, 2, 'q', '41')")
				w.writeUncaptured(t, "UPDATE {side} SET x = x || '0' WHERE id = 3")
				w.recompute(t, w.key(t, 3), "")
				want(t, w, "SELECT DISTINCT trellis.try_mending(id, false, NULL, NULL)::text FROM trellis.view", "false")
				w.page(t)
				w.check(t)
			}
		}},
	)
}

func TestRecomputeNamesTheCellsOfARowThatItsFilterDrops(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, `
		CREATE VIEW by_key AS SELECT b.g, count(*) FROM a JOIN b ON a.k = b.id WHERE b.d > 0 GROUP BY 1;
		CREATE VIEW by_group AS SELECT upper(g), count(*) FROM b WHERE 10 / d > 0 GROUP BY 1;`)
	w.side = "b"
	w.forbidBuilds(t)
	w.writeUncaptured(t, "UPDATE b SET d = -1 WHERE id = 1; DELETE FROM b WHERE id = 3")
	w.wantWrong(t)
	w.recompute(t, `{"id": 1}`, "")
	w.recompute(t, `{"id": 3}`, `{"g": "q"}`)
	w.page(t)
	w.check(t)
}

func TestRecomputeWaitsForALockedSourceWhilePagesGoOn(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, oneJoin)
	w.writeUncaptured(t, "UPDATE a SET x = '31' WHERE id = 1")
	w.recompute(t, `{"id": 1}`, "")
	w.write(t, "INSERT INTO a VALUES (6, 2, 'new')")
	locker := w.Connect(t)
	exec(t, locker, "BEGIN; LOCK b")
	want(t, w, "SELECT trellis.step(id) FROM trellis.view", "busy")
	want(t, w, "SELECT n::text FROM v WHERE g = 'new'", "1")
	want(t, w, "SELECT state || ' ' || pending FROM trellis.status", "behind 1")
	exec(t, locker, "ROLLBACK")
	w.page(t)
	w.check(t)
}

func TestRecomputeTakesKeysOfAnyType(t *testing.T) {
	t.Parallel()
	const schema = tables + `
		CREATE EXTENSION ltree;
		CREATE TYPE mood AS ENUM ('sad', 'glad');
		CREATE DOMAIN feeling AS mood;
		CREATE TABLE odd (path ltree, "it's" feeling, at timestamptz, amount numeric, tag jsonb DEFAULT 'null', PRIMARY KEY (path, "it's", at, tag));
		INSERT INTO odd VALUES ('x.y', 'sad', '2020-01-01 10:00+02', 1), ('x.z', 'glad', '2020-01-02', 2);`
	w := newWorld(t, schema, `CREATE VIEW v AS SELECT at, sum(amount) FROM odd, a GROUP BY 1`)
	w.side = "odd"
	w.forbidBuilds(t)
	w.writeUncaptured(t, "UPDATE odd SET amount = 5 WHERE amount = 1")
	w.write(t, `SET LOCAL DateStyle = 'German'; SELECT trellis.recompute('v', 'odd', '{"path": "x.y", "it''s": "sad", "at": "2020-01-01 08:00Z", "tag": null}')`)
	w.page(t)
	w.check(t)
}

func TestRecomputeFindsTheCellOfANegativeZero(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables+"ALTER TABLE a ADD weight real DEFAULT '-0';",
		"CREATE VIEW v AS SELECT b.g, avg(a.weight), count(*) FROM a JOIN b ON a.k = b.k AND b.d > 0 GROUP BY 1")
	prior := w.key(t, 1)
	w.writeUncaptured(t, "DELETE FROM a WHERE id = 1")
	w.recompute(t, `{"id": 1}`, prior)
	w.page(t)
	w.check(t)
}

func TestRecomputeAndReleaseRefuseBadArguments(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, oneJoin)
	for arguments, message := range map[string]string{
		`'a', 'a', '{"id": 1}'`:              "a is not a maintained view",
		`'v', 'c', '{"id": 1}'`:              "v does not read public.c",
		`'v', 'a', '[1]'`:                    "a JSON object",
		`'v', 'a', '{"k": 1}'`:               "lacks a column of the primary key (id)",
		`'v', 'a', '{"id": null}'`:           "lacks a column of the primary key (id)",
		`'v', 'a', '{"id": 1, "colour": 2}'`: "has no column colour",
		`'v', 'a', '{"id": "one"}'`:          "invalid input syntax",
	} {
		wantError(t, w, "SELECT trellis.recompute("+arguments+")", message)
		wantError(t, w, "CALL trellis.release("+arguments+")", message)
	}
	wantError(t, w, `CALL trellis.release('v', NULL, '{"id": 1}')`, "a key needs its source table")
	want(t, w, "SELECT state FROM trellis.status", "current")
}
