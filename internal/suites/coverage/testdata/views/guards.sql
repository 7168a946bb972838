-- Each of these would fail on some row if it were computed where the query does not compute it.

CREATE VIEW guarded_subqueries AS
SELECT id, CASE WHEN parts = 0 THEN 0 WHEN 2 / parts = 1 THEN -1 ELSE (SELECT sum(qty / o.parts) FROM lines WHERE order_id = o.id) END AS each,
  parts = 0 OR EXISTS (SELECT FROM products WHERE price > o.total / o.parts) AS cheap
FROM orders o;

CREATE VIEW guarded_elements AS
SELECT e.key, sum(CASE WHEN jsonb_typeof(e.value) = 'array' THEN (SELECT count(*) FROM jsonb_array_elements(e.value)) END) AS elements
FROM people, jsonb_each(prefs) e
WHERE jsonb_typeof(e.value) = 'number' OR (jsonb_typeof(e.value) = 'array' AND EXISTS (SELECT FROM jsonb_array_elements_text(e.value) x WHERE x <> '1'))
GROUP BY e.key;

CREATE VIEW guarded_after AS
SELECT stage, count(*) FROM orders o WHERE (SELECT count(*) FROM lines WHERE qty > 2 / o.parts) > 0 AND parts <> 0 GROUP BY stage;

CREATE VIEW guarded_expansion AS
SELECT x, count(*) FROM (SELECT e.value FROM people, jsonb_each(prefs) e WHERE jsonb_typeof(e.value) = 'array') a, jsonb_array_elements(a.value) x GROUP BY x;

CREATE VIEW guarded_by_where AS
SELECT city, sum(each) FROM (
  SELECT p.city, o.total / o.parts AS each FROM people p LEFT JOIN orders o ON o.person_id = p.id WHERE o.parts <> 0 OR o.id IS NULL) t
GROUP BY city;

CREATE VIEW guarded_by_having AS
SELECT avg(each), max(each) FROM (SELECT person_id, sum(total) / sum(parts) AS each FROM orders GROUP BY 1 HAVING sum(parts) > 0) x
JOIN people p ON p.id = person_id;

CREATE VIEW guarded_lateral AS
SELECT p.id, e.key, t.n FROM people p, jsonb_each(prefs) e, LATERAL (SELECT count(*) AS n FROM jsonb_array_elements(e.value)) t
LEFT JOIN posts ON score = t.n WHERE jsonb_typeof(e.value) = 'array' AND t.n <> p.id;

CREATE VIEW guarded_left_lateral AS
SELECT p.id, t.n FROM people p, jsonb_each(prefs) e LEFT JOIN LATERAL (SELECT count(*) AS n FROM jsonb_array_elements(e.value)) t ON true
WHERE jsonb_typeof(e.value) = 'array';

CREATE VIEW guarded_operands AS
SELECT id, CASE WHEN parts <> 0 THEN 2 / parts > ALL (SELECT qty FROM lines) END AS above,
  parts = 0 OR 2 / parts IN (SELECT qty FROM lines WHERE order_id = o.id) AS among,
  CASE WHEN parts <> 0 THEN (id, 2 / coalesce(parts, 0)) NOT IN (SELECT order_id, qty FROM lines) END AS missing
FROM orders o;

CREATE VIEW guarded_despite_coalesce AS
SELECT id, CASE WHEN parts <> 0 THEN (SELECT max(qty / coalesce(o.parts, 0)) FROM lines) END AS most FROM orders o;

CREATE VIEW guarded_by_coalesce AS
SELECT id, coalesce(CASE WHEN parts = 0 THEN 0 END, (SELECT count(*) FROM lines WHERE qty = 2 / o.parts)) AS n FROM orders o;

CREATE VIEW guarded_by_filter AS
SELECT stage, count(*), sum((SELECT count(*) FROM lines WHERE qty = 2 / o.parts)) FILTER (WHERE parts <> 0) FROM orders o GROUP BY stage;

CREATE VIEW guarded_units AS
SELECT o.id,
  CASE WHEN p.city = 'UTC' THEN o.placed AT TIME ZONE p.city END AS local,
  CASE WHEN p.name = 'day' AND o.parts > 0 THEN date_trunc(p.name, p.joined::timestamp) END AS start,
  CASE WHEN p.name = '' AND o.parts > 0 THEN p.city ~ ANY (ARRAY['(' || p.name]) END AS matches,
  CASE WHEN p.name = '' AND o.parts > 0 THEN ARRAY[ARRAY[p.id], ARRAY[p.id, p.boss_id]] END AS ragged
FROM orders o JOIN people p ON p.id = o.person_id;

CREATE VIEW guarded_default_elements AS
SELECT e.key, sum(CASE WHEN jsonb_typeof(e.value) = 'array' THEN (SELECT count(*) FROM jsonb_array_elements(coalesce(e.value, '[]'))) END) AS elements
FROM people, jsonb_each(prefs) e GROUP BY e.key;
