-- Making an object again from the text that the server prints for it. That text names no schema for the = of
-- USING, NULLIF, IS DISTINCT FROM or CASE x WHEN. Off the search path, the = of citext would quietly become that of text.

-- Each use that an object's expressions make of an = that is not built in.
CREATE OR REPLACE FUNCTION trellis.own_equalities(class regclass, object oid) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  tree constant text := CASE class
    WHEN 'pg_rewrite'::regclass THEN (SELECT ev_action::text FROM pg_rewrite WHERE oid = object)
    WHEN 'pg_proc'::regclass THEN (SELECT concat(prosqlbody, proargdefaults) FROM pg_proc WHERE oid = object)
    WHEN 'pg_policy'::regclass THEN (SELECT concat(polqual, polwithcheck) FROM pg_policy WHERE oid = object)
    WHEN 'pg_trigger'::regclass THEN (SELECT tgqual::text FROM pg_trigger WHERE oid = object)
    WHEN 'pg_constraint'::regclass THEN (SELECT conbin::text FROM pg_constraint WHERE oid = object)
    WHEN 'pg_statistic_ext'::regclass THEN (SELECT stxexprs::text FROM pg_statistic_ext WHERE oid = object)
    WHEN 'pg_class'::regclass THEN (
      SELECT concat(indexprs, indpred) FROM pg_index WHERE indexrelid = object
      UNION ALL SELECT ev_action::text FROM pg_rewrite WHERE ev_class = object AND rulename = '_RETURN')
  END;
BEGIN
  RETURN ARRAY(
    SELECT o.oid FROM regexp_matches(tree, ':opno (\d+)', 'g') AS used (number) JOIN pg_operator AS o ON o.oid = used.number[1]::oid
    WHERE o.oprname = '=' AND o.oprnamespace <> 'pg_catalog'::regnamespace ORDER BY o.oid);
END $$;

-- The search path under which an object's printed text finds those, or NULL if it needs none.
CREATE OR REPLACE FUNCTION trellis.printed_path(class regclass, object oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  equalities constant oid[] := trellis.own_equalities(class, object);
BEGIN
  RETURN (SELECT 'pg_catalog, ' || string_agg(DISTINCT oprnamespace::regnamespace::text, ', ') || ', pg_temp' FROM pg_operator WHERE oid = ANY (equalities));
END $$;

-- A statement, between those that set a search path and put the present one back.
CREATE OR REPLACE FUNCTION trellis.under_path(path text, statement text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN path IS NULL THEN statement ELSE format(
  'SET LOCAL search_path = %s; %s; SELECT pg_catalog.set_config(''search_path'', %L, true)', path, statement, current_setting('search_path')) END;
