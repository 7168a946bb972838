-- Attachments: the indexes, grants, comments and policies of a view's file. An install registers them all,
-- undoes those that have left the file, and applies the others. With a successor that waits for the switch.

CREATE OR REPLACE FUNCTION trellis.add_attachment(
  home name, kind trellis.attachment_kind, statement text, undo text DEFAULT NULL, name name DEFAULT NULL, search_path text DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
BEGIN
  INSERT INTO trellis.attachment (view, digest, kind, statement, undo, name, search_path, place)
  SELECT v.id, trellis.digest(ROW(statement, add_attachment.name, search_path)::text), kind, statement, undo, add_attachment.name, search_path,
    (SELECT coalesce(max(place), 0) + 1 FROM trellis.attachment WHERE view = v.id)
  FROM trellis.view AS v WHERE v.home = add_attachment.home
  ON CONFLICT (view, digest) DO UPDATE SET place = excluded.place, undo = excluded.undo;
END $$;

-- Runs one of an attachment's statements, with the search path that its file had.
CREATE OR REPLACE FUNCTION trellis.run_attachment(v trellis.view, a trellis.attachment, pattern text, relation regclass, detail text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  statement constant text := format(pattern, relation, detail);
  before constant jsonb := trellis.swap_settings(
    trellis.settings_of(v.home) || jsonb_build_object('search_path', coalesce(a.search_path, current_setting('search_path'))));
BEGIN
  EXECUTE statement;
  PERFORM trellis.swap_settings(before);
END $$;

CREATE OR REPLACE FUNCTION trellis.index_named(relation regclass, name name) RETURNS regclass
LANGUAGE sql STABLE
RETURN (SELECT c.oid FROM pg_index JOIN pg_class AS c ON c.oid = indexrelid WHERE indrelid = relation AND c.relname = name);

-- The name of an index that is made ahead of time, while its own may still be taken.
CREATE OR REPLACE FUNCTION trellis.interim_name(v trellis.view, a trellis.attachment) RETURNS name
LANGUAGE sql STABLE
RETURN 'trellis_index_' || left(encode(trellis.digest(v.home || encode(a.digest, 'hex')), 'hex'), 16);

-- Whether the target's index or policy of this name is about to be dropped or replaced.
CREATE OR REPLACE FUNCTION trellis.is_outgoing(v trellis.view, kind text, name text) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (
  SELECT FROM trellis.attachment AS a
  WHERE a.view = v.id AND a.kind::text = lower(is_outgoing.kind) AND a.name = is_outgoing.name AND a.applied = (a.place IS NULL));

-- Whether bringing the attachments up to date takes a lock that keeps readers of the target waiting.
CREATE OR REPLACE FUNCTION trellis.attaching_blocks_readers(v trellis.view) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (
    SELECT FROM trellis.attachment AS a
    WHERE a.view = v.id AND a.applied = (a.place IS NULL)
      AND (a.kind IN ('policy', 'row security') OR trellis.index_named(v.target, a.name) IS NOT NULL));
END $$;

-- Makes a new index of the file under its interim name, unless the target has that very index already.
CREATE OR REPLACE FUNCTION trellis.prepare_index(v trellis.view, a trellis.attachment) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  relation constant regclass := coalesce(v.successor, v.target);
  present constant regclass := trellis.index_named(v.target, a.name);
  holder constant regclass := trellis.relation_at(ARRAY[(trellis.address(v.target))[1], a.name]);
BEGIN
  IF present IS NULL AND holder IS NOT NULL THEN
    RAISE duplicate_table USING
      MESSAGE = format('cannot make the index %I on %s, as %s has that name', a.name, v.name, pg_describe_object('pg_class'::regclass, holder, 0));
  END IF;
  PERFORM trellis.run_attachment(v, a, a.statement, relation, trellis.interim_name(v, a));
  IF trellis.index_statement(trellis.index_named(relation, trellis.interim_name(v, a)), '', '') = trellis.index_statement(present, '', '') THEN
    RAISE SQLSTATE 'TR002';  -- dropping the copy would lock readers out
  END IF;
EXCEPTION WHEN SQLSTATE 'TR002' THEN
  UPDATE trellis.attachment SET applied = (digest = a.digest) WHERE view = v.id AND kind = 'index' AND name = a.name;
END $$;

-- Does the slow part of attaching, which keeps no reader waiting, and finds out now what would fail at the switch.
CREATE OR REPLACE FUNCTION trellis.prepare_attachments(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  a trellis.attachment;
BEGIN
  -- What was dropped by hand, or with an earlier table, is made again.
  UPDATE trellis.attachment AS gone SET applied = false
  WHERE view = v.id AND applied AND CASE kind
    WHEN 'index' THEN trellis.index_named(v.target, gone.name) IS NULL
    WHEN 'policy' THEN NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = v.target AND polname = gone.name)
    WHEN 'row security' THEN NOT EXISTS (SELECT FROM pg_class WHERE oid = v.target AND relrowsecurity) END;
  FOR a IN SELECT * FROM trellis.attachment WHERE view = v.id AND place IS NOT NULL AND kind = 'index' AND NOT applied ORDER BY place LOOP
    PERFORM trellis.prepare_index(v, a);
  END LOOP;
  FOR a IN SELECT * FROM trellis.attachment WHERE view = v.id AND place IS NOT NULL AND kind <> 'index' AND v.successor IS NOT NULL AND NOT v.live LOOP
    BEGIN
      EXECUTE format('ALTER TABLE %s RENAME TO %I', v.successor, (trellis.address(v.target))[2]);
      PERFORM trellis.run_attachment(v, a, a.statement, v.successor, 'TABLE');
      RAISE SQLSTATE 'TR002';
    EXCEPTION WHEN SQLSTATE 'TR002' OR duplicate_table OR undefined_table THEN
      NULL;  -- it fits, or cannot be tried before the table has its name
    END;
  END LOOP;
END $$;

-- Undoes the attachments that have left the file, and drops what has the name of a new one.
CREATE OR REPLACE FUNCTION trellis.withdraw_attachments(v trellis.view) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
  shown constant regclass := coalesce(trellis.live_view(v.home), v.target);
  a trellis.attachment;
BEGIN
  FOR a IN SELECT * FROM trellis.attachment WHERE view = v.id AND applied = (place IS NULL) ORDER BY kind, name LOOP
    IF a.kind = 'index' AND trellis.index_named(v.target, a.name) IS NOT NULL THEN
      EXECUTE format('DROP INDEX %s', trellis.index_named(v.target, a.name));
    ELSIF a.kind = 'policy' OR (a.kind = 'row security' AND a.applied) THEN
      EXECUTE format(a.undo, v.target);
    ELSIF a.applied AND a.undo IS NOT NULL THEN
      BEGIN
        EXECUTE format(a.undo, shown, trellis.keyword(shown));
      EXCEPTION WHEN undefined_object OR undefined_column THEN
        NULL;  -- it went with its role or its column
      END;
    END IF;
  END LOOP;
  DELETE FROM trellis.attachment WHERE view = v.id AND place IS NULL;
END $$;

-- Applies the file's attachments in their order. Grants and comments run again, as a later one may overrule an earlier.
CREATE OR REPLACE FUNCTION trellis.attach(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  shown constant regclass := coalesce(v.live_view, v.target);
  a trellis.attachment;
BEGIN
  FOR a IN SELECT * FROM trellis.attachment WHERE view = v.id AND place IS NOT NULL AND (kind <> 'index' OR v.successor IS NULL) ORDER BY place LOOP
    IF a.kind IN ('grant', 'comment') THEN
      PERFORM trellis.run_attachment(v, a, a.statement, shown, trellis.keyword(shown));
    ELSIF a.applied THEN
      CONTINUE;
    ELSIF trellis.index_named(v.target, trellis.interim_name(v, a)) IS NOT NULL THEN
      PERFORM trellis.rename_index(trellis.index_named(v.target, trellis.interim_name(v, a)), a.name);
    ELSE
      PERFORM trellis.run_attachment(v, a, a.statement, v.target, a.name);
    END IF;
    UPDATE trellis.attachment SET applied = true WHERE view = v.id AND digest = a.digest;
  END LOOP;
END $$;

-- Whether a table has row security, or will have once the attachments of its maintained view are applied.
CREATE OR REPLACE FUNCTION trellis.will_have_row_security(t pg_class) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN coalesce((
    SELECT bool_or(a.place IS NOT NULL) FROM trellis.attachment AS a JOIN trellis.view AS v ON v.id = a.view
    WHERE t.oid IN (v.target, v.successor) AND a.kind = 'row security'), t.relrowsecurity);
END $$;
