CREATE EXTENSION citext;
CREATE EXTENSION hstore;
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TYPE pair AS (low int, high int);
CREATE TEXT SEARCH CONFIGURATION house (COPY = english);

CREATE FUNCTION twice(n numeric) RETURNS numeric LANGUAGE sql IMMUTABLE AS 'SELECT n + n';
CREATE FUNCTION weigh(n numeric) RETURNS numeric LANGUAGE sql IMMUTABLE AS 'SELECT n * 2.0';
CREATE FUNCTION gross(net numeric, rate numeric DEFAULT 0.2) RETURNS numeric LANGUAGE sql IMMUTABLE RETURN net * (1 + rate);
CREATE FUNCTION total(VARIADIC terms int[]) RETURNS int LANGUAGE sql IMMUTABLE RETURN terms[1] + terms[2];
CREATE FUNCTION sorts_first(a text, b text) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN a < b; END';
CREATE FUNCTION halves(n bigint, OUT down bigint, OUT up bigint) LANGUAGE sql IMMUTABLE AS 'SELECT n / 2, (n + 1) / 2';

-- These find twice, or the equality of citext, only through the search path.
CREATE FUNCTION nested(n numeric) RETURNS numeric LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN twice(n); END';
CREATE FUNCTION is_admin(email citext) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$ SELECT email IN ('admin', 'root') $$;
CREATE FUNCTION add_twice(sum numeric, n numeric) RETURNS numeric LANGUAGE sql IMMUTABLE AS 'SELECT sum + twice(n)';
CREATE FUNCTION doubles(n bigint) RETURNS SETOF numeric LANGUAGE sql IMMUTABLE AS 'SELECT twice(i) FROM generate_series(1::bigint, n) AS i';
CREATE FUNCTION steps(n bigint) RETURNS TABLE (place int, size numeric) LANGUAGE sql IMMUTABLE AS 'VALUES (1, twice(n)), (2, n)';
CREATE FUNCTION pairs(n bigint) RETURNS SETOF pair LANGUAGE sql IMMUTABLE AS 'VALUES (1, n::int), (2, twice(n)::int)';
CREATE FUNCTION records(n bigint) RETURNS SETOF record LANGUAGE sql IMMUTABLE AS 'VALUES (1, twice(n))';
CREATE DOMAIN small AS int CHECK (nested(VALUE) < 1000);
CREATE DOMAIN bytewise AS text COLLATE "C";
CREATE OPERATOR <+> (LEFTARG = numeric, RIGHTARG = numeric, FUNCTION = add_twice);
CREATE AGGREGATE sum_twice(numeric) (SFUNC = add_twice, STYPE = numeric, INITCOND = '0');

CREATE FUNCTION keep(anyelement, anyelement) RETURNS anyelement LANGUAGE sql IMMUTABLE STRICT AS 'SELECT $1';
CREATE AGGREGATE earliest(anyelement) (SFUNC = keep, STYPE = anyelement);

CREATE TABLE t (
  id serial PRIMARY KEY, shop int, qty int, mood mood, email citext, tags hstore, config text,
  plain text COLLATE "C", posix text COLLATE "POSIX");
