-- The sequences of a log. Unlike a table, a sequence shows its present value to a transaction with an old snapshot.
--
--   orders_slot      which slot writers use; 3 once they have abandoned the log
--   orders_position  a number that each TRUNCATE raises, and that writers copy into their images
--   orders_retired   the latest transaction whose images have been emptied out of a slot
--
-- A position only has to say whether an image came before or after a TRUNCATE of its table, whose lock
-- keeps every other writer out. It is stored as a pg_lsn, but has nothing to do with the WAL.

-- The quoted name of one of a capture's objects. A stem has only letters and digits.
CREATE OR REPLACE FUNCTION trellis.log_object(stem name, suffix text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'trellis_log.' || stem::text || '_' || suffix;

-- Positions start above any WAL position, which logs of format 1 hold. The sequence
-- itself starts at 1, so one that has been reset stays below this for the audit to see.
CREATE OR REPLACE FUNCTION trellis.first_position() RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN 1::bigint << 62;

-- The caller has locked the log: reading a sequence locks it until the transaction ends, and whatever drops both takes the log first.
CREATE OR REPLACE FUNCTION trellis.log_sequence(stem name, suffix text) RETURNS bigint
LANGUAGE sql
RETURN coalesce(pg_sequence_last_value(to_regclass(trellis.log_object(stem, suffix))), 0);

-- Sets one in a way that a rollback undoes, as RESTART gives it new storage.
CREATE OR REPLACE FUNCTION trellis.restart_sequence(stem name, suffix text, value bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('ALTER SEQUENCE %s RESTART', trellis.log_object(stem, suffix));
  PERFORM setval(trellis.log_object(stem, suffix), value) WHERE value IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION trellis.next_position(stem name) RETURNS pg_lsn
LANGUAGE sql
RETURN pg_lsn(nextval(trellis.log_object(stem, 'position')));

CREATE OR REPLACE FUNCTION trellis.active_slot(stem name) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
  IF to_regclass(trellis.log_object(stem, 'log')) IS NOT NULL THEN
    EXECUTE format('LOCK ONLY %s IN ACCESS SHARE MODE', trellis.log_object(stem, 'log'));
  END IF;
  RETURN trellis.log_sequence(stem, 'slot');
END $$;

CREATE OR REPLACE FUNCTION trellis.is_abandoned(stem name) RETURNS boolean
LANGUAGE sql
RETURN trellis.active_slot(stem) = 3;

-- Whether this transaction may point writers at another slot. No writer, reader or dump conflicts with this lock.
CREATE OR REPLACE FUNCTION trellis.try_lock_slots(stem name) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('LOCK ONLY %s IN SHARE UPDATE EXCLUSIVE MODE NOWAIT', trellis.log_object(stem, 'log'));
  RETURN true;
EXCEPTION WHEN lock_not_available THEN
  RETURN false;
END $$;

-- Has writers stop logging once the active slot is twice as large as any view allows, which
-- workers would have prevented. A sequence is not rolled back, so the audit is sure to learn of it.
CREATE OR REPLACE FUNCTION trellis.abandon_if_neglected(log_stem name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  bytes constant bigint := pg_table_size(to_regclass(trellis.log_object(log_stem, 'log_' || trellis.active_slot(log_stem))));
BEGIN
  IF bytes < 8 * 1024 * 1024 THEN
    RETURN;
  END IF;
  IF bytes / 2 > (SELECT max(v.max_log_bytes) FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view WHERE s.stem = log_stem) THEN
    IF trellis.try_lock_slots(log_stem) THEN
      PERFORM setval(trellis.log_object(log_stem, 'slot'), 3);
    END IF;
  END IF;
END $$;
