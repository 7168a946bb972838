-- What workers call, each in a transaction of its own at READ COMMITTED: due, chain, step and tidy.

-- A build must not read a maintained view that has never been filled: readers would lose their old rows
-- for none. If there is such a view under this one, steps it and returns the outcome for this one.
CREATE OR REPLACE FUNCTION trellis.build_lower(v trellis.view) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
  unfilled constant integer := (
    SELECT min(lower.id)
    FROM trellis.source AS s JOIN trellis.capture AS c USING (stem)
      JOIN trellis.view AS lower ON c.relation = coalesce(lower.successor, lower.target)
      JOIN trellis.progress AS p ON p.view = lower.id
    WHERE s.view = v.id AND p.drained IS NULL AND NOT lower.detached);
BEGIN
  IF unfilled IS NULL THEN
    RETURN NULL;
  END IF;
  RETURN CASE trellis.step(unfilled) WHEN 'busy' THEN 'busy' WHEN 'paused' THEN 'paused' WHEN 'stopped' THEN 'paused' ELSE 'advanced' END;
END $$;

-- Does one transaction's worth of work on a view, and says how it went:
--
--   idle      there was nothing to do, and nothing was written
--   applied   a page applied everything committed before it
--   advanced  something was done and there may be more: commit and call again
--   built     the same, after a build
--   audited   the same, after the audit mended something; a caller with a cut takes a new one
--   busy      another transaction is in the way: call again after a pause
--   paused, stopped, detached, gone
--
-- A worker passes only the view. A caller that waits for the transactions that cut
-- sees passes that too, and then waits for a running page rather than give way.
-- With as_of, the clock is advanced to that time, and dependent held rows are retried.
CREATE OR REPLACE FUNCTION trellis.step(
  view_id integer, cut pg_snapshot DEFAULT NULL, as_of timestamptz DEFAULT NULL, even_paused boolean DEFAULT false
) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '500ms' SET jit = off SET row_security = off
SET TimeZone = 'UTC' SET extra_float_digits = 1 SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  v trellis.view;
  seen trellis.view;
  exclusive boolean;
  outcome text;
BEGIN
  SELECT * INTO v FROM trellis.view WHERE id = view_id;
  IF NOT FOUND OR v.detached OR v.error IS NOT NULL OR (v.paused AND NOT even_paused) THEN
    RETURN CASE WHEN NOT FOUND THEN 'gone' WHEN v.detached THEN 'detached' WHEN v.error IS NOT NULL THEN 'stopped' ELSE 'paused' END;
  END IF;
  PERFORM trellis.make_room(v);
  BEGIN
    IF trellis.audit(v) OR trellis.audit_guard(v) THEN
      RETURN 'audited';
    END IF;
    IF NOT trellis.is_behind(v, coalesce(cut, pg_current_snapshot()), as_of) THEN
      RETURN 'idle';
    END IF;
    exclusive := trellis.needs_exclusive_page(v, as_of);
    IF NOT trellis.lock_view(v.id, exclusive, wait => cut IS NOT NULL) THEN
      RETURN 'busy';
    END IF;
    SELECT * INTO seen FROM trellis.view WHERE id = view_id;
    IF seen IS DISTINCT FROM v THEN
      RETURN 'advanced';
    ELSIF NOT v.built THEN
      outcome := trellis.build_lower(v);
      IF outcome IS NOT NULL THEN
        RETURN outcome;
      END IF;
      PERFORM trellis.build(v);
      RETURN 'built';
    ELSIF v.successor IS NOT NULL THEN
      RETURN trellis.switch_target(v);
    ELSIF exclusive THEN
      RETURN trellis.exclusive_page(v, as_of);
    END IF;
    RETURN trellis.concurrent_page(v);
  EXCEPTION
    WHEN lock_not_available OR deadlock_detected OR serialization_failure THEN
      RETURN 'busy';
    WHEN OTHERS OR assert_failure THEN
      IF trellis.failure(SQLSTATE) = 'transient' THEN
        RAISE;
      ELSIF trellis.failure(SQLSTATE) = 'costly' AND v.built THEN
        PERFORM trellis.mark_costly(v.id, SQLERRM);
        RETURN 'advanced';
      ELSIF trellis.failure(SQLSTATE) = 'row' AND v.built THEN
        -- No one change is to blame, as when a truncate or the clock brings bad rows together. A build can hold them.
        RAISE WARNING '% will be rebuilt: %', v.target, SQLERRM;
        PERFORM trellis.mark_unbuilt(v.id, SQLERRM);
        RETURN 'advanced';
      END IF;
      RETURN CASE WHEN trellis.mark_stopped(v, SQLERRM) THEN 'stopped' ELSE 'advanced' END;
  END;
END $$;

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
  RETURN ARRAY(
    WITH RECURSIVE under (id, depth) AS (
      SELECT id, 0 FROM trellis.view WHERE top IS NULL OR id = top
      UNION
      SELECT v.id, depth + 1
      FROM under JOIN trellis.source AS s ON s.view = under.id JOIN trellis.capture AS c USING (stem)
        JOIN trellis.view AS v ON c.relation IN (v.target, v.successor)
      WHERE depth < 100)
    SELECT id FROM under GROUP BY id ORDER BY max(depth) DESC, id);
END $$;

-- Every view that is running, how many workers it may have, and whether it has work for them. Writes nothing.
-- It does not audit, so workers also step each view now and then.
CREATE OR REPLACE FUNCTION trellis.due() RETURNS TABLE (id integer, name text, workers integer, due boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '10ms' SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  v trellis.view;
BEGIN
  FOR v IN SELECT * FROM trellis.view WHERE error IS NULL AND NOT paused AND NOT detached ORDER BY view.id LOOP
    id := v.id;
    name := v.name;
    workers := CASE WHEN v.concurrent AND v.built THEN v.workers ELSE 1 END;
    BEGIN
      due := trellis.is_behind(v, pg_current_snapshot(), NULL) OR EXISTS (SELECT FROM trellis.edit WHERE relation = v.target);
    EXCEPTION WHEN OTHERS THEN
      due := true;  -- its step will meet the error, and deal with it
    END;
    RETURN NEXT;
  END LOOP;
END $$;
