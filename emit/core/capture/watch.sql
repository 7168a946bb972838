-- Finding and hashing all that a view depends on takes milliseconds. So the audit keeps a stamp of the
-- catalog entries that it read, and does that again only when one of them has been written.

-- Where the things that trellis.dependencies hashes are stored. Nothing, for a view of tables and built-in objects.
CREATE OR REPLACE FUNCTION trellis.watched_entries(home name) RETURNS TABLE (catalog name, key name, object oid)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
  RETURN QUERY
  SELECT entry.* FROM trellis.used_objects(home) AS u, LATERAL (
    SELECT u.class::text::name, 'oid'::name, u.object WHERE u.class NOT IN ('pg_class'::regclass, 'pg_type'::regclass, 'pg_constraint'::regclass)
    UNION ALL
    SELECT 'pg_rewrite', 'ev_class', oid FROM pg_class
    WHERE u.class = 'pg_class'::regclass AND oid = u.object AND relkind = 'v' AND relnamespace <> to_regnamespace(quote_ident(home))
    UNION ALL
    SELECT 'pg_attrdef', 'adrelid', attrelid FROM pg_attribute
    WHERE u.class = 'pg_class'::regclass AND attrelid = u.object AND attnum = u.attnum AND attgenerated <> ''
    UNION ALL
    SELECT 'pg_namespace', 'oid', refobjid FROM pg_depend
    WHERE u.via = 'query' AND u.class NOT IN ('pg_class'::regclass, 'pg_type'::regclass)
      AND classid = u.class AND objid = u.object AND refclassid = 'pg_namespace'::regclass
    UNION ALL
    SELECT 'pg_ts_config_map', 'mapcfg', u.object WHERE u.class = 'pg_ts_config'::regclass
    UNION ALL
    SELECT 'pg_cast', 'oid', 0 WHERE u.class IN ('pg_type'::regclass, 'pg_proc'::regclass)
    UNION ALL
    SELECT part.catalog, part.key, part.object FROM pg_type AS t, LATERAL (VALUES
      ('e', 'pg_enum', 'enumtypid', t.oid), ('c', 'pg_attribute', 'attrelid', t.typrelid),
      ('d', 'pg_type', 'oid', t.oid), ('d', 'pg_constraint', 'contypid', t.oid)) AS part (kind, catalog, key, object)
    WHERE u.class = 'pg_type'::regclass AND t.oid = u.object AND t.typtype::text = part.kind
  ) AS entry;
END $$;

-- The common catalogs have a statement each, for its kept plan. Every cast that a user has made counts.
CREATE OR REPLACE FUNCTION trellis.watch_stamp(catalog name, key name, objects oid[], reading boolean) RETURNS bigint
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
  stamp bigint;
BEGIN
  CASE catalog
  WHEN 'pg_rewrite' THEN
    SELECT sum(trellis.entry_stamp(xmin, ctid, xmax, reading)) INTO stamp FROM pg_rewrite WHERE ev_class = ANY (objects);
  WHEN 'pg_proc' THEN
    SELECT sum(trellis.entry_stamp(xmin, ctid, xmax, reading)) INTO stamp FROM pg_proc WHERE oid = ANY (objects);
  WHEN 'pg_namespace' THEN
    SELECT sum(trellis.entry_stamp(xmin, ctid, xmax, reading)) INTO stamp FROM pg_namespace WHERE oid = ANY (objects);
  WHEN 'pg_enum' THEN
    SELECT sum(trellis.entry_stamp(xmin, ctid, xmax, reading)) INTO stamp FROM pg_enum WHERE enumtypid = ANY (objects);
  WHEN 'pg_cast' THEN
    SELECT sum(trellis.entry_stamp(xmin, ctid, xmax, reading)) INTO stamp FROM pg_cast WHERE oid >= 16384;
  WHEN 'pg_index' THEN
    SELECT sum(trellis.entry_stamp(xmin, ctid, xmax, reading)) INTO stamp FROM pg_index WHERE indrelid = ANY (objects);
  WHEN 'pg_inherits' THEN
    SELECT sum(trellis.entry_stamp(xmin, ctid, xmax, reading)) INTO stamp FROM pg_inherits WHERE inhparent = ANY (objects);
  ELSE
    EXECUTE format('SELECT sum(trellis.entry_stamp(xmin, ctid, xmax, $2)) FROM pg_catalog.%I WHERE %I = ANY ($1)', catalog, key)
    INTO stamp USING objects, reading;
  END CASE;
  RETURN coalesce(stamp, 0);
END $$;

CREATE OR REPLACE FUNCTION trellis.has_watched_stamps(view_id integer, reading boolean) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT bool_and(stamp = trellis.watch_stamp(catalog, key, objects, reading)) IS TRUE FROM trellis.watch WHERE view = view_id);
END $$;

-- Whether nothing that a view's meaning rests on has been written since the audit last looked.
CREATE OR REPLACE FUNCTION trellis.is_as_watched(v trellis.view, reading boolean DEFAULT false) RETURNS boolean
LANGUAGE sql STABLE
RETURN (v.read_through IS NULL AND v.definitions IS NULL AND v.relied_on = 0) OR trellis.has_watched_stamps(v.id, reading);

-- The audit does this before it judges, so that a change in between is seen by the next one. The view's own
-- query is always watched, which ends the stamp with a new version of the view and with a restore.
CREATE OR REPLACE FUNCTION trellis.renew_watch(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.lock_view(v.id, exclusive => true, wait => true);
  DELETE FROM trellis.watch WHERE view = v.id;
  INSERT INTO trellis.watch
  SELECT v.id, catalog, key, array_agg(DISTINCT object), trellis.watch_stamp(catalog, key, array_agg(DISTINCT object), reading => false)
  FROM (
    SELECT * FROM trellis.watched_entries(v.home)
    UNION ALL SELECT 'pg_rewrite', 'ev_class', format('%I.query', v.home)::regclass
    UNION ALL SELECT e.catalog, e.key, trellis.anchored_table(trellis.hidden(v, 'unique', n::text)::regclass)
      FROM generate_series(1, v.relied_on) AS n, (VALUES ('pg_index', 'indrelid'), ('pg_inherits', 'inhparent')) AS e (catalog, key)
  ) AS entry
  GROUP BY catalog, key;
END $$;
