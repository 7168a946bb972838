-- Taking views apart: for a new version, for a migration, or for good.

-- The functions NAME_get of the live views with these homes. They stand beside the views, and come and go with the hidden objects.
CREATE OR REPLACE FUNCTION trellis.getters(homes name[]) RETURNS SETOF oid
LANGUAGE plpgsql STABLE ROWS 1 AS $$
BEGIN
  RETURN QUERY
  SELECT d.objid FROM pg_proc AS p
    JOIN pg_depend AS d ON d.refclassid = 'pg_proc'::regclass AND d.refobjid = p.oid AND d.classid = 'pg_proc'::regclass
  WHERE p.proname = 'get' AND p.pronamespace IN (SELECT oid FROM pg_namespace WHERE nspname = ANY (homes));
END $$;

-- Fails if dropping these schemas would take something outside them along.
CREATE OR REPLACE FUNCTION trellis.check_unused(schemas name[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  used record;
BEGIN
  SELECT pg_describe_object(d.refclassid, d.refobjid, 0) AS ours, above.name AS maintained,
    coalesce(pg_describe_object('pg_class'::regclass, r.ev_class, 0), pg_describe_object(d.classid, d.objid, d.objsubid)) AS theirs
  INTO used
  FROM (SELECT class, object FROM trellis.objects_in(schemas)
        UNION ALL SELECT 'pg_proc'::regclass, getter FROM trellis.getters(schemas) AS getter
        UNION ALL
        -- The types of rows and arrays belong to their schema only through what they are made from.
        SELECT 'pg_type'::regclass, unnest(ARRAY[t.oid, t.typarray])
        FROM trellis.objects_in(schemas) JOIN pg_type AS t ON t.oid = CASE class
          WHEN 'pg_type'::regclass THEN object WHEN 'pg_class'::regclass THEN (SELECT reltype FROM pg_class WHERE oid = object) END) AS inside
    CROSS JOIN LATERAL (SELECT * FROM pg_depend WHERE refclassid = inside.class AND refobjid = inside.object AND deptype = 'n' OFFSET 0) AS d
    LEFT JOIN pg_rewrite AS r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid
    CROSS JOIN LATERAL (SELECT coalesce((pg_identify_object(d.classid, d.objid, 0)).schema,
      quote_ident((pg_identify_object_as_address(d.classid, d.objid, 0)).object_names[1]))) AS place (schema)
    LEFT JOIN trellis.view AS above ON quote_ident(above.home) = place.schema
  WHERE place.schema NOT IN (SELECT quote_ident(unnest(schemas))) AND place.schema <> 'trellis_log'
    AND NOT (d.classid = 'pg_proc'::regclass AND d.objid IN (SELECT trellis.getters(schemas)))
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

-- Whether a view reads the successor of one of these, and so has to be installed again with it.
CREATE OR REPLACE FUNCTION trellis.reads_successor(view_home name, homes name[]) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (
  SELECT FROM trellis.view AS v JOIN trellis.source AS s ON s.view = v.id JOIN trellis.capture AS c USING (stem)
    JOIN trellis.view AS lower ON lower.successor = c.relation
  WHERE v.home = view_home AND lower.home = ANY (homes));

-- Drops a view's hidden objects. Its target and its row in the registry stay, and its sources' capture is left to the caller.
CREATE OR REPLACE FUNCTION trellis.take_apart(v trellis.view) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
  PERFORM trellis.park_live_view(v);
  PERFORM trellis.check_unused(ARRAY[v.home]);
  EXECUTE format('DROP SCHEMA IF EXISTS %I CASCADE', v.home);
  DELETE FROM trellis.source WHERE view = v.id;
  DELETE FROM trellis.side WHERE view = v.id;
  DELETE FROM trellis.segment WHERE view = v.id;
  DELETE FROM trellis.request WHERE view = v.id;
  DELETE FROM trellis.quarantine WHERE view = v.id;
  PERFORM trellis.mark_detached(v.id);
END $$;

-- Drops all that a version with the same state makes anew. The tables stay, and so do the
-- views that bind their meaning: the query, the anchors and the view that writes the target.
CREATE OR REPLACE FUNCTION trellis.drop_routines(v trellis.view) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
  schema constant oid := to_regnamespace(quote_ident(v.home));
  kept constant name[] := '{query,target}'::name[]
    || ARRAY(SELECT (label || suffix)::name FROM trellis.source, unnest('{_source,_columns}'::text[]) AS suffix WHERE view = v.id)
    || ARRAY(SELECT ('unique_' || n)::name FROM generate_series(1, v.relied_on) AS n);
  statement text;
BEGIN
  PERFORM trellis.park_live_view(v);
  PERFORM trellis.check_unused(ARRAY[v.home]);
  FOREACH statement IN ARRAY ARRAY(
    SELECT format('DROP ROUTINE IF EXISTS %s CASCADE', oid::regprocedure) FROM pg_proc WHERE pronamespace = schema
    UNION ALL
    SELECT format('DROP %s IF EXISTS %s CASCADE', CASE relkind WHEN 'v' THEN 'VIEW' ELSE 'TYPE' END, oid::regclass)
    FROM pg_class WHERE relnamespace = schema AND relkind IN ('v', 'c') AND relname <> ALL (kept))
  LOOP
    EXECUTE statement;
  END LOOP;
  PERFORM trellis.mark_revised(v.id);
END $$;

-- Takes apart, ahead of their turn, the views of this install that are going to change and own one of these relations.
CREATE OR REPLACE FUNCTION trellis.dismantle_next_versions(relations regclass[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.take_apart(v) FROM (
    SELECT v FROM trellis.view AS v JOIN trellis.installing AS i USING (home)
    WHERE i.changed AND NOT v.detached AND v.home IN (SELECT (trellis.address(r))[1] FROM unnest(relations) AS r)
    ORDER BY i.place DESC) AS upper;
END $$;

-- Drops views' hidden objects and their share of capture, the last view first. It also locks the tables that new versions are about to read.
CREATE OR REPLACE FUNCTION trellis.dismantle(homes name[], tables text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  sources regclass[];
  v trellis.view;
BEGIN
  PERFORM trellis.queue_install();
  PERFORM trellis.lock_for_install(homes, trellis.relations(tables));
  sources := trellis.sources_of(homes);
  FOR v IN SELECT * FROM trellis.view WHERE home = ANY (homes) AND NOT detached ORDER BY array_position(homes, home) DESC LOOP
    PERFORM trellis.take_apart(v);
  END LOOP;
  PERFORM trellis.sync_capture(c) FROM trellis.capture AS c WHERE relation = ANY (sources);
END $$;

-- Drops capture and the anchors but keeps the view readable, so that a migration can change a column that the view reads.
CREATE OR REPLACE FUNCTION trellis.detach(view regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM trellis.queue_install();
  PERFORM trellis.adopt();
  PERFORM trellis.dismantle(ARRAY[(trellis.find_view(view)).home]);
END $$;
