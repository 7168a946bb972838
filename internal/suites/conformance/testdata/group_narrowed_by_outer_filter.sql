-- about: a subquery is kept only for the outer rows that pass their filter, and rows move in and out of that
-- needs: wide
-- schema
CREATE TABLE dishes (id int PRIMARY KEY, course text);
CREATE TABLE shops (id int PRIMARY KEY, open boolean);
CREATE TABLE offers (dish_id int, shop_id int, cents int);
CREATE INDEX ON offers (dish_id);
CREATE INDEX ON offers (shop_id);
-- view
CREATE VIEW v AS
SELECT d.id, o.* FROM dishes d
CROSS JOIN LATERAL (SELECT count(*) AS n, min(cents) AS least FROM offers JOIN shops s ON s.id = shop_id WHERE dish_id = d.id AND s.open) o
WHERE d.course = 'soup';
-- data
INSERT INTO dishes VALUES (1, 'soup'), (2, 'pie'), (3, 'soup');
INSERT INTO shops VALUES (1, true), (2, false);
INSERT INTO offers VALUES (1, 1, 500), (1, 2, 400), (2, 1, 300), (2, 1, 300), (NULL, 1, 1);
-- step
UPDATE dishes SET course = CASE course WHEN 'pie' THEN 'soup' ELSE 'pie' END WHERE id < 3;
INSERT INTO offers VALUES (2, 2, 100), (1, 1, 50);
-- step
UPDATE shops SET open = true;
UPDATE dishes SET course = 'soup';
-- step
DELETE FROM offers WHERE cents <= 100;
