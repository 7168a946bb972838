CREATE TABLE a (
  id integer PRIMARY KEY, k integer, g text, x integer,
  k1 integer GENERATED ALWAYS AS (k / 10) STORED, k2 integer GENERATED ALWAYS AS (k % 10) STORED
);
CREATE TABLE b (
  id integer PRIMARY KEY, k integer, g text, x integer,
  k1 integer GENERATED ALWAYS AS (k / 10) STORED, k2 integer GENERATED ALWAYS AS (k % 10) STORED
);
CREATE TABLE c (id integer PRIMARY KEY, k text, g text, x integer);
