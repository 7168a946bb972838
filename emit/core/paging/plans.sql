-- How pages are planned. Planning would be most of a small page's time, so it uses
-- plans that are kept. Those are made for a few rows and for the tables' sizes at
-- the time, so a larger page plans each statement anew, and a table that grows is analyzed.

CREATE OR REPLACE FUNCTION trellis.few() RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 100;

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
  IF deltas > 4 * trellis.few() THEN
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

-- Has the caller use kept plans for a small batch. It is for a STABLE function, which cannot SET.
CREATE OR REPLACE FUNCTION trellis.choose_plans(batch trellis.batch) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF batch.small THEN
    SET LOCAL plan_cache_mode = force_generic_plan;
  END IF;
END $$;
