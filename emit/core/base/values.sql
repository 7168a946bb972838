-- Functions that generated SQL computes with.

CREATE OR REPLACE FUNCTION trellis.digest(value text) RETURNS bytea
LANGUAGE sql STABLE STRICT PARALLEL SAFE
RETURN sha256(convert_to(value, getdatabaseencoding()));

CREATE OR REPLACE FUNCTION trellis.keep_first(first anyelement, other anyelement) RETURNS anyelement
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$ BEGIN RETURN first; END $$;

-- Any one of the values that are not NULL.
CREATE OR REPLACE AGGREGATE trellis.any_of(anyelement) (
  SFUNC = trellis.keep_first, STYPE = anyelement, COMBINEFUNC = trellis.keep_first, PARALLEL = SAFE
);

CREATE OR REPLACE FUNCTION trellis.distinct_elements(elements anyarray) RETURNS SETOF anyelement
LANGUAGE sql IMMUTABLE PARALLEL SAFE ROWS 2 AS 'SELECT DISTINCT element FROM pg_catalog.unnest(elements) AS element';

-- The result of a scalar subquery that has this many rows.
CREATE OR REPLACE FUNCTION trellis.only_value(row_count bigint, value anyelement) RETURNS anyelement
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
  IF row_count > 1 THEN
    RAISE cardinality_violation USING MESSAGE = 'more than one row returned by a subquery used as an expression';
  END IF;
  RETURN value;
END $$;

-- A sum has the scale of its widest term. Adding up these weights counts the
-- terms of each scale in a field of 16 digits, so the widest can be taken away again.
CREATE OR REPLACE FUNCTION trellis.scale_weight(value numeric) RETURNS numeric
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN numeric_in(textout('1e' || textin(int4out(16 * scale(value)))), 0, -1);

CREATE OR REPLACE FUNCTION trellis.widest_scale(weights numeric) RETURNS integer
LANGUAGE sql STABLE STRICT PARALLEL SAFE
RETURN (length(abs(weights)::text) - 1) / 16;

-- What a sum is when it has such terms, which cannot be subtracted and so are counted. NULL when it has none.
CREATE OR REPLACE FUNCTION trellis.special_sum(nans bigint, above bigint, below bigint) RETURNS numeric
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
  WHEN nans > 0 OR (above > 0 AND below > 0) THEN 'NaN'::numeric
  WHEN above > 0 THEN 'Infinity'
  WHEN below > 0 THEN '-Infinity'
END;

-- Zero in place of a number too small for a float, which a cast would refuse.
CREATE OR REPLACE FUNCTION trellis.without_underflow(value numeric, smallest numeric) RETURNS numeric
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN abs(value) < smallest THEN 0 ELSE value END;

CREATE OR REPLACE FUNCTION trellis.interval_months(value interval) RETURNS numeric
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN extract(year FROM value) * 12 + extract(month FROM value);

CREATE OR REPLACE FUNCTION trellis.interval_seconds(value interval) RETURNS numeric
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN extract(hour FROM value) * 3600 + extract(minute FROM value) * 60 + extract(second FROM value);

-- Goes through text, as make_interval would round large seconds to a float.
CREATE OR REPLACE FUNCTION trellis.interval_sum(months numeric, days numeric, seconds numeric) RETURNS interval
LANGUAGE sql STABLE STRICT PARALLEL SAFE
RETURN make_interval(months => months::integer, days => days::integer)
  + (div(seconds, 3600)::text || ' hours')::interval
  + make_interval(secs => mod(seconds, 3600)::double precision);

-- The variance of n numbers, with the digits that PostgreSQL gives it.
CREATE OR REPLACE FUNCTION trellis.variance(n bigint, total numeric, squares numeric, sample boolean) RETURNS numeric
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
  WHEN n <= sample::integer THEN NULL
  WHEN total IS NULL OR abs(total) >= 'Infinity' THEN 'NaN'
  WHEN n * squares - total * total <= 0 THEN 0
  ELSE (n * squares - total * total) / (n::numeric * (n - sample::integer))
END;

-- Its square root, at its own scale.
CREATE OR REPLACE FUNCTION trellis.deviation(variance numeric) RETURNS numeric
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
  WHEN variance = 'NaN' THEN variance
  ELSE round(sqrt(round(variance, scale(variance) + 32)), scale(variance))
END;

-- A bound for a range of integers, or NULL, which leaves the range open, where no integer is near.
CREATE OR REPLACE FUNCTION trellis.whole_bound(bound numeric) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN abs(bound) < 9e18 THEN bound::bigint END;

-- A text that is the same exactly for equal documents: numbers lose their trailing zeros, and strings stay whole.
CREATE OR REPLACE FUNCTION trellis.spelling(value jsonb) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN regexp_replace(value::text, E'("(?:[^"\\\\]|\\\\.)*")|([.][0-9]*[1-9])0*|[.]0+', E'\\1\\2', 'g');

-- What tells a long key from others that start with the same 128 characters. Indexes hold it.
CREATE OR REPLACE FUNCTION trellis.tail(value bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN length(value) >= 128 THEN sha256(value) END;

CREATE OR REPLACE FUNCTION trellis.tail(value text) RETURNS bytea
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN octet_length(value) >= 128 THEN sha256(decode(replace(value, E'\\', E'\\\\'), 'escape')) END;
