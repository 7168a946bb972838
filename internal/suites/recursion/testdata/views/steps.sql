CREATE VIEW numbers AS
WITH RECURSIVE fib (n, a, b) AS (SELECT 1, 0::numeric, 1::numeric UNION ALL SELECT n + 1, b, a + b FROM fib WHERE n < 50) SELECT n, a FROM fib;

CREATE VIEW countdowns AS
WITH RECURSIVE down (n) AS (SELECT bytes % 7 FROM docs UNION ALL SELECT n - 1 FROM down WHERE n > 0) SELECT n FROM down;

CREATE VIEW up_to_a_subquery AS
WITH RECURSIVE series (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < (SELECT max(node) FROM docs))
SELECT n, count(node) FROM series LEFT JOIN docs ON node = n GROUP BY n;

CREATE VIEW through_tables AS
WITH RECURSIVE reach AS (
  SELECT id, NULL::text AS label FROM nodes WHERE parent IS NULL
  UNION SELECT n.id, k.label FROM reach r JOIN edges e ON e.source = r.id JOIN nodes n ON n.id = e.target LEFT JOIN kinds k ON k.id = n.kind
  WHERE NOT EXISTS (SELECT FROM blocked WHERE node = n.id))
SELECT * FROM reach;

CREATE VIEW star AS
WITH RECURSIVE tree AS (
  SELECT id, kind, ''::text AS labels FROM nodes WHERE parent IS NULL
  UNION ALL SELECT n.id, n.kind, labels || k.label FROM nodes n, kinds k, tree t WHERE n.parent = t.id AND k.id = t.kind)
SELECT id, labels FROM tree;

CREATE VIEW left_joined AS
WITH RECURSIVE up AS (
  SELECT id AS start, parent, 0 AS steps FROM nodes
  UNION ALL SELECT start, n.parent, steps + coalesce(n.kind, 100) FROM up LEFT JOIN nodes n ON n.id = up.parent AND n.kind < 3 WHERE up.parent IS NOT NULL)
SELECT start, max(steps) FROM up GROUP BY start;

CREATE VIEW by_subqueries AS
WITH RECURSIVE up AS (
  SELECT id, 0::bigint AS bytes FROM nodes
  UNION ALL SELECT (SELECT parent FROM nodes WHERE id = up.id), bytes + coalesce((SELECT sum(d.bytes) FROM docs d WHERE node = up.id), 0)
  FROM up WHERE id IS NOT NULL)
SELECT * FROM up;

CREATE VIEW tested AS
WITH RECURSIVE reach AS (
  SELECT source AS id FROM links
  UNION SELECT target FROM reach r JOIN edges ON source = r.id
  WHERE EXISTS (SELECT FROM nodes WHERE id = r.id) AND NOT EXISTS (SELECT FROM blocked WHERE node = r.id))
SELECT id FROM reach;

CREATE VIEW first_children AS
WITH RECURSIVE chain AS (
  SELECT id FROM nodes WHERE parent IS NULL
  UNION ALL SELECT first.id FROM chain c, LATERAL (SELECT id FROM nodes WHERE parent = c.id ORDER BY id LIMIT 1) first)
SELECT id FROM chain;

CREATE VIEW unpacked AS
WITH RECURSIVE inside AS (
  SELECT id AS top, parts FROM bundles UNION SELECT top, b.parts FROM inside i JOIN bundles b ON b.id = ANY (i.parts))
SELECT top, part FROM inside, unnest(parts) part;

CREATE VIEW flattened AS
WITH RECURSIVE flat AS (
  SELECT id, ''::text AS path, settings AS value FROM bundles
  UNION ALL SELECT id, path || '.' || e.key, e.value FROM flat, jsonb_each(flat.value) e WHERE jsonb_typeof(flat.value) = 'object')
SELECT * FROM flat;
