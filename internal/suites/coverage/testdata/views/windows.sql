SET TIME ZONE 'UTC';

CREATE VIEW frames AS
SELECT id, sum(total) OVER (PARTITION BY stage ORDER BY placed RANGE BETWEEN interval '9 days' PRECEDING AND CURRENT ROW) AS recent,
  avg(total) OVER (ORDER BY id ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING EXCLUDE CURRENT ROW) AS around,
  count(*) FILTER (WHERE parts > 0) OVER (ORDER BY total GROUPS 1 PRECEDING EXCLUDE TIES) AS near,
  lag(total, 1, 0) OVER w AS before, last_value(id) OVER (w ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS last, ntile(2) OVER w AS half
FROM orders WINDOW w AS (PARTITION BY person_id ORDER BY id);

CREATE VIEW streaks AS
SELECT person_id, max(n) AS longest FROM (
  SELECT person_id, count(*) AS n FROM (
    SELECT person_id, day - (row_number() OVER (PARTITION BY person_id ORDER BY day))::int AS run
    FROM (SELECT DISTINCT person_id, written::date AS day FROM posts) days) runs
  GROUP BY person_id, run) lengths
GROUP BY person_id;

CREATE VIEW leaders AS
SELECT person_id, sum(total) AS spent, rank() OVER (ORDER BY sum(total) DESC NULLS LAST) AS place,
  sum(total) / nullif(sum(sum(total)) OVER (), 0) AS share
FROM orders GROUP BY person_id ORDER BY spent DESC NULLS LAST OFFSET 1 FETCH FIRST 3 ROWS WITH TIES;

CREATE VIEW top_ranks AS
SELECT stage, total, place, dense FROM (
  SELECT stage, total, rank() OVER w AS place, dense_rank() OVER w AS dense FROM orders WINDOW w AS (PARTITION BY stage ORDER BY total DESC)) r
WHERE place <= 3 AND total < 35;

CREATE VIEW duplicates_cut AS SELECT qty, note FROM lines ORDER BY qty DESC, note NULLS FIRST LIMIT 9 OFFSET 2;

CREATE VIEW latest_stages AS
SELECT stage, count(*) FROM (SELECT DISTINCT ON (person_id % 5) stage FROM orders ORDER BY person_id % 5, placed DESC, id) latest GROUP BY stage;

CREATE VIEW by_tag AS
SELECT t.tag, t.at, count(*) AS n, sum(l.qty * r.price) AS sold
FROM products r LEFT JOIN LATERAL unnest(r.tags) WITH ORDINALITY t (tag, at) ON t.tag <> 'a' LEFT JOIN lines l ON l.product_id = r.id GROUP BY 1, 2;

CREATE VIEW json_parts AS
SELECT e.key, count(*) AS n, sum((SELECT sum(x::int) FROM jsonb_array_elements_text(CASE WHEN jsonb_typeof(e.value) = 'array' THEN e.value END) x)) AS total
FROM people, jsonb_each(prefs) e GROUP BY e.key;

CREATE VIEW listed_sets AS SELECT unnest(tags) AS tag, generate_series(1, id % 3) AS step, count(*) FROM products GROUP BY 1, 2;

CREATE VIEW tag_matches AS
SELECT a.id, count(b.id) AS n FROM products a LEFT JOIN products b ON b.tags[1] = ANY (a.tags) AND a.id <> b.id GROUP BY a.id;
