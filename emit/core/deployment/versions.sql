-- Recognising a view that is installed already, and which version of it.

-- Waits for other installs, and completes the registry. An install that is under way has done both.
CREATE OR REPLACE FUNCTION trellis.take_turn() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.queue_install();
  IF NOT EXISTS (SELECT FROM trellis.installing WHERE xid = pg_current_xact_id_if_assigned()) THEN
    PERFORM trellis.adopt();
  END IF;
END $$;

-- The tables that a view was installed over, and that have lost their names to others.
CREATE OR REPLACE FUNCTION trellis.swapped_sources(v trellis.view) RETURNS regclass[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT c.relation
    FROM trellis.source AS s JOIN trellis.capture AS c USING (stem), to_regclass(trellis.unescaped(s.declared)) AS named
    WHERE s.view = v.id AND named <> c.relation AND NOT EXISTS (
      SELECT FROM trellis.view AS lower WHERE ARRAY[lower.target, lower.successor, lower.live_view] @> ARRAY[named, c.relation]));
END $$;

-- Whether a view has all that it was installed with, and reads the tables that its SQL names.
CREATE OR REPLACE FUNCTION trellis.is_whole(v trellis.view) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN to_regclass(quote_ident(v.home) || '.query') IS NOT NULL AND to_regclass(quote_ident(v.home) || '.target') IS NOT NULL
    AND NOT EXISTS (SELECT FROM trellis.source AS s WHERE s.view = v.id AND to_regclass(trellis.hidden(v, s.label, 'source')) IS NULL)
    AND trellis.swapped_sources(v) = '{}';
END $$;

-- Under trellis.keep_newer, which a program sets during a rolling deploy, a version that has been replaced counts as installed.
CREATE OR REPLACE FUNCTION trellis.is_installed(home name, fingerprint text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  keep_newer constant boolean := coalesce(nullif(current_setting('trellis.keep_newer', true), ''), 'off');
  v trellis.view;
BEGIN
  PERFORM trellis.take_turn();
  SELECT * INTO v FROM trellis.view AS each WHERE each.home = is_installed.home;
  RETURN FOUND AND (v.fingerprint = fingerprint OR (keep_newer AND fingerprint = ANY (v.superseded)))
    AND trellis.is_whole(v) AND (NOT v.live OR trellis.live_view(home) IS NOT NULL);
END $$;

-- A view declared under the name that another was renamed to is the next version of that one.
CREATE OR REPLACE FUNCTION trellis.claim(view_home name, view_name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  former name;
BEGIN
  PERFORM trellis.take_turn();
  SELECT home INTO former FROM trellis.view
  WHERE coalesce(live_view, target) = to_regclass(trellis.unescaped(view_name)) AND NOT EXISTS (SELECT FROM trellis.view WHERE home = view_home);
  IF FOUND THEN
    PERFORM trellis.dismantle(ARRAY[former]);
    IF trellis.live_view(former) IS NOT NULL THEN
      EXECUTE format('ALTER FUNCTION trellis__detached.%I() RENAME TO %I', former, view_home);
    END IF;
    UPDATE trellis.view SET home = view_home WHERE home = former;
  END IF;
END $$;
