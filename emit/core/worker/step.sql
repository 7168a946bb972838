-- The step, which workers call in a transaction of its own at READ COMMITTED.

-- Whether this transaction has written a source of the view. No snapshot can tell those writes from its later ones.
CREATE OR REPLACE FUNCTION trellis.has_written(view_id integer) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  seeing constant pg_snapshot := trellis.with_self(pg_current_snapshot());
  blind constant pg_snapshot := trellis.without_self(seeing);
BEGIN
  RETURN EXISTS (SELECT FROM trellis.source WHERE view = view_id AND trellis.has_changes(stem, blind, seeing))
    OR EXISTS (SELECT FROM trellis.markers(view_id, blind, seeing));
END $$;

-- A build, or what has to come before it. The caller holds the lock row FOR UPDATE.
CREATE OR REPLACE FUNCTION trellis.build_step(v trellis.view) RETURNS trellis.outcome
LANGUAGE plpgsql AS $$
DECLARE
  outcome constant trellis.outcome := trellis.build_lower(v);
  aligned record;
BEGIN
  IF outcome IS NOT NULL THEN
    RETURN outcome;
  ELSIF NOT trellis.is_meeting(v) THEN
    PERFORM trellis.build(v);
    RETURN 'built';
  END IF;
  aligned := trellis.align(v);
  RETURN coalesce(aligned.outcome, CASE WHEN trellis.build_at(v, aligned.own) THEN 'built' ELSE 'advanced' END::trellis.outcome);
END $$;

-- A page of a view in a stack, or what has to come before it. The caller holds the lock row FOR UPDATE.
CREATE OR REPLACE FUNCTION trellis.stacked_page(v trellis.view, cut pg_snapshot, as_of timestamptz) RETURNS trellis.outcome
LANGUAGE plpgsql AS $$
DECLARE
  aligned constant record := trellis.align(v);
  own constant trellis.cut := aligned.own;
  outcome trellis.outcome;
BEGIN
  IF aligned.outcome IS NOT NULL THEN
    RETURN aligned.outcome;
  ELSIF own.view IS NULL THEN
    RETURN trellis.exclusive_page(v, aligned.present, as_of);
  END IF;
  outcome := trellis.exclusive_page(v, trellis.snapshot_at(own, aligned.present, (SELECT sealed FROM trellis.progress WHERE view = v.id)), as_of);
  IF outcome = 'advanced' THEN
    RETURN outcome;  -- it did something else
  END IF;
  PERFORM trellis.reach_cut(own);
  RETURN CASE WHEN outcome = 'busy' OR coalesce(trellis.covers(own.snapshot, cut), own.top = v.id) THEN outcome ELSE 'advanced' END;
END $$;

-- What a step does on a view that is running.
CREATE OR REPLACE FUNCTION trellis.work(v trellis.view, cut pg_snapshot, as_of timestamptz) RETURNS trellis.outcome
LANGUAGE plpgsql AS $$
DECLARE
  may_have_written constant boolean := pg_current_xact_id_if_assigned() IS NOT NULL;
  stacked boolean;
  exclusive boolean;
  quick trellis.batch;
  outcome trellis.outcome;
BEGIN
  IF v.built AND NOT may_have_written AND NOT trellis.is_parallel(v) THEN
    quick := trellis.quick_batch(v);
  END IF;
  IF quick.view IS NULL AND (trellis.audit(v) OR trellis.audit_guard(v)) THEN
    RETURN 'audited';
  END IF;
  stacked := NOT trellis.is_parallel(v) AND trellis.is_stacked(v);
  IF quick.view IS NOT NULL AND NOT stacked THEN
    outcome := trellis.quick_page(v, quick, cut, as_of);
    IF outcome IS NOT NULL THEN
      RETURN outcome;
    END IF;
  END IF;
  IF NOT trellis.is_behind(v, coalesce(cut, pg_current_snapshot()), as_of) AND (NOT stacked OR (trellis.next_cut(v.id)).view IS NULL) THEN
    RETURN 'idle';
  ELSIF may_have_written AND (NOT v.built OR (stacked AND trellis.is_meeting(v))) AND trellis.has_written(v.id) THEN
    RETURN 'advanced';
  END IF;

  exclusive := trellis.needs_exclusive_page(v, as_of);
  IF NOT trellis.lock_view(v.id, exclusive, wait => cut IS NOT NULL) THEN
    RETURN 'busy';
  ELSIF v IS DISTINCT FROM (SELECT seen FROM trellis.view AS seen WHERE id = v.id) THEN
    RETURN 'advanced';
  END IF;
  PERFORM trellis.make_room(v);
  IF NOT v.built THEN
    RETURN trellis.build_step(v);
  ELSIF v.successor IS NOT NULL THEN
    RETURN trellis.switch_target(v);
  ELSIF stacked THEN
    RETURN trellis.stacked_page(v, cut, as_of);
  ELSIF exclusive THEN
    RETURN trellis.exclusive_page(v, trellis.without_self(pg_current_snapshot()), as_of);
  END IF;
  RETURN trellis.concurrent_page(v);
END $$;

-- What comes of an error that will not pass: a build if that can help, and otherwise a stop.
CREATE OR REPLACE FUNCTION trellis.answer_error(v trellis.view, code text, message text) RETURNS trellis.outcome
LANGUAGE plpgsql AS $$
BEGIN
  IF v.built AND trellis.failure(code) = 'costly' THEN
    PERFORM trellis.mark_costly(v.id, message);
  ELSIF v.built AND trellis.failure(code) = 'row' THEN
    -- No one change is to blame, as when a truncate or the clock brings bad rows together. A build can hold them.
    RAISE WARNING '% will be rebuilt: %', v.target, message;
    PERFORM trellis.mark_unbuilt(v.id, message);
  ELSIF trellis.mark_stopped(v, message) THEN
    RETURN 'stopped';
  END IF;
  RETURN 'advanced';
END $$;

-- Does one transaction's worth of work on a view, and says how it went:
--
--   idle      there was nothing to do, or nothing can be done until a view under it runs again
--   applied   a page applied everything committed before it, or before its cut
--   advanced  something was done and there may be more: commit and call again
--   built     the same, after a build
--   audited   the same, after the audit mended something; a caller with a cut takes a new one
--   busy      another transaction is in the way: call again after a pause
--   paused, stopped, detached, gone
--
-- A worker passes only the view. A caller that waits for the transactions that cut
-- sees passes that too, and then waits for a running page rather than give way.
-- With as_of, the clock is advanced to that time, and dependent held rows are retried.
-- With even_paused an operator asks, who gets an error in place of a wait for another view.
--
-- It runs the view's functions and its target's triggers. SECURITY DEFINER gives them the rights of the
-- views' owner, and unlike SET ROLE they cannot undo it. Deferred triggers are fired before that ends.
CREATE OR REPLACE FUNCTION trellis.step(
  view_id integer, cut pg_snapshot DEFAULT NULL, as_of timestamptz DEFAULT NULL, even_paused boolean DEFAULT false
) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '500ms' SET jit = off SET row_security = off
SET TimeZone = 'UTC' SET extra_float_digits = 1 SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  v trellis.view;
  outcome trellis.outcome;
BEGIN
  SELECT * INTO v FROM trellis.view WHERE id = view_id;
  IF NOT FOUND THEN
    RETURN 'gone';
  ELSIF trellis.hindrance(v) IN ('detached', 'stopped') OR (v.paused AND NOT even_paused) THEN
    RETURN trellis.hindrance(v);
  END IF;
  BEGIN
    outcome := trellis.work(v, cut, as_of);
    IF outcome NOT IN ('idle', 'audited') THEN
      SET CONSTRAINTS ALL IMMEDIATE;
    END IF;
  EXCEPTION
    WHEN lock_not_available OR deadlock_detected OR serialization_failure THEN
      RETURN 'busy';
    WHEN OTHERS OR assert_failure THEN
      IF trellis.failure(SQLSTATE) = 'transient' THEN
        RAISE;
      END IF;
      RETURN trellis.answer_error(v, SQLSTATE, SQLERRM);
  END;
  IF even_paused AND outcome = 'idle' AND trellis.is_behind(v, cut, NULL) AND trellis.hindrance(trellis.awaited_view(v)) <> 'building' THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = v.name || ' ' || trellis.waiting_note(v), HINT = 'Have that view run again first.';
  END IF;
  RETURN outcome;
END $$;
