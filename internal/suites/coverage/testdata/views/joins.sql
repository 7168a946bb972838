SET TIME ZONE 'UTC';

CREATE VIEW full_using AS
SELECT person_id, coalesce(o.n, 0) + coalesce(p.n, 0) AS n, o.mark, l.qty
FROM (SELECT person_id, count(*) AS n, 'buyer' AS mark FROM orders GROUP BY 1) o
FULL JOIN (SELECT person_id, count(*) AS n FROM posts GROUP BY 1) p USING (person_id)
FULL JOIN (SELECT product_id AS person_id, sum(qty) AS qty FROM lines GROUP BY 1) l USING (person_id);

CREATE VIEW optional_constants AS
SELECT p.city, o.one, band(o.total) AS band, sum(o.one) AS ones, sum(coalesce(o.parts, 7)) AS parts, count(o.*) AS n, count(o.missing) AS missing
FROM people p LEFT JOIN (SELECT *, 1 AS one, total IS NULL AS missing FROM orders) o ON o.person_id = p.id AND p.city <> 'Lima'
GROUP BY 1, 2, 3;

CREATE VIEW sibling_counts AS
SELECT p.id, p.name, count(DISTINCT o.id) AS orders, count(DISTINCT s.id) AS posts, max(s.written) AS wrote,
  count(DISTINCT r.id) FILTER (WHERE r.city = p.city) AS neighbours, array_agg(DISTINCT o.stage) AS stages
FROM people p LEFT JOIN orders o ON o.person_id = p.id LEFT JOIN posts s ON s.person_id = p.id LEFT JOIN people r ON r.boss_id = p.id
GROUP BY p.id;

CREATE VIEW sibling_sums AS
SELECT p.city, sum(o.total) AS inflated, count(*) AS pairs, count(DISTINCT s.id) AS posts, count(DISTINCT l.product_id) AS products,
  min(o.placed) AS since, string_agg(s.score::text, ',' ORDER BY s.score) AS scores
FROM people p LEFT JOIN orders o ON o.person_id = p.id LEFT JOIN lines l ON l.order_id = o.id LEFT JOIN posts s ON s.person_id = p.id
WHERE p.id > 0 GROUP BY p.city;

CREATE VIEW siblings_without_groups AS
SELECT count(DISTINCT o.id) AS orders, max(s.score) AS best, bool_or(p.city = 'Rome') AS romans
FROM people p LEFT JOIN orders o ON o.person_id = p.id LEFT JOIN posts s ON s.person_id = p.id AND s.score < 3;

CREATE VIEW unread_joins AS
SELECT city, count(*) AS n FROM (
  SELECT p.city, b.name, s.score, (SELECT max(total) FROM orders WHERE person_id = p.id) AS most
  FROM people p LEFT JOIN people b ON b.id = p.boss_id LEFT JOIN posts s ON s.person_id = p.id) wide
GROUP BY city;

CREATE VIEW guarded AS
SELECT r.kind, sum(CASE WHEN r.kind = 'count' AND l.note <> 'x' THEN l.note::int END) AS counted,
  sum(o.total / o.parts) FILTER (WHERE o.parts > 0) AS each, max(r.price / l.qty) FILTER (WHERE l.qty <> 0) AS dearest,
  avg(CASE WHEN l.qty > 0 THEN o.total / l.qty ELSE 0 END) AS mean
FROM lines l JOIN products r ON r.id = l.product_id LEFT JOIN orders o ON o.id = l.order_id GROUP BY r.kind;

CREATE VIEW either_column AS
SELECT initial(p) AS initial, count(o.id) AS n, json_agg(o ORDER BY o.id) FILTER (WHERE o.id IS NOT NULL)::jsonb #> '{0,total}' AS first
FROM people p LEFT JOIN orders o ON p.id IN (o.person_id, o.parts) OR o.person_id = p.boss_id GROUP BY 1;

CREATE VIEW by_range AS
SELECT b.name, count(o.id) AS n FROM (VALUES ('low', 0, 10), ('mid', 10, 30), ('none', 90, NULL)) b (name, lo, hi)
LEFT JOIN orders o ON o.total >= b.lo AND (o.total < b.hi OR b.hi IS NULL) GROUP BY b.name;
