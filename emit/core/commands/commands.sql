-- The procedures that users call. They commit, so they can have no SET clause.

-- The server's words, in its own language, for a COMMIT where none is allowed.
CREATE OR REPLACE FUNCTION trellis.commit_refusal() RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
  COMMIT;
EXCEPTION WHEN invalid_transaction_termination THEN
  RETURN SQLERRM;
END $$;

CREATE OR REPLACE PROCEDURE trellis.next_transaction()
LANGUAGE plpgsql AS $$
BEGIN
  COMMIT;
  SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
END $$;

-- Starts a command's first transaction. A COMMIT inside an exception block always
-- fails, but with another message where the caller's transaction is what forbids it.
CREATE OR REPLACE PROCEDURE trellis.begin_command(command text)
LANGUAGE plpgsql AS $$
BEGIN
  BEGIN
    COMMIT;
  EXCEPTION WHEN invalid_transaction_termination THEN
    IF SQLERRM = trellis.commit_refusal() THEN
      RAISE invalid_transaction_termination USING
        MESSAGE = 'trellis.' || command || ' commits as it goes, so it cannot run inside a transaction block',
        HINT = 'Send the CALL alone: outside BEGIN and COMMIT, and not in one string with other statements.';
    END IF;
  END;
  CALL trellis.next_transaction();
END $$;

-- Steps one view until everything committed so far is applied, or it cannot go on.
CREATE OR REPLACE PROCEDURE trellis.catch_up(view_id integer, even_paused boolean DEFAULT false)
LANGUAGE plpgsql AS $$
DECLARE
  cut pg_snapshot := pg_current_snapshot();
  as_of constant timestamptz := clock_timestamp();
  pause double precision := 0.001;
  outcome text;
BEGIN
  LOOP
    outcome := trellis.step(view_id, cut, as_of, even_paused);
    CALL trellis.next_transaction();
    EXIT WHEN outcome NOT IN ('advanced', 'audited', 'built', 'busy');
    IF outcome = 'audited' THEN
      cut := pg_current_snapshot();  -- the audit may have logged changes of its own
    ELSIF outcome = 'busy' THEN
      PERFORM pg_sleep(pause);
      pause := least(pause * 2, 0.5);
    END IF;
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION trellis.warn(view_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
  held constant bigint := trellis.held_count(view_id);
BEGIN
  IF v.error IS NOT NULL THEN
    RAISE WARNING '% is stopped: %', v.name, v.error;
  ELSIF v.detached OR v.paused THEN
    RAISE WARNING '% is %, and was not drained', v.name, CASE WHEN v.detached THEN 'detached' ELSE 'paused' END;
  ELSIF held > 0 THEN
    RAISE WARNING '% has % held keys or quarantined values', v.name, held USING HINT = 'trellis.held lists them, with their errors.';
  END IF;
END $$;

-- Builds what is unbuilt, audits, advances the clock and applies everything committed before the call.
CREATE OR REPLACE PROCEDURE trellis.drain(view regclass DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
  views integer[];
  view_id integer;
BEGIN
  CALL trellis.begin_command('drain');
  views := trellis.chain(view);
  CALL trellis.next_transaction();
  FOREACH view_id IN ARRAY views LOOP
    CALL trellis.catch_up(view_id);
    PERFORM trellis.warn(view_id);
  END LOOP;
  FOR turn IN 1..100 LOOP
    EXIT WHEN NOT trellis.tidy();
    CALL trellis.next_transaction();
  END LOOP;
END $$;

-- Raises the reason why a view cannot be maintained now, if there is one.
CREATE OR REPLACE FUNCTION trellis.require_running(view_id integer) RETURNS trellis.view
LANGUAGE plpgsql AS $$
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
CREATE OR REPLACE FUNCTION trellis.try_mending(view_id integer, repair boolean, relation regclass, key jsonb) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '500ms' SET jit = off SET row_security = off
SET TimeZone = 'UTC' SET extra_float_digits = 1 AS $$
DECLARE
  v constant trellis.view := trellis.require_running(view_id);
BEGIN
  PERFORM trellis.make_room(v);
  IF NOT v.built AND trellis.build_lower(v) = 'paused' THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = v.name || ' cannot be built, as a view that it reads is unbuilt and paused or stopped';
  END IF;
  PERFORM trellis.lock_view(v.id, exclusive => repair OR NOT v.concurrent OR v.workers = 1, wait => true);
  IF NOT v.built OR v IS DISTINCT FROM trellis.require_running(view_id) THEN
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
    PERFORM pg_sleep(0.05);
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

-- Changes a view's state between pages. Going on after an error starts from one segment, so that a bad row and its mending meet.
CREATE OR REPLACE FUNCTION trellis.set_state(view_id integer, command text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  v trellis.view;
BEGIN
  PERFORM trellis.lock_view(view_id, exclusive => true, wait => true);
  SELECT * INTO v FROM trellis.view WHERE id = view_id;
  IF v.detached THEN
    PERFORM trellis.require_running(view_id);
  END IF;
  IF command = 'pause' THEN
    PERFORM trellis.mark_paused(view_id, true);
  ELSIF command = 'rebuild' THEN
    PERFORM trellis.mark_unbuilt(view_id, 'asked for'), trellis.clear_error(view_id);
  ELSE
    PERFORM trellis.mark_paused(view_id, false), trellis.clear_error(view_id);
    PERFORM trellis.unseal(view_id);
    IF v.error IS NOT NULL AND EXISTS (SELECT FROM trellis.segment WHERE view = view_id AND NOT drained) THEN
      PERFORM trellis.require_build(view_id, 'later changes were applied before the ones that stopped it');
    END IF;
  END IF;
END $$;

CREATE OR REPLACE PROCEDURE trellis.change_state(view regclass, command text)
LANGUAGE plpgsql AS $$
BEGIN
  CALL trellis.begin_command(command);
  PERFORM trellis.adopt();
  PERFORM trellis.set_state((trellis.find_view(view)).id, command);
  CALL trellis.next_transaction();
END $$;

CREATE OR REPLACE PROCEDURE trellis.rebuild(view regclass)
LANGUAGE plpgsql AS $$
DECLARE
  view_id integer;
BEGIN
  CALL trellis.change_state(view, 'rebuild');
  view_id := (trellis.find_view(view)).id;
  CALL trellis.catch_up(view_id, even_paused => true);
  PERFORM trellis.require_running(view_id), trellis.warn(view_id);
END $$;

CREATE OR REPLACE PROCEDURE trellis.pause(view regclass)
LANGUAGE plpgsql AS $$ BEGIN CALL trellis.change_state(view, 'pause'); END $$;

CREATE OR REPLACE PROCEDURE trellis.resume(view regclass)
LANGUAGE plpgsql AS $$ BEGIN CALL trellis.change_state(view, 'resume'); END $$;
