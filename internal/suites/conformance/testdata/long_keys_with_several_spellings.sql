-- about: long jsonb and citext keys have their rows, and equal values that are spelled differently still meet
-- needs: trust
-- schema
CREATE EXTENSION citext;
CREATE TABLE t (id serial PRIMARY KEY, doc jsonb, tag citext, x int);
CREATE TABLE u (doc jsonb, tag citext, y int);
CREATE FUNCTION essay(seed int) RETURNS text LANGUAGE sql IMMUTABLE RETURN (SELECT string_agg(md5((seed * 1000 + i)::text), '') FROM generate_series(1, 400) AS i);
-- view
CREATE VIEW v AS
SELECT 'by doc' AS part, md5(doc ->> 'note') AS key, sum(x) AS total FROM t GROUP BY doc
UNION ALL SELECT 'by tag', md5(lower(tag)), max(x) FROM t GROUP BY tag
UNION ALL SELECT 'on doc', u.y::text, sum(t.x) FROM t LEFT JOIN u ON u.doc = t.doc GROUP BY u.y
UNION ALL SELECT 'on tag', t.id::text, u.y FROM t FULL JOIN u ON u.tag = t.tag;
-- data
INSERT INTO t (doc, tag, x) VALUES ('{"note": "1.0", "n": 1.0}', 'Short', 1), (NULL, NULL, 2), (jsonb_build_object('note', essay(1), 'n', 10), essay(1), 3);
INSERT INTO u VALUES ('{"note": "1.0", "n": 1}', 'SHORT', 1);
-- step
INSERT INTO t (doc, tag, x) VALUES
  ('{"note": "1.0", "n": 1.00}', 'sHORT', 4), ('{"note": "1.00", "n": 1.0}', 'other', 5), ('{"note": "1.0", "n": 1.05}', NULL, 6),
  ('{"note": "a\"1.0", "n": 1.50}', NULL, 7), ('{"note": "a\"1.0", "n": 1.5}', NULL, 8), ('{"note": "a\"1", "n": 1.5}', NULL, 9),
  (jsonb_build_object('note', essay(1), 'n', 10.00), upper(essay(1)), 10), (jsonb_build_object('note', essay(1), 'n', 1), essay(1) || 'x', 11);
-- step
INSERT INTO u VALUES (jsonb_build_object('note', essay(1), 'n', 10.0), upper(essay(1)), 2), (jsonb_build_object('note', essay(2)), essay(2), 3);
-- step
UPDATE t SET x = x + 1;
-- step
DELETE FROM t WHERE id IN (1, 3);
DELETE FROM u WHERE y = 2;
