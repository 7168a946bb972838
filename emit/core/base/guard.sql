-- The guard on a target. It has two parts:
--
--   trellis_refuse_edit      refuses INSERT, UPDATE and DELETE. Like any ordinary trigger it can be passed,
--                            which test cleaners and loaders of seeds rely on.
--   trellis_note_edit(_row)  notes a TRUNCATE, and whatever else passed. The audit answers that with a build,
--                            and does the same if these triggers were off for a while.

CREATE OR REPLACE FUNCTION trellis.refuse_edit() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RAISE object_not_in_prerequisite_state USING
    MESSAGE = format('%s is a maintained view and cannot be written to', TG_RELID::regclass),
    HINT = 'Write to the tables that it reads.';
END $$;

-- Anyone can set trellis.maintaining, but only whoever may take the view's lock row can know its permit.
CREATE OR REPLACE FUNCTION trellis.note_edit() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  IF EXISTS (
    SELECT FROM trellis.view AS v JOIN trellis.lock_row AS l ON l.view = v.id
    WHERE TG_RELID IN (v.target, v.successor) AND strpos(current_setting('trellis.permits', true), l.permit::text) > 0
  ) THEN
    RETURN NULL;
  END IF;
  INSERT INTO trellis.edit (relation) VALUES (TG_RELID) ON CONFLICT DO NOTHING;
  -- A subscriber may receive the target and never drain, so this note replaces earlier ones. With an older snapshot that could fail.
  IF FOUND AND current_setting('transaction_isolation') = 'read committed' THEN
    DELETE FROM trellis.edit WHERE (relation, xid) IN (
      SELECT relation, xid FROM trellis.edit WHERE relation = TG_RELID AND xid <> pg_current_xact_id() FOR UPDATE SKIP LOCKED);
  END IF;
  RETURN NULL;
END $$;

-- Whether a relation is a target that an install made.
CREATE OR REPLACE FUNCTION trellis.is_target(relation regclass) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = relation AND tgfoid = 'trellis.refuse_edit()'::regprocedure);

-- Changes whenever a trigger that notes edits is dropped, replaced, disabled or enabled.
CREATE OR REPLACE FUNCTION trellis.guard_state(relation regclass) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT concat_ws(':', oid, xmin, tgenabled) FROM pg_trigger
    WHERE tgrelid = relation AND tgname IN ('trellis_note_edit', 'trellis_note_edit_row') ORDER BY tgname);
END $$;

-- Puts the guard on a table, or mends it. A refusing trigger that was disabled stays so, as a load may be under way.
CREATE OR REPLACE FUNCTION trellis.guard_target(target regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = target AND tgname = 'trellis_refuse_edit' AND tgenabled = 'D') THEN
    EXECUTE format($sql$
      CREATE OR REPLACE TRIGGER trellis_refuse_edit BEFORE INSERT OR UPDATE OR DELETE ON %s
      WHEN (current_setting('trellis.maintaining', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION trellis.refuse_edit()$sql$, target);
  END IF;
  -- A subscription fires only row triggers.
  EXECUTE format($sql$
    CREATE OR REPLACE TRIGGER trellis_note_edit BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %1$s EXECUTE FUNCTION trellis.note_edit();
    CREATE OR REPLACE TRIGGER trellis_note_edit_row AFTER INSERT OR UPDATE OR DELETE ON %1$s FOR EACH ROW
    WHEN (current_setting('trellis.maintaining', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION trellis.note_edit();
    ALTER TABLE %1$s ENABLE ALWAYS TRIGGER trellis_note_edit, ENABLE REPLICA TRIGGER trellis_note_edit_row$sql$, target);
  DELETE FROM trellis.guard WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = relation);
  DELETE FROM trellis.edit WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = relation);
  INSERT INTO trellis.guard VALUES (target, trellis.guard_state(target)) ON CONFLICT (relation) DO UPDATE SET triggers = excluded.triggers;
END $$;

-- Whether anything but maintenance may have written the table that the view writes.
CREATE OR REPLACE FUNCTION trellis.is_edited(v trellis.view) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  written constant regclass := coalesce(v.successor, v.target);
BEGIN
  RETURN EXISTS (SELECT FROM trellis.edit WHERE relation = written)
    OR trellis.guard_state(written) IS DISTINCT FROM (SELECT triggers FROM trellis.guard WHERE relation = written);
END $$;

-- Answers an edit with a build, and says whether there was one. An edit that commits later leaves a note of its own.
CREATE OR REPLACE FUNCTION trellis.audit_guard(v trellis.view) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  written constant regclass := coalesce(v.successor, v.target);
  recorded text;
BEGIN
  IF NOT trellis.is_edited(v) THEN
    RETURN false;
  END IF;
  PERFORM trellis.lock_view(v.id, exclusive => true, wait => true);
  SELECT triggers INTO recorded FROM trellis.guard WHERE relation = written;
  IF recorded IS DISTINCT FROM trellis.guard_state(written) THEN
    PERFORM trellis.guard_target(written);
    PERFORM trellis.mark_unbuilt(id, 'the triggers of its table were disabled or changed')
    FROM trellis.view WHERE id = v.id AND built AND recorded IS NOT NULL;
  END IF;
  DELETE FROM trellis.edit WHERE relation = written;
  PERFORM trellis.mark_unbuilt(id, 'its table was emptied or written to') FROM trellis.view WHERE id = v.id AND built AND FOUND;
  RETURN true;
END $$;

-- Gives a view of format 1 this guard in place of its own.
CREATE OR REPLACE FUNCTION trellis.upgrade_guard(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.guard_target(relation) FROM unnest(ARRAY[v.target, v.successor]) AS relation WHERE trellis.is_target(relation);
END $$;
