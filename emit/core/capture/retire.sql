-- Emptying the slots that every view has drained.

-- The drained snapshots of the views that still need a log.
CREATE OR REPLACE FUNCTION trellis.frontiers(stem name) RETURNS SETOF pg_snapshot
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT p.drained
  FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view JOIN trellis.progress AS p ON p.view = v.id
  WHERE s.stem = frontiers.stem AND v.built;
END;

CREATE OR REPLACE FUNCTION trellis.slot_needed(stem name, slot regclass) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
  drained pg_snapshot;
  needed boolean;
BEGIN
  FOR drained IN SELECT trellis.frontiers(stem) LOOP
    EXECUTE format('SELECT EXISTS (SELECT FROM %1$s WHERE _xid >= $1) OR EXISTS (SELECT FROM %1$s WHERE _xid = ANY ($2))', slot)
    INTO needed USING pg_snapshot_xmax(drained), trellis.in_progress(drained);
    IF needed THEN
      RETURN true;
    END IF;
  END LOOP;
  RETURN false;
END $$;

-- Empties a slot that writers have left and every view has drained. A build holds
-- a lock on the slots, so none can be running with a snapshot that misses these rows.
CREATE OR REPLACE FUNCTION trellis.retire_slot(stem name, slot regclass) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
  latest bigint;
BEGIN
  IF trellis.slot_needed(stem, slot) THEN
    RETURN false;
  END IF;
  PERFORM trellis.lock_slot(stem, slot);
  IF trellis.slot_needed(stem, slot) THEN
    RETURN false;
  END IF;
  EXECUTE format('SELECT _xid::text FROM %s AS l ORDER BY l._xid DESC LIMIT 1', slot) INTO latest;
  PERFORM setval(trellis.log_object(stem, 'retired'), latest) WHERE latest > trellis.log_sequence(stem, 'retired');
  EXECUTE format('TRUNCATE %s', slot);
  DELETE FROM trellis.marker AS m
  WHERE m.stem = retire_slot.stem
    AND NOT EXISTS (SELECT FROM trellis.frontiers(m.stem) AS drained WHERE NOT pg_visible_in_snapshot(m.xid, drained));
  RETURN true;
END $$;

-- Whether a view's pending images of one source take more than some bytes.
CREATE OR REPLACE FUNCTION trellis.lags_by(v trellis.view, label name, bytes bigint) RETURNS boolean
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
  lags boolean;
BEGIN
  EXECUTE format('SELECT EXISTS (SELECT FROM (SELECT sum(pg_column_size(p.*)) OVER (ROWS UNBOUNDED PRECEDING) FROM %s AS p) AS r WHERE sum > $1)',
    trellis.hidden(v, label, 'pending'))
  INTO lags USING bytes;
  RETURN lags;
END $$;

-- Gives up the log for each view that has let it outgrow its bound. Views share a log, so one that
-- is running is spared unless its own backlog, which takes under four times its size, could be the cause.
CREATE OR REPLACE FUNCTION trellis.bound_log(stem name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  bytes constant bigint := trellis.log_bytes(stem);
  reader record;
  v trellis.view;
BEGIN
  FOR reader IN
    SELECT w, s.label FROM trellis.source AS s JOIN trellis.view AS w ON w.id = s.view
    WHERE s.stem = bound_log.stem AND built AND max_log_bytes < bytes
  LOOP
    v := reader.w;
    IF v.paused OR v.error IS NOT NULL THEN
      CONTINUE WHEN NOT (SELECT trellis.has_changes(stem, drained, pg_current_snapshot()) FROM trellis.progress WHERE view = v.id);
    ELSE
      CONTINUE WHEN NOT trellis.lags_by(v, reader.label, v.max_log_bytes / 4);
    END IF;
    IF trellis.lock_view(v.id, exclusive => true, wait => false) THEN
      PERFORM trellis.require_build(v.id, format('its log outgrew max_log_bytes (%s)', pg_size_pretty(v.max_log_bytes)));
    END IF;
  END LOOP;
END $$;

-- Retires one slot of a log, or else moves writers on to an empty one.
-- Never both: they would wait for the truncate to commit.
CREATE OR REPLACE FUNCTION trellis.tidy_log(stem name) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  active bigint;
  slots regclass[];
  sizes bigint[];
  empty integer;
BEGIN
  FOR slot IN 1..3 LOOP
    slots[slot] := trellis.log_object(stem, 'log_' || slot - 1);
    sizes[slot] := CASE WHEN pg_relation_size(slots[slot]) > 0 THEN pg_table_size(slots[slot]) ELSE 0 END;
  END LOOP;
  IF greatest(sizes[1], sizes[2], sizes[3]) < 1024 * 1024 AND greatest(sizes[1], sizes[2], sizes[3]) = sizes[1] + sizes[2] + sizes[3] THEN
    RETURN false;
  END IF;
  IF NOT trellis.try_lock_slots(stem) OR trellis.is_abandoned(stem) THEN
    RETURN false;
  END IF;
  active := trellis.active_slot(stem) + 1;
  PERFORM trellis.bound_log(stem);
  FOR slot IN 1..3 LOOP
    CONTINUE WHEN slot = active;
    IF sizes[slot] = 0 THEN
      empty := slot;
      CONTINUE;
    END IF;
    BEGIN
      IF trellis.retire_slot(stem, slots[slot]) THEN
        RETURN true;
      END IF;
    EXCEPTION WHEN lock_not_available THEN
      NULL;  -- a slow writer or a reader still has it
    END;
  END LOOP;
  IF empty IS NULL OR sizes[active] < 1024 * 1024 THEN
    RETURN false;
  END IF;
  PERFORM setval(format('trellis_log.%I', stem || '_slot'), empty - 1);
  RETURN true;
END $$;
