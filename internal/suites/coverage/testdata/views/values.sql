CREATE VIEW special_numbers AS
SELECT grp, sum(n) AS total, avg(n) AS mean, stddev(n) AS spread, sum(f) AS floats, avg(f) AS float_mean, var_pop(f) AS float_spread,
  sum(span) AS spans, avg(span) AS span_mean, count(DISTINCT n) AS numbers, count(DISTINCT span) AS lengths, count(DISTINCT word) AS words,
  count(DISTINCT f) AS kinds, trim_scale(max(n)) AS most, sum(n * grp) AS weighted
FROM oddities GROUP BY grp;

CREATE VIEW spellings AS
SELECT a.n::text AS n, b.f::text AS f, b.span::text AS span, b.word COLLATE "C" AS word, count(*) AS pairs, sum(b.n) AS total
FROM oddities a JOIN oddities b ON a.n = b.n AND (a.word = b.word OR a.span = b.span) GROUP BY 1, 2, 3, 4;

CREATE VIEW spelling_outside AS
SELECT id, (SELECT string_agg(a.n::text || b.id, ' ' ORDER BY b.id) FROM oddities b WHERE b.n <= a.n) AS below,
  (SELECT count(*) FROM oddities b WHERE b.word = a.word) AS alike, (SELECT count(*) FROM oddities b WHERE b.span = a.span AND b.f = a.f) AS same,
  rank() OVER (PARTITION BY word ORDER BY n) AS place, count(*) OVER (PARTITION BY n, span, f) AS peers, doc::text AS doc
FROM oddities a;

CREATE VIEW ordered_aggregates AS
SELECT stage, percentile_cont(0.5) WITHIN GROUP (ORDER BY total) AS median, percentile_disc(ARRAY[0.25, 0.9]) WITHIN GROUP (ORDER BY placed DESC) AS times,
  mode() WITHIN GROUP (ORDER BY parts) AS usual, string_agg(DISTINCT parts::text, '+' ORDER BY parts::text DESC) AS parts,
  (array_agg(id ORDER BY placed DESC NULLS LAST, id) FILTER (WHERE total > 5))[1:2] AS latest, jsonb_object_agg(id, total) AS totals,
  count(DISTINCT (person_id, parts)) AS pairs, sum(DISTINCT total) AS prices, round(corr(total, parts)::numeric, 6) AS related, bit_or(parts) AS bits,
  jsonb_agg(DISTINCT jsonb_build_object('p', parts)) AS kinds, array_agg(ARRAY[id, parts] ORDER BY id) AS matrix
FROM orders GROUP BY stage;

CREATE VIEW cube_of_two AS
SELECT p.city, o.stage, grouping(p.city, o.stage) AS level, coalesce(p.city, 'all') AS label, count(*) AS n, count(p.city) AS placed,
  max(total) AS most, count(DISTINCT p.id) AS people, rank() OVER (PARTITION BY grouping(p.city) ORDER BY sum(total)) AS place
FROM orders o LEFT JOIN people p ON p.id = o.person_id GROUP BY CUBE (p.city, o.stage) HAVING grouping(o.stage) = 1 OR count(*) > 1;

CREATE VIEW repeated_sets AS SELECT parts, parts + 1 AS next, sum(parts) FROM orders GROUP BY GROUPING SETS ((parts), (parts), (parts + 1), (), ());

CREATE VIEW set_operations AS
(SELECT person_id, parts FROM orders EXCEPT ALL SELECT person_id, score FROM posts)
UNION ALL (SELECT product_id, qty FROM lines INTERSECT ALL SELECT grp, 1 FROM oddities)
UNION ALL (SELECT NULL, count(*) FROM people UNION SELECT boss_id, NULL FROM people);
