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

-- A snapshot that sees what another does, but for some transactions.
CREATE OR REPLACE FUNCTION trellis.excluding(snapshot pg_snapshot, xids xid8[]) RETURNS pg_snapshot
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN (
    SELECT concat(least(min(xid), pg_snapshot_xmin(snapshot)), ':', pg_snapshot_xmax(snapshot), ':', string_agg(xid::text, ',' ORDER BY xid))
    FROM (SELECT pg_snapshot_xip(snapshot) UNION SELECT unnest(xids)) AS unseen (xid)
    WHERE xid < pg_snapshot_xmax(snapshot));
END $$;

-- A snapshot that does not see this transaction. Every snapshot that is stored as applied must be one.
--
-- PostgreSQL never lists a snapshot's own transaction as running, so that counts as seen as soon as a later one has
-- ended. But a page may go on to write a source, through a trigger on its target, and no page would apply that write.
CREATE OR REPLACE FUNCTION trellis.without_self(snapshot pg_snapshot) RETURNS pg_snapshot
LANGUAGE sql STABLE
RETURN CASE WHEN pg_visible_in_snapshot(pg_current_xact_id_if_assigned(), snapshot)
  THEN trellis.excluding(snapshot, ARRAY[pg_current_xact_id_if_assigned()]) ELSE snapshot END;

-- A snapshot that does see this transaction, as this transaction's own queries do.
CREATE OR REPLACE FUNCTION trellis.with_self(snapshot pg_snapshot) RETURNS pg_snapshot
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  own constant bigint := pg_current_xact_id_if_assigned()::text;
BEGIN
  IF own IS NULL OR pg_visible_in_snapshot(pg_current_xact_id_if_assigned(), snapshot) THEN
    RETURN snapshot;
  END IF;
  RETURN trellis.excluding(
    concat(pg_snapshot_xmin(snapshot), ':', greatest(own + 1, pg_snapshot_xmax(snapshot)::text::bigint), ':')::pg_snapshot,
    array_remove(trellis.in_progress(snapshot), pg_current_xact_id_if_assigned())
      || ARRAY(SELECT generate_series(pg_snapshot_xmax(snapshot)::text::bigint, own - 1)::text::xid8));
END $$;
