CREATE VIEW closure AS
WITH RECURSIVE reach AS (SELECT source, target FROM edges UNION SELECT r.source, e.target FROM reach r JOIN edges e ON e.source = r.target)
SELECT * FROM reach;

CREATE VIEW from_constants AS
WITH RECURSIVE reach (id) AS (VALUES (0), (1), (1) UNION SELECT DISTINCT target FROM links JOIN reach ON source = id)
SELECT id FROM reach;

CREATE VIEW components AS
WITH RECURSIVE reach AS (
  SELECT source AS start, source AS id FROM edges
  UNION SELECT start, CASE WHEN e.source = r.id THEN e.target ELSE e.source END FROM reach r JOIN edges e ON e.source = r.id OR e.target = r.id)
SELECT id, min(start) AS component FROM reach GROUP BY id;

CREATE VIEW cheapest AS
WITH RECURSIVE walk AS (
  SELECT source, target, cost FROM edges
  UNION SELECT w.source, e.target, w.cost + e.cost FROM walk w JOIN edges e ON e.source = w.target WHERE w.cost + e.cost < 7)
SELECT source, target, round(min(cost), 1) AS cost, count(*) AS costs FROM walk GROUP BY 1, 2;

CREATE VIEW guarded_by_path AS
WITH RECURSIVE walk AS (
  SELECT target, ARRAY[source, target] AS path FROM links
  UNION ALL SELECT l.target, path || l.target FROM walk w JOIN links l ON l.source = w.target WHERE l.target <> ALL (path))
SELECT path FROM walk;

CREATE VIEW guarded_by_depth AS
WITH RECURSIVE walk AS (
  SELECT source AS id, 0 AS depth FROM edges UNION ALL SELECT target, depth + 1 FROM walk JOIN edges ON source = id WHERE depth < 3)
SELECT depth, count(*) FROM walk GROUP BY depth;

CREATE VIEW guarded_by_clause AS
WITH RECURSIVE walk AS (
  SELECT source, target FROM links UNION ALL SELECT l.source, l.target FROM walk w JOIN links l ON l.source = w.target
) CYCLE source SET looped USING path
SELECT source, target, looped, path::text, cardinality(path) AS length FROM walk;

CREATE VIEW guarded_by_rows AS
WITH RECURSIVE walk (target, looped, path) AS (
  SELECT target, false, ARRAY[ROW(source, target)] FROM edges WHERE source < 3
  UNION ALL SELECT e.target, ROW(e.source, e.target) = ANY (path), path || ROW(e.source, e.target)
  FROM edges e, walk w WHERE e.source = w.target AND NOT looped AND cardinality(path) < 4)
SELECT target, looped FROM walk;

CREATE VIEW unreachable AS
WITH RECURSIVE
  starts AS (SELECT id FROM nodes WHERE parent IS NULL UNION SELECT n.id FROM starts s JOIN nodes n ON n.parent = s.id AND n.kind = 1),
  reach AS (SELECT id FROM starts UNION SELECT target FROM reach JOIN edges ON source = id)
SELECT id FROM nodes WHERE id NOT IN (SELECT id FROM reach WHERE id IS NOT NULL);
