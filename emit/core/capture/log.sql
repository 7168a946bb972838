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
  PERFORM setval(format('trellis_log.%I', c.stem || '_slot'), 0);
  INSERT INTO trellis.capture (stem, relation) VALUES (c.stem, relation) RETURNING * INTO c;
  RETURN c;
END $$;

CREATE OR REPLACE FUNCTION trellis.create_log(stem name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  log constant name := stem || '_log';
  slots constant name[] := ARRAY[log || '_0', log || '_1', log || '_2'];
  slot name;
BEGIN
  EXECUTE format('CREATE SEQUENCE trellis_log.%I MINVALUE 0 MAXVALUE 3', stem || '_slot');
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

-- Adds a column to a log, and its array for packs unless the type has none or the log is very wide.
CREATE OR REPLACE FUNCTION trellis.add_log_column(log regclass, relation regclass, attnum smallint) RETURNS name
LANGUAGE plpgsql AS $$
DECLARE
  place constant integer := (SELECT relnatts + 1 FROM pg_class WHERE oid = log);
  added constant name := 'c' || place || '_' || trellis.column_name(relation, attnum);
  packed constant text := trellis.bare_type(relation, attnum, packed => true);
BEGIN
  EXECUTE format('ALTER TABLE %s ADD %I %s', log, added, trellis.bare_type(relation, attnum));
  IF packed IS NOT NULL AND place < 200 THEN
    EXECUTE format('ALTER TABLE %1$s ADD %2$I %3$s; ALTER TABLE %1$s ALTER %2$I SET STORAGE EXTERNAL', log, trellis.pack_column(added), packed);
  END IF;
  RETURN added;
END $$;

CREATE OR REPLACE FUNCTION trellis.drop_capture(stem name) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
  EXECUTE format('DROP VIEW IF EXISTS trellis_log.%I CASCADE', stem || '_anchor');
  EXECUTE format('DROP FUNCTION IF EXISTS %s CASCADE',
    trellis.each('{insert,update,delete,row,truncate,probe}', 'trellis_log.' || stem || '_%s', ', '));
  EXECUTE format('DROP TABLE IF EXISTS trellis_log.%I CASCADE', stem || '_log');
  EXECUTE format('DROP SEQUENCE IF EXISTS trellis_log.%I', stem || '_slot');
  DELETE FROM trellis.marker WHERE marker.stem = drop_capture.stem;
  DELETE FROM trellis.survivor WHERE survivor.stem = drop_capture.stem;
  DELETE FROM trellis.capture WHERE capture.stem = drop_capture.stem;
END $$;

-- The anchors of the views that read a captured table, but for any that has been dropped.
CREATE OR REPLACE FUNCTION trellis.readers(stem name) RETURNS TABLE (view integer, label name, anchor regclass)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT v.id, s.label, anchor
  FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view, to_regclass(trellis.hidden(v, s.label, 'source')) AS anchor
  WHERE s.stem = readers.stem AND anchor IS NOT NULL;
END;

-- Makes a log hold the columns that its readers need, and makes the anchor and the
-- triggers anew. The caller holds the locks of trellis.lock_captures, so no
-- transaction that has written the table is open.
CREATE OR REPLACE FUNCTION trellis.sync_capture(c trellis.capture) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
  log constant regclass := format('trellis_log.%I', c.stem || '_log');
  anchor constant text := format('trellis_log.%I', c.stem || '_anchor');
  intact constant boolean := trellis.is_intact(c) AND c.leaf_states = trellis.leaf_states(c);
  wanted record;
  kept name[] := '{}';
  items text[] := '{}';
BEGIN
  c.relation := (SELECT trellis.anchored_table(r.anchor) FROM trellis.readers(c.stem) AS r LIMIT 1);
  IF c.relation IS NULL THEN
    PERFORM trellis.drop_capture(c.stem);
    RETURN;
  END IF;
  FOR wanted IN
    SELECT needed.attnum, logged.name, trellis.column_name(c.relation, needed.attnum) AS source_name
    FROM (SELECT DISTINCT a.attnum FROM trellis.readers(c.stem) AS r, trellis.anchored(r.anchor) AS a) AS needed
      LEFT JOIN trellis.anchored(to_regclass(anchor)) AS logged ON logged.attnum = needed.attnum AND logged.relation = c.relation
    ORDER BY needed.attnum
  LOOP
    IF wanted.name IS NULL THEN
      wanted.name := trellis.add_log_column(log, c.relation, wanted.attnum);
    END IF;
    kept := kept || wanted.name || trellis.pack_column(wanted.name);
    items := items || format('%I AS %I', wanted.source_name, wanted.name);
  END LOOP;
  EXECUTE format('DROP VIEW IF EXISTS %s CASCADE', anchor);
  EXECUTE format('CREATE VIEW %s AS SELECT %s FROM %s', anchor, array_to_string(items, ', '), c.relation);
  UPDATE trellis.capture SET relation = c.relation WHERE stem = c.stem;
  PERFORM trellis.connect_log(r.view, r.label) FROM trellis.readers(c.stem) AS r;
  FOR wanted IN SELECT attname FROM pg_attribute WHERE attrelid = log AND attnum > 5 AND NOT attisdropped AND attname <> ALL (kept) LOOP
    EXECUTE format('ALTER TABLE %s DROP %I CASCADE', log, wanted.attname);
  END LOOP;

  IF NOT intact THEN
    -- After a restore the log's transaction ids may be another cluster's.
    EXECUTE format('TRUNCATE %s', log);
    DELETE FROM trellis.marker WHERE stem = c.stem;
    UPDATE trellis.view
    SET built = false, build_reason = format(
      CASE WHEN trellis.is_abandoned(c.stem) THEN 'nothing drained the log of %s, so writers gave it up' ELSE 'the capture of %s was interrupted' END,
      c.relation)
    WHERE built AND id IN (SELECT view FROM trellis.source WHERE stem = c.stem);
  END IF;
  IF trellis.is_abandoned(c.stem) THEN
    -- RESTART gives the sequence new storage, so that a rollback undoes the setval too.
    EXECUTE format('ALTER SEQUENCE trellis_log.%I RESTART', c.stem || '_slot');
    PERFORM setval(format('trellis_log.%I', c.stem || '_slot'), 0);
  END IF;
  PERFORM trellis.write_capture_functions(c);
  PERFORM trellis.create_triggers(c);
END $$;

CREATE OR REPLACE FUNCTION trellis.log_bytes(stem name) RETURNS bigint
LANGUAGE sql
RETURN (SELECT sum(pg_total_relation_size(to_regclass(format('trellis_log.%I', stem || '_log_' || slot))))
        FROM generate_series(0, 2) AS slot);
