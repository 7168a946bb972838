-- How pages are planned. Planning would be most of a small page's time, so it uses
-- plans that are kept. Those are made for a few rows and for the tables' sizes at
-- the time, so a larger page plans each statement anew, and a table that grows is analyzed.

-- Raises work_mem to four rounds of deltas for the rest of the transaction, as hashing a backlog into cells would spill at the default.
CREATE OR REPLACE FUNCTION trellis.make_room(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF pg_size_bytes(current_setting('work_mem')) < 4::bigint * v.page_bytes THEN
    PERFORM set_config('work_mem', (v.page_bytes / 256)::text, true);
  END IF;
END $$;

-- Gives up the kept plans for the rest of a page in which a few changes have fanned out into many.
CREATE OR REPLACE FUNCTION trellis.mind_fan_out(deltas integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF deltas > trellis.few() THEN
    SET LOCAL plan_cache_mode = force_custom_plan;
  END IF;
END $$;

-- Analyzes each table that has doubled since it last was, which also ends every session's plans for it.
CREATE OR REPLACE FUNCTION trellis.analyze_outgrown(v trellis.view) RETURNS void
LANGUAGE plpgsql SET default_statistics_target = 10 SET client_min_messages = error AS $$
DECLARE
  outgrown regclass;
BEGIN
  FOR outgrown IN
    SELECT oid FROM pg_class
    WHERE oid = ANY (v.target::oid || ARRAY(SELECT to_regclass(format('%I.%I', v.home, cells))::oid FROM trellis.side WHERE view = v.id))
      AND pg_relation_size(oid) > (2 * relpages::bigint + 4) * current_setting('block_size')::integer
  LOOP
    EXECUTE format('ANALYZE (SKIP_LOCKED) %s', outgrown);
  END LOOP;
END $$;

-- glibc hands a backend's memory back after each transaction, and faulting it in again is a quarter of a small page's time.
-- Once a block has been freed, it keeps up to twice that much. This frees one, and is marked IMMUTABLE to do so once per plan.
CREATE OR REPLACE FUNCTION trellis.keep_memory() RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN repeat('        ', 131072) IS NOT NULL;

-- Makes the settings for a batch that SET clauses should not: kept plans if it is small, and timezone_abbreviations,
-- whose file PostgreSQL would read at every call. trellis.apply takes the latter back, as a live read's rollback does.
CREATE OR REPLACE FUNCTION trellis.begin_batch(batch trellis.batch) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF batch.small AND trellis.keep_memory() THEN
    SET LOCAL plan_cache_mode = force_generic_plan;
  END IF;
  IF current_setting('timezone_abbreviations') <> 'Default' THEN
    SET LOCAL timezone_abbreviations = 'Default';
  END IF;
END $$;
