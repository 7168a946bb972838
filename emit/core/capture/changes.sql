-- What a log holds between two snapshots.

-- The most images of a small batch.
CREATE OR REPLACE FUNCTION trellis.few() RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 500;

-- How many images a log has between two snapshots. It stops counting when there are enough.
CREATE OR REPLACE FUNCTION trellis.count_changes(stem name, since pg_snapshot, until pg_snapshot, enough integer) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
  finished constant xid8[] := trellis.finished(since, until);
  images bigint := 0;
BEGIN
  IF finished <> '{}' OR pg_snapshot_xmax(since) < pg_snapshot_xmax(until) THEN
    EXECUTE format('SELECT trellis_log.%I($1, $2, $3, $4)', stem || '_probe') INTO images USING since, until, finished, enough;
  END IF;
  RETURN images;
END $$;

CREATE OR REPLACE FUNCTION trellis.has_changes(stem name, since pg_snapshot, until pg_snapshot) RETURNS boolean
LANGUAGE sql STABLE
RETURN trellis.count_changes(stem, since, until, enough => 1) > 0;

-- The transactions whose images are pending, apart from those between the ends of drained and of the present snapshot:
-- the ones that drained saw running and that have finished since, and this one. It is not PARALLEL SAFE,
-- which also keeps a plan for a large slot from starting workers to read a few images.
CREATE OR REPLACE FUNCTION trellis.finished_or_own(drained pg_snapshot) RETURNS xid8[]
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  own constant xid8 := pg_current_xact_id_if_assigned();
  finished constant xid8[] := trellis.finished(drained, pg_current_snapshot());
BEGIN
  RETURN CASE WHEN NOT pg_visible_in_snapshot(own, drained) THEN array_append(finished, own) ELSE finished END;
END $$;

-- The marker of an adopted leaf raises no floor, as writers went on beside it. A view whose last page or build
-- ran between the marker's basis and its commit may have passed over images that the copy does not have.
CREATE OR REPLACE FUNCTION trellis.markers(view_id integer, since pg_snapshot, until pg_snapshot)
RETURNS TABLE (source name, leaf oid, "position" pg_lsn, gap text, logged_at timestamptz)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT s.label, m.leaf, CASE WHEN m.basis IS NULL THEN m.position ELSE '0/0' END,
    CASE WHEN m.basis IS NULL OR trellis.covers(m.basis, since) THEN m.gap ELSE 'a page ran while a new partition was being read' END,
    m.logged_at
  FROM trellis.source AS s JOIN trellis.marker AS m USING (stem)
  WHERE s.view = view_id AND m.xid >= pg_snapshot_xmin(since)
    AND NOT pg_visible_in_snapshot(m.xid, since) AND pg_visible_in_snapshot(m.xid, until);
END;

CREATE OR REPLACE FUNCTION trellis.pending_markers(view_id integer) RETURNS TABLE (source name, logged_at timestamptz)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT m.source, m.logged_at
  FROM trellis.progress AS p,
    LATERAL (SELECT p.sealed, trellis.with_self(pg_current_snapshot()) UNION ALL
             SELECT since, until FROM trellis.segment WHERE view = p.view AND NOT segment.drained) AS undrained (since, until),
    trellis.markers(p.view, undrained.since, undrained.until) AS m
  WHERE p.view = view_id;
END;
