-- Taking views apart: for a new version, for a migration, or for good.

-- Fails if dropping these schemas would take something outside them along.
CREATE OR REPLACE FUNCTION trellis.check_unused(schemas name[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  namespaces constant oid[] := ARRAY(SELECT oid FROM pg_namespace WHERE nspname = ANY (schemas));
  used record;
BEGIN
  SELECT pg_describe_object(d.refclassid, d.refobjid, 0) AS ours, above.name AS maintained,
    coalesce(pg_describe_object('pg_class'::regclass, r.ev_class, 0), pg_describe_object(d.classid, d.objid, d.objsubid)) AS theirs
  INTO used
  FROM (SELECT tableoid, oid FROM pg_class WHERE relnamespace = ANY (namespaces)
        UNION ALL SELECT tableoid, oid FROM pg_proc WHERE pronamespace = ANY (namespaces)
        UNION ALL SELECT tableoid, oid FROM pg_type WHERE typnamespace = ANY (namespaces)) AS inside (class, object)
    JOIN pg_depend AS d ON d.refclassid = inside.class AND d.refobjid = inside.object AND d.deptype = 'n'
    LEFT JOIN pg_rewrite AS r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid
    CROSS JOIN LATERAL (SELECT coalesce((pg_identify_object(d.classid, d.objid, 0)).schema,
      quote_ident((pg_identify_object_as_address(d.classid, d.objid, 0)).object_names[1]))) AS place (schema)
    LEFT JOIN trellis.view AS above ON quote_ident(above.home) = place.schema
  WHERE place.schema NOT IN (SELECT quote_ident(unnest(schemas))) AND place.schema <> 'trellis_log'
    AND NOT EXISTS (SELECT FROM pg_trigger WHERE d.classid = 'pg_trigger'::regclass AND oid = d.objid AND starts_with(tgname, 'trellis_'))
  LIMIT 1;
  IF used.maintained IS NOT NULL THEN
    RAISE dependent_objects_still_exist USING
      MESSAGE = format('the maintained view %s reads a new version of this one that is not built yet', used.maintained),
      HINT = 'Drain first, or detach that view.';
  ELSIF FOUND THEN
    RAISE dependent_objects_still_exist USING
      MESSAGE = format('cannot remove %s, as %s depends on it', used.ours, used.theirs), HINT = 'Drop or change that first.';
  END IF;
END $$;

-- Drops views' hidden objects and their share of capture, the last view first. Their targets and their
-- rows in the registry stay. It also locks the tables that new versions are about to read.
CREATE OR REPLACE FUNCTION trellis.dismantle(homes name[], tables text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET client_min_messages = warning AS $$
DECLARE
  v trellis.view;
  stems name[];
BEGIN
  PERFORM trellis.lock_for_install(homes, tables);
  FOR v IN SELECT * FROM trellis.view WHERE home = ANY (homes) AND NOT detached ORDER BY array_position(homes, home) DESC LOOP
    stems := ARRAY(SELECT stem FROM trellis.source WHERE view = v.id);
    PERFORM trellis.check_unused(ARRAY[v.home]);
    EXECUTE format('DROP SCHEMA IF EXISTS %I CASCADE', v.home);
    DELETE FROM trellis.source WHERE view = v.id;
    DELETE FROM trellis.side WHERE view = v.id;
    DELETE FROM trellis.segment WHERE view = v.id;
    DELETE FROM trellis.request WHERE view = v.id;
    DELETE FROM trellis.quarantine WHERE view = v.id;
    UPDATE trellis.view SET detached = true, built = false, error = NULL, successor = NULL, awaited = NULL, revision = revision + 1
    WHERE id = v.id;
    PERFORM trellis.sync_capture(c) FROM trellis.capture AS c WHERE stem = ANY (stems);
  END LOOP;
END $$;

-- Drops capture and the anchors but keeps the target readable, so that a migration can change a column that the view reads.
CREATE OR REPLACE FUNCTION trellis.detach(view regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM pg_advisory_xact_lock(hashtext('trellis'), 0);
  PERFORM trellis.adopt();
  PERFORM trellis.dismantle(ARRAY[(trellis.find_view(view)).home]);
END $$;

-- Removes views, the last first. Fails, dropping nothing, if something of the user's depends on a target.
CREATE OR REPLACE FUNCTION trellis.uninstall(VARIADIC homes name[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  targets text;
BEGIN
  PERFORM pg_advisory_xact_lock(hashtext('trellis'), 0);
  PERFORM trellis.adopt();
  PERFORM trellis.dismantle(homes, ARRAY(SELECT target::text FROM trellis.view WHERE home = ANY (homes) AND trellis.is_target(target)));
  WITH removed AS (DELETE FROM trellis.view WHERE home = ANY (homes) RETURNING target)
  SELECT string_agg(target::text, ', ') INTO targets FROM removed WHERE trellis.is_target(target);
  IF targets IS NOT NULL THEN
    EXECUTE format('DROP TABLE %s', targets);
  END IF;
END $$;
