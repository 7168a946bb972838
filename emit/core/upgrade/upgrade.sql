-- An upgrade is one transaction: prepare(), the formats that are missing, every module, and finish().
-- Installed views keep their own SQL, their cells and their logs.

-- What this calls in the trellis schema is the former version's, so every version must have it.
--
-- Programs call the routines that interface names. Those are replaced in place, so that a call that is waiting for
-- the upgrade still finds them, unless they have a SQL-standard body, which ties them to tables and other routines.
CREATE FUNCTION trellisc_upgrade.prepare(interface name[], deadline timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF current_setting('transaction_isolation') NOT IN ('read committed', 'read uncommitted') THEN
    RAISE invalid_transaction_state USING
      MESSAGE = 'the trellis schema must be upgraded at READ COMMITTED', HINT = 'Run trellisc upgrade first.';
  END IF;
  PERFORM trellisc_upgrade.lock_all(deadline);
  PERFORM trellisc_upgrade.note_grants();
  PERFORM trellis.adopt();
  PERFORM trellisc_upgrade.settle_captures();
  PERFORM trellisc_upgrade.check_hashes();
  PERFORM trellisc_upgrade.empty_views();
  INSERT INTO trellisc_upgrade.former_routine SELECT oid, xmin FROM pg_proc WHERE pronamespace = 'trellis'::regnamespace;
  PERFORM trellisc_upgrade.drop_unused(ARRAY(
    SELECT oid FROM pg_proc WHERE pronamespace = 'trellis'::regnamespace AND (proname <> ALL (interface) OR prosqlbody IS NOT NULL)));
END $$;

CREATE FUNCTION trellisc_upgrade.finish() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellisc_upgrade.drop_superseded();  -- a call could fit both a routine and its successor
  PERFORM trellis.upgrade_capture(c) FROM trellis.capture AS c WHERE to_regclass(format('trellis_log.%I', c.stem || '_anchor')) IS NOT NULL;
  PERFORM trellis.upgrade_guard(v) FROM trellis.view AS v;
  PERFORM trellisc_upgrade.drop_superseded();  -- the former triggers and log readers have let go of theirs
  PERFORM trellisc_upgrade.record_hashes();
  PERFORM trellis.make_private('trellis');
  PERFORM trellisc_upgrade.restore_grants();
END $$;
