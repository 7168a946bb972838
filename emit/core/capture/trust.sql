-- Whether a live read may take a view's cells and its pending images for the whole truth.

-- Passes the gate and locks the slots, so that none is emptied under the reader. Emptying one
-- takes a few milliseconds, which is worth waiting for; anything longer is not.
CREATE OR REPLACE FUNCTION trellis.try_lock_log(stem name) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '20ms' AS $$
BEGIN
  EXECUTE 'LOCK ' || trellis.log_object(stem, 'log') || ' IN ROW SHARE MODE';
  RETURN true;
EXCEPTION WHEN lock_not_available OR undefined_table THEN
  RETURN false;
END $$;

-- Whether a slot was emptied of images that are pending in this snapshot. TRUNCATE takes them from older snapshots too.
CREATE OR REPLACE FUNCTION trellis.has_lost_images(stem name, drained pg_snapshot) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  retired constant xid8 := trellis.log_sequence(stem, 'retired')::text::xid8;
BEGIN
  IF (retired >= pg_snapshot_xmax(drained) OR retired >= ANY (trellis.finished(drained, pg_current_snapshot()))) IS NOT TRUE THEN
    RETURN false;
  END IF;
  -- A snapshot that sees each slot's present file also sees the pages that had drained the former ones.
  RETURN (
    SELECT count(*) < 3 FROM pg_class
    WHERE oid = ANY (ARRAY(SELECT trellis.log_object(stem, 'log_' || slot)::regclass::oid FROM generate_series(0, 2) AS slot))
      AND relfilenode = pg_relation_filenode(oid));
END $$;

-- Says why one of a view's captures cannot be trusted, if one cannot.
CREATE OR REPLACE FUNCTION trellis.distrust_captures(v trellis.view) RETURNS text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  read record;
  c trellis.capture;
  reason text;
BEGIN
  FOR read IN
    SELECT s, k, p.drained, EXISTS (
      SELECT FROM trellis.marker AS m
      WHERE m.stem = s.stem AND m.xid >= pg_snapshot_xmin(p.drained) AND NOT pg_visible_in_snapshot(m.xid, p.drained)) AS marked,
      (SELECT max(f.position) FROM trellis.floor AS f WHERE f.view = s.view AND f.source = s.label) AS floor
    FROM trellis.source AS s JOIN trellis.capture AS k USING (stem) JOIN trellis.progress AS p USING (view) WHERE s.view = v.id
  LOOP
    c := read.k;
    reason := CASE
      WHEN NOT c.live THEN 'the capture of %s is not set up for live reads yet'
      WHEN current_setting(trellis.unlogged_writes(c.stem), true) NOT IN ('', '0') THEN 'a statement of this session is still writing %s'
      WHEN read.marked THEN '%s was truncated, or its partitions changed, or a write to it was not logged'
      WHEN NOT trellis.try_lock_log(c.stem) THEN 'the log of %s is locked'
      WHEN NOT trellis.is_as_stamped(c, reading => true) THEN '%s or its capture has changed since the last audit, or since this snapshot'
      WHEN trellis.has_lost_images(c.stem, read.drained) THEN 'the log of %s was emptied after this snapshot'
      WHEN read.floor > pg_lsn(trellis.log_sequence(c.stem, 'position')) THEN 'the positions in the log of %s were set back'
    END;
    -- A partition that was attached after the snapshot has no entry in it, and the query reads it all the same.
    IF reason IS NULL AND '_leaf' = ANY ((read.s).columns) AND current_setting('transaction_isolation') <> 'read committed' THEN
      SELECT '%s gained a partition after this snapshot' INTO reason FROM pg_partition_tree(c.relation) WHERE relid <> ALL (c.members);
    END IF;
    reason := coalesce(format(reason, c.relation), trellis.find_fault(v, read.s, c, stamped => true));
    IF reason IS NOT NULL THEN
      RETURN reason;
    END IF;
  END LOOP;
  RETURN NULL;
END $$;

-- Says why the sources of a built view may differ from its cells by more than the images in its _pending
-- relations, or returns NULL if they cannot. It writes nothing, and works on a standby.
--
-- It locks the logs, which keeps their slots from being emptied. So a reader calls it and reads the images in
-- one subtransaction, and rolls that back.
CREATE OR REPLACE FUNCTION trellis.distrust(v trellis.view) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF NOT trellis.is_as_watched(v, reading => true) THEN
    RETURN 'something that its query uses has changed since the last audit';
  END IF;
  RETURN trellis.distrust_captures(v);
END $$;
