-- Seals, segments and pages.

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

CREATE OR REPLACE FUNCTION trellis.markers(view_id integer, since pg_snapshot, until pg_snapshot)
RETURNS TABLE (source name, leaf oid, "position" pg_lsn, gap text, logged_at timestamptz)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT s.label, m.leaf, m.position, m.gap, m.logged_at
  FROM trellis.source AS s JOIN trellis.marker AS m USING (stem)
  WHERE s.view = view_id AND m.xid >= pg_snapshot_xmin(since)
    AND NOT pg_visible_in_snapshot(m.xid, since) AND pg_visible_in_snapshot(m.xid, until);
END;

CREATE OR REPLACE FUNCTION trellis.pending_markers(view_id integer) RETURNS TABLE (source name, logged_at timestamptz)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT m.source, m.logged_at
  FROM trellis.progress AS p,
    LATERAL (SELECT p.sealed, pg_current_snapshot() UNION ALL
             SELECT since, until FROM trellis.segment WHERE view = p.view AND NOT segment.drained) AS undrained (since, until),
    trellis.markers(p.view, undrained.since, undrained.until) AS m
  WHERE p.view = view_id;
END;

-- Whether the view has work that only a page running alone may do.
CREATE OR REPLACE FUNCTION trellis.has_repairs(view_id integer, cut pg_snapshot, as_of timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (SELECT FROM trellis.request WHERE view = view_id AND pg_visible_in_snapshot(xid, cut))
    OR EXISTS (SELECT FROM trellis.source WHERE view = view_id AND (retry_at <= coalesce(as_of, clock_timestamp()) OR tried_at < as_of));
END $$;

-- Whether anything that cut sees is not applied yet, or the clock is earlier than as_of. Writes nothing.
CREATE OR REPLACE FUNCTION trellis.is_behind(v trellis.view, cut pg_snapshot, as_of timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  p trellis.progress;
  s trellis.source;
BEGIN
  SELECT * INTO p FROM trellis.progress WHERE view = v.id;
  IF NOT v.built OR v.successor IS NOT NULL OR p.clock < coalesce(as_of, clock_timestamp() - v.clock_tick) THEN
    RETURN true;
  END IF;
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    IF trellis.has_changes(s.stem, p.sealed, cut) THEN
      RETURN true;
    END IF;
  END LOOP;
  RETURN EXISTS (SELECT FROM trellis.markers(v.id, p.sealed, cut))
    OR EXISTS (SELECT FROM trellis.segment WHERE view = v.id AND NOT drained AND NOT trellis.covers(since, cut))
    OR trellis.has_repairs(v.id, cut, as_of);
END $$;

-- Moves the drained snapshot over the oldest segments that are drained. Takes the row that seals queue on.
CREATE OR REPLACE FUNCTION trellis.fold_segments(view_id integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM FROM trellis.progress WHERE view = view_id FOR UPDATE;
  WITH folded AS (
    DELETE FROM trellis.segment AS g
    WHERE view = view_id AND drained
      AND NOT EXISTS (SELECT FROM trellis.segment WHERE view = view_id AND id < g.id AND NOT drained)
    RETURNING id, until)
  UPDATE trellis.progress SET drained = last.until
  FROM (SELECT until FROM folded ORDER BY id DESC LIMIT 1) AS last
  WHERE view = view_id;
END $$;

-- Closes a segment at the present snapshot, if it would hold anything. One that holds a truncate is a barrier.
CREATE OR REPLACE FUNCTION trellis.seal(view_id integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  previous pg_snapshot;
  present pg_snapshot;
  marked boolean;
BEGIN
  PERFORM trellis.fold_segments(view_id);
  SELECT sealed, pg_current_snapshot() INTO previous, present FROM trellis.progress WHERE view = view_id;
  marked := EXISTS (SELECT FROM trellis.markers(view_id, previous, present));
  IF NOT marked AND NOT EXISTS (SELECT FROM trellis.source WHERE view = view_id AND trellis.has_changes(stem, previous, present)) THEN
    RETURN false;
  END IF;
  INSERT INTO trellis.segment (view, since, until, barrier) VALUES (view_id, previous, present, marked);
  UPDATE trellis.progress SET sealed = present WHERE view = view_id;
  RETURN true;
END $$;

-- Forgets the segments after the last one drained, so that one page applies them all. The caller holds the lock row FOR UPDATE.
CREATE OR REPLACE FUNCTION trellis.unseal(view_id integer) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  WITH forgotten AS (
    DELETE FROM trellis.segment AS g
    WHERE view = view_id AND NOT EXISTS (SELECT FROM trellis.segment WHERE view = view_id AND id >= g.id AND drained)
    RETURNING id, since)
  UPDATE trellis.progress SET sealed = first.since
  FROM (SELECT since FROM forgotten ORDER BY id LIMIT 1) AS first
  WHERE view = view_id;
END;

-- The batch of a view's logged changes between two snapshots.
CREATE OR REPLACE FUNCTION trellis.changes_between(v trellis.view, since pg_snapshot, until pg_snapshot) RETURNS trellis.batch
LANGUAGE plpgsql STABLE AS $$
DECLARE
  batch trellis.batch := trellis.new_batch(v, 'changes', '{}');
  read record;
  total bigint := 0;
BEGIN
  FOR read IN SELECT label, trellis.count_changes(stem, since, until, trellis.few() + 1) AS images FROM trellis.source WHERE view = v.id LOOP
    CONTINUE WHEN read.images = 0;
    batch.sources := batch.sources || read.label;
    total := total + read.images;
  END LOOP;
  batch.since := since;
  batch.until := until;
  batch.finished := trellis.finished(since, until);
  batch.small := total <= trellis.few();
  RETURN batch;
END $$;

-- Applies the truncates between two snapshots: raises the floors, forgets the held
-- rows and takes every cell away, which refills what an outer join preserves.
-- The caller holds the lock row FOR UPDATE.
CREATE OR REPLACE FUNCTION trellis.clear_truncated(v trellis.view, since pg_snapshot, until pg_snapshot) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  batch trellis.batch := trellis.new_batch(v, 'clear', NULL);
  cleared record;
BEGIN
  INSERT INTO trellis.floor AS f (view, source, leaf, position)
  SELECT v.id, source, leaf, max(position) FROM trellis.markers(v.id, since, until) GROUP BY source, leaf
  ON CONFLICT (view, source, leaf) DO UPDATE SET position = greatest(f.position, excluded.position);

  FOR cleared IN SELECT source, array_agg(DISTINCT leaf) AS leaves FROM trellis.markers(v.id, since, until) GROUP BY source LOOP
    batch.sources := batch.sources || cleared.source;
    batch.leaves := batch.leaves || cleared.leaves;
    EXECUTE format('DELETE FROM %s %s', trellis.hidden(v, cleared.source, 'held'),
      CASE WHEN 0 <> ALL (cleared.leaves) THEN 'WHERE _leaf = ANY ($1)' END) USING cleared.leaves;
  END LOOP;
  PERFORM trellis.count_held(v);
  PERFORM trellis.apply(v, batch);
  UPDATE trellis.view SET littered = true WHERE id = v.id AND NOT littered;
END $$;

-- Applies a batch of changes, or else finds the rows that fail and applies the rest.
CREATE OR REPLACE FUNCTION trellis.apply_or_isolate(v trellis.view, batch trellis.batch) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF NOT trellis.writes_held_key(v, batch) THEN
    BEGIN
      PERFORM trellis.apply(v, batch);
      RETURN;
    EXCEPTION WHEN OTHERS THEN
      IF trellis.failure(SQLSTATE) <> 'row' THEN
        RAISE;
      END IF;
    END;
  END IF;
  PERFORM trellis.isolate(v, batch, retry => 'written');
  IF batch.clock IS NOT NULL THEN
    batch.sources := '{}';
    PERFORM trellis.apply(v, batch);
  END IF;
END $$;

-- A page that holds the lock row FOR UPDATE. It applies the oldest segment, or with
-- none stored everything committed so far, so readers go from one snapshot to the next.
CREATE OR REPLACE FUNCTION trellis.exclusive_page(v trellis.view, as_of timestamptz) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
  oldest trellis.segment;
  p trellis.progress;
  batch trellis.batch;
  marked boolean;
  lost text;
BEGIN
  SELECT * INTO oldest FROM trellis.segment WHERE view = v.id ORDER BY drained, id LIMIT 1;
  IF oldest.drained THEN
    PERFORM trellis.fold_segments(v.id);
    oldest := NULL;
  END IF;
  SELECT * INTO p FROM trellis.progress WHERE view = v.id;
  batch := trellis.changes_between(v, coalesce(oldest.since, p.drained), coalesce(oldest.until, pg_current_snapshot()));
  IF p.clock < coalesce(as_of, clock_timestamp() - v.clock_tick) THEN
    batch.clock := greatest(clock_timestamp(), as_of);
  END IF;

  SELECT count(*) > 0, min(gap) INTO marked, lost FROM trellis.markers(v.id, batch.since, batch.until);
  IF lost IS NOT NULL THEN
    PERFORM trellis.require_build(v.id, lost);
    RETURN 'advanced';
  END IF;
  IF marked THEN
    PERFORM trellis.clear_truncated(v, batch.since, batch.until);
  END IF;
  PERFORM trellis.apply_or_isolate(v, batch), trellis.analyze_outgrown(v);

  IF oldest.id IS NOT NULL THEN
    UPDATE trellis.segment SET drained = true WHERE view = v.id AND id = oldest.id;
    RETURN 'advanced';
  END IF;
  UPDATE trellis.progress SET drained = batch.until, sealed = batch.until, clock = coalesce(batch.clock, clock)
  WHERE view = v.id;
  IF NOT trellis.has_repairs(v.id, batch.until, as_of) THEN
    RETURN 'applied';
  END IF;
  IF EXISTS (SELECT FROM trellis.source WHERE view = v.id AND held > 0) THEN
    PERFORM trellis.isolate(v, NULL, retry => CASE WHEN as_of IS NULL THEN 'due' ELSE 'dependent' END);
  END IF;
  IF EXISTS (SELECT FROM trellis.request WHERE view = v.id) AND NOT trellis.serve_requests(v) THEN
    RETURN 'busy';
  END IF;
  RETURN 'applied';
END $$;

-- A page that holds the lock row FOR SHARE, beside others. It claims a segment in
-- front of the first barrier, or seals one. It leaves bad rows to an exclusive page.
CREATE OR REPLACE FUNCTION trellis.concurrent_page(v trellis.view) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
  claimed trellis.segment;
  batch trellis.batch;
BEGIN
  SELECT * INTO claimed FROM trellis.segment AS g
  WHERE view = v.id AND NOT drained
    AND NOT EXISTS (SELECT FROM trellis.segment WHERE view = v.id AND id <= g.id AND barrier AND NOT drained)
  ORDER BY id LIMIT 1
  FOR UPDATE SKIP LOCKED;
  IF NOT FOUND THEN
    IF EXISTS (SELECT FROM trellis.segment WHERE view = v.id AND barrier AND NOT drained) THEN
      RETURN 'busy';
    END IF;
    RETURN CASE WHEN trellis.seal(v.id) THEN 'advanced' ELSE 'busy' END;
  END IF;

  batch := trellis.changes_between(v, claimed.since, claimed.until);
  batch.concurrent := true;
  IF NOT trellis.writes_held_key(v, batch) THEN
    BEGIN
      PERFORM trellis.apply(v, batch), trellis.analyze_outgrown(v);
      UPDATE trellis.segment SET drained = true WHERE view = v.id AND id = claimed.id;
      RETURN 'advanced';
    EXCEPTION WHEN OTHERS THEN
      IF trellis.failure(SQLSTATE) <> 'row' THEN
        RAISE;
      END IF;
    END;
  END IF;
  UPDATE trellis.segment SET barrier = true WHERE view = v.id AND id = claimed.id;
  RETURN 'advanced';
END $$;

CREATE OR REPLACE FUNCTION trellis.needs_exclusive_page(v trellis.view, as_of timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF v.workers = 1 OR NOT v.concurrent OR NOT v.built OR v.successor IS NOT NULL THEN
    RETURN true;
  END IF;
  RETURN trellis.has_repairs(v.id, pg_current_snapshot(), as_of)
    OR coalesce((SELECT barrier FROM trellis.segment WHERE view = v.id AND NOT drained ORDER BY id LIMIT 1), false);
END $$;
