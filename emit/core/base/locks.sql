-- The locks of maintenance. None is advisory, as any role that can connect could take that one.

-- Makes installs, uninstalls and switches take turns, until this transaction ends. Format 1's
-- scripts take an advisory lock of their own first, and then come here through the routines that they call.
CREATE OR REPLACE FUNCTION trellis.queue_install() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  LOCK trellis.install_queue IN EXCLUSIVE MODE;
END $$;

-- Takes that turn only if it is free.
CREATE OR REPLACE FUNCTION trellis.try_queue_install() RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  LOCK trellis.install_queue IN EXCLUSIVE MODE NOWAIT;
  RETURN true;
EXCEPTION WHEN lock_not_available THEN
  RETURN false;
END $$;

-- Whether nobody has the lock row to itself or is in line for that; with wait, once that is so. It keeps no lock.
CREATE OR REPLACE FUNCTION trellis.pass_line(view_id integer, wait boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF wait THEN
    PERFORM FROM trellis.lock_row WHERE view = view_id FOR SHARE;
  ELSE
    PERFORM FROM trellis.lock_row WHERE view = view_id FOR SHARE SKIP LOCKED;
  END IF;
  RAISE SQLSTATE 'TR002';  -- only a rollback releases a lock
EXCEPTION WHEN SQLSTATE 'TR002' THEN
  RETURN FOUND;
END $$;

-- Locks the view's lock row, FOR UPDATE or shared, and keeps its permit for the guard on the
-- target. Without wait it returns false at once when the row is taken.
--
-- PostgreSQL lets a shared row lock pass a waiting FOR UPDATE, so overlapping pages could keep that out for ever.
-- So pages share the row FOR KEY SHARE, and whoever wants it alone first gets in line with
-- FOR NO KEY UPDATE. The running pages do not conflict with that, but trellis.pass_line keeps new ones out.
CREATE OR REPLACE FUNCTION trellis.take_lock_row(view_id integer, exclusive boolean, wait boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  taken uuid;
BEGIN
  IF exclusive THEN
    SELECT permit INTO taken FROM trellis.lock_row WHERE view = view_id FOR UPDATE SKIP LOCKED;
    IF wait AND NOT FOUND THEN
      PERFORM FROM trellis.lock_row WHERE view = view_id FOR NO KEY UPDATE;
      SELECT permit INTO taken FROM trellis.lock_row WHERE view = view_id FOR UPDATE;
    END IF;
  ELSIF NOT trellis.pass_line(view_id, wait) THEN
    RETURN false;
  ELSIF wait THEN
    SELECT permit INTO taken FROM trellis.lock_row WHERE view = view_id FOR KEY SHARE;
  ELSE
    SELECT permit INTO taken FROM trellis.lock_row WHERE view = view_id FOR KEY SHARE SKIP LOCKED;
  END IF;
  RETURN FOUND AND set_config('trellis.permits', concat(current_setting('trellis.permits', true), taken), true) IS NOT NULL;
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

-- Locks what a reader of the sources needs, and the target. Waiting for one table while
-- holding another would deadlock a user's TRUNCATE of both, so this fails instead. The lock
-- on the logs keeps their slots from being retired under the reader's snapshot.
CREATE OR REPLACE FUNCTION trellis.lock_sources(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
BEGIN
  EXECUTE format('LOCK %I.target IN ACCESS SHARE MODE NOWAIT', v.home);
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    EXECUTE format('LOCK %s, trellis_log.%I IN ACCESS SHARE MODE NOWAIT',
      trellis.hidden(v, s.label, 'source'), s.stem || '_log');
  END LOOP;
END $$;
