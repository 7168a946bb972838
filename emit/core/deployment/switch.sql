-- The switch from a target to its built successor. It is a transaction of its own,
-- so that a reader in its way costs an attempt and never the build.

-- The other transactions of this database that have a lock on one of the relations, or any snapshot.
-- The setting trellis.not_awaited lists sessions whose snapshots do not count, such as one that holds a migration tool's lock.
CREATE OR REPLACE FUNCTION trellis.transactions(relations regclass[], with_snapshot boolean) RETURNS text[]
LANGUAGE sql
RETURN ARRAY(
  SELECT DISTINCT l.virtualtransaction FROM pg_locks AS l
  WHERE l.pid IS DISTINCT FROM pg_backend_pid() AND l.granted
    AND ((l.database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND l.relation = ANY (relations))
      OR (with_snapshot AND l.locktype = 'virtualxid' AND l.pid IN (
        SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND usesysid IS NOT NULL AND backend_xmin IS NOT NULL
          AND pid <> ALL (coalesce(nullif(current_setting('trellis.not_awaited', true), ''), '{}')::integer[])))));

CREATE OR REPLACE FUNCTION trellis.switched_relations(v trellis.view) RETURNS regclass[]
LANGUAGE sql STABLE
RETURN trellis.with_readers(v.target) || v.successor;

-- Has the maintained views that read the target read its successor, from a new build.
CREATE OR REPLACE FUNCTION trellis.move_capture(old trellis.capture, replacement regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  new constant trellis.capture := trellis.open_capture(replacement);
  moved trellis.source[];
BEGIN
  PERFORM trellis.mark_unbuilt(view, format('%s was replaced', replacement)), trellis.mark_revised(view) FROM trellis.source WHERE stem = old.stem;
  moved := ARRAY(SELECT s FROM trellis.source AS s WHERE stem = old.stem);
  UPDATE trellis.source SET stem = new.stem WHERE stem = old.stem;
  PERFORM trellis.prepare_reader(view, label) FROM unnest(moved);
  PERFORM trellis.sync_capture(c) FROM trellis.capture AS c WHERE stem = new.stem;
  PERFORM trellis.drop_capture(old.stem);
END $$;

-- Makes the successor, which has the name by now, the target.
CREATE OR REPLACE FUNCTION trellis.end_switch(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.rename_index(trellis.key_index(v.successor), v.home || '_key');
  PERFORM trellis.mark_switched(v.id);
  SELECT * INTO v FROM trellis.view WHERE id = v.id;
  PERFORM trellis.attach(v), trellis.drop_unread_originals();
END $$;

-- Puts the successor in the target's place, or raises lock_not_available after a moment.
CREATE OR REPLACE FUNCTION trellis.replace_target(v trellis.view) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '100ms' SET client_min_messages = warning AS $$
DECLARE
  address constant text[] := trellis.address(v.target);
  captured constant trellis.capture := (SELECT c FROM trellis.capture AS c WHERE relation = v.target);
  published constant boolean := EXISTS (SELECT FROM pg_publication_tables WHERE ARRAY[schemaname, tablename]::text[] = address);
  maintaining constant jsonb := jsonb_build_object('trellis.maintaining', coalesce(current_setting('trellis.maintaining', true), ''));
  unchanged integer[];
BEGIN
  PERFORM set_config('trellis.maintaining', 'on', true);
  IF published THEN
    -- Subscribers know a table by its name, so they must see the old rows go and the new ones come under it.
    EXECUTE format('CREATE UNLOGGED TABLE %I.unsent AS TABLE %2$s; DELETE FROM %2$s', v.home, v.successor);
  END IF;
  PERFORM trellis.lock_relation(relation) FROM unnest(trellis.switched_relations(v)) AS relation;
  PERFORM trellis.lock_captures(ARRAY(SELECT relation FROM trellis.capture WHERE relation IN (v.target, v.successor)), patience => '0');
  PERFORM trellis.refuse_obstacles(v, v.target, v.successor), trellis.copy_indexes(v, v.target, v.successor);
  PERFORM trellis.keep_original(v.home, v.target) WHERE NOT trellis.is_target(v.target);
  PERFORM trellis.withdraw_attachments(v);
  unchanged := trellis.unchanged_views();
  IF captured.stem IS NOT NULL THEN
    EXECUTE format('DROP VIEW IF EXISTS trellis_log.%I CASCADE', captured.stem || '_anchor');
  END IF;
  IF published THEN
    EXECUTE format('TRUNCATE %s', v.target);
  END IF;

  PERFORM trellis.hand_over(v, v.target, v.successor,
    refill => CASE WHEN published THEN format('INSERT INTO %s TABLE %2$I.unsent; DROP TABLE %2$I.unsent', v.target, v.home) END);
  IF captured.stem IS NOT NULL THEN
    PERFORM trellis.move_capture(captured, v.successor);
  END IF;
  PERFORM trellis.keep_unchanged(unchanged), trellis.end_switch(v);
  PERFORM trellis.swap_settings(maintaining);
END $$;

-- One attempt at the switch, with an outcome for trellis.step. The caller holds the lock row FOR UPDATE.
--
-- It first waits, holding nothing, for the snapshots that may be older than the build: to them
-- the successor is empty. A transaction that has kept it from a lock is waited for in the same
-- way, so that a long reader makes others queue behind the switch only once.
CREATE OR REPLACE FUNCTION trellis.switch_target(v trellis.view) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
  IF NOT trellis.is_target(v.target) AND v.target IS DISTINCT FROM to_regclass(trellis.unescaped(v.name)) THEN
    -- What it was to replace has been dropped, or is a view that was renamed out of the way.
    PERFORM trellis.move_relation(v.successor,
      CASE WHEN v.live THEN trellis.stored_address(trellis.address(v.live_view)) ELSE trellis.declared_address(v.name) END);
    UPDATE trellis.attachment SET applied = false WHERE view = v.id;
    PERFORM trellis.end_switch(v);
    RETURN 'advanced';
  END IF;
  PERFORM trellis.refuse_obstacles(v, v.target, v.successor);
  IF trellis.copy_indexes(v, v.target, v.successor) THEN
    RETURN 'advanced';
  END IF;
  IF v.awaited IS NULL THEN
    EXECUTE format('ANALYZE (SKIP_LOCKED) %s', v.successor);
    PERFORM trellis.mark_awaiting(v.id, trellis.transactions(trellis.switched_relations(v), with_snapshot => true));
    RETURN 'advanced';
  END IF;
  IF EXISTS (SELECT FROM pg_locks WHERE virtualtransaction = ANY (v.awaited) AND pid IS DISTINCT FROM pg_backend_pid())
     OR NOT trellis.try_queue_install() THEN
    RETURN 'busy';
  END IF;
  BEGIN
    PERFORM trellis.replace_target(v);
    RETURN 'advanced';
  EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    PERFORM trellis.mark_awaiting(v.id, trellis.transactions(trellis.switched_relations(v), with_snapshot => false));
    RETURN 'busy';
  END;
EXCEPTION WHEN OTHERS THEN
  IF trellis.failure(SQLSTATE) = 'row' THEN
    PERFORM trellis.stop(SQLERRM);  -- another build would not help
  END IF;
  RAISE;
END $$;

-- Fails an install whose switch could not succeed.
CREATE OR REPLACE FUNCTION trellis.prepare_switch(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  tablespace constant name := (SELECT spcname FROM pg_class AS c JOIN pg_tablespace AS t ON t.oid = reltablespace WHERE c.oid = v.target);
BEGIN
  PERFORM trellis.refuse_obstacles(v, v.target, v.successor);
  IF tablespace IS NOT NULL THEN
    EXECUTE format('ALTER TABLE %s SET TABLESPACE %I', v.successor, tablespace);
  END IF;
  BEGIN
    PERFORM trellis.copy_indexes(v, v.target, v.successor);
    RAISE SQLSTATE 'TR002';  -- they fit, and are made faster after the build
  EXCEPTION WHEN SQLSTATE 'TR002' THEN
    NULL;
  END;
END $$;

-- An empty target has nothing to keep for readers, and gives way at once, so
-- that a run of migrations on a new database needs no drain between them.
CREATE OR REPLACE FUNCTION trellis.switch_if_empty(v trellis.view) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
  empty boolean := trellis.is_target(v.target);
BEGIN
  IF empty THEN
    EXECUTE format('SELECT NOT EXISTS (SELECT FROM %s)', v.target) INTO empty;
  END IF;
  IF empty THEN
    PERFORM trellis.replace_target(v);
  END IF;
EXCEPTION WHEN lock_not_available THEN
  NULL;  -- the ordinary switch will do it
END $$;
