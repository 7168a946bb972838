-- Seals and segments, and whether a view has work to do.

-- Whether the view has work that only a page running alone may do.
CREATE OR REPLACE FUNCTION trellis.has_repairs(view_id integer, cut pg_snapshot, as_of timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (SELECT FROM trellis.request WHERE view = view_id AND pg_visible_in_snapshot(xid, cut))
    OR EXISTS (SELECT FROM trellis.source WHERE view = view_id AND (retry_at <= coalesce(as_of, clock_timestamp()) OR tried_at < as_of));
END $$;

-- Whether the logs hold anything that cut sees and the view has not applied.
CREATE OR REPLACE FUNCTION trellis.has_unapplied(view_id integer, cut pg_snapshot) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  sealed constant pg_snapshot := (SELECT sealed FROM trellis.progress WHERE view = view_id);
BEGIN
  RETURN EXISTS (SELECT FROM trellis.source WHERE view = view_id AND trellis.has_changes(stem, sealed, cut))
    OR EXISTS (SELECT FROM trellis.markers(view_id, sealed, cut))
    OR EXISTS (SELECT FROM trellis.segment WHERE view = view_id AND NOT drained AND NOT trellis.covers(since, cut));
END $$;

-- Whether anything that cut sees is not applied yet, or the clock is earlier than as_of. Writes nothing.
CREATE OR REPLACE FUNCTION trellis.is_behind(v trellis.view, cut pg_snapshot, as_of timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF NOT v.built OR v.successor IS NOT NULL THEN
    RETURN true;
  ELSIF v.clock_tick IS NOT NULL THEN
    IF (SELECT clock FROM trellis.progress WHERE view = v.id) < coalesce(as_of, clock_timestamp() - v.clock_tick) THEN
      RETURN true;
    END IF;
  END IF;
  RETURN trellis.has_unapplied(v.id, cut) OR trellis.has_repairs(v.id, cut, as_of);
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
  UPDATE trellis.progress SET drained = last.until, shown = NULL, interrupted_at = NULL, interruption = NULL, outlasts = false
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
  SELECT sealed, trellis.without_self(pg_current_snapshot()) INTO previous, present FROM trellis.progress WHERE view = view_id;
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
