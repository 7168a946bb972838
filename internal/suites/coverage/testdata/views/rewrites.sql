-- Shapes that are rewritten to keep less. Each must keep its digits, and fail on no row that the query spares.

CREATE VIEW arms_share_a_key AS
SELECT r.kind, sum(l.qty) AS qty FROM lines l, products r
WHERE (r.id = l.product_id AND l.qty > 1 AND r.kind = 'count') OR (l.product_id = r.id AND l.note = 'x' AND r.price > 3) GROUP BY r.kind;

CREATE VIEW arms_share_a_guarded_key AS
SELECT count(*) AS n, count(p.id) AS people FROM orders o
LEFT JOIN people p ON (o.parts = 1 AND p.id = 6 / o.parts AND p.city = 'Oslo') OR (o.parts = 2 AND p.id = 6 / o.parts)
WHERE o.parts > 0;

CREATE VIEW choice_of_loose_numbers AS
SELECT a.id, count(*) AS n FROM oddities a JOIN oddities b ON a.n = b.n OR a.n = b.n * 1.0 OR a.n = b.grp GROUP BY a.id;

CREATE VIEW pivots AS
SELECT p.boss_id, sum(CASE WHEN p.city = 'Oslo' THEN o.total ELSE 0 END) AS home, avg(CASE WHEN p.city <> 'Oslo' THEN o.total END) AS away,
  count(CASE WHEN p.name = 'ann' THEN o.parts WHEN o.stage = 'paid' THEN p.id END) AS counted,
  sum(CASE p.city WHEN 'Rome' THEN -o.parts WHEN 'Lima' THEN o.parts * o.id ELSE 1 END) FILTER (WHERE o.stage <> 'void') AS signed,
  sum(CASE WHEN p.name = 'bo' AND o.parts <> 0 THEN o.total / o.parts ELSE 0.000 END) AS guarded
FROM people p LEFT JOIN orders o ON o.person_id = p.id GROUP BY p.boss_id;

CREATE VIEW odd_pivots AS
SELECT p.name, sum(CASE WHEN city = 'Oslo' THEN n WHEN city = 'Rome' THEN -n ELSE 1.5 END)::text AS total,
  avg(CASE WHEN city = 'Lima' THEN n ELSE grp END)::text AS mean, sum(CASE WHEN city = 'Oslo' THEN f ELSE 0 END) + 0 AS floats
FROM (SELECT * FROM oddities) x JOIN people p ON p.id = x.grp GROUP BY p.name;

CREATE VIEW margins AS
SELECT kind, sum(margin) AS margin, avg(qty - id + 1) AS odd
FROM (SELECT r.kind, r.id, l.qty, l.qty * (r.price - 0.5) - l.order_id AS margin FROM lines l LEFT JOIN products r ON r.id = l.product_id) m GROUP BY kind;

CREATE VIEW chained_left_joins AS
SELECT l.product_id, coalesce(b.name, 'nobody') AS boss, count(*) AS n, count(f.id) AS fallbacks FROM lines l
LEFT JOIN orders o ON o.id = l.order_id AND o.stage <> 'void' LEFT JOIN people p ON p.id = o.person_id LEFT JOIN people b ON b.id = p.boss_id
LEFT JOIN products f ON f.id = coalesce(o.parts, 1) GROUP BY 1, 2;

CREATE VIEW filters_cross_keys AS
SELECT t.person_id, t.n, s.score FROM (SELECT person_id, count(*) AS n FROM orders GROUP BY 1) t
LEFT JOIN posts s ON s.person_id = t.person_id AND s.id = s.person_id JOIN people p ON p.id = t.person_id WHERE p.id < 8 AND s.id IS NULL;

CREATE VIEW totals_read_thrice AS
WITH spent AS (SELECT person_id, sum(total) AS total, max(parts) AS parts FROM orders GROUP BY 1)
SELECT a.person_id, a.total, b.parts FROM spent a LEFT JOIN spent b ON b.person_id = a.person_id + 1 WHERE a.total >= (SELECT avg(total) FROM spent);

CREATE VIEW latest_by_absence AS
SELECT o.id, EXISTS (SELECT FROM posts s WHERE s.person_id = o.person_id AND s.score >= o.parts) AS outscored FROM orders o
WHERE o.stage <> 'void' AND NOT EXISTS (SELECT FROM orders later WHERE later.person_id = o.person_id AND o.placed < later.placed);

CREATE VIEW witnesses AS
SELECT l.product_id, sum(l.note::int) AS noted FROM lines l
WHERE EXISTS (SELECT FROM lines k WHERE k.product_id = l.product_id AND k.note = l.note AND k.note <> 'x')
  AND l.order_id NOT IN (SELECT id FROM posts WHERE score > 2)
  AND NOT EXISTS (SELECT FROM lines k WHERE k.order_id = l.order_id AND k.product_id <> l.product_id AND k.qty = 0) GROUP BY 1;

CREATE VIEW unknown_stays_unknown AS
SELECT parts, parts + 9 IN (SELECT score FROM posts) AS scored FROM orders GROUP BY parts HAVING parts + 9 IN (SELECT score FROM posts) OR count(*) > 0;

CREATE VIEW totals_share_a_group AS
SELECT p.id, (SELECT count(*) FROM orders WHERE person_id = p.id AND stage = 'paid') AS paid,
  (SELECT sum(total / parts) FROM orders WHERE p.id = person_id AND parts <> 0) AS each,
  (SELECT array_agg(id ORDER BY id) FROM orders WHERE person_id = p.id AND stage = 'open') AS open,
  (SELECT count(*) FROM orders WHERE person_id = p.boss_id) AS of_boss, EXISTS (SELECT FROM orders WHERE person_id = p.id AND total > 20) AS large
FROM people p WHERE (SELECT max(total) FROM orders WHERE person_id = p.id) > 5;

CREATE VIEW limits_on_keys AS
SELECT o.id, (SELECT name FROM people WHERE id = o.person_id LIMIT 1), (SELECT id FROM people WHERE boss_id = o.person_id ORDER BY id LIMIT 1) AS first_report,
  (SELECT city FROM people WHERE id = o.parts LIMIT 1 OFFSET 1) AS nothing FROM orders o;

CREATE VIEW parsed_where_witnessed AS
SELECT sum(l.note::int) AS noted FROM lines l JOIN (VALUES ('1'), ('22'), ('x')) AS known (note) ON known.note = l.note
WHERE EXISTS (SELECT FROM lines k WHERE k.note = known.note AND k.note <> 'x');
