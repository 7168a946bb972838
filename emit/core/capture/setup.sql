-- Bringing a capture into line with the views that read it. An install prepares each reader without
-- holding up a writer, and locks the table only for what is left, if anything is.

-- The anchors of the views that read a captured table, but for any that has been dropped.
CREATE OR REPLACE FUNCTION trellis.readers(stem name) RETURNS TABLE (view integer, label name, anchor regclass)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT v.id, s.label, anchor
  FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view, to_regclass(trellis.hidden(v, s.label, 'source')) AS anchor
  WHERE s.stem = readers.stem AND anchor IS NOT NULL;
END;

CREATE OR REPLACE FUNCTION trellis.has_live_reader(log_stem name) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (SELECT FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view WHERE s.stem = log_stem AND v.live);
END $$;

-- The numbers of the columns that a log's readers need, in order.
CREATE OR REPLACE FUNCTION trellis.needed_columns(stem name) RETURNS smallint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT DISTINCT unnest(trellis.read_columns(r.anchor)) FROM trellis.readers(stem) AS r ORDER BY 1);
END $$;

-- Gives a log these columns of its table, and makes the anchor anew, which drops the triggers.
CREATE OR REPLACE FUNCTION trellis.anchor_log(c trellis.capture, attnums smallint[]) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
  anchor constant text := trellis.log_object(c.stem, 'anchor');
  logged smallint[];
  names name[];
  missing smallint[];
  items text;
BEGIN
  SELECT array_agg(attnum), array_agg(name) INTO logged, names
  FROM trellis.anchored(to_regclass(anchor)) WHERE relation = c.relation AND attnum = ANY (attnums);
  missing := ARRAY(SELECT unnest(attnums) EXCEPT SELECT unnest(logged) ORDER BY 1);
  names := names || trellis.add_log_columns(trellis.log_object(c.stem, 'log'), c.relation, missing);
  SELECT string_agg(format('%I AS %I', trellis.column_name(c.relation, attnum), name), ', ' ORDER BY attnum) INTO items
  FROM unnest(logged || missing, names) AS wanted (attnum, name);
  EXECUTE format('DROP VIEW IF EXISTS %s CASCADE', anchor);
  EXECUTE format('DROP FUNCTION IF EXISTS %s CASCADE', trellis.each('{begin,insert,update,delete}', trellis.log_object(c.stem, '%s()'), ', '));
  EXECUTE format('CREATE VIEW %s AS SELECT %s FROM %s', anchor, items, c.relation);
  -- PostgreSQL stores this body with the table's OID and dumps it with its name. The anchor takes it along, as it does the triggers.
  EXECUTE format('CREATE FUNCTION %s() RETURNS regclass LANGUAGE sql IMMUTABLE RETURN CASE WHEN %L::regclass IS NOT NULL THEN %L::regclass END',
    trellis.log_object(c.stem, 'table'), anchor, c.relation);
END $$;

-- Whether a capture has never had triggers, so that no writer uses any part of it. A restored one has some that its row knows nothing of.
CREATE OR REPLACE FUNCTION trellis.is_unstarted(c trellis.capture) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN c.triggers IS NULL AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.relation AND starts_with(tgname, 'trellis_' || c.stem || '_'));
END $$;

-- Makes the objects through which a view reads one source's log, with no lock that a writer conflicts with. Where a log
-- that is in use lacks a column, they are stand-ins of the same shape, which trellis.sync_capture replaces.
CREATE OR REPLACE FUNCTION trellis.prepare_reader(view_id integer, label name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
  c trellis.capture := (
    SELECT k FROM trellis.source AS s JOIN trellis.capture AS k USING (stem) WHERE s.view = view_id AND s.label = prepare_reader.label);
  anchor constant regclass := to_regclass(trellis.log_object(c.stem, 'anchor'));
  logged boolean := anchor IS NOT NULL AND trellis.read_columns(trellis.hidden(v, label, 'source')) <@ trellis.read_columns(anchor);
BEGIN
  IF trellis.is_unstarted(c) AND (NOT logged OR (v.live AND NOT c.live)) THEN
    c.live := trellis.has_live_reader(c.stem);
    PERFORM trellis.anchor_log(c, trellis.needed_columns(c.stem));
    PERFORM trellis.write_capture_functions(c);
    logged := true;
  END IF;
  PERFORM trellis.connect_log(view_id, label, stand_in => NOT logged);
END $$;

-- Whether the anchor and the trigger functions are for the very columns that the readers need, and for live views if there are any.
CREATE OR REPLACE FUNCTION trellis.fits_readers(c trellis.capture) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  anchor constant regclass := to_regclass(trellis.log_object(c.stem, 'anchor'));
BEGIN
  RETURN anchor IS NOT NULL AND c.live = trellis.has_live_reader(c.stem) AND trellis.read_columns(anchor) = trellis.needed_columns(c.stem);
END $$;

-- Whether trellis.sync_capture has anything to do that the audit would not, and so whether an install has to lock the table.
CREATE OR REPLACE FUNCTION trellis.needs_sync(c trellis.capture) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
  RETURN NOT (trellis.is_intact(c) AND trellis.fits_readers(c))
    OR (SELECT bool_and(trellis.is_connected(r.view, r.label)) FROM trellis.readers(c.stem) AS r) IS NOT TRUE;
END $$;

-- Empties a log that has missed writes, and has its views built again.
CREATE OR REPLACE FUNCTION trellis.restart_log(c trellis.capture) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  reason constant text := format(
    CASE WHEN trellis.is_abandoned(c.stem) THEN 'nothing drained the log of %s, so writers gave it up' ELSE 'the capture of %s was interrupted' END,
    c.relation);
BEGIN
  -- After a restore the log's transaction ids may be another cluster's.
  IF EXISTS (SELECT FROM generate_series(0, 2) AS slot WHERE pg_relation_size(trellis.log_object(c.stem, 'log_' || slot)) > 0) THEN
    EXECUTE format('TRUNCATE %s', trellis.log_object(c.stem, 'log'));
  END IF;
  DELETE FROM trellis.marker WHERE stem = c.stem;
  PERFORM trellis.mark_unbuilt(id, reason) FROM trellis.view WHERE built AND id IN (SELECT view FROM trellis.source WHERE stem = c.stem);
  IF NOT trellis.is_logging(c.stem) THEN
    PERFORM trellis.restart_sequence(c.stem, 'slot', 0), trellis.restart_sequence(c.stem, 'position', trellis.first_position());
  END IF;
  IF trellis.log_sequence(c.stem, 'retired') > 0 THEN
    PERFORM trellis.restart_sequence(c.stem, 'retired', NULL);
  END IF;
END $$;

CREATE OR REPLACE FUNCTION trellis.drop_unread_columns(stem name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  log constant regclass := trellis.log_object(stem, 'log');
  anchor constant regclass := trellis.log_object(stem, 'anchor');
  unread name;
BEGIN
  FOR unread IN
    SELECT attname FROM pg_attribute WHERE attrelid = log AND attnum > 5 AND NOT attisdropped
    EXCEPT SELECT unnest(ARRAY[attname, trellis.pack_column(attname)]) FROM pg_attribute WHERE attrelid = anchor
  LOOP
    EXECUTE format('ALTER TABLE %s DROP %I CASCADE', log, unread);
  END LOOP;
END $$;

-- Makes a log hold the columns that its readers need, connects them to it, and makes the triggers anew unless they will do as they
-- are. The caller holds the locks of trellis.lock_captures, so no transaction that has written the table is open.
CREATE OR REPLACE FUNCTION trellis.sync_capture(c trellis.capture) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
  stamped constant boolean := trellis.is_as_stamped(c);
  prepared constant boolean := trellis.is_unstarted(c) AND c.functions IS NOT NULL;
  intact constant boolean := stamped OR trellis.is_intact(c);
  fits constant boolean := (stamped OR prepared) AND trellis.fits_readers(c);
  undisturbed constant oid[] := ARRAY(
    SELECT leaf FROM unnest(c.leaves, c.leaf_states) AS known (leaf, state) WHERE stamped OR state = trellis.leaf_state(c.stem, leaf));
BEGIN
  c.relation := (SELECT trellis.anchored_table(r.anchor) FROM trellis.readers(c.stem) AS r LIMIT 1);
  IF c.relation IS NULL THEN
    PERFORM trellis.drop_capture(c.stem);
    RETURN;
  END IF;
  IF NOT fits THEN
    c.live := trellis.has_live_reader(c.stem);
    PERFORM trellis.anchor_log(c, trellis.needed_columns(c.stem));
    PERFORM trellis.write_capture_functions(c);
  END IF;
  PERFORM trellis.connect_log(r.view, r.label) FROM trellis.readers(c.stem) AS r
  WHERE NOT ((stamped OR prepared) AND trellis.is_connected(r.view, r.label));
  IF fits AND stamped THEN
    RETURN;
  END IF;
  PERFORM trellis.drop_unread_columns(c.stem);
  IF NOT intact THEN
    PERFORM trellis.restart_log(c);
    c.leaves := trellis.leaves(c.relation);
  END IF;
  PERFORM trellis.create_triggers(c);
  -- Partitions that came, went or were tampered with are left to the audit, which needs no lock on the table for them.
  UPDATE trellis.capture
  SET relation = c.relation, triggers = trellis.trigger_state(c.stem, c.relation), leaves = c.leaves, leaf_states = ARRAY(
    SELECT CASE WHEN NOT intact OR leaf = ANY (undisturbed) THEN trellis.leaf_state(c.stem, leaf) ELSE 'new' END FROM unnest(c.leaves) AS leaf)
  WHERE stem = c.stem;
  INSERT INTO trellis.survivor VALUES (c.stem) ON CONFLICT DO NOTHING;
  PERFORM trellis.stamp_capture(c.stem);
END $$;

-- Makes a capture's triggers and its readers' objects as this version does. It keeps the log, and costs a build only if capture was interrupted.
CREATE OR REPLACE FUNCTION trellis.upgrade_capture(c trellis.capture) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  c.stamp := NULL;
  PERFORM trellis.sync_capture(c);
END $$;
