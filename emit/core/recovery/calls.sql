-- Generated SQL runs with nothing but pg_catalog on its search path. It reaches a user's functions, operators,
-- casts and domains through small functions in the view's schema, whose names start with an underscore and whose
-- bodies are bound at install. The routines here fit those to what they call, which only the server knows.

-- The search path of a view's query, which its function run_query has. NULL for a view of release 1, all of whose SQL has that path.
CREATE OR REPLACE FUNCTION trellis.search_path(home name) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT substr(proconfig[1], length('search_path=') + 1) FROM pg_proc WHERE oid = to_regprocedure(format('%I.run_query()', home)));

CREATE OR REPLACE FUNCTION trellis.words(phrase text) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN array_remove(regexp_split_to_array(lower(phrase), '[^[:alnum:]_]+'), '');

-- Whether a function could mean something else without the view's search path. A body that is written as a
-- string is read when it runs. This errs towards true: any word that names something outside pg_catalog counts.
CREATE OR REPLACE FUNCTION trellis.needs_search_path(routine pg_proc) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  language constant name := (SELECT lanname FROM pg_language WHERE oid = routine.prolang);
  words constant text[] := trellis.words(routine.prosrc);
  schemas constant oid[] := ARRAY(
    SELECT oid FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$|trellis$|trellis_)');
  plain_types constant oid[] := ARRAY(
    SELECT oid FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype <> 'p');
BEGIN
  IF language IN ('c', 'internal') OR routine.prosqlbody IS NOT NULL
     OR EXISTS (SELECT FROM unnest(routine.proconfig) AS setting WHERE starts_with(setting, 'search_path=')) THEN
    RETURN false;
  END IF;
  RETURN language NOT IN ('sql', 'plpgsql') OR routine.prosrc ~* 'u&|\m(execute|reg(config|dictionary))\M'
    OR EXISTS (
      SELECT FROM (
        SELECT proname, pronamespace FROM pg_proc
        UNION ALL SELECT typname, typnamespace FROM pg_type WHERE typcategory <> 'A' OR typtype = 'd'
        UNION ALL SELECT collname, collnamespace FROM pg_collation
        UNION ALL SELECT cfgname, cfgnamespace FROM pg_ts_config
        UNION ALL SELECT dictname, dictnamespace FROM pg_ts_dict) AS object (name, schema)
      WHERE schema = ANY (schemas) AND trellis.words(name) <@ words)
    OR EXISTS (
      SELECT FROM pg_operator AS o
      WHERE oprnamespace = ANY (schemas)
        -- IN, CASE, BETWEEN, LIKE and their kin use operators without spelling them.
        AND (strpos(routine.prosrc, oprname) > 0 OR oprname ~ '^([<>=]+|!?~~?\*?)$')
        -- An extension's "=" is out of reach for a function that takes and names only built-in types.
        AND (NOT routine.proargtypes::oid[] || routine.proallargtypes || routine.prorettype <@ plain_types
             OR ARRAY[oprleft, oprright] <@ (plain_types || 0::oid)
             OR NOT EXISTS (SELECT FROM pg_operator WHERE oprname = o.oprname AND oprnamespace = 'pg_catalog'::regnamespace)));
END $$;

-- The functions that a bound function can run, also through operators, aggregates and the checks of domains.
CREATE OR REPLACE FUNCTION trellis.reached_by(bound oid) RETURNS SETOF pg_proc
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN QUERY
  WITH RECURSIVE used (class, object) AS (
    SELECT 'pg_proc'::regclass::oid, bound
    UNION
    SELECT next.* FROM used, LATERAL (
      SELECT refclassid, refobjid FROM pg_depend WHERE classid = class AND objid = object AND deptype <> 'e'
      UNION ALL SELECT tableoid, oid FROM pg_constraint WHERE class = 'pg_type'::regclass AND contypid = object
      UNION ALL SELECT 'pg_class'::regclass, typrelid FROM pg_type WHERE class = tableoid AND oid = object AND typrelid <> 0) AS next)
  SELECT p.* FROM pg_proc AS p
  WHERE p.oid = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_proc'::regclass AND object <> bound));
END $$;

-- Gives each bound function the volatility and parallel safety of what it calls, so that PostgreSQL inlines it
-- and plans as it would for the call itself. Only those that need it get the view's search path, which ends inlining.
CREATE OR REPLACE FUNCTION trellis.fit_calls(home name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  bound record;
BEGIN
  FOR bound IN
    SELECT p.oid::regprocedure AS routine, bool_or(r.provolatile = 'v') AS volatile,
      bool_and(r.proparallel = 's') AS safe, bool_or(trellis.needs_search_path(r)) AS searches
    FROM pg_proc AS p, trellis.reached_by(p.oid) AS r
    WHERE p.pronamespace = to_regnamespace(quote_ident(home)) AND starts_with(p.proname, '_')
    GROUP BY p.oid
  LOOP
    EXECUTE format('ALTER FUNCTION %s %s PARALLEL %s %s', bound.routine,
      CASE WHEN bound.volatile THEN 'VOLATILE' ELSE 'STABLE' END, CASE WHEN bound.safe THEN 'SAFE' ELSE 'UNSAFE' END,
      CASE WHEN bound.searches THEN 'SET search_path = ' || trellis.search_path(home) END);
  END LOOP;
END $$;

-- Does so again after a function was replaced, and only then: what others have made since must not count.
CREATE OR REPLACE FUNCTION trellis.refit_calls(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF v.definitions IS DISTINCT FROM v.fitted_for THEN
    PERFORM trellis.fit_calls(v.home);
    UPDATE trellis.view SET fitted_for = v.definitions WHERE id = v.id;
  END IF;
END $$;
