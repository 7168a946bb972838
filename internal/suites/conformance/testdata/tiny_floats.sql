-- about: a sum, an average or a variance below the smallest float is zero, and costs its group no row
-- needs: core
-- schema
CREATE TABLE readings (id int PRIMARY KEY, probe int, wide float8, narrow real);
-- view
CREATE VIEW v AS
SELECT probe, count(*) AS n, sum(wide) AS total, avg(wide) AS mean, var_pop(wide) AS variance, stddev(wide) AS deviation, sum(narrow) AS narrow
FROM readings GROUP BY probe;
-- data
INSERT INTO readings VALUES (1, 1, 1e-200, 1e-45), (2, 2, 5e-324, 0), (3, 3, 4.4e-323, 3e-45);
-- step
INSERT INTO readings VALUES (4, 1, 3e-200, 0), (5, 2, 0, 0), (6, 2, 0, 0);
-- step
INSERT INTO readings VALUES (7, 3, 5e-324, 4e-45), (8, 3, -5e-323, -7e-45);
