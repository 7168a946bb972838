-- Locks on the user's tables and on logs, taken so that the application does not queue behind them for long.

-- Autovacuum gives way only to a lock that has waited for deadlock_timeout, which is too long to
-- stall writers. This waits for it with the one lock that it conflicts with and they do not.
CREATE OR REPLACE FUNCTION trellis.displace_autovacuum(relations oid[]) RETURNS void
LANGUAGE plpgsql SET lock_timeout = 0 AS $$
DECLARE
  vacuumed regclass;
BEGIN
  PERFORM set_config('lock_timeout', (setting::bigint + 2000)::text, true), pg_stat_clear_snapshot() FROM pg_settings WHERE name = 'deadlock_timeout';
  FOR vacuumed IN
    SELECT l.relation FROM pg_locks AS l JOIN pg_stat_activity AS a USING (pid)
    WHERE l.relation = ANY (relations) AND l.mode = 'ShareUpdateExclusiveLock' AND a.datname = current_database() AND a.usesysid IS NULL
  LOOP
    EXECUTE format('LOCK ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', vacuumed);
  END LOOP;
END $$;

-- pg_dump --jobs aborts if an exclusive lock is so much as queued on a table that it dumps. Such a lock could not be had anyway.
CREATE OR REPLACE FUNCTION trellis.yield_to_dump(relation oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  dump integer;
BEGIN
  PERFORM pg_stat_clear_snapshot();
  FOR dump IN SELECT pid FROM pg_stat_activity WHERE application_name = 'pg_dump' AND datname = current_database() LOOP
    IF EXISTS (SELECT FROM pg_locks AS l WHERE l.pid = dump AND l.relation = yield_to_dump.relation) THEN
      RAISE lock_not_available USING MESSAGE = format('pg_dump is reading %s', relation::regclass);
    END IF;
  END LOOP;
END $$;

-- Takes the exclusive lock of one relation. LOCK refuses a materialized view, and would take the tables under a plain one.
CREATE OR REPLACE FUNCTION trellis.lock_relation(relation regclass) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.yield_to_dump(relation);
  EXECUTE format('ALTER TABLE %s OWNER TO %s', relation, (SELECT relowner::regrole FROM pg_class WHERE oid = relation));
END $$;

-- Locks tables and their logs for a change of capture. A waiting lock stalls every
-- writer behind it, so each attempt waits briefly and lets go of everything on failure.
CREATE OR REPLACE FUNCTION trellis.lock_captures(relations regclass[], patience interval DEFAULT '1 minute') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms' AS $$
DECLARE
  deadline constant timestamptz := clock_timestamp() + patience;
  pause double precision := 0.02;
  wanted record;
  busy regclass := relations[1];
BEGIN
  LOOP
    BEGIN
      PERFORM trellis.displace_autovacuum(relations::oid[] || ARRAY(SELECT unnest(trellis.leaves(r)) FROM unnest(relations) AS r));
      FOR wanted IN
        SELECT t.oid::regclass AS relation, t.relkind, c.stem, c.stem IS NOT NULL AND NOT trellis.is_unstarted(c) AS started
        FROM pg_class AS t LEFT JOIN trellis.capture AS c ON c.relation = t.oid WHERE t.oid = ANY (relations) ORDER BY t.oid
      LOOP
        busy := wanted.relation;
        IF wanted.started THEN
          PERFORM trellis.yield_to_dump(wanted.relation);
          EXECUTE format('LOCK %s, trellis_log.%I', wanted.relation, wanted.stem || '_log');
        ELSIF wanted.relkind IN ('v', 'm') OR trellis.is_target(wanted.relation) THEN
          PERFORM trellis.lock_relation(wanted.relation);  -- it may have to lend its name
        ELSIF wanted.relkind IN ('r', 'p') THEN
          EXECUTE format('LOCK %s IN SHARE ROW EXCLUSIVE MODE', wanted.relation);
        END IF;
      END LOOP;
      RETURN;
    EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
      IF clock_timestamp() >= deadline THEN
        RAISE lock_not_available USING
          MESSAGE = format('could not lock %s to set up its capture', busy),
          HINT = 'A long transaction or a build is using the table. Try again when it has ended.';
      END IF;
    END;
    PERFORM pg_sleep(pause);
    pause := least(pause * 2, 1);
  END LOOP;
END $$;

-- The parent of a log's slots is their gate. Steps and live reads pass it with a shared lock before they read the slots, and
-- trellis.lock_slot can close it for a moment. Writers and pg_dump take no lock that conflicts. Returns false if the log is gone.
CREATE OR REPLACE FUNCTION trellis.pass_gate(stem name) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF to_regclass(trellis.log_object(stem, 'log')) IS NULL THEN
    RETURN false;
  END IF;
  EXECUTE 'LOCK ONLY ' || trellis.log_object(stem, 'log') || ' IN ROW SHARE MODE';
  RETURN true;
END $$;

-- Takes a slot's exclusive lock without ever queueing for it, which would abort pg_dump --jobs. Overlapping
-- pages could keep it from that for ever, so a large slot is worth holding them at the gate for a moment.
CREATE OR REPLACE FUNCTION trellis.lock_slot(stem name, slot regclass) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
BEGIN
  IF pg_table_size(slot) >= 32 * 1024 * 1024 THEN
    PERFORM trellis.yield_to_dump(slot);
    EXECUTE format('LOCK ONLY %s IN EXCLUSIVE MODE', trellis.log_object(stem, 'log'));
    -- Whoever only asks whether there is work goes round the gate, and is soon done.
    FOR attempt IN 1..10 LOOP
      BEGIN
        EXECUTE format('LOCK %s NOWAIT', slot);
        RETURN;
      EXCEPTION WHEN lock_not_available THEN
        PERFORM pg_sleep(0.001);
      END;
    END LOOP;
  END IF;
  EXECUTE format('LOCK %s NOWAIT', slot);
END $$;
