CREATE TABLE regions (id integer PRIMARY KEY, zone text);
CREATE TABLE customers (id integer PRIMARY KEY, region integer, tier text, divisor integer NOT NULL DEFAULT 1);
CREATE TABLE orders (
  id integer PRIMARY KEY, customer integer, status text, amount numeric NOT NULL, divisor integer NOT NULL DEFAULT 1
);
CREATE INDEX ON orders (customer, amount);
CREATE TABLE notices (tier text);
CREATE TABLE events (part integer, amount integer) PARTITION BY LIST (part);
