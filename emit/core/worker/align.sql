-- What a step does for a view in a stack, so that it never shows half a transaction. paging/cuts.sql has the idea.

-- Spends this transaction on a view under the one that was asked for, which need have no worker of its own.
CREATE OR REPLACE FUNCTION trellis.step_lower(lower_id integer, cut pg_snapshot) RETURNS trellis.outcome
LANGUAGE plpgsql AS $$
BEGIN
  RETURN CASE WHEN trellis.step(lower_id, cut) IN ('busy', 'idle') THEN 'busy' ELSE 'advanced' END;
END $$;

-- A build must not read a maintained view that has never been filled: readers would lose their old rows
-- for none. If there is such a view under this one, steps it and returns the outcome for this one.
CREATE OR REPLACE FUNCTION trellis.build_lower(v trellis.view) RETURNS trellis.outcome
LANGUAGE plpgsql AS $$
DECLARE
  unfilled constant trellis.view := (
    SELECT lower
    FROM trellis.source AS s JOIN trellis.capture AS c USING (stem)
      JOIN trellis.view AS lower ON c.relation = coalesce(lower.successor, lower.target)
      JOIN trellis.progress AS p ON p.view = lower.id
    WHERE s.view = v.id AND p.drained IS NULL AND NOT lower.detached
    ORDER BY lower.id LIMIT 1);
BEGIN
  RETURN CASE
    WHEN unfilled.id IS NULL THEN NULL
    WHEN trellis.hindrance(unfilled) <> 'building' THEN 'paused'
    ELSE trellis.step_lower(unfilled.id, NULL)
  END;
END $$;

-- Decides where the next page or build of a view ends: at present, or at a cut that the views under it have reached.
-- If something else has to come first, it does that and gives the step's outcome, which is idle while
-- it waits for a view that is halted. The caller holds the lock row FOR UPDATE.
CREATE OR REPLACE FUNCTION trellis.align(v trellis.view, OUT outcome trellis.outcome, OUT present pg_snapshot, OUT own trellis.cut)
LANGUAGE plpgsql AS $$
DECLARE
  lagging integer[];
  unready trellis.view;
  straggler integer;
BEGIN
  own := trellis.next_cut(v.id);
  IF own.view IS NULL THEN
    SELECT trellis.without_self(pg_current_snapshot()), CASE WHEN trellis.is_meeting(v) THEN trellis.lagging(v.id) END INTO present, lagging;
    PERFORM trellis.pass_fence(v.id);
    own := trellis.next_cut(v.id);
  END IF;

  IF own.view IS NOT NULL THEN
    straggler := trellis.straggler(own);
    IF straggler IS NOT NULL THEN
      outcome := trellis.step_lower(straggler, own.snapshot);
    END IF;
    present := trellis.without_self(pg_current_snapshot());
  ELSIF lagging <> '{}' THEN
    DELETE FROM trellis.cut WHERE top = v.id;  -- it is out of reach
    unready := trellis.first_unready(lagging);
    IF unready.id IS NULL THEN
      PERFORM trellis.open_cut(v.id);
      outcome := 'advanced';
    ELSIF trellis.hindrance(unready) = 'building' THEN
      outcome := trellis.step_lower(unready.id, NULL);
    ELSE
      outcome := 'idle';
    END IF;
  ELSIF lagging = '{}' THEN
    DELETE FROM trellis.cut WHERE top = v.id;
    IF NOT v.built THEN
      -- Nothing lags, so the present is a cut. A build needs it, as it reads the sources a moment later.
      own := ROW(v.id, v.id, 0, present, clock_timestamp(), NULL)::trellis.cut;
    END IF;
  END IF;
END $$;

-- Takes out of a view that was just built the changes that came after a cut, and leaves them to the next page.
-- Returns false if that cannot be done, and the caller then has to roll the build back.
CREATE OR REPLACE FUNCTION trellis.rewind(v trellis.view, own trellis.cut) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  read constant pg_snapshot := (SELECT drained FROM trellis.progress WHERE view = v.id);
  wanted constant pg_snapshot := trellis.snapshot_at(own, read, applied => NULL);
  late constant trellis.batch := trellis.changes_between(v, wanted, read);
  forced constant text := current_setting('trellis.force_incremental', true);
  label name;
BEGIN
  IF EXISTS (SELECT FROM trellis.markers(v.id, wanted, read)) THEN
    RETURN false;
  END IF;
  FOREACH label IN ARRAY late.sources LOOP
    EXECUTE format('INSERT INTO %s SELECT * FROM %s($1)', trellis.hidden(v, label, 'staged'), trellis.hidden(v, label, 'changes')) USING late;
    EXECUTE format('UPDATE %s SET _n = -_n', trellis.hidden(v, label, 'staged'));
  END LOOP;
  UPDATE trellis.progress SET drained = wanted, sealed = wanted WHERE view = v.id;
  IF late.sources <> '{}' THEN
    PERFORM set_config('trellis.force_incremental', 'on', true);  -- another build would be no better
    PERFORM trellis.isolate(v, NULL, retry => 'written');
    PERFORM set_config('trellis.force_incremental', coalesce(forced, ''), true);
  END IF;
  RETURN true;
EXCEPTION WHEN SQLSTATE 'TR003' THEN
  RETURN false;
END $$;

-- Builds a view as of a cut. A build can only read the sources as they are, so it is rewound afterwards.
-- If what came after the cut is a truncate, or too large for that, it gives up the cut and returns false.
CREATE OR REPLACE FUNCTION trellis.build_at(v trellis.view, own trellis.cut) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  present pg_snapshot;
BEGIN
  PERFORM trellis.lock_sources(v);
  present := trellis.without_self(pg_current_snapshot());
  IF NOT EXISTS (SELECT FROM trellis.markers(v.id, trellis.snapshot_at(own, present, applied => NULL), present)) THEN
    BEGIN
      PERFORM trellis.build(v);
      IF NOT trellis.rewind(v, own) THEN
        RAISE SQLSTATE 'TR002';
      END IF;
      PERFORM trellis.reach_cut(own);
      RETURN true;
    EXCEPTION WHEN SQLSTATE 'TR002' THEN
      NULL;
    END;
  END IF;
  DELETE FROM trellis.cut WHERE top = v.id;
  RETURN false;
END $$;
