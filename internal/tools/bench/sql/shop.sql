CREATE TABLE regions (
  id   integer PRIMARY KEY,
  name text NOT NULL,
  tax  numeric(4,2) NOT NULL
);

CREATE TABLE customers (
  id     integer PRIMARY KEY,
  region integer NOT NULL
);

CREATE TABLE orders (
  id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  customer_id integer NOT NULL,
  amount      numeric(12,2) NOT NULL,
  store       integer NOT NULL DEFAULT 0,
  placed_on   date NOT NULL DEFAULT current_date
);
