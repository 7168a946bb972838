-- about: a join with no aggregate needs no copy of either table
-- rows: 250000
-- schema
CREATE TABLE shops (id int PRIMARY KEY, name text, city text);
CREATE TABLE sales (id serial PRIMARY KEY, shop_id int REFERENCES shops, cents int, note text);
CREATE INDEX ON sales (shop_id);
-- query
SELECT s.id, s.cents, s.note, h.name, h.city FROM sales s JOIN shops h ON h.id = s.shop_id
-- data
INSERT INTO shops SELECT i, 'shop ' || i, 'c' || i % 50 FROM generate_series(1, 10000) i;
INSERT INTO sales (shop_id, cents, note) SELECT 1 + i % 10000, i % 991, md5(i::text) FROM generate_series(1, :rows) i;
-- small
UPDATE shops SET name = 'renamed' WHERE id = :turn;
-- large
UPDATE shops SET city = 'c:turn';
