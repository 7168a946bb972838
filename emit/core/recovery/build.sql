-- Builds.

-- Forgets everything that a build's snapshot replaces.
CREATE OR REPLACE FUNCTION trellis.forget_history(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
BEGIN
  DELETE FROM trellis.segment WHERE view = v.id;
  DELETE FROM trellis.floor WHERE view = v.id;
  DELETE FROM trellis.request WHERE view = v.id;
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    EXECUTE format('DELETE FROM %s', trellis.hidden(v, s.label, 'held'));
  END LOOP;
  PERFORM trellis.count_held(v);
END $$;

-- Fills the derived tables and the target from the cells of the sides that sources
-- feed. With read_sources it fills those first, and returns the snapshot it read.
CREATE OR REPLACE FUNCTION trellis.fill(v trellis.view, read_sources boolean) RETURNS pg_snapshot
LANGUAGE plpgsql AS $$
DECLARE
  snapshot pg_snapshot;
BEGIN
  DELETE FROM trellis.quarantine WHERE view = v.id;
  -- A statement without parameters keeps its plan under any plan_cache_mode, and the last build may have been of empty tables.
  DISCARD PLANS;
  EXECUTE format('SELECT %I.build($1)', v.home) INTO snapshot USING read_sources;
  RETURN snapshot;
END $$;

-- The build for sources that hold a bad row: copy every source and the snapshot in one statement, start from
-- nothing, and apply the copies as changes. The copies come first, as a trigger on the target may write a source.
CREATE OR REPLACE FUNCTION trellis.fill_carefully(v trellis.view) RETURNS pg_snapshot
LANGUAGE plpgsql AS $$
DECLARE
  side trellis.side;
  s trellis.source;
  copies text[] := '{}';
  snapshot pg_snapshot;
BEGIN
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    copies := copies || format('%I AS (INSERT INTO %s SELECT NULL, 1, * FROM %s)',
      s.label, trellis.hidden(v, s.label, 'staged'), trellis.hidden(v, s.label, 'source'));
  END LOOP;
  EXECUTE format('WITH %s SELECT pg_current_snapshot()', array_to_string(copies, ', ')) INTO snapshot;
  FOR side IN SELECT * FROM trellis.side WHERE view = v.id AND source IS NOT NULL LOOP
    EXECUTE format('DELETE FROM %I.%I', v.home, side.cells);
  END LOOP;
  PERFORM trellis.fill(v, read_sources => false);
  PERFORM trellis.apply_staged(v, failed => true);
  RETURN snapshot;
END $$;

-- Fills every hidden table and the target from one snapshot of the sources, without
-- blocking writers. Readers keep the old rows until it commits. The caller holds the lock row FOR UPDATE.
CREATE OR REPLACE FUNCTION trellis.build(v trellis.view) RETURNS void
LANGUAGE plpgsql SET default_statistics_target = 10 AS $$
DECLARE
  snapshot pg_snapshot;
  side trellis.side;
BEGIN
  PERFORM trellis.lock_sources(v);
  PERFORM trellis.forget_history(v), trellis.refit_calls(v), trellis.describe_release1_tables(v);
  UPDATE trellis.progress SET clock = greatest(clock, clock_timestamp()) WHERE view = v.id AND v.clock_tick IS NOT NULL;
  BEGIN
    snapshot := trellis.fill(v, read_sources => true);
  EXCEPTION WHEN OTHERS OR assert_failure THEN
    IF trellis.failure(SQLSTATE) <> 'row' THEN
      RAISE;
    END IF;
    snapshot := trellis.fill_carefully(v);
  END;
  FOR side IN SELECT * FROM trellis.side WHERE view = v.id LOOP
    EXECUTE format('ANALYZE (SKIP_LOCKED) %I.%I', v.home, side.cells);
  END LOOP;
  PERFORM trellis.note_new_leaves(v);
  PERFORM trellis.mark_built(v.id, snapshot);
END $$;
