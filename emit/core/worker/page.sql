-- Pages: the transactions that bring a view up to date.

-- Takes note of the truncates that a batch spans: raises the floors, forgets the held rows, and returns the batch
-- with the sources whose cells are to go. That refills what an outer join preserves. The caller holds the lock row FOR UPDATE.
CREATE OR REPLACE FUNCTION trellis.with_truncates(v trellis.view, batch trellis.batch) RETURNS trellis.batch
LANGUAGE plpgsql AS $$
DECLARE
  cleared record;
BEGIN
  INSERT INTO trellis.floor AS f (view, source, leaf, position)
  SELECT v.id, source, leaf, max(position) FROM trellis.markers(v.id, batch.since, batch.until) GROUP BY source, leaf
  ON CONFLICT (view, source, leaf) DO UPDATE SET position = greatest(f.position, excluded.position);

  FOR cleared IN SELECT source, array_agg(DISTINCT leaf) AS leaves FROM trellis.markers(v.id, batch.since, batch.until) GROUP BY source LOOP
    batch.cleared := batch.cleared || cleared.source;
    batch.leaves := batch.leaves || cleared.leaves;
    EXECUTE format('DELETE FROM %s %s', trellis.hidden(v, cleared.source, 'held'),
      CASE WHEN 0 <> ALL (cleared.leaves) THEN 'WHERE _leaf = ANY ($1)' END) USING cleared.leaves;
  END LOOP;
  PERFORM trellis.count_held(v), trellis.mark_littered(v.id, true);
  batch.sources := ARRAY(SELECT unnest(batch.sources) UNION SELECT unnest(batch.cleared));
  batch.small := false;
  RETURN batch;
END $$;

-- Applies a batch's truncates alone, and returns the rest of it.
CREATE OR REPLACE FUNCTION trellis.clear_first(v trellis.view, batch trellis.batch) RETURNS trellis.batch
LANGUAGE plpgsql AS $$
DECLARE
  clearing trellis.batch := trellis.new_batch(v, 'clear', batch.cleared);
BEGIN
  IF batch.cleared IS NOT NULL THEN
    clearing.cleared := batch.cleared;
    clearing.leaves := batch.leaves;
    PERFORM trellis.apply(v, clearing);
    batch.cleared := NULL;
  END IF;
  RETURN batch;
END $$;

-- Applies a batch, or else finds the rows that fail and applies the rest. Where a truncate goes
-- together with the rows that were put back, the target gets only the difference.
CREATE OR REPLACE FUNCTION trellis.apply_or_isolate(v trellis.view, batch trellis.batch) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF v.state_fingerprint IS NULL THEN
    batch := trellis.clear_first(v, batch);  -- the SQL of release 1 cannot do both at once
  END IF;
  IF NOT trellis.writes_held_key(v, batch) THEN
    BEGIN
      PERFORM trellis.apply(v, batch);
      RETURN;
    EXCEPTION WHEN OTHERS OR assert_failure THEN
      IF trellis.failure(SQLSTATE) <> 'row' THEN
        RAISE;
      END IF;
    END;
  END IF;
  batch := trellis.clear_first(v, batch);
  PERFORM trellis.isolate(v, batch, retry => 'written');
  IF batch.clock IS NOT NULL THEN
    batch.sources := '{}';
    PERFORM trellis.apply(v, batch);
  END IF;
END $$;

-- The time to which a page advances the view's clock, or NULL if that is late enough.
CREATE OR REPLACE FUNCTION trellis.next_clock(v trellis.view, clock timestamptz, as_of timestamptz) RETURNS timestamptz
LANGUAGE sql
RETURN CASE WHEN clock < coalesce(as_of, clock_timestamp() - v.clock_tick) THEN greatest(clock_timestamp(), as_of) END;

CREATE OR REPLACE FUNCTION trellis.apply_alone(v trellis.view, batch trellis.batch) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  started constant timestamptz := clock_timestamp();
BEGIN
  PERFORM trellis.apply_or_isolate(v, batch);
  -- A quick page cannot have added much, and looking at every table would be a good part of its time. So one in eight does.
  IF clock_timestamp() - started > interval '3 ms' OR hashtext(batch.until::text) % 8 = 0 THEN
    PERFORM trellis.analyze_outgrown(v);
  END IF;
END $$;

CREATE OR REPLACE FUNCTION trellis.note_applied(batch trellis.batch) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.progress
  SET drained = batch.until, sealed = batch.until, clock = coalesce(batch.clock, clock),
      shown = NULL, interrupted_at = NULL, interruption = NULL, outlasts = false
  WHERE view = batch.view;
END $$;

-- A page that holds the lock row FOR UPDATE. It applies the oldest segment, or with
-- none stored everything that until sees, so readers go from one snapshot to the next.
CREATE OR REPLACE FUNCTION trellis.exclusive_page(v trellis.view, until pg_snapshot, as_of timestamptz) RETURNS trellis.outcome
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
  batch := trellis.changes_between(v, coalesce(oldest.since, p.drained), coalesce(oldest.until, until));
  batch.clock := trellis.next_clock(v, p.clock, as_of);

  SELECT count(*) > 0, min(gap) INTO marked, lost FROM trellis.markers(v.id, batch.since, batch.until);
  IF lost IS NOT NULL THEN
    PERFORM trellis.require_build(v.id, lost);
    RETURN 'advanced';
  END IF;
  IF marked THEN
    batch := trellis.with_truncates(v, batch);
  END IF;
  PERFORM trellis.apply_alone(v, batch);

  IF oldest.id IS NOT NULL THEN
    UPDATE trellis.segment SET drained = true WHERE view = v.id AND id = oldest.id;
    RETURN 'advanced';
  END IF;
  PERFORM trellis.note_applied(batch);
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

-- Takes the lock row, and applies a batch that the shortcut found before. Returns NULL if someone else has been at the view in between.
CREATE OR REPLACE FUNCTION trellis.quick_page(v trellis.view, batch trellis.batch, cut pg_snapshot, as_of timestamptz) RETURNS trellis.outcome
LANGUAGE plpgsql AS $$
DECLARE
  covered constant boolean := pg_snapshot_xmax(cut) <= pg_snapshot_xmax(batch.since) AND trellis.covers(batch.since, cut);
BEGIN
  IF v.clock_tick IS NOT NULL THEN
    SELECT trellis.next_clock(v, clock, as_of) INTO batch.clock FROM trellis.progress WHERE view = v.id;
  END IF;
  IF batch.clock IS NULL AND (batch.sources = '{}' OR covered) THEN
    RETURN 'idle';
  ELSIF NOT trellis.lock_view(v.id, exclusive => true, wait => cut IS NOT NULL) THEN
    RETURN 'busy';
  END IF;
  IF NOT EXISTS (
    SELECT FROM trellis.view AS seen JOIN trellis.progress AS p ON p.view = seen.id
    WHERE seen.id = v.id AND seen IS NOT DISTINCT FROM v AND p.sealed::text = batch.since::text
  ) THEN
    RETURN NULL;
  END IF;
  PERFORM trellis.make_room(v), trellis.apply_alone(v, batch), trellis.note_applied(batch);
  RETURN 'applied';
END $$;

-- A page that shares the lock row with others. It claims a segment in
-- front of the first barrier, or seals one. It leaves bad rows to an exclusive page.
CREATE OR REPLACE FUNCTION trellis.concurrent_page(v trellis.view) RETURNS trellis.outcome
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
    EXCEPTION WHEN OTHERS OR assert_failure THEN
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
  IF NOT trellis.is_parallel(v) OR NOT v.built OR v.successor IS NOT NULL THEN
    RETURN true;
  END IF;
  RETURN trellis.has_repairs(v.id, pg_current_snapshot(), as_of)
    OR coalesce((SELECT barrier FROM trellis.segment WHERE view = v.id AND NOT drained ORDER BY id LIMIT 1), false);
END $$;
