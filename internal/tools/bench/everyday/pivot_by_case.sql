-- about: CASE on one table around a value of the other is a FILTER; there is no index to lean on
-- rows: 300000
-- schema
CREATE TABLE shops (id int PRIMARY KEY, city text, chain int);
CREATE TABLE sales (id serial PRIMARY KEY, shop_id int, price numeric(10,2));
-- query
SELECT chain, sum(CASE WHEN city = 'c1' THEN price ELSE 0 END) AS home, sum(CASE WHEN city <> 'c1' THEN price END) AS away
FROM sales JOIN shops ON shops.id = shop_id GROUP BY chain
-- data
INSERT INTO shops SELECT i, 'c' || i % 5, i % 7 FROM generate_series(1, 500) i;
INSERT INTO sales (shop_id, price) SELECT 1 + i % 500, i / 7.0 FROM generate_series(1, :rows) i;
-- small
UPDATE shops SET city = 'c1' WHERE id = 5 * :turn;
