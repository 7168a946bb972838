-- about: tables that are looked up have the one-letter names that generated SQL gives its own relations
-- needs: wide
-- schema
CREATE TABLE k (id int PRIMARY KEY, x int);
CREATE TABLE r (id int PRIMARY KEY, k int);
CREATE TABLE c (id int PRIMARY KEY, r int);
CREATE INDEX ON r (k);
CREATE INDEX ON c (r);
-- view
CREATE VIEW v AS SELECT r.k, k.x FROM c JOIN r ON r.id = c.r LEFT JOIN k ON k.id = r.k;
-- data
INSERT INTO k VALUES (1, 10), (2, 20);
INSERT INTO r VALUES (1, 1), (2, 2);
INSERT INTO c VALUES (1, 1), (2, 2);
-- step
INSERT INTO c VALUES (3, 1), (4, 2);
-- step
UPDATE r SET k = 3 - k;
-- step
UPDATE k SET x = x + 1;
DELETE FROM c WHERE id < 3;
