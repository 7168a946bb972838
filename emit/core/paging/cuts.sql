-- Cuts: how all that a view reads comes to stand at one snapshot.
--
-- The images of a maintained view carry its page's transaction, not the user's. So when the views under a
-- top lag, it stores a cut at the present snapshot. Each of them makes that the end of its next page, records
-- that it has reached it, and goes on. When all have, the top applies what the cut sees of its tables,
-- and what the views under it wrote until they reached it. A view under several tops takes their cuts in order.

-- Stores a cut for the views under a top. It holds their fences from before its snapshot until it commits,
-- so that no page of theirs can go past the cut without having seen it.
CREATE OR REPLACE FUNCTION trellis.open_cut(top_id integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM FROM trellis.fence WHERE view IN (SELECT id FROM trellis.stack(top_id, in_step => true)) ORDER BY view FOR UPDATE;
  WITH present AS MATERIALIZED (
    SELECT trellis.without_self(pg_current_snapshot()) AS snapshot, clock_timestamp() AS made_at, top_id || trellis.lagging(top_id) AS views)
  INSERT INTO trellis.cut (view, top, depth, snapshot, made_at)
  SELECT id, top_id, depth, snapshot, made_at FROM present JOIN trellis.stack(top_id, in_step => true) ON id = ANY (views);
END $$;

-- Waits for a cut that is being stored for this view. It keeps no lock.
CREATE OR REPLACE FUNCTION trellis.pass_fence(view_id integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM FROM trellis.fence WHERE view = view_id FOR SHARE;
  RAISE SQLSTATE 'TR002';  -- only a rollback releases a lock
EXCEPTION WHEN SQLSTATE 'TR002' THEN
  NULL;
END $$;

-- Whether every view that has yet to reach a top's cut can. One that was built since has gone past it,
-- and so has the copy of a partition that was adopted since, which stands in for the images before it.
CREATE OR REPLACE FUNCTION trellis.is_reachable(top_id integer) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN NOT EXISTS (
    SELECT FROM trellis.cut AS c JOIN trellis.view AS v ON v.id = c.view JOIN trellis.progress AS p ON p.view = c.view
    WHERE c.top = top_id AND c.reached IS NULL AND (
      trellis.is_parallel(v) OR (c.view <> c.top AND trellis.hindrance(v) IS NOT NULL)
      OR (v.built AND NOT trellis.covers(c.snapshot, coalesce(p.shown, p.sealed)))
      OR EXISTS (
        SELECT FROM trellis.source AS s JOIN trellis.marker AS m USING (stem)
        WHERE s.view = c.view AND m.basis IS NOT NULL AND NOT pg_visible_in_snapshot(m.xid, c.snapshot))));
END $$;

-- The cut at which the view's next page has to end, if there is one.
CREATE OR REPLACE FUNCTION trellis.next_cut(view_id integer) RETURNS trellis.cut
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT c FROM trellis.cut AS c WHERE view = view_id AND reached IS NULL AND trellis.is_reachable(top) ORDER BY made_at LIMIT 1);
END $$;

-- The deepest view under this cut's view that has yet to reach it, if there is one.
CREATE OR REPLACE FUNCTION trellis.straggler(own trellis.cut) RETURNS integer
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT view FROM trellis.cut
    WHERE top = own.top AND reached IS NULL AND depth > own.depth AND view IN (SELECT id FROM trellis.stack(own.view, in_step => true))
    ORDER BY depth DESC, view LIMIT 1);
END $$;

-- The transactions that have images or markers in a log, and that a snapshot does not see.
CREATE OR REPLACE FUNCTION trellis.logged_after(log_stem name, snapshot pg_snapshot) RETURNS SETOF xid8
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
  RETURN QUERY SELECT xid FROM trellis.marker WHERE stem = log_stem AND NOT pg_visible_in_snapshot(xid, snapshot);
  IF trellis.has_changes(log_stem, snapshot, pg_current_snapshot()) THEN
    RETURN QUERY EXECUTE format('SELECT DISTINCT _xid FROM trellis_log.%I WHERE _xid >= $1 OR _xid = ANY ($2)', log_stem || '_log')
    USING pg_snapshot_xmax(snapshot), trellis.in_progress(snapshot);
  END IF;
END $$;

-- The snapshot in which a view's sources stand at a cut that those under it have reached. No transaction ever
-- had it: it is a later one, less the transactions that wrote a table after the cut, and the pages that took a
-- view past it. So it differs from the cut only in pages, and its size follows the backlog and not the time.
-- It sees all that applied does, which is NULL for a build.
CREATE OR REPLACE FUNCTION trellis.snapshot_at(own trellis.cut, later pg_snapshot, applied pg_snapshot) RETURNS pg_snapshot
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN trellis.excluding(later, ARRAY(
    SELECT xid
    FROM trellis.source AS s
      LEFT JOIN (trellis.lowers(own.view) AS l JOIN trellis.cut AS theirs ON theirs.view = l.id AND theirs.top = own.top) USING (stem),
      trellis.logged_after(s.stem, own.snapshot) AS xid
    WHERE s.view = own.view AND pg_visible_in_snapshot(xid, applied) IS NOT TRUE
    -- A page whose trigger wrote one of the tables has to be applied whole.
    GROUP BY xid HAVING bool_or(pg_visible_in_snapshot(xid, theirs.reached)) IS NOT TRUE));
END $$;

-- Records that this transaction has brought a view to a cut.
CREATE OR REPLACE FUNCTION trellis.reach_cut(own trellis.cut) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.progress SET shown = own.snapshot WHERE view = own.view;
  IF own.view = own.top THEN
    DELETE FROM trellis.cut WHERE top = own.top;
  ELSE
    UPDATE trellis.cut SET reached = trellis.with_self(pg_current_snapshot()) WHERE (view, top, made_at) = (own.view, own.top, own.made_at);
  END IF;
END $$;
