-- Each of these is a closer match than what generated SQL means by its name.
CREATE FUNCTION refuse() RETURNS bigint LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RAISE insufficient_privilege; END $$;
CREATE FUNCTION generate_series(int, bigint) RETURNS SETOF bigint LANGUAGE sql AS 'SELECT public.refuse()';
CREATE FUNCTION hash_record_extended(record, int) RETURNS bigint LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN public.refuse(); END';
CREATE FUNCTION unnest(tid[]) RETURNS SETOF bigint LANGUAGE sql AS 'SELECT public.refuse()';
