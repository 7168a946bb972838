-- about: a column that USING or UNION has widened keeps the wider type as an operand
-- needs: wide
-- compare: text
-- schema
CREATE TABLE a (k integer, s smallint);
CREATE TABLE b (k numeric, s integer);
-- view
CREATE VIEW v AS
SELECT (k / 2)::text AS half, - s AS negated, s * s AS square, count(*) AS n
FROM a LEFT JOIN b USING (k, s) WHERE k / 2 > 1 GROUP BY k, s
UNION ALL
SELECT (k / 2)::text, - s, s * s, count(*)
FROM (SELECT k, s FROM a UNION ALL SELECT k, s FROM b) AS u WHERE k / 2 > 1 GROUP BY k, s;
-- data
INSERT INTO a VALUES (3, 300), (2, 1), (5, 2);
INSERT INTO b VALUES (3, 300);
-- step
INSERT INTO a VALUES (3, 400);
DELETE FROM b;
