-- Snapshots, which say what has been applied.

-- The transactions that were running when the snapshot was taken.
CREATE OR REPLACE FUNCTION trellis.in_progress(snapshot pg_snapshot) RETURNS xid8[]
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
BEGIN
  RETURN string_to_array(split_part(snapshot::text, ':', 3), ',');
END $$;

-- Those of them that had ended by a later snapshot.
CREATE OR REPLACE FUNCTION trellis.finished(since pg_snapshot, until pg_snapshot) RETURNS xid8[]
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
BEGIN
  IF pg_snapshot_xmin(since) = pg_snapshot_xmax(since) THEN
    RETURN '{}';
  END IF;
  RETURN ARRAY(SELECT xid FROM pg_snapshot_xip(since) AS xid WHERE pg_visible_in_snapshot(xid, until));
END $$;

-- Whether snapshot sees every transaction that cut sees.
CREATE OR REPLACE FUNCTION trellis.covers(snapshot pg_snapshot, cut pg_snapshot) RETURNS boolean
LANGUAGE sql IMMUTABLE STRICT
RETURN pg_snapshot_xmax(snapshot) >= pg_snapshot_xmax(cut)
  AND NOT EXISTS (SELECT FROM pg_snapshot_xip(snapshot) AS xid WHERE pg_visible_in_snapshot(xid, cut));
