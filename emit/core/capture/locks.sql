-- Locks on the user's tables, taken so that the application does not queue behind them for long.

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

-- Takes the exclusive lock of one relation. LOCK refuses a materialized view, and would take the tables under a plain one.
CREATE OR REPLACE FUNCTION trellis.lock_relation(relation regclass) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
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
        SELECT t.oid::regclass AS relation, t.relkind, c.stem
        FROM pg_class AS t LEFT JOIN trellis.capture AS c ON c.relation = t.oid WHERE t.oid = ANY (relations) ORDER BY t.oid
      LOOP
        busy := wanted.relation;
        IF wanted.stem IS NOT NULL THEN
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
