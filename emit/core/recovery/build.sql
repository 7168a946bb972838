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

-- Fills every table and the target from the sources, and returns the snapshot that it read.
-- Without read_sources it takes them to be empty, for which release 1's SQL needs the sides that they feed emptied first.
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
  -- A lookup now finds each source less what is staged, which is nothing.
  PERFORM trellis.mark_built(v.id, snapshot), trellis.mark_unbuilt(v.id, v.build_reason);
  PERFORM trellis.fill(v, read_sources => false);
  PERFORM trellis.apply_staged(v, failed => true);
  RETURN snapshot;
END $$;

-- Drops the indexes of tables that have never been filled and that nobody is using, and returns the statements that make them again.
CREATE OR REPLACE FUNCTION trellis.lift_indexes(v trellis.view) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
  lifted record;
  statements text[] := '{}';
BEGIN
  -- A small build would spend more on the indexes than it saves.
  IF (SELECT drained IS NOT NULL FROM trellis.progress WHERE view = v.id)
     OR (SELECT coalesce(sum(pg_relation_size(oid)), 0) FROM trellis.read_tables(v.id)) < 1024 * 1024 THEN
    RETURN statements;
  END IF;
  FOR lifted IN
    SELECT indrelid::regclass AS relation, indexrelid::regclass AS index, pg_get_indexdef(indexrelid) AS statement FROM pg_index
    WHERE indrelid = ANY (ARRAY(SELECT format('%I.%I', v.home, cells)::regclass::oid FROM trellis.side WHERE view = v.id))
  LOOP
    EXECUTE format('LOCK %s NOWAIT; DROP INDEX %s', lifted.relation, lifted.index);
    statements := statements || lifted.statement;
  END LOOP;
  RETURN statements;
EXCEPTION WHEN lock_not_available THEN
  RETURN '{}';
END $$;

-- The rebuild for sources that hold a bad row, where each such row fails by itself: it holds
-- those, and corrects the tables in place, so that the target still gets only true changes. Returns NULL if that fails.
CREATE OR REPLACE FUNCTION trellis.fill_in_place(v trellis.view) RETURNS pg_snapshot
LANGUAGE plpgsql AS $$
DECLARE
  snapshot constant pg_snapshot := pg_current_snapshot();
  filled boolean;
BEGIN
  EXECUTE format('SELECT EXISTS (SELECT FROM %I.target)', v.home) INTO filled;
  IF NOT filled OR trellis.repartitioned(v.id) <> '{}' THEN
    RETURN NULL;
  END IF;
  PERFORM trellis.mark_built(v.id, snapshot), trellis.mark_unbuilt(v.id, v.build_reason);
  PERFORM trellis.hold_unlogged_rows(v, s, 'true') FROM trellis.source AS s WHERE view = v.id;
  EXECUTE format('SELECT %I.repair($1)', v.home) USING v.id;
  PERFORM trellis.count_held(v);
  RETURN snapshot;
EXCEPTION WHEN OTHERS OR assert_failure THEN
  IF trellis.failure(SQLSTATE) NOT IN ('row', 'costly') THEN
    RAISE;
  END IF;
  RETURN NULL;
END $$;

-- Fills every hidden table and the target from one snapshot of the sources, without
-- blocking writers. Readers keep the old rows until it commits. The caller holds the lock row FOR UPDATE.
CREATE OR REPLACE FUNCTION trellis.build(v trellis.view) RETURNS void
LANGUAGE plpgsql SET default_statistics_target = 10 AS $$
DECLARE
  snapshot pg_snapshot;
  side trellis.side;
  indexes text[];
  statement text;
BEGIN
  PERFORM trellis.lock_sources(v);
  PERFORM trellis.forget_history(v), trellis.refit_calls(v), trellis.describe_release1_tables(v);
  UPDATE trellis.progress SET clock = greatest(clock, clock_timestamp()) WHERE view = v.id AND v.clock_tick IS NOT NULL;
  BEGIN
    indexes := trellis.lift_indexes(v);
    snapshot := trellis.fill(v, read_sources => true);
    FOREACH statement IN ARRAY indexes LOOP
      EXECUTE statement;
    END LOOP;
  EXCEPTION WHEN OTHERS OR assert_failure THEN
    IF trellis.failure(SQLSTATE) <> 'row' THEN
      RAISE;
    END IF;
    snapshot := coalesce(trellis.fill_in_place(v), trellis.fill_carefully(v));
  END;
  FOR side IN SELECT * FROM trellis.side WHERE view = v.id LOOP
    EXECUTE format('ANALYZE (SKIP_LOCKED) %I.%I', v.home, side.cells);
  END LOOP;
  PERFORM trellis.note_new_leaves(v);
  PERFORM trellis.mark_built(v.id, snapshot);
END $$;
