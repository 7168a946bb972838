-- The switch from a target to its built successor. It is a transaction of its own,
-- so that a reader in its way costs an attempt and never the build.

-- The other transactions of this database that have a lock on one of the relations, or any snapshot.
CREATE OR REPLACE FUNCTION trellis.transactions(relations regclass[], with_snapshot boolean) RETURNS text[]
LANGUAGE sql
RETURN ARRAY(
  SELECT DISTINCT l.virtualtransaction FROM pg_locks AS l
  WHERE l.pid IS DISTINCT FROM pg_backend_pid() AND l.granted
    AND ((l.database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND l.relation = ANY (relations))
      OR (with_snapshot AND l.locktype = 'virtualxid' AND l.pid IN (
        SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND usesysid IS NOT NULL AND backend_xmin IS NOT NULL))));

-- What a switch locks, in the order in which a reader does.
CREATE OR REPLACE FUNCTION trellis.switched_relations(v trellis.view) RETURNS regclass[]
LANGUAGE sql STABLE
RETURN ARRAY(
  SELECT o.view FROM trellis.views_over(v.target) AS o
  WHERE o.view IN (SELECT r.ev_class FROM trellis.dependents(v.target) AS d JOIN pg_rewrite AS r ON r.oid = d.object WHERE d.kind = 'VIEW')
  ORDER BY o.depth DESC, o.view)
  || ARRAY(SELECT p.polrelid::regclass FROM trellis.dependents(v.target) AS d JOIN pg_policy AS p ON p.oid = d.object WHERE d.kind = 'POLICY')
  || ARRAY[v.target, v.successor];

-- Has the maintained views that read the target read its successor, from a new build.
CREATE OR REPLACE FUNCTION trellis.move_capture(old trellis.capture, replacement regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  new constant trellis.capture := trellis.open_capture(replacement);
BEGIN
  UPDATE trellis.view SET built = false, build_reason = format('%s was replaced', replacement), revision = revision + 1
  WHERE id IN (SELECT view FROM trellis.source WHERE stem = old.stem);
  UPDATE trellis.source SET stem = new.stem WHERE stem = old.stem;
  PERFORM trellis.sync_capture(new);
  PERFORM trellis.drop_capture(old.stem);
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
  step record;
BEGIN
  PERFORM set_config('trellis.maintaining', 'on', true);
  IF published THEN
    -- Subscribers know a table by its name, so they must see the old rows go and the new ones come under it.
    EXECUTE format('CREATE UNLOGGED TABLE %I.unsent AS TABLE %2$s; DELETE FROM %2$s', v.home, v.successor);
  END IF;
  PERFORM trellis.lock_relation(relation) FROM unnest(trellis.switched_relations(v)) AS relation;
  PERFORM trellis.lock_captures(ARRAY(SELECT relation FROM trellis.capture WHERE relation IN (v.target, v.successor)), patience => '0');
  PERFORM trellis.refuse_obstacles(v), trellis.copy_indexes(v);
  -- Binding a view or a function again must not look to the audit like a change to it.
  unchanged := ARRAY(
    SELECT id FROM trellis.view
    WHERE CASE WHEN coalesce(read_through, definitions) IS NOT NULL AND to_regclass(format('%I.query', home)) IS NOT NULL
      THEN ROW(read_through, definitions) IS NOT DISTINCT FROM trellis.dependencies(home) END);
  IF captured.stem IS NOT NULL THEN
    EXECUTE format('DROP VIEW IF EXISTS trellis_log.%I CASCADE', captured.stem || '_anchor');
  END IF;
  IF published THEN
    EXECUTE format('TRUNCATE %s', v.target);
  END IF;

  FOR step IN
    SELECT * FROM trellis.handover(v)
    UNION ALL SELECT 0, 'SELECT trellis.lend_name($1)'
    UNION ALL SELECT 4, format('INSERT INTO %s TABLE %2$I.unsent; DROP TABLE %2$I.unsent', v.target, v.home) WHERE published
    ORDER BY turn
  LOOP
    EXECUTE step.statement USING v;
  END LOOP;
  PERFORM trellis.rename_index(trellis.key_index(v.successor), v.home || '_key');
  IF captured.stem IS NOT NULL THEN
    PERFORM trellis.move_capture(captured, v.successor);
  END IF;
  UPDATE trellis.view SET (read_through, definitions) = (SELECT * FROM trellis.dependencies(home))
  WHERE CASE WHEN id = ANY (unchanged) THEN ROW(read_through, definitions) IS DISTINCT FROM trellis.dependencies(home) END;
  UPDATE trellis.view SET target = successor, successor = NULL, awaited = NULL WHERE id = v.id;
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
    PERFORM trellis.move_relation(v.successor, parse_ident(trellis.unescaped(v.name)));
    PERFORM trellis.rename_index(trellis.key_index(v.successor), v.home || '_key');
    UPDATE trellis.view SET target = successor, successor = NULL, awaited = NULL WHERE id = v.id;
    RETURN 'advanced';
  END IF;
  PERFORM trellis.refuse_obstacles(v);
  IF trellis.copy_indexes(v) THEN
    RETURN 'advanced';
  END IF;
  IF v.awaited IS NULL THEN
    EXECUTE format('ANALYZE (SKIP_LOCKED) %s', v.successor);
    UPDATE trellis.view SET awaited = trellis.transactions(trellis.switched_relations(v), with_snapshot => true) WHERE id = v.id;
    RETURN 'advanced';
  END IF;
  IF EXISTS (SELECT FROM pg_locks WHERE virtualtransaction = ANY (v.awaited) AND pid IS DISTINCT FROM pg_backend_pid())
     OR NOT pg_try_advisory_xact_lock(hashtext('trellis'), 0) THEN
    RETURN 'busy';
  END IF;
  BEGIN
    PERFORM trellis.replace_target(v);
    RETURN 'advanced';
  EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    UPDATE trellis.view SET awaited = trellis.transactions(trellis.switched_relations(v), with_snapshot => false) WHERE id = v.id;
    RETURN 'busy';
  END;
EXCEPTION WHEN OTHERS THEN
  IF trellis.failure(SQLSTATE) = 'row' THEN
    PERFORM trellis.stop(SQLERRM);  -- another build would not help
  END IF;
  RAISE;
END $$;

-- Fails an install whose switch could not succeed. An empty target has nothing to keep for readers,
-- and gives way at once, so that a run of migrations on a new database needs no drain between them.
CREATE OR REPLACE FUNCTION trellis.prepare_switch(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  tablespace constant name := (SELECT spcname FROM pg_class AS c JOIN pg_tablespace AS t ON t.oid = reltablespace WHERE c.oid = v.target);
  empty boolean := trellis.is_target(v.target);
BEGIN
  PERFORM trellis.refuse_obstacles(v);
  IF tablespace IS NOT NULL THEN
    EXECUTE format('ALTER TABLE %s SET TABLESPACE %I', v.successor, tablespace);
  END IF;
  BEGIN
    PERFORM trellis.copy_indexes(v);
    RAISE SQLSTATE 'TR002';  -- they fit, and are made faster after the build
  EXCEPTION WHEN SQLSTATE 'TR002' THEN
    NULL;
  END;
  IF empty THEN
    EXECUTE format('SELECT NOT EXISTS (SELECT FROM %s)', v.target) INTO empty;
  END IF;
  IF empty THEN
    PERFORM trellis.replace_target(v);
  END IF;
EXCEPTION WHEN lock_not_available THEN
  NULL;  -- the ordinary switch will do it
END $$;
