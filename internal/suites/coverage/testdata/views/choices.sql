-- Joins on one of several values. A row whose alternatives are equal must still match once.

CREATE VIEW standings AS
SELECT p.id, count(o.id) AS played, sum(CASE WHEN o.person_id = p.id THEN total ELSE -total END) AS balance
FROM people p LEFT JOIN orders o ON o.person_id = p.id OR p.id = o.parts GROUP BY p.id;

CREATE VIEW either_way AS
SELECT a.city, count(*) AS n, count(DISTINCT o.id) AS orders FROM people a, orders o, products r
WHERE ((a.id = o.person_id AND a.boss_id <> o.parts) OR (o.total > 9 AND a.id = o.parts)) AND r.id IN (a.id, a.boss_id) GROUP BY a.city;

CREATE VIEW tag_owners AS
SELECT r.id, count(k.id) AS n, (SELECT count(*) FROM products x WHERE left(r.kind, 1) = ANY (x.tags)) AS tagged
FROM products r LEFT JOIN people k ON left(k.name, 1) = ANY (r.tags) AND k.id > r.id GROUP BY r.id;

CREATE VIEW preserved_alternatives AS
SELECT o.id, p.name, (SELECT max(score) FROM posts s WHERE s.person_id = o.parts OR s.id = o.parts) AS best
FROM orders o LEFT JOIN people p ON p.id::bigint IN (o.person_id, o.parts);
