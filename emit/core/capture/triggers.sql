-- Capture. The views that read a table share one set of triggers and one log, so
-- these are put together at install from the columns that the views' anchors read.
-- For a table orders, trellis_log holds:
--
--   orders_anchor         a plain view of the columns logged, which the triggers depend on
--   orders_table()        the table, under whatever name it has
--   orders_log            the parent of the slots orders_log_0, _1 and _2
--   orders_slot ...       the log's sequences
--   orders_insert() ...   the trigger functions
--   orders_probe()        how many images the log has between two snapshots
--
-- None of them holds an OID or a column's number, so a dump of them is the same from any database.

-- Whether the columns that an anchor reads still have these names, and the table no children. It is marked
-- IMMUTABLE so that a trigger function asks once per plan: a plan that holds a table's
-- OID as a constant is thrown away when that table is altered.
CREATE OR REPLACE FUNCTION trellis.is_unaltered(relation regclass, anchor regclass, names text[]) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
  attnums constant smallint[] := trellis.read_columns(anchor);
BEGIN
  IF trellis.has_children(relation) THEN
    RETURN false;
  ELSIF attnums <> '{}' THEN
    RETURN names = ARRAY(SELECT trellis.column_name(relation, attnum) FROM unnest(attnums) AS attnum WHERE attnum > 0);
  END IF;
  -- This snapshot is older than the anchor. The names were right when that was made, and are if nothing has touched them since the snapshot.
  RETURN names <@ ARRAY(SELECT attname::text COLLATE "default" FROM pg_attribute WHERE attrelid = relation AND xmax = 0);
END $$;

-- Marks a table or a leaf as emptied, then logs whatever it holds: another TRUNCATE trigger may have put rows back.
CREATE OR REPLACE FUNCTION trellis.log_restart(stem name, relation regclass, leaf oid) RETURNS void
LANGUAGE plpgsql SET row_security = off AS $$
BEGIN
  INSERT INTO trellis.marker (stem, leaf, position) VALUES (stem, leaf, trellis.next_position(stem));
  IF pg_relation_size(relation) = 0 THEN
    RETURN;
  END IF;
  BEGIN
    EXECUTE trellis.copy_statement(stem, relation);
  EXCEPTION WHEN OTHERS THEN
    INSERT INTO trellis.marker (stem, gap) VALUES (stem, format('%s could not be read: %s', relation, SQLERRM));
  END;
END $$;

-- Statement triggers are the cheapest, but miss writes that go through a parent or straight to a partition.
CREATE OR REPLACE FUNCTION trellis.is_captured_by_row(relation regclass) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_class WHERE oid = relation AND relkind = 'p') OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = relation);

-- The setting in which a session counts its writes to a live view's source that have begun and are not
-- logged yet. A rollback, also to a savepoint, takes back the count along with the writes.
--
-- Where capture is by statement, a BEFORE trigger counts each one. Elsewhere the WHEN clause of the AFTER trigger does, as that is
-- evaluated as soon as a row is written or a table emptied. The function that logs the write takes it off again. A count that is
-- left too high, as by a plain table's writes under the replica role, only has the rest of the transaction's live reads run the query.
CREATE OR REPLACE FUNCTION trellis.unlogged_writes(stem name) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'trellis.writing_' || stem::text;

-- The expression that adds to that count, or NULL where no live view needs it. It runs under the writer's search_path.
CREATE OR REPLACE FUNCTION trellis.count_write(c trellis.capture, step integer) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN c.live THEN format(
  $sql$pg_catalog.set_config(%1$L, pg_catalog.int8pl(CASE WHEN pg_catalog.textne(pg_catalog.current_setting(%1$L, true), '')
    THEN pg_catalog.current_setting(%1$L)::bigint ELSE 0 END, %2$s)::pg_catalog.text, true)$sql$, trellis.unlogged_writes(c.stem), step) END;

-- The body of a trigger function: static statements for each slot, and a dynamic one
-- for when the table has been altered since. It never fails a write: what it cannot
-- log it marks as a gap.
CREATE OR REPLACE FUNCTION trellis.capture_body(c trellis.capture, columns trellis.logged_column[], event text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN format($body$
DECLARE
  slot constant bigint := CASE
    -- Never true. It keeps the table in this expression's plan, which ALTER TABLE therefore ends.
    WHEN num_nulls(TG_RELID, %2$s()) > 0 THEN NULL
    WHEN trellis.is_unaltered(%2$s(), %3$L, %4$L) THEN pg_sequence_last_value(%5$L)
  END;
  started constant timestamptz := clock_timestamp();
  logged bigint;
BEGIN
  IF slot = 0 THEN
    %6$s
  ELSIF slot = 1 THEN
    %7$s
  ELSIF slot = 2 THEN
    %8$s
  ELSIF NOT trellis.is_abandoned(%1$L) THEN
    IF TG_LEVEL = 'STATEMENT' AND TG_OP <> 'INSERT' AND trellis.has_children(TG_RELID) THEN
      INSERT INTO trellis.marker (stem, gap) VALUES (%1$L, TG_RELID::regclass || ' was written together with its inheritance children');
    END IF;
    BEGIN
      EXECUTE trellis.renamed_statement(%1$L, TG_LEVEL, TG_OP) USING OLD, NEW, TG_RELID;
    EXCEPTION WHEN OTHERS THEN
      INSERT INTO trellis.marker (stem, gap) VALUES (%1$L, 'a change could not be logged: ' || SQLERRM);
    END;
  END IF;
  -- Once in 10 ms spent logging, whatever the size of a statement or a row.
  IF date_bin('10 ms', clock_timestamp(), to_timestamp(0)) > started THEN
    PERFORM trellis.abandon_if_neglected(%1$L);
  END IF;%9$s
  RETURN NULL;
END$body$,
    c.stem, trellis.log_object(c.stem, 'table'), trellis.log_object(c.stem, 'anchor'),
    ARRAY(SELECT present FROM unnest(columns) WHERE present IS NOT NULL), trellis.log_object(c.stem, 'slot'),
    trellis.append_event(c.stem, columns, 0, event), trellis.append_event(c.stem, columns, 1, event),
    trellis.append_event(c.stem, columns, 2, event),
    CASE WHEN event <> 'row' OR trellis.is_captured_by_row(c.relation) THEN E'\n  logged := ' || trellis.count_write(c, -1) || ';' END);
END $$;

-- A leaf's trigger has an argument, and outlives the leaf's DETACH until the next audit.
CREATE OR REPLACE FUNCTION trellis.truncate_body(c trellis.capture) RETURNS text
LANGUAGE sql STABLE
RETURN format($body$
BEGIN
  IF TG_NARGS = 0 THEN
    PERFORM trellis.log_restart(%1$L, TG_RELID, 0);
  ELSIF %2$s() IN (SELECT relid FROM pg_partition_ancestors(TG_RELID)) THEN
    PERFORM trellis.log_restart(%1$L, TG_RELID, TG_RELID);
  END IF;%3$s
  RETURN NULL;
END$body$, c.stem, trellis.log_object(c.stem, 'table'), E'\n  PERFORM ' || trellis.count_write(c, -1) || ';');

-- The table and its partitions at every level.
CREATE OR REPLACE FUNCTION trellis.members(relation regclass) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    WITH RECURSIVE tree (member) AS (
      SELECT relation::oid UNION ALL SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = member)
    SELECT member FROM tree ORDER BY 1);
END $$;

-- The roles that can add a partition. That gives it a copy of the row trigger, for which they need the right to execute its function.
CREATE OR REPLACE FUNCTION trellis.partitioners(relation regclass) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  members constant oid[] := trellis.members(relation);
BEGIN
  RETURN ARRAY(SELECT DISTINCT relowner FROM pg_class WHERE oid = ANY (members) AND relkind = 'p' ORDER BY 1);
END $$;

-- Makes or replaces the trigger functions, with the columns' present names. A plan
-- is kept from the first statement, so with JIT one huge write would slow all later ones.
CREATE OR REPLACE FUNCTION trellis.write_capture_functions(c trellis.capture) RETURNS void
LANGUAGE plpgsql SET check_function_bodies = off AS $$
DECLARE
  columns constant trellis.logged_column[] := trellis.logged_columns(c.stem);
  event text;
  owner regrole;
BEGIN
  c.columns := trellis.column_state(c);
  c.column_versions := trellis.column_versions(c);
  c.owners := trellis.partitioners(c.relation);
  FOREACH event IN ARRAY CASE WHEN trellis.is_captured_by_row(c.relation) THEN '{row,truncate}' ELSE '{insert,update,delete,row,truncate}'::text[] END LOOP
    EXECUTE format(
      'CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS %L',
      trellis.log_object(c.stem, event), CASE event WHEN 'truncate' THEN trellis.truncate_body(c) ELSE trellis.capture_body(c, columns, event) END);
  END LOOP;
  IF c.live AND NOT trellis.is_captured_by_row(c.relation) THEN
    EXECUTE format('CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql AS %L', trellis.log_object(c.stem, 'begin'), format($body$
DECLARE
  unlogged constant pg_catalog.text := %s;
BEGIN
  RETURN NULL;
END$body$, trellis.count_write(c, 1)));
  END IF;
  PERFORM trellis.make_private('trellis_log', c.stem || '_');
  FOREACH owner IN ARRAY c.owners LOOP
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', trellis.log_object(c.stem, 'row'), owner);
  END LOOP;
  UPDATE trellis.capture
  SET functions = trellis.function_state(c), columns = c.columns, column_versions = c.column_versions, owners = c.owners, live = c.live
  WHERE stem = c.stem;
END $$;

-- Makes one trigger. Its WHEN clause ties it to the anchor, so that DROP … CASCADE takes it along.
-- A constant of the anchor's row type would do that too, but makes PostgreSQL refuse ALTER DOMAIN for a column that is read.
CREATE OR REPLACE FUNCTION trellis.create_trigger(
  c trellis.capture, relation regclass, event text, timing text, options text, mode text,
  condition text DEFAULT '', argument text DEFAULT ''
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  name constant name := 'trellis_' || c.stem || '_' || event;
BEGIN
  EXECUTE format('CREATE OR REPLACE TRIGGER %I AFTER %s ON %s %s WHEN (%L::regclass IS NOT NULL%s%s) EXECUTE FUNCTION %s(%s)',
    name, timing, relation, options, trellis.log_object(c.stem, 'anchor'), condition,
    CASE WHEN c.live AND trellis.is_captured_by_row(c.relation) THEN ' AND ' || trellis.count_write(c, 1) || ' IS NOT NULL' END,
    trellis.log_object(c.stem, event), argument);
  IF mode <> '' THEN
    EXECUTE format('ALTER TABLE %s ENABLE %s TRIGGER %I', relation, mode, name);
  END IF;
END $$;

CREATE OR REPLACE FUNCTION trellis.watch_leaf(c trellis.capture, leaf regclass) RETURNS void
LANGUAGE sql
RETURN trellis.create_trigger(c, leaf, 'truncate', 'TRUNCATE', '', 'ALWAYS', argument => 'leaf');

-- Rows that a subscription applies fire no statement trigger, so they take the row trigger. Exactly one of the two kinds fires for any write.
CREATE OR REPLACE FUNCTION trellis.create_triggers(c trellis.capture) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF trellis.is_captured_by_row(c.relation) THEN
    PERFORM trellis.create_trigger(c, c.relation, 'row', 'INSERT OR UPDATE OR DELETE', 'FOR EACH ROW', 'ALWAYS');
  ELSE
    PERFORM trellis.create_trigger(c, c.relation, 'insert', 'INSERT', 'REFERENCING NEW TABLE new_rows', '');
    PERFORM trellis.create_trigger(c, c.relation, 'update', 'UPDATE', 'REFERENCING OLD TABLE old_rows NEW TABLE new_rows', '');
    PERFORM trellis.create_trigger(c, c.relation, 'delete', 'DELETE', 'REFERENCING OLD TABLE old_rows', '');
    PERFORM trellis.create_trigger(c, c.relation, 'row', 'INSERT OR UPDATE OR DELETE', 'FOR EACH ROW', 'REPLICA',
      condition => ' AND current_setting(''session_replication_role'') = ''replica''');
    IF c.live THEN
      EXECUTE format('CREATE TRIGGER %1$I BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %2$s EXECUTE FUNCTION %3$s(); '
        'ALTER TABLE %2$s ENABLE ALWAYS TRIGGER %1$I',
        'trellis_' || c.stem || '_begin', c.relation, trellis.log_object(c.stem, 'begin'));
    END IF;
  END IF;
  IF (SELECT relkind = 'p' FROM pg_class WHERE oid = c.relation) THEN
    PERFORM trellis.watch_leaf(c, leaf) FROM unnest(trellis.leaves(c.relation)) AS leaf;
  ELSE
    PERFORM trellis.create_trigger(c, c.relation, 'truncate', 'TRUNCATE', '', 'ALWAYS');
  END IF;
END $$;
