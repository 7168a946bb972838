-- trellis.release and trellis.repair.

-- Raises the reason why a view cannot be maintained now, if there is one.
CREATE OR REPLACE FUNCTION trellis.require_running(view_id integer) RETURNS trellis.view
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
BEGIN
  IF v.detached OR v.error IS NOT NULL THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = v.name || ' is ' || coalesce('stopped: ' || v.error, 'detached'),
      HINT = CASE WHEN v.detached THEN 'Run its install.sql.' ELSE 'Remove the cause, then resume or rebuild it.' END;
  END IF;
  RETURN v;
END $$;

-- One attempt at a release or a repair. Returns false if it should be tried again.
-- It confines what it runs as trellis.step does.
CREATE OR REPLACE FUNCTION trellis.try_mending(view_id integer, repair boolean, relation regclass, key jsonb) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '500ms' SET jit = off SET row_security = off
SET TimeZone = 'UTC' SET extra_float_digits = 1 AS $$
DECLARE
  v constant trellis.view := trellis.require_running(view_id);
BEGIN
  PERFORM trellis.make_room(v);
  IF NOT v.built THEN
    IF trellis.build_lower(v) = 'paused' THEN
      RAISE object_not_in_prerequisite_state USING
        MESSAGE = v.name || ' cannot be built, as a view that it reads is unbuilt and paused or stopped';
    END IF;
    RETURN false;
  END IF;
  PERFORM trellis.lock_view(v.id, exclusive => repair OR NOT trellis.is_parallel(v), wait => true);
  IF v IS DISTINCT FROM trellis.require_running(view_id) THEN
    RETURN false;
  END IF;
  BEGIN
    IF repair THEN
      PERFORM trellis.repair_view(v);
    ELSE
      PERFORM trellis.release_held(v, relation, key);
    END IF;
  EXCEPTION WHEN SQLSTATE 'TR003' THEN
    -- A build does all that either would.
    PERFORM trellis.lock_view(v.id, exclusive => true, wait => true);
    PERFORM trellis.mark_costly(v.id, SQLERRM);
    PERFORM trellis.build(v);
  END;
  SET CONSTRAINTS ALL IMMEDIATE;
  RETURN true;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
  RETURN false;
END $$;

CREATE OR REPLACE PROCEDURE trellis.mend(view regclass, repair boolean, source regclass, key jsonb)
LANGUAGE plpgsql AS $$
DECLARE
  view_id constant integer := (trellis.find_view(view)).id;
BEGIN
  LOOP
    CALL trellis.catch_up(view_id, even_paused => true);
    EXIT WHEN trellis.try_mending(view_id, repair, source, key);
    CALL trellis.next_transaction();
    PERFORM pg_catalog.pg_sleep(0.05);
  END LOOP;
  CALL trellis.next_transaction();
  PERFORM trellis.warn(view_id);
END $$;

-- Brings the view up to date, then releases one held key, or all. A row that still fails is held again.
CREATE OR REPLACE PROCEDURE trellis.release(view regclass, source regclass DEFAULT NULL, key jsonb DEFAULT NULL)
LANGUAGE plpgsql AS $$
BEGIN
  IF source IS NULL AND key IS NOT NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = 'a key needs its source table';
  END IF;
  CALL trellis.begin_command('release');
  CALL trellis.mend(view, false, source, key);
END $$;

-- Corrects the cells that differ from the sources, and what follows from them.
CREATE OR REPLACE PROCEDURE trellis.repair(view regclass)
LANGUAGE plpgsql AS $$
BEGIN
  CALL trellis.begin_command('repair');
  CALL trellis.mend(view, true, NULL, NULL);
END $$;
