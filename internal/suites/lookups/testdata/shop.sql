-- A row whose divisor is 0 is bad for the views that divide by it.
CREATE TABLE customers (id integer PRIMARY KEY, name text NOT NULL, divisor integer NOT NULL DEFAULT 1);
CREATE TABLE orders (id integer PRIMARY KEY, customer integer, amount integer NOT NULL, divisor integer NOT NULL DEFAULT 1);
CREATE INDEX orders_by_customer ON orders (customer, amount);
CREATE INDEX orders_by_amount ON orders (amount);
CREATE TABLE visits (shop integer, customer integer, minutes integer) PARTITION BY LIST (shop);
CREATE INDEX visits_by_customer ON visits (customer);
CREATE TABLE visits_1 PARTITION OF visits FOR VALUES IN (1);
CREATE TABLE visits_2 PARTITION OF visits FOR VALUES IN (2);
