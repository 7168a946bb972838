-- The bound on a page: one that would cost more than a build gives way to a build.

CREATE OR REPLACE FUNCTION trellis.give_way(reason text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  RAISE SQLSTATE 'TR003' USING MESSAGE = reason;
END $$;

CREATE OR REPLACE FUNCTION trellis.is_forced() RETURNS boolean
LANGUAGE sql STABLE
RETURN coalesce(nullif(current_setting('trellis.force_incremental', true), '')::boolean, false);

-- The tables that a build of the view would read, with the partitions in place of their parents.
CREATE OR REPLACE FUNCTION trellis.read_tables(view_id integer) RETURNS SETOF pg_class
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT t.* FROM pg_class AS t WHERE t.oid = ANY (ARRAY(
    SELECT unnest(c.leaves || c.relation::oid) FROM trellis.source AS s JOIN trellis.capture AS c USING (stem) WHERE s.view = view_id));
END;

-- About how many rows those have. A table that was never analyzed is taken to have one per 100 bytes.
CREATE OR REPLACE FUNCTION trellis.source_rows(view_id integer) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT coalesce(sum(pg_relation_size(oid) * CASE WHEN reltuples > 0 AND relpages > 0
      THEN reltuples / relpages / current_setting('block_size')::integer ELSE 0.01 END), 0)
    FROM trellis.read_tables(view_id));
END $$;

-- How many bytes of deltas or looked-up rows in one step of a page cost as much as a build. A byte on its way
-- through a page costs about what a build spends on 50 bytes of a source, or on 25 that it writes, and more
-- where it passes many lookups. NULL where no build can stand in.
CREATE OR REPLACE FUNCTION trellis.build_cost(v trellis.view) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF NOT v.built OR trellis.is_forced() THEN
    RETURN NULL;
  END IF;
  RETURN ((SELECT coalesce(sum(pg_relation_size(oid)), 0) FROM trellis.read_tables(v.id)) / 50
    + (SELECT coalesce(sum(pg_relation_size(to_regclass(format('%I.%I', v.home, cells)))), 0) FROM trellis.side WHERE view = v.id) / 25
    + pg_relation_size(coalesce(v.successor, v.target)) / 25)
    / (SELECT greatest(1, count(*) / 2) FROM trellis.lookup WHERE view = v.id);
END $$;

-- How many such bytes a step may hold in memory.
CREATE OR REPLACE FUNCTION trellis.memory_limit(batch trellis.batch) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN greatest(2::bigint * (batch).page_bytes, 16 * 1024 * 1024);

-- How many bytes one step of this batch may make. A batch that is a part of a page has its share of the page's cost.
CREATE OR REPLACE FUNCTION trellis.budget(batch trellis.batch) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET enable_seqscan = on AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = batch.view);
BEGIN
  IF NOT v.built AND batch.first_id = batch.last_id THEN
    RETURN 1024 * 1024 * 1024;  -- a build that applies one row has nothing to give way to
  END IF;
  RETURN least(trellis.memory_limit(batch), trellis.build_cost(v));
END $$;

-- Ends a batch that has overrun its budget. Where only memory is short, the error has the batch split as one with a bad row is.
CREATE OR REPLACE FUNCTION trellis.overrun(batch trellis.batch) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = on AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = batch.view);
  divisible constant boolean := batch.kind IN ('changes', 'staged') AND batch.sources <> '{}' AND batch.cleared IS NULL
    AND (batch.first_id = batch.last_id) IS NOT TRUE;
BEGIN
  IF NOT v.built OR (divisible AND (trellis.build_cost(v) * coalesce(batch.share, 1) <= trellis.memory_limit(batch)) IS NOT TRUE) THEN
    RAISE program_limit_exceeded USING MESSAGE = 'the changes reach more rows than fit in memory at once';
  END IF;
  RETURN trellis.give_way('a change reaches so many rows that a build costs less');
END $$;

-- True, unless a step has made more bytes than its budget. The first few are free, so that a small page never asks for that.
CREATE OR REPLACE FUNCTION trellis.affords(batch trellis.batch, bytes bigint, budget bigint) RETURNS boolean
LANGUAGE sql
RETURN bytes <= 262144 OR bytes <= budget OR trellis.overrun(batch);

-- Gives way if a batch has more than one image for every two rows of the sources, as reading the log then takes longer than reading them.
CREATE OR REPLACE FUNCTION trellis.weigh(batch trellis.batch) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  free constant integer := 20000;
  room bigint;
BEGIN
  IF batch.kind <> 'changes' OR batch.concurrent OR trellis.is_forced() THEN
    RETURN;
  END IF;
  FOR attempt IN 1..2 LOOP
    room := coalesce(room, free);
    IF (SELECT coalesce(sum(trellis.count_changes(stem, batch.since, batch.until, least(room + 1, 2147483647)::integer)), 0)
        FROM trellis.source WHERE view = batch.view AND label = ANY (batch.sources)) <= room THEN
      RETURN;
    END IF;
    room := greatest(free, trellis.source_rows(batch.view) / 2);
  END LOOP;
  PERFORM trellis.give_way('so many rows have changed that a build costs less');
END $$;

-- Gives way unless each looked-up source, less its unapplied images, is what the view has applied. The caller has locked them.
CREATE OR REPLACE FUNCTION trellis.require_past(batch trellis.batch) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  broken regclass;
BEGIN
  SELECT c.relation INTO broken
  FROM trellis.view AS v JOIN trellis.progress AS p ON p.view = v.id JOIN trellis.source AS s ON s.view = v.id JOIN trellis.capture AS c USING (stem)
  WHERE v.id = batch.view AND v.built AND EXISTS (SELECT FROM trellis.lookup AS l WHERE l.view = v.id AND l.source = s.label) AND (
    EXISTS (SELECT FROM trellis.marker AS m WHERE m.stem = s.stem AND m.xid >= pg_snapshot_xmin(p.drained) AND NOT pg_visible_in_snapshot(m.xid, p.drained))
    OR EXISTS (SELECT FROM trellis.request AS r WHERE r.view = v.id AND r.source = s.label)
    OR CASE WHEN '_leaf' = ANY (s.columns) THEN s.label = ANY (trellis.repartitioned(v.id)) END);
  IF FOUND THEN
    PERFORM trellis.give_way(format('%s is not stored, and was truncated, has other partitions or is to be recomputed', broken));
  END IF;
END $$;
