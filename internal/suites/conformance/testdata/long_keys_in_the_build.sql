-- about: the build meets a group key and a sort key that are too long for a btree
-- needs: trust
-- schema
CREATE TABLE t (id serial PRIMARY KEY, kind int, note text, x int);
CREATE FUNCTION essay(seed int) RETURNS text LANGUAGE sql IMMUTABLE RETURN (SELECT string_agg(md5((seed * 1000 + i)::text), '') FROM generate_series(1, 400) AS i);
-- view
CREATE VIEW v AS SELECT note, count(*) AS n FROM (SELECT note FROM t ORDER BY note, id LIMIT 3) AS first GROUP BY note;
-- data
INSERT INTO t (kind, note, x) VALUES (1, essay(7), 1), (1, NULL, 2);
-- step
INSERT INTO t (kind, note, x) VALUES (1, essay(1), 3), (NULL, essay(1), 4), (1, essay(2), 5);
-- step
UPDATE t SET x = x + 1;
-- step
DELETE FROM t WHERE x = 4;
