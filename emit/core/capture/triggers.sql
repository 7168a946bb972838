-- Capture. The views that read a table share one set of triggers and one log, so
-- these are put together at install from the columns that the views' anchors read.
-- For a table orders, trellis_log holds:
--
--   orders_anchor         a plain view of the columns logged, which the triggers depend on
--   orders_log            the parent of the slots orders_log_0, _1 and _2
--   orders_slot           a sequence that says which slot writers use; 3 once they have abandoned the log
--   orders_insert() ...   the trigger functions
--   orders_probe()        how many images the log has between two snapshots

-- Whether the columns still have these names, and the table no children. It is marked
-- IMMUTABLE so that a trigger function asks once per plan: a plan that holds a table's
-- OID as a constant is thrown away when that table is altered.
CREATE OR REPLACE FUNCTION trellis.is_unaltered(relation oid, attnums smallint[], names text[]) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN NOT trellis.has_children(relation) AND NOT EXISTS (
    SELECT FROM unnest(attnums, names) AS c (attnum, name)
    WHERE trellis.column_name(relation, c.attnum) IS DISTINCT FROM c.name);
END $$;

-- Reading a sequence locks it until the transaction ends. The log is locked first, as it is by whatever drops both.
CREATE OR REPLACE FUNCTION trellis.active_slot(stem name) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
  log constant text := format('trellis_log.%I', stem || '_log');
BEGIN
  IF to_regclass(log) IS NOT NULL THEN
    EXECUTE format('LOCK ONLY %s IN ACCESS SHARE MODE', log);
  END IF;
  RETURN coalesce(pg_sequence_last_value(to_regclass(format('trellis_log.%I', stem || '_slot'))), 0);
END $$;

CREATE OR REPLACE FUNCTION trellis.is_abandoned(stem name) RETURNS boolean
LANGUAGE sql
RETURN trellis.active_slot(stem) = 3;

-- Whether this transaction may point writers at another slot.
CREATE OR REPLACE FUNCTION trellis.try_lock_slots(stem name) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  RETURN pg_try_advisory_xact_lock('trellis.capture'::regclass::oid::integer, hashtext(stem));
END $$;

-- Has writers stop logging once the active slot is twice as large as any view allows, which
-- workers would have prevented. A sequence is not rolled back, so the audit is sure to learn of it.
CREATE OR REPLACE FUNCTION trellis.abandon_if_neglected(log_stem name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  bytes constant bigint := pg_table_size(to_regclass(format('trellis_log.%I', log_stem || '_log_' || trellis.active_slot(log_stem))));
BEGIN
  IF bytes < 8 * 1024 * 1024 THEN
    RETURN;
  END IF;
  IF bytes / 2 > (SELECT max(v.max_log_bytes) FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view WHERE s.stem = log_stem) THEN
    IF trellis.try_lock_slots(log_stem) THEN
      PERFORM setval(format('trellis_log.%I', log_stem || '_slot'), 3);
    END IF;
  END IF;
END $$;

-- Marks a table or a leaf as emptied, then logs whatever it holds: another
-- TRUNCATE trigger may have put rows back, and a new leaf may come with some.
CREATE OR REPLACE FUNCTION trellis.log_restart(stem name, relation regclass, leaf oid) RETURNS void
LANGUAGE plpgsql SET row_security = off AS $$
BEGIN
  INSERT INTO trellis.marker (stem, leaf) VALUES (stem, leaf);
  IF pg_relation_size(relation) = 0 THEN
    RETURN;
  END IF;
  BEGIN
    EXECUTE trellis.log_statement(stem, trellis.active_slot(stem),
      ARRAY[['1', 'r', format(' FROM ONLY %s AS r', relation)]], 'r.tableoid');
  EXCEPTION WHEN OTHERS THEN
    INSERT INTO trellis.marker (stem, gap) VALUES (stem, format('%s could not be read: %s', relation, SQLERRM));
  END;
END $$;

-- Makes or replaces the trigger functions, with the columns' present names. A plan
-- is kept from the first statement, so with JIT one huge write would slow all later ones.
CREATE OR REPLACE FUNCTION trellis.write_capture_functions(c trellis.capture) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  event text;
  body text;
  owner regrole;
BEGIN
  FOR event, body IN
    SELECT name, trellis.capture_body(c.stem, name) FROM unnest('{insert,update,delete,row}'::text[]) AS name
    UNION ALL
    -- A leaf's trigger has an argument, and outlives the leaf's DETACH until the next audit.
    SELECT 'truncate', format($body$
BEGIN
  IF TG_NARGS = 0 THEN
    PERFORM trellis.log_restart(%1$L, TG_RELID, 0);
  ELSIF trellis.anchored_table(%2$L) IN (SELECT relid FROM pg_partition_ancestors(TG_RELID)) THEN
    PERFORM trellis.log_restart(%1$L, TG_RELID, TG_RELID);
  END IF;
  RETURN NULL;
END$body$, c.stem, format('trellis_log.%I', c.stem || '_anchor'))
  LOOP
    EXECUTE format(
      'CREATE OR REPLACE FUNCTION trellis_log.%I() RETURNS trigger LANGUAGE plpgsql '
      'SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS %L',
      c.stem || '_' || event, body);
  END LOOP;
  PERFORM trellis.make_private('trellis_log', c.stem || '_');
  -- Whoever adds a partition gives it a copy of the row trigger, and needs this right to.
  FOR owner IN SELECT relowner FROM pg_class WHERE oid = c.relation AND relkind = 'p' LOOP
    EXECUTE format('GRANT EXECUTE ON FUNCTION trellis_log.%I TO %s', c.stem || '_row', owner);
  END LOOP;
  UPDATE trellis.capture
  SET functions = trellis.function_state(c), columns = trellis.column_state(c), column_versions = trellis.column_versions(c)
  WHERE stem = c.stem;
END $$;

-- Makes one trigger. Its WHEN clause ties it to the anchor, so that DROP … CASCADE takes it along.
CREATE OR REPLACE FUNCTION trellis.create_trigger(
  stem name, relation regclass, event text, timing text, options text, mode text,
  condition text DEFAULT '', argument text DEFAULT ''
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  name constant name := 'trellis_' || stem || '_' || event;
BEGIN
  EXECUTE format('CREATE OR REPLACE TRIGGER %I AFTER %s ON %s %s WHEN (NULL::trellis_log.%I[] IS NULL%s) '
                 'EXECUTE FUNCTION trellis_log.%I(%s)',
    name, timing, relation, options, stem || '_anchor', condition, stem || '_' || event, argument);
  EXECUTE format('ALTER TABLE %s ENABLE %s TRIGGER %I', relation, mode, name);
END $$;

CREATE OR REPLACE FUNCTION trellis.watch_leaf(stem name, leaf regclass) RETURNS void
LANGUAGE sql
RETURN trellis.create_trigger(stem, leaf, 'truncate', 'TRUNCATE', '', 'ALWAYS', argument => 'leaf');

-- Statement triggers are the cheapest, but miss writes that go through a parent
-- or straight to a partition, and rows that a subscription applies. Those take
-- the row trigger. Exactly one of the two kinds fires for any write.
CREATE OR REPLACE FUNCTION trellis.create_triggers(c trellis.capture) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  partitioned constant boolean := (SELECT relkind = 'p' FROM pg_class WHERE oid = c.relation);
  known_leaves constant oid[] := trellis.leaves(c.relation);
BEGIN
  IF partitioned OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.relation) THEN
    PERFORM trellis.create_trigger(c.stem, c.relation, 'row', 'INSERT OR UPDATE OR DELETE', 'FOR EACH ROW', 'ALWAYS');
  ELSE
    PERFORM trellis.create_trigger(c.stem, c.relation, 'insert', 'INSERT', 'REFERENCING NEW TABLE new_rows', '');
    PERFORM trellis.create_trigger(c.stem, c.relation, 'update', 'UPDATE', 'REFERENCING OLD TABLE old_rows NEW TABLE new_rows', '');
    PERFORM trellis.create_trigger(c.stem, c.relation, 'delete', 'DELETE', 'REFERENCING OLD TABLE old_rows', '');
    PERFORM trellis.create_trigger(c.stem, c.relation, 'row', 'INSERT OR UPDATE OR DELETE', 'FOR EACH ROW', 'REPLICA',
      condition => ' AND current_setting(''session_replication_role'') = ''replica''');
  END IF;
  IF partitioned THEN
    PERFORM trellis.watch_leaf(c.stem, leaf) FROM unnest(known_leaves) AS leaf;
  ELSE
    PERFORM trellis.create_trigger(c.stem, c.relation, 'truncate', 'TRUNCATE', '', 'ALWAYS');
  END IF;
  UPDATE trellis.capture
  SET leaves = known_leaves, leaf_states = trellis.leaf_states(c), triggers = trellis.trigger_state(c.stem, c.relation)
  WHERE stem = c.stem;
  INSERT INTO trellis.survivor VALUES (c.stem) ON CONFLICT DO NOTHING;
END $$;
