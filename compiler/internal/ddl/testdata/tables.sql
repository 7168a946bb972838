CREATE TABLE customers (
    id bigserial PRIMARY KEY UNIQUE,
    code int GENERATED ALWAYS AS IDENTITY,
    "Full Name" varchar(40) COLLATE "C" NOT NULL,
    email text UNIQUE DEFERRABLE INITIALLY DEFERRED,
    balance numeric(12) DEFAULT 0 CHECK (balance >= 0),
    doubled numeric(13,2) GENERATED ALWAYS AS (balance * 2) STORED,
    tags char(3)[], flag char, bits bit(4), ratio float(10),
    waited interval day to second(2), term interval year, exact interval(3), seen timestamp(0) with time zone,
    UNIQUE (code, "Full Name") INCLUDE (balance)
);
CREATE UNLOGGED TABLE orders (
    id int, line smallserial, customer bigint REFERENCES customers, parent int, parent_line smallint, note text,
    FOREIGN KEY (parent, parent_line) REFERENCES orders NOT VALID,
    PRIMARY KEY (id, line)
);
CREATE UNIQUE INDEX ON orders (customer, id DESC);
CREATE UNIQUE INDEX ON orders (lower(note));
CREATE UNIQUE INDEX ON orders (note) WHERE id > 0;
CREATE UNIQUE INDEX ON orders (note COLLATE "C");
CREATE UNIQUE INDEX ON orders (note text_pattern_ops);
CREATE TABLE IF NOT EXISTS orders (ignored int);
CREATE TEMP TABLE scratch (a int);
CREATE TABLE bare (LIKE customers, extra date);
CREATE TABLE whole (first int, LIKE orders INCLUDING ALL);
CREATE TYPE pair AS (a int, b text COLLATE "C");
CREATE TABLE pairs OF pair (a WITH OPTIONS PRIMARY KEY);
ALTER TYPE pair ADD ATTRIBUTE c date CASCADE, ALTER ATTRIBUTE b TYPE varchar(9) CASCADE;
ALTER TYPE pair RENAME ATTRIBUTE c TO d CASCADE;
CREATE TABLE totals (who) AS SELECT customer, count(*) AS n, max(note) FROM orders GROUP BY 1;
SELECT id, balance INTO balances FROM customers;
ALTER TABLE customers ENABLE ROW LEVEL SECURITY;
ALTER TABLE bare SET UNLOGGED;
CREATE SCHEMA shop
    CREATE UNIQUE INDEX ON items (sku)
    CREATE TABLE items (sku text);
SELECT pg_catalog.set_config('search_path', 'nowhere, shop, "public"', false);
CREATE TABLE shelves (id int PRIMARY KEY, owner bigint REFERENCES customers);
BEGIN;
SET LOCAL search_path = public;
CREATE TABLE in_public ();
COMMIT;
CREATE TABLE in_shop ();
RESET search_path;
CREATE TABLE in_public_again ();
