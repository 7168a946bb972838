-- Housekeeping, in transactions of its own.

-- Deletes the J rows that a truncate left counting nothing, and folds drained segments into the prefix.
CREATE OR REPLACE FUNCTION trellis.tidy_view(v trellis.view) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  side trellis.side;
BEGIN
  IF NOT trellis.lock_view(v.id, exclusive => v.littered, wait => false) THEN
    RETURN false;
  END IF;
  IF NOT v.littered THEN
    PERFORM trellis.fold_segments(v.id);
    RETURN false;
  END IF;
  FOR side IN SELECT * FROM trellis.side WHERE view = v.id AND kind = 'matches' LOOP
    EXECUTE format('DELETE FROM %I.%I WHERE %s', v.home, side.cells, trellis.each(side.partials, '%I = 0', ' AND '));
  END LOOP;
  PERFORM trellis.mark_littered(v.id, false);
  RETURN true;
END $$;

-- Does one piece of housekeeping, and says whether to commit and call again. With nothing to do it writes nothing.
CREATE OR REPLACE FUNCTION trellis.tidy() RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  v trellis.view;
  c trellis.capture;
BEGIN
  FOR v IN
    SELECT * FROM trellis.view
    WHERE built AND error IS NULL AND (littered OR id IN (SELECT view FROM trellis.segment WHERE drained))
  LOOP
    IF trellis.tidy_view(v) THEN
      RETURN true;
    END IF;
  END LOOP;
  -- An unbuilt view keeps no log, but one that is about to be built at a cut needs what came after that.
  FOR c IN
    SELECT * FROM trellis.capture
    WHERE stem NOT IN (
      SELECT s.stem FROM trellis.cut JOIN trellis.view AS w ON w.id = cut.view JOIN trellis.source AS s ON s.view = w.id
      WHERE NOT w.built AND made_at > clock_timestamp() - interval '1 minute')
  LOOP
    IF trellis.tidy_log(c.stem) THEN
      RETURN true;
    END IF;
  END LOOP;
  RETURN false;
EXCEPTION WHEN lock_not_available OR deadlock_detected OR undefined_table THEN
  RETURN false;  -- an install or a page is in the way
END $$;
