-- The locks of maintenance.

-- Without wait it returns false at once when the row is taken. FOR SHARE passes a waiting FOR UPDATE,
-- which overlapping pages would therefore starve, so both first queue on an advisory lock, which is fair.
CREATE OR REPLACE FUNCTION trellis.take_lock_row(view_id integer, exclusive boolean, wait boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  queue constant integer := 'trellis.lock_row'::regclass::oid;
BEGIN
  IF exclusive THEN
    PERFORM FROM trellis.lock_row WHERE view = view_id FOR UPDATE SKIP LOCKED;
    IF wait AND NOT FOUND THEN
      PERFORM pg_advisory_xact_lock(queue, view_id);
      PERFORM FROM trellis.lock_row WHERE view = view_id FOR UPDATE;
    END IF;
  ELSIF wait THEN
    PERFORM pg_advisory_xact_lock_shared(queue, view_id);
    PERFORM FROM trellis.lock_row WHERE view = view_id FOR SHARE;
  ELSIF pg_try_advisory_xact_lock_shared(queue, view_id) THEN
    PERFORM FROM trellis.lock_row WHERE view = view_id FOR SHARE SKIP LOCKED;
  END IF;
  RETURN FOUND;
END $$;

-- Takes the view's lock row, and lets this transaction write the target.
CREATE OR REPLACE FUNCTION trellis.lock_view(view_id integer, exclusive boolean, wait boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF current_setting('transaction_isolation') NOT IN ('read committed', 'read uncommitted') THEN
    RAISE invalid_transaction_state USING MESSAGE = 'maintenance must run at READ COMMITTED';
  END IF;
  RETURN trellis.take_lock_row(view_id, exclusive, wait) AND set_config('trellis.maintaining', 'on', true) = 'on';
END $$;

-- Locks what a reader of the sources needs. Waiting for one source while holding
-- another would deadlock a user's TRUNCATE of both, so this fails instead. The lock
-- on the logs keeps their slots from being retired under the reader's snapshot.
CREATE OR REPLACE FUNCTION trellis.lock_sources(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
BEGIN
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    EXECUTE format('LOCK %s, trellis_log.%I IN ACCESS SHARE MODE NOWAIT',
      trellis.hidden(v, s.label, 'source'), s.stem || '_log');
  END LOOP;
END $$;
