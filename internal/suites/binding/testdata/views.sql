CREATE VIEW functions AS
SELECT shop, sum(weigh(qty)) AS weight, sum(nested(qty)) AS nested, sum(gross(qty)) AS gross, sum(gross(rate => 1, net => qty)) AS named,
  sum(total(qty, 1)) AS total, sum((halves(qty)).up) AS up, sum(qty <+> 1) AS operated, sum(round(qty, 1) * 1.5::float8 * qty) AS built_in,
  sum(qty::small) AS checked, count(*) FILTER (WHERE mood::text = 'sad') AS sad,
  count(*) FILTER (WHERE sorts_first(plain, 'a') AND sorts_first(plain, posix COLLATE "POSIX")) AS collated
FROM t GROUP BY shop;

CREATE VIEW extensions AS
SELECT id, email IS DISTINCT FROM 'admin' AS other, nullif(email, 'admin') AS unless, email = ANY ('{admin,root}'::citext[]) AS listed,
  CASE email WHEN 'admin' THEN 1 END AS chosen, email IN ('admin', 'b') AS among, email LIKE 'ad%' AS begins, lower(email), is_admin(email),
  (config || 'é')::bytewise AS bytes, upper((config || 'é')::bytewise) AS capitals,
  tags -> 'a' AS tag, tags['a'] AS subscripted, hstore(ROW(qty, mood)) -> 'f2' AS field,
  to_tsvector('house', plain)::text AS fixed, to_tsvector(config::regconfig, plain)::text AS searched
FROM t;

CREATE VIEW peers AS
SELECT id, (SELECT count(*) FROM t AS u WHERE u.email = t.email AND u.qty >= t.qty) AS alike,
  email NOT IN (SELECT email FROM t WHERE qty = 1) AS apart
FROM t;

CREATE VIEW aggregates AS
SELECT shop, earliest(qty ORDER BY id DESC), sum_twice(DISTINCT qty) FILTER (WHERE id > 2) AS doubled, lower(max(email)) AS last,
  string_agg(email, ',' ORDER BY id) AS emails
FROM t GROUP BY shop;

CREATE VIEW windows AS
SELECT id, earliest(qty) OVER w, sum_twice(qty) OVER w, row_number() OVER w FROM t WINDOW w AS (PARTITION BY shop ORDER BY id);

CREATE VIEW sets AS
SELECT shop, sum(d + s.size + p.high + r.b + o) AS total
FROM t, doubles(qty) WITH ORDINALITY AS x (d, o), steps(qty) AS s, pairs(qty) AS p, records(qty) AS r (a int, b numeric)
GROUP BY shop;
