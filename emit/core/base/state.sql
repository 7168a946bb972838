-- Changes of a view's state. Once a view is registered, only these routines change whether it
-- is built, paused, stopped or detached, and which table it writes.

-- Has the next step build the view. The caller has made sure that no build is running.
CREATE OR REPLACE FUNCTION trellis.mark_unbuilt(view_id integer, reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET built = false, build_reason = reason WHERE id = view_id;
  DELETE FROM trellis.cut WHERE top = view_id;
END $$;

-- The same, after waiting for whatever is writing the view.
CREATE OR REPLACE FUNCTION trellis.require_build(view_id integer, reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.lock_view(view_id, exclusive => true, wait => true);
  PERFORM trellis.mark_unbuilt(view_id, reason);
END $$;

-- Has a build take the place of a page that would have cost more, and keeps count of that.
CREATE OR REPLACE FUNCTION trellis.mark_costly(view_id integer, reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET builds_for_cost = builds_for_cost + 1, cost_reason = reason WHERE id = view_id AND built;
  IF FOUND THEN
    PERFORM trellis.mark_unbuilt(view_id, reason);
  END IF;
END $$;

-- Records a build that read the sources in this snapshot, before this transaction wrote any of them.
CREATE OR REPLACE FUNCTION trellis.mark_built(view_id integer, snapshot pg_snapshot) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  applied constant pg_snapshot := trellis.without_self(snapshot);
BEGIN
  UPDATE trellis.progress SET drained = applied, sealed = applied, shown = NULL, interrupted_at = NULL, interruption = NULL, outlasts = false
  WHERE view = view_id;
  UPDATE trellis.view SET built = true, build_reason = NULL, littered = false WHERE id = view_id;
END $$;

-- Records whether a truncate has left J rows that count nothing.
CREATE OR REPLACE FUNCTION trellis.mark_littered(view_id integer, is_littered boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET littered = is_littered WHERE id = view_id AND littered <> is_littered;
END $$;

CREATE OR REPLACE FUNCTION trellis.mark_paused(view_id integer, is_paused boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET paused = is_paused WHERE id = view_id;
END $$;

-- Stops the view, and says so. An error that came of its hidden objects being replaced since v was read stops nothing.
CREATE OR REPLACE FUNCTION trellis.mark_stopped(v trellis.view, reason text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET error = reason WHERE id = v.id AND revision = v.revision;
  RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION trellis.clear_error(view_id integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET error = NULL WHERE id = view_id;
END $$;

-- Records that some of the view's hidden objects were replaced, which may fail a step that is running.
CREATE OR REPLACE FUNCTION trellis.mark_revised(view_id integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET revision = revision + 1 WHERE id = view_id;
END $$;

-- Records that the view's hidden objects are gone.
CREATE OR REPLACE FUNCTION trellis.mark_detached(view_id integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET detached = true, built = false, error = NULL, successor = NULL, awaited = NULL, revision = revision + 1
  WHERE id = view_id;
  DELETE FROM trellis.cut WHERE top = view_id;
END $$;

-- Records that the view has hidden objects, all empty, and which tables they are for.
CREATE OR REPLACE FUNCTION trellis.mark_installed(view_id integer, its_target regclass, its_successor regclass) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET target = its_target, successor = its_successor, detached = false, built = false, build_reason = NULL
  WHERE id = view_id;
  INSERT INTO trellis.lock_row VALUES (view_id) ON CONFLICT DO NOTHING;
  INSERT INTO trellis.fence VALUES (view_id) ON CONFLICT DO NOTHING;
  INSERT INTO trellis.progress VALUES (view_id) ON CONFLICT (view) DO UPDATE SET drained = NULL, sealed = NULL, clock = NULL;
END $$;

-- Records the virtual transactions that the view's switch waits for.
CREATE OR REPLACE FUNCTION trellis.mark_awaiting(view_id integer, transactions text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET awaited = transactions WHERE id = view_id;
END $$;

-- Records that the successor has become the target.
CREATE OR REPLACE FUNCTION trellis.mark_switched(view_id integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET target = successor, successor = NULL, awaited = NULL WHERE id = view_id;
END $$;
