SET TIME ZONE 'Asia/Kolkata';

CREATE VIEW null_rules AS
SELECT id, boss_id NOT IN (SELECT person_id FROM orders WHERE stage = 'paid') AS not_in,
  id > ALL (SELECT score FROM posts WHERE person_id = p.id) AS above_all,
  boss_id <= ANY (SELECT parts FROM orders WHERE person_id = p.id) AS below_any,
  (id, boss_id) NOT IN (SELECT person_id, parts FROM orders) AS row_not_in
FROM people p;

CREATE VIEW over_nothing AS
SELECT p.id, t.*, (SELECT count(*) FROM posts WHERE person_id = p.id HAVING count(*) < 2) AS few,
  (SELECT count(*) + p.id FROM posts WHERE person_id = p.boss_id GROUP BY person_id) AS grouped
FROM people p LEFT JOIN LATERAL (
  SELECT count(*) AS n, product(total) AS multiplied, coalesce(sum(total), -1) AS spent, rank(5) WITHIN GROUP (ORDER BY total) AS place
  FROM orders WHERE person_id = p.id) t ON t.n <> 1;

CREATE VIEW two_levels_down AS
SELECT city, count(*) FROM people p
WHERE EXISTS (SELECT FROM orders o WHERE o.person_id = p.id
  AND o.total >= (SELECT avg(total) FROM orders x WHERE x.stage = o.stage AND x.person_id <> p.id))
  OR NOT EXISTS (SELECT FROM posts WHERE person_id IS NOT DISTINCT FROM p.boss_id)
GROUP BY city;

CREATE VIEW latest_of_each AS
SELECT p.id, (SELECT total FROM orders WHERE person_id = p.id ORDER BY placed DESC NULLS LAST, id LIMIT 1) AS latest, second.id AS second,
  ARRAY(SELECT id FROM posts WHERE score < p.id ORDER BY score DESC, id LIMIT 3) AS best
FROM people p LEFT JOIN LATERAL (SELECT id FROM orders WHERE person_id = p.id ORDER BY id OFFSET 1 LIMIT 1) second ON true;

CREATE VIEW shares AS
SELECT stage, round(100.0 * sum(total) / nullif((SELECT sum(total) FROM orders), 0), 1) AS share,
  (SELECT count(*) FROM orders x WHERE x.stage = o.stage AND x.parts > 0) AS split
FROM orders o GROUP BY stage HAVING count(*) > (SELECT count(*) / 10 FROM orders);

CREATE VIEW nested_json AS
SELECT p.id, (SELECT coalesce(json_agg(t ORDER BY t.id), '[]') FROM (
  SELECT o.id, o.total, (SELECT jsonb_agg(to_jsonb(l) - 'note' ORDER BY qty, product_id) FROM lines l WHERE order_id = o.id) AS lines
  FROM orders o WHERE o.person_id = p.id) t) AS orders,
  (SELECT row_to_json(b) FROM (SELECT name, city FROM people WHERE id = p.boss_id) b) AS boss
FROM people p;

CREATE VIEW subquery_in_aggregate AS
SELECT stage, sum((SELECT sum(qty) FROM lines WHERE order_id = o.id)) AS qty,
  count(*) FILTER (WHERE person_id IN (SELECT person_id FROM posts)) AS by_authors
FROM orders o GROUP BY stage;

CREATE VIEW outer_aggregates AS
SELECT stage, (SELECT count(*) FROM posts WHERE written < min(o.placed) AND EXISTS (SELECT FROM people WHERE id = max(o.person_id))) AS earlier,
  (SELECT name FROM people WHERE id = min(o.person_id)) AS first
FROM orders o GROUP BY stage;

CREATE VIEW grouped_by_subquery AS
SELECT (placed AT TIME ZONE (SELECT current_setting('timezone')))::date AS day, (SELECT current_setting('timezone')) AS zone,
  upper((SELECT city FROM people WHERE id = person_id)) AS city, count(*)
FROM orders GROUP BY (placed AT TIME ZONE (SELECT current_setting('timezone')))::date, (SELECT city FROM people WHERE id = person_id);

CREATE VIEW record_fields AS
SELECT (entry).key, (post).score, sum(points((post).score)) AS points
FROM (SELECT id, jsonb_each(prefs) AS entry FROM people) p
LEFT JOIN (SELECT s AS post, person_id FROM (SELECT person_id, score FROM posts) s) w ON w.person_id = p.id GROUP BY 1, 2;

CREATE VIEW lateral_rollup AS
SELECT p.id, x.* FROM people p LEFT JOIN LATERAL (SELECT stage, count(*) FROM orders WHERE person_id = p.id GROUP BY ROLLUP (stage)) x ON true;

CREATE VIEW latest_since AS
SELECT p.id, x.total FROM people p
LEFT JOIN LATERAL (SELECT total FROM orders WHERE person_id = p.id AND placed >= p.joined ORDER BY placed DESC, id LIMIT 1) x ON true;
