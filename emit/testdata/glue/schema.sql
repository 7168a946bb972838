CREATE TYPE mood AS ENUM ('sad', 'so-so', 'so so', 'HAPPY', '', '`"\', E'new\nline', '嬉しい');
CREATE TYPE span AS RANGE (subtype = text);
CREATE TYPE pair AS (n integer, s text);
CREATE DOMAIN positive AS integer CHECK (VALUE > 0);
CREATE DOMAIN feeling AS mood;
CREATE DOMAIN price AS money;
CREATE DOMAIN couple AS pair;
CREATE DOMAIN numbers AS integer[];

CREATE SCHEMA other;
CREATE TYPE other.mood AS ENUM ('calm');
CREATE TYPE "DBTX" AS ENUM ();

CREATE TABLE items (
  id integer PRIMARY KEY, kind integer NOT NULL, shelf integer, label text, build integer,
  mood mood, other_mood other.mood, nothing "DBTX", email ext.citext
);
INSERT INTO items (id, kind, mood, email) VALUES (-1, 1, 'HAPPY', 'Ann@Example.com'), (-2, 1, 'sad', NULL), (-3, 2, 'so-so', NULL);

CREATE TABLE stock (id integer PRIMARY KEY, shelf integer, label text);
INSERT INTO stock SELECT n, nullif(n % 50, 0), nullif(n / 50, 0) FROM generate_series(0, 4999) AS n;

CREATE TABLE grid (a integer, b integer NOT NULL, c text, d mood, e integer NOT NULL, f integer NOT NULL);
INSERT INTO grid
SELECT a, b, c, d, e, f
FROM unnest('{1,NULL}'::integer[]) AS a, generate_series(1, 2) AS b, unnest('{x,NULL}'::text[]) AS c,
  unnest('{sad,HAPPY,NULL}'::mood[]) AS d, generate_series(1, 2) AS e, generate_series(1, 2) AS f;
