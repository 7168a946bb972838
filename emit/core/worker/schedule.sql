-- Which views to step, and in which order.

-- A view and the maintained views under it, or all views, each after those that it reads.
CREATE OR REPLACE FUNCTION trellis.chain(view regclass DEFAULT NULL) RETURNS integer[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
  top integer;
BEGIN
  PERFORM trellis.adopt();
  IF view IS NOT NULL THEN
    top := (trellis.find_view(view)).id;
  END IF;
  IF NOT EXISTS (SELECT FROM trellis.view AS v WHERE EXISTS (SELECT FROM trellis.capture WHERE relation IN (v.target, v.successor))) THEN
    RETURN ARRAY(SELECT id FROM trellis.view WHERE top IS NULL OR id = top ORDER BY id);
  END IF;
  RETURN ARRAY(
    SELECT s.id FROM trellis.view AS v, trellis.stack(v.id, in_step => false) AS s WHERE top IS NULL OR v.id = top
    GROUP BY s.id ORDER BY max(s.depth) DESC, s.id);
END $$;

-- Every view that is running, how many workers it may have, and whether it has work for them. Writes nothing.
-- It does not audit, so workers also step each view now and then.
CREATE OR REPLACE FUNCTION trellis.due() RETURNS TABLE (id integer, name text, workers integer, due boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '10ms' SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
  v trellis.view;
  edited constant regclass[] := ARRAY(SELECT relation FROM trellis.edit);
  cut_views constant integer[] := ARRAY(SELECT view FROM trellis.cut WHERE reached IS NULL AND trellis.is_reachable(top));
  any_halted constant boolean := EXISTS (SELECT FROM trellis.view AS w WHERE trellis.hindrance(w) <> 'building');
BEGIN
  FOR v IN SELECT * FROM trellis.view WHERE error IS NULL AND NOT paused AND NOT detached ORDER BY view.id LOOP
    id := v.id;
    name := v.name;
    workers := CASE WHEN v.concurrent AND v.built THEN v.workers ELSE 1 END;
    BEGIN
      due := trellis.is_behind(v, pg_current_snapshot(), NULL);
      IF due AND any_halted AND v.successor IS NULL THEN
        due := coalesce(trellis.hindrance(trellis.awaited_view(v)), 'building') = 'building';
      END IF;
      due := due OR v.id = ANY (cut_views) OR v.target = ANY (edited);
    EXCEPTION WHEN OTHERS THEN
      due := true;  -- its step will meet the error, and deal with it
    END;
    RETURN NEXT;
  END LOOP;
END $$;
