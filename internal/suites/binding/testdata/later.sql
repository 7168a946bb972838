-- Each of these is a closer match than what the views call, and gives another result.
CREATE FUNCTION weigh(n int) RETURNS numeric LANGUAGE sql IMMUTABLE RETURN -1;
CREATE FUNCTION gross(net numeric) RETURNS numeric LANGUAGE sql IMMUTABLE RETURN -1;
CREATE FUNCTION total(int, int) RETURNS int LANGUAGE sql IMMUTABLE RETURN -1;
CREATE FUNCTION round(int, int) RETURNS numeric LANGUAGE sql IMMUTABLE RETURN -1;
CREATE FUNCTION lower(citext) RETURNS text LANGUAGE sql IMMUTABLE RETURN 'wrong';
CREATE FUNCTION doubles(n int) RETURNS SETOF numeric LANGUAGE sql IMMUTABLE AS 'SELECT -1.0';
CREATE FUNCTION wrong(int, int) RETURNS int LANGUAGE sql IMMUTABLE RETURN -1;
CREATE OPERATOR <+> (LEFTARG = int, RIGHTARG = int, FUNCTION = wrong);
CREATE AGGREGATE earliest(int) (SFUNC = wrong, STYPE = int);
CREATE AGGREGATE sum_twice(int) (SFUNC = wrong, STYPE = int);
CREATE FUNCTION wrong(float8, int) RETURNS float8 LANGUAGE sql IMMUTABLE RETURN -1;
CREATE OPERATOR * (LEFTARG = float8, RIGHTARG = int, FUNCTION = wrong);
CREATE FUNCTION wrong(mood) RETURNS text LANGUAGE sql IMMUTABLE RETURN 'wrong';
CREATE CAST (mood AS text) WITH FUNCTION wrong(mood);
CREATE FUNCTION generate_series(int, bigint) RETURNS SETOF bigint LANGUAGE sql AS 'SELECT 1::bigint WHERE false';
