-- Clearing away the former version's routines, which would keep a table from being altered or a parameter from changing.

-- CREATE OR REPLACE changes written_by, which tells the routines that this version has too.
CREATE UNLOGGED TABLE trellisc_upgrade.former_routine (routine oid, written_by xid);

-- Leaves trellis.status and its like with their columns and no query. So they depend on nothing, and what users built on them stays.
CREATE FUNCTION trellisc_upgrade.empty_views() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  relation regclass;
BEGIN
  FOR relation IN SELECT oid FROM pg_class WHERE relnamespace = 'trellis'::regnamespace AND relkind = 'v' LOOP
    EXECUTE format('CREATE OR REPLACE VIEW %s AS SELECT %s', relation,
      (SELECT string_agg(format('NULL::%s AS %I', type, name), ', ' ORDER BY place) FROM trellis.columns_of(relation)));
  END LOOP;
END $$;

-- Drops the routines, but for those that anything else depends on, such as a view's hidden objects, a trigger or a user's function.
CREATE FUNCTION trellisc_upgrade.drop_unused(routines oid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  unused text;
BEGIN
  WITH RECURSIVE
    uses AS MATERIALIZED (
      SELECT CASE WHEN classid = 'pg_proc'::regclass AND objid = ANY (routines) THEN objid END AS caller, refobjid AS called
      FROM pg_depend WHERE refclassid = 'pg_proc'::regclass AND refobjid = ANY (routines)),
    needed AS (
      SELECT called FROM uses WHERE caller IS NULL
      UNION
      SELECT uses.called FROM needed JOIN uses ON uses.caller = needed.called)
  SELECT string_agg(routine::regprocedure::text, ', ') INTO unused FROM unnest(routines) AS routine WHERE routine NOT IN (TABLE needed);
  IF unused IS NOT NULL THEN
    EXECUTE 'DROP ROUTINE ' || unused;
  END IF;
END $$;

-- Drops the former routines that this version has not defined again.
CREATE FUNCTION trellisc_upgrade.drop_superseded() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellisc_upgrade.drop_unused(ARRAY(
    SELECT routine FROM trellisc_upgrade.former_routine JOIN pg_proc AS p ON p.oid = routine AND p.xmin = written_by));
END $$;
