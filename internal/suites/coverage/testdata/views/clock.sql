SET TIME ZONE 'America/New_York';

CREATE VIEW calendar AS
SELECT d::date AS day, count(o.id) AS n, coalesce(sum(o.total), 0) AS total, sum(sum(o.total)) OVER (ORDER BY d) AS running
FROM generate_series(current_date - interval '13 days', current_date, '1 day') d LEFT JOIN orders o ON o.placed::date = d::date GROUP BY d;

CREATE VIEW months_so_far AS
WITH bounds AS (SELECT date_trunc('month', min(placed)) AS first FROM orders),
  months AS (SELECT generate_series(first, date_trunc('month', now()), '1 month') AS month FROM bounds)
SELECT to_char(month, 'YYYY-MM') AS month, (SELECT count(*) FROM orders WHERE placed >= month AND placed < month + interval '1 month') AS n FROM months;

CREATE VIEW recency AS
SELECT p.id, count(*) FILTER (WHERE o.placed BETWEEN now() - interval '7 days' AND now()) AS week,
  sum(CASE WHEN date_trunc('month', o.placed) = date_trunc('month', current_date) THEN o.total ELSE 0 END) AS month,
  current_date - max(o.placed)::date AS idle, CASE WHEN max(o.placed) > now() - interval '10 days' THEN 'active' ELSE 'gone' END AS state,
  extract(year FROM age(current_date, p.joined)) AS years, now() AS computed
FROM people p LEFT JOIN orders o ON o.person_id = p.id GROUP BY p.id;

CREATE VIEW ages AS
SELECT count(*) FILTER (WHERE now() - placed < interval '1 month 2 days 3 hours') AS young, count(*) FILTER (WHERE interval '1 year -340 days' <= now() - placed) AS old,
  count(*) FILTER (WHERE placed - now() > '36 hours') AS ahead, count(*) FILTER (WHERE current_date - placed::date <= 7) AS week,
  count(*) FILTER (WHERE placed::date - current_date BETWEEN 0 AND 9) AS soon
FROM orders;

CREATE VIEW still_open AS
SELECT stage, avg(now() - placed) AS wait, max(coalesce(placed, now())) AS latest, count(DISTINCT person_id) FILTER (WHERE placed::date >= current_date - 3) AS people
FROM orders GROUP BY stage;

CREATE VIEW with_parameters AS
WITH since AS (SELECT now() - interval '20 days' AS start, 2 AS weight)
SELECT person_id, sum(score * weight) AS points FROM posts, since
WHERE written > start AND written <= (SELECT now() AT TIME ZONE 'UTC') GROUP BY person_id;

CREATE VIEW periods AS
SELECT w.name, count(o.id) AS n FROM (VALUES ('week', interval '7 days'), ('month', interval '30 days')) w (name, length)
LEFT JOIN orders o ON o.placed > now() - w.length AND o.placed <= current_timestamp GROUP BY w.name;

CREATE VIEW lapsed AS
SELECT city, count(*) FROM people p
WHERE NOT EXISTS (SELECT FROM orders WHERE person_id = p.id AND placed BETWEEN p.joined AND now() - interval '5 days') GROUP BY city;
