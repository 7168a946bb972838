-- What the scripts that install views call. Several views are installed together between
-- trellis.begin_installs and trellis.finish_installs; a script that runs alone calls both itself.
-- All that is slow comes before trellis.finish_installs locks the sources.

-- Says that a view's script follows in this transaction, after those of the views that it reads.
CREATE OR REPLACE FUNCTION trellis.expect_install(home name, name text, fingerprint text, tables text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  changed boolean;
BEGIN
  PERFORM trellis.claim(home, name);
  DELETE FROM trellis.installing AS i WHERE i.xid <> pg_current_xact_id() OR i.home = expect_install.home;
  changed := (trellis.is_installed(home, fingerprint) IS NOT TRUE)
    OR trellis.reads_successor(home, ARRAY(SELECT i.home FROM trellis.installing AS i WHERE i.changed));
  INSERT INTO trellis.installing (home, name, tables, former_tables, place, changed)
  VALUES (home, name, tables, trellis.sources_of(ARRAY[home]), (SELECT coalesce(max(place), 0) + 1 FROM trellis.installing), changed);
END $$;

-- Waits for what maintains the expected views, and keeps their sources from being altered.
CREATE OR REPLACE FUNCTION trellis.begin_installs() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  tables constant regclass[] := ARRAY(SELECT DISTINCT unnest(trellis.relations(i.tables) || i.former_tables) FROM trellis.installing AS i WHERE changed);
BEGIN
  PERFORM trellis.require_ownership(tables);
  PERFORM trellis.lock_views(ARRAY(SELECT home FROM trellis.installing WHERE changed));
  PERFORM trellis.lock_together(read => tables);
END $$;

-- Takes the locks that would come last right now, because readers of these relations are about to be held up: a
-- transaction that has written a source may be one of them.
CREATE OR REPLACE FUNCTION trellis.lock_early(views regclass[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM trellis.installing WHERE changed AND NOT locked) THEN
    PERFORM trellis.lock_together(views);
    RETURN;
  END IF;
  PERFORM trellis.lock_for_install(
    ARRAY(SELECT home FROM trellis.installing WHERE changed ORDER BY place),
    ARRAY(SELECT DISTINCT unnest(trellis.relations(tables) || former_tables) FROM trellis.installing WHERE changed), views);
  UPDATE trellis.installing SET locked = true WHERE changed;
END $$;

-- When a view's schema was swapped for another along with its sources, the views of this
-- install that were left behind there move to the schema that they are declared in.
CREATE OR REPLACE FUNCTION trellis.follow_schema(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  declared constant text := (trellis.declared_address(v.name))[1];
  former constant text := (trellis.address(v.target))[1];
  left_behind regclass[];
BEGIN
  IF former <> declared AND former IN (SELECT (trellis.address(swapped))[1] FROM unnest(trellis.swapped_sources(v)) AS swapped) THEN
    left_behind := ARRAY(
      SELECT relation FROM trellis.view AS each JOIN trellis.installing USING (home, name), unnest(ARRAY[each.live_view, each.target]) AS relation
      WHERE trellis.is_target(each.target) AND (trellis.address(relation))[1] = former
        AND (trellis.declared_address(name))[1] = declared AND trellis.relation_at(trellis.declared_address(name)) IS NULL);
    PERFORM trellis.lock_early(left_behind);
    PERFORM trellis.move_relation(relation, ARRAY[declared, (trellis.address(relation))[2]]) FROM unnest(left_behind) AS relation;
  END IF;
END $$;

-- Clears away what the last version of a view has, and the next makes anew.
CREATE OR REPLACE FUNCTION trellis.make_way(view_home name, view_name text, tables text[], state_fingerprint text, live boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  lenders constant regclass[] := ARRAY(SELECT target FROM trellis.view WHERE successor IS NOT NULL AND target = ANY (trellis.relations(tables)));
  v trellis.view;
  stored regclass;
  above regclass[];
  held_up regclass[];
BEGIN
  SELECT * INTO v FROM trellis.view WHERE home = view_home;
  stored := CASE WHEN trellis.is_target(v.target) THEN v.target END;
  IF v.successor IS NOT NULL THEN
    above := ARRAY(SELECT view FROM trellis.views_over(v.successor) WHERE (trellis.address(view))[1] <> view_home);
  END IF;
  IF live OR v.live OR trellis.live_view(view_home) IS NOT NULL THEN
    held_up := trellis.with_readers(coalesce(trellis.live_view(view_home), stored, to_regclass(trellis.unescaped(view_name))));
    held_up := array_remove(held_up || stored, NULL);
  END IF;
  IF held_up <> '{}' OR lenders <> '{}' OR above <> '{}' THEN
    PERFORM trellis.lock_early(held_up);
  END IF;
  IF v.state_fingerprint = state_fingerprint AND v.successor IS NULL AND v.error IS NULL AND trellis.is_whole(v) THEN
    PERFORM trellis.drop_routines(v);
  ELSIF NOT v.detached THEN
    PERFORM trellis.dismantle_next_versions(above) WHERE above <> '{}';
    PERFORM trellis.follow_schema(v);
    PERFORM trellis.take_apart(v);
  END IF;
  PERFORM trellis.lend_name(lower) FROM trellis.view AS lower WHERE successor IS NOT NULL AND target = ANY (lenders);
END $$;

CREATE OR REPLACE FUNCTION trellis.install_settings(declared jsonb) RETURNS jsonb
LANGUAGE sql STABLE
RETURN declared || (SELECT jsonb_build_object('jit', 'off', 'role', pg_get_userbyid(nspowner)) FROM pg_namespace WHERE nspname = 'trellis');

-- Makes room for a view, and returns what trellis.finish_install has to put back. Until then the session
-- has the view's settings and the role that owns all views, and a view under this one that is
-- waiting for its switch shows its successor under its name.
CREATE OR REPLACE FUNCTION trellis.begin_view(
  home name, name text, tables text[], settings jsonb, state_fingerprint text, live boolean DEFAULT false
) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  before constant pg_catalog.jsonb := trellis.swap_settings(trellis.install_settings(settings));
  pinned pg_catalog.jsonb;
BEGIN
  PERFORM trellis.join_installs(home, name, tables);
  pinned := trellis.settings_of(home);
  PERFORM trellis.make_way(home, name, tables, state_fingerprint, live);
  IF NOT trellis.keeps_state(home) THEN
    RETURN before;
  END IF;
  -- A setting that is taken from the installing session, as the text search configuration can be, stays what it was for the cells.
  RETURN trellis.swap_settings(pinned) OPERATOR(pg_catalog.||) before;
END $$;

-- Makes sure that a view is among those being installed, which is all of them if none was expected.
CREATE OR REPLACE FUNCTION trellis.join_installs(view_home name, view_name text, tables text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM trellis.installing WHERE home = view_home AND changed AND xid = pg_current_xact_id()) THEN
    PERFORM trellis.expect_install(view_home, view_name, NULL, tables);
    UPDATE trellis.installing SET alone = true WHERE (SELECT count(*) = 1 FROM trellis.installing);
    PERFORM trellis.begin_installs();
  END IF;
END $$;

-- The same for a script of format 1, which starts capture itself, and so needs its locks first.
CREATE OR REPLACE FUNCTION trellis.begin_install(home name, name text, tables text[], settings jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  before constant pg_catalog.jsonb := trellis.begin_view(home, name, tables, settings, state_fingerprint => NULL);
  path constant pg_catalog.jsonb := trellis.swap_settings('{"search_path": "pg_catalog, pg_temp"}');
BEGIN
  PERFORM trellis.lock_early('{}');
  PERFORM trellis.swap_settings(path);
  RETURN before;
END $$;

-- Lets a publication of all tables carry the hidden ones, makes them private, gives a live view its name, and undoes trellis.begin_view.
CREATE OR REPLACE FUNCTION trellis.finish_install(view_home name, settings jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  v trellis.view;
  hidden pg_catalog.regclass[];
  relation pg_catalog.regclass;
BEGIN
  -- A SET clause would undo the last line.
  PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
  SELECT * INTO v FROM trellis.view WHERE home = view_home;
  hidden := trellis.tables_in(ARRAY[view_home]);
  FOR relation IN SELECT oid FROM pg_class WHERE oid = ANY (hidden) AND relpersistence = 'p' AND relreplident <> 'f' LOOP
    EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', relation);
  END LOOP;
  PERFORM trellis.make_private(view_home), trellis.audit_keys(v);
  PERFORM trellis.return_name(lower) FROM trellis.view AS lower WHERE (trellis.address(successor))[1] <> home;
  IF v.live THEN
    v.live_view := trellis.place_live_view(v);
    UPDATE trellis.view SET live_view = v.live_view WHERE id = v.id;
    PERFORM trellis.open_to_readers(v);
  ELSE
    PERFORM trellis.retire_live_view(v);
  END IF;
  PERFORM trellis.finish_installs() WHERE EXISTS (SELECT FROM trellis.installing WHERE alone);
  PERFORM trellis.swap_settings(settings);
END $$;

-- Brings capture and attachments up to date for the views that were installed, under locks that are taken last.
CREATE OR REPLACE FUNCTION trellis.finish_installs() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  homes constant name[] := ARRAY(
    SELECT home FROM trellis.installing AS i JOIN trellis.view AS v USING (home)
    WHERE i.changed AND i.xid = pg_current_xact_id() AND NOT v.detached ORDER BY i.place);
  sources constant regclass[] := trellis.sources_of(homes) || ARRAY(SELECT unnest(former_tables) FROM trellis.installing WHERE changed);
  outdated regclass[];
  view_home name;
BEGIN
  PERFORM trellis.prepare_attachments(v) FROM trellis.view AS v WHERE home = ANY (homes);
  PERFORM trellis.prepare_switch(v) FROM trellis.view AS v WHERE home = ANY (homes) AND successor IS NOT NULL;
  outdated := ARRAY(SELECT relation FROM trellis.capture AS c WHERE relation = ANY (sources) AND trellis.needs_sync(c));

  PERFORM trellis.lock_together(tables => outdated || ARRAY(
    SELECT target FROM trellis.view AS v WHERE home = ANY (homes) AND successor IS NULL AND trellis.attaching_blocks_readers(v)));
  PERFORM trellis.sync_capture(c) FROM trellis.capture AS c WHERE relation = ANY (outdated);
  FOREACH view_home IN ARRAY homes LOOP
    PERFORM trellis.withdraw_attachments(v), trellis.attach(v) FROM trellis.view AS v
    WHERE home = view_home AND (successor IS NULL OR live) AND EXISTS (SELECT FROM trellis.attachment WHERE view = v.id);
    PERFORM trellis.switch_if_empty(v) FROM trellis.view AS v WHERE home = view_home AND successor IS NOT NULL;
  END LOOP;
  PERFORM trellis.drop_unread_originals();
  DELETE FROM trellis.installing WHERE true;
END $$;
