CREATE VIEW subtree_totals AS
WITH RECURSIVE below AS (SELECT id AS top, id FROM nodes UNION ALL SELECT b.top, n.id FROM below b JOIN nodes n ON n.parent = b.id)
SELECT top, sum(bytes) AS bytes, max(bytes) AS largest FROM below JOIN docs ON node = below.id GROUP BY top;

CREATE VIEW paths AS
WITH RECURSIVE tree (id, depth, ids, names) AS (
  SELECT id, 0, ARRAY[id], name::text FROM nodes WHERE parent IS NULL
  UNION ALL SELECT n.id, depth + 1, ids || n.id, names || '/' || n.name FROM nodes n, tree t WHERE n.parent = t.id)
SELECT * FROM tree;

CREATE VIEW ancestors AS
WITH RECURSIVE up AS (SELECT id AS leaf, n.* FROM nodes n UNION ALL SELECT up.leaf, n.* FROM up JOIN nodes n ON n.id = up.parent)
SELECT leaf, string_agg(name, ',' ORDER BY id) AS names FROM up WHERE leaf > 5 GROUP BY leaf;

CREATE VIEW by_text AS
WITH RECURSIVE tree AS (
  SELECT code, weight FROM nodes WHERE parent IS NULL
  UNION ALL SELECT n.code, t.weight * n.weight FROM tree t JOIN nodes n ON n.parent_code = t.code)
SELECT code, weight FROM tree;

CREATE VIEW by_expression AS
WITH RECURSIVE tree AS (
  SELECT ARRAY[id] AS path FROM nodes WHERE parent IS NULL
  UNION ALL SELECT path || n.id FROM tree JOIN nodes n ON n.parent = path[cardinality(path)] WHERE cardinality(path) < 4)
SELECT path FROM tree;

CREATE VIEW read_twice AS
WITH RECURSIVE tree AS (
  SELECT id, 1 AS depth FROM nodes WHERE parent IS NULL UNION ALL SELECT n.id, depth + 1 FROM tree t JOIN nodes n ON n.parent = t.id)
SELECT n.id, t.depth, (SELECT count(*) FROM tree) AS attached FROM nodes n LEFT JOIN tree t USING (id);

CREATE VIEW searched AS
WITH RECURSIVE tree AS (
  SELECT id FROM nodes WHERE parent IS NULL UNION ALL SELECT n.id FROM tree t JOIN nodes n ON n.parent = t.id
) SEARCH DEPTH FIRST BY id SET place
SELECT id FROM tree ORDER BY place;

CREATE VIEW depth_per_row AS
SELECT n.id, (WITH RECURSIVE up AS (SELECT n.parent AS id UNION ALL SELECT p.parent FROM up JOIN nodes p USING (id)) SELECT count(id) FROM up) AS depth
FROM nodes n;

CREATE VIEW kin_per_row AS
SELECT k.id, kin.id AS node FROM kinds k, LATERAL (
  WITH RECURSIVE down AS (
    SELECT id FROM nodes WHERE parent IS NULL UNION SELECT n.id FROM down d JOIN (SELECT * FROM nodes WHERE kind <> k.id) n ON n.parent = d.id)
  SELECT id FROM down) kin;
