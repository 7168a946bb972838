-- about: a new leaf or a moved branch costs its ancestors, not the forest
-- rows: 300000
-- schema
CREATE TABLE folders (id int PRIMARY KEY, parent int REFERENCES folders);
CREATE TABLE docs (id serial PRIMARY KEY, folder int REFERENCES folders, bytes int);
CREATE INDEX ON folders (parent);
CREATE INDEX ON docs (folder);
-- query
WITH RECURSIVE below AS (SELECT id AS top, id FROM folders UNION ALL SELECT b.top, f.id FROM below b JOIN folders f ON f.parent = b.id)
SELECT top, sum(bytes) AS bytes FROM below JOIN docs ON folder = below.id GROUP BY top
-- data
INSERT INTO folders SELECT i, CASE WHEN i % 100 > 0 THEN i - i % 100 + (i % 100 - 1) / 4 END FROM generate_series(0, 29999) i;
INSERT INTO docs (folder, bytes) SELECT i % 30000, i % 997 FROM generate_series(1, :rows) i;
-- small
INSERT INTO docs (folder, bytes) VALUES (99, :turn);
-- small
UPDATE folders SET parent = 100 * :turn + 3 WHERE id = 5;
-- large
UPDATE folders SET parent = id - id % 100 + :turn WHERE id % 100 = 10;
