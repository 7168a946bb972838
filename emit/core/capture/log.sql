-- Logs: their making, and the columns they hold.

-- Returns the capture of a table, and makes its empty log if there is none. A
-- schema-only restore leaves a log without a row, which its triggers lead back to.
CREATE OR REPLACE FUNCTION trellis.open_capture(relation regclass) RETURNS trellis.capture
LANGUAGE plpgsql AS $$
DECLARE
  c trellis.capture;
  base constant text := (SELECT left(regexp_replace(lower(relname), '[^a-z0-9]+', '', 'g'), 32) FROM pg_class WHERE oid = relation);
  chosen name := 't' || base;
  attempt integer := 1;
BEGIN
  SELECT * INTO c FROM trellis.capture WHERE capture.relation = open_capture.relation;
  IF FOUND THEN
    RETURN c;
  END IF;
  IF base ~ '^[a-z]' THEN
    chosen := base;
  END IF;
  c.stem := (
    SELECT left(relname, -length('_anchor')) FROM pg_class
    WHERE relnamespace = 'trellis_log'::regnamespace AND relkind = 'v' AND trellis.anchored_table(oid) = relation
      AND NOT EXISTS (SELECT FROM trellis.capture WHERE stem || '_anchor' = relname));
  IF c.stem IS NULL THEN
    c.stem := chosen;
    WHILE to_regclass(format('trellis_log.%I', c.stem || '_log')) IS NOT NULL LOOP
      attempt := attempt + 1;
      c.stem := chosen || attempt;
    END LOOP;
    PERFORM trellis.create_log(c.stem);
  END IF;
  PERFORM trellis.create_sequences(c.stem);
  INSERT INTO trellis.capture (stem, relation) VALUES (c.stem, relation) RETURNING * INTO c;
  RETURN c;
END $$;

-- A log that a schema-only restore left has them already, without their values.
CREATE OR REPLACE FUNCTION trellis.create_sequences(stem name) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
  EXECUTE format('CREATE SEQUENCE IF NOT EXISTS %s MINVALUE 0 MAXVALUE 3; CREATE SEQUENCE IF NOT EXISTS %s; CREATE SEQUENCE IF NOT EXISTS %s',
    trellis.log_object(stem, 'slot'), trellis.log_object(stem, 'position'), trellis.log_object(stem, 'retired'));
  PERFORM setval(trellis.log_object(stem, 'slot'), 0), setval(trellis.log_object(stem, 'position'), trellis.first_position());
END $$;

CREATE OR REPLACE FUNCTION trellis.create_log(stem name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  log constant name := stem || '_log';
  slots constant name[] := ARRAY[log || '_0', log || '_1', log || '_2'];
  slot name;
BEGIN
  EXECUTE format('CREATE TABLE trellis_log.%I (_xid xid8, _position pg_lsn, _logged_at timestamptz, _n integer, _packed integer)', log);
  -- The parent stays empty. Its index lets a plan do without sequential scans.
  EXECUTE format('CREATE INDEX ON trellis_log.%I (_xid)', log);
  FOREACH slot IN ARRAY slots LOOP
    EXECUTE format('CREATE TABLE trellis_log.%I () INHERITS (trellis_log.%I) WITH (autovacuum_enabled = off)', slot, log);
    EXECUTE format('CREATE INDEX ON trellis_log.%I (_xid)', slot);
  END LOOP;
  -- Idle workers ask this many times a second, so it keeps one plan that is right at any size.
  EXECUTE format(
    'CREATE FUNCTION trellis_log.%I(since pg_snapshot, until pg_snapshot, finished xid8[], enough integer) RETURNS bigint '
    'LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS %L',
    stem || '_probe',
    format('
#variable_conflict use_variable
DECLARE
  images bigint := 0;
BEGIN
  IF finished <> ''{}'' THEN
    SELECT coalesce(sum(coalesce(_packed, 1)), 0) INTO images FROM (SELECT * FROM (%1$s) AS l WHERE _xid = ANY (finished) LIMIT enough) AS l;
  END IF;
  RETURN images + (
    SELECT coalesce(sum(coalesce(_packed, 1)), 0) FROM (
      SELECT * FROM (%1$s) AS l
      WHERE _xid >= pg_snapshot_xmax(since) AND _xid < pg_snapshot_xmax(until) AND pg_visible_in_snapshot(_xid, until) LIMIT enough) AS l);
END', trellis.each(slots, 'SELECT _xid, _packed FROM trellis_log.%I', ' UNION ALL ')));
END $$;

-- Adds columns of its table to a log, and returns their names there. Each gets an array for packs, unless its type has none or the log is very wide.
CREATE OR REPLACE FUNCTION trellis.add_log_columns(log regclass, relation regclass, attnums smallint[]) RETURNS name[]
LANGUAGE plpgsql AS $$
DECLARE
  place integer;
  width integer;
  wanted record;
  added name;
  names name[];
  actions text[];
BEGIN
  -- Dropped columns do not count towards a name, as a restored log has none.
  SELECT coalesce(max(substring(attname FROM '^c(\d+)_')::integer), 0), max(attnum) INTO place, width FROM pg_attribute WHERE attrelid = log;
  FOR wanted IN
    SELECT attnum, trellis.bare_type(relation, attnum) AS type, trellis.bare_type(relation, attnum, packed => true) AS packed FROM unnest(attnums) AS attnum
  LOOP
    place := place + 1;
    width := width + 2;
    added := 'c' || place || '_' || trellis.column_name(relation, wanted.attnum);
    names := names || added;
    actions := actions || format('ADD %I %s', added, wanted.type);
    IF wanted.packed IS NOT NULL AND width <= 200 THEN
      actions := actions || format('ADD %1$I %2$s, ALTER %1$I SET STORAGE EXTERNAL', trellis.pack_column(added), wanted.packed);
    END IF;
  END LOOP;
  IF actions IS NOT NULL THEN
    EXECUTE format('ALTER TABLE %s %s', log, array_to_string(actions, ', '));
  END IF;
  RETURN names;
END $$;

CREATE OR REPLACE FUNCTION trellis.drop_capture(stem name) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
  EXECUTE format('DROP VIEW IF EXISTS trellis_log.%I CASCADE', stem || '_anchor');
  EXECUTE format('DROP FUNCTION IF EXISTS %s CASCADE',
    trellis.each('{begin,insert,update,delete,row,truncate,probe}', 'trellis_log.' || stem || '_%s', ', '));
  EXECUTE format('DROP TABLE IF EXISTS trellis_log.%I CASCADE', stem || '_log');
  EXECUTE format('DROP SEQUENCE IF EXISTS %s', trellis.each('{slot,position,retired}', 'trellis_log.' || stem || '_%s', ', '));
  DELETE FROM trellis.marker WHERE marker.stem = drop_capture.stem;
  DELETE FROM trellis.survivor WHERE survivor.stem = drop_capture.stem;
  DELETE FROM trellis.capture WHERE capture.stem = drop_capture.stem;
END $$;

CREATE OR REPLACE FUNCTION trellis.log_bytes(stem name) RETURNS bigint
LANGUAGE sql
RETURN (SELECT sum(pg_total_relation_size(to_regclass(format('trellis_log.%I', stem || '_log_' || slot))))
        FROM generate_series(0, 2) AS slot);
