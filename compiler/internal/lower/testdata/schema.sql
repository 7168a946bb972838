CREATE EXTENSION citext;
CREATE TABLE regions (id int PRIMARY KEY, name text);
CREATE TABLE cities (id int PRIMARY KEY, region_id int REFERENCES regions, name text);
CREATE TABLE stores (id int PRIMARY KEY, city_id int REFERENCES cities, code char(4) UNIQUE, email citext, size int);
CREATE TABLE goods (id int PRIMARY KEY, kind text, cost numeric(8,2));
CREATE TABLE sales (
  id int PRIMARY KEY, store_id int REFERENCES stores, good_id int REFERENCES goods, basket int,
  store_code char(4), buyer citext, payer citext, qty int, amount numeric(10,2), at timestamptz
);
CREATE INDEX ON cities (region_id);
CREATE INDEX ON stores (city_id);
CREATE INDEX ON sales (store_id);
CREATE INDEX ON sales (good_id);
CREATE INDEX ON sales (basket);
CREATE INDEX ON sales (amount);
