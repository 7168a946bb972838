-- about: a group key that is too long for a btree still has its row
-- needs: trust
-- schema
CREATE TABLE t (id serial PRIMARY KEY, kind int, note text, x int);
CREATE FUNCTION essay(seed int) RETURNS text LANGUAGE sql IMMUTABLE RETURN (SELECT string_agg(md5((seed * 1000 + i)::text), '') FROM generate_series(1, 400) AS i);
-- view
CREATE VIEW v AS SELECT kind, note, sum(x) AS total, max(note || x) AS last FROM t GROUP BY kind, note;
-- data
INSERT INTO t (kind, note, x) VALUES (1, 'short', 1), (1, NULL, 2);
-- step
INSERT INTO t (kind, note, x) VALUES (1, essay(1), 3), (NULL, essay(1), 4), (1, essay(2), 5);
-- step
UPDATE t SET x = x + 1;
-- step
DELETE FROM t WHERE x = 4;
