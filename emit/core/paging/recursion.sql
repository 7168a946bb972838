-- The limits of a recursive query, in levels, rows and megabytes.

-- The limit in some unit: the setting trellis.max_recursion_UNIT, or else the default that the view brings.
CREATE OR REPLACE FUNCTION trellis.recursion_limit(unit text, by_default bigint) RETURNS bigint
LANGUAGE sql STABLE
RETURN coalesce(nullif(current_setting('trellis.max_recursion_' || unit, true), '')::bigint, by_default);

-- Stops the view whose recursive query has passed that limit.
CREATE OR REPLACE FUNCTION trellis.stop_recursion(query text, unit text, by_default bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.stop(format(
    'recursive query %I passes its limit of %s %s: look for a cycle that it does not guard against, or raise trellis.max_recursion_%3$s',
    query, trellis.recursion_limit(unit, by_default), unit));
  RETURN false;
END $$;
