-- What a migration calls to remove the views that have left their files. It names each view as it was
-- declared, and gives the fingerprints that its package has installed.

-- Records whose migrations these views belong to. Without a package they belong to none.
CREATE OR REPLACE FUNCTION trellis.list_views(package text, views text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  UPDATE trellis.view AS v SET package = list_views.package
  WHERE v.name = ANY (views) AND v.package IS DISTINCT FROM list_views.package;
END $$;

-- Why a package's migration must leave a view where it is, or NULL if it may remove it.
-- A database that was restored without its data knows of no package.
CREATE OR REPLACE FUNCTION trellis.reason_to_keep(v trellis.view, package text, fingerprints text[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN CASE
    WHEN v.package <> package THEN format('the migrations of package %s have taken it', v.package)
    WHEN v.fingerprint <> ALL (fingerprints) THEN 'another version of it has been installed'
    WHEN to_regclass(trellis.unescaped(v.name)) IS NULL AND trellis.is_target(v.target) THEN 'it has been renamed'
  END;
END $$;

CREATE OR REPLACE FUNCTION trellis.removable_homes(package text, views text[], fingerprints text[]) RETURNS name[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM trellis.queue_install(), trellis.adopt();
  RETURN ARRAY(
    SELECT v.home FROM trellis.view AS v
    WHERE v.name = ANY (views) AND trellis.reason_to_keep(v, removable_homes.package, fingerprints) IS NULL
    ORDER BY array_position(views, v.name));
END $$;

-- Detaches views that are about to be removed, so that they do not hold back a change to a view that they read.
CREATE OR REPLACE FUNCTION trellis.detach_listed(package text, views text[], fingerprints text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM trellis.dismantle(trellis.removable_homes(package, views, fingerprints));
END $$;

CREATE OR REPLACE FUNCTION trellis.warn_of_kept(package text, views text[], fingerprints text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  kept record;
BEGIN
  FOR kept IN
    SELECT v.name, reason FROM trellis.view AS v, trellis.reason_to_keep(v, warn_of_kept.package, fingerprints) AS reason
    WHERE v.name = ANY (views) AND reason IS NOT NULL ORDER BY v.id
  LOOP
    RAISE WARNING '% is not removed, as %', kept.name, kept.reason USING HINT = 'If it is no longer wanted, remove it with trellisc uninstall.';
  END LOOP;
END $$;

-- Removes the views, the last first. It runs after the migration's installs, one of which may be a renamed
-- view's next version. With give_back, a view that took over a plain or materialized one becomes that again.
-- Filling that needs the caller's search path, so this has no SET clause.
CREATE OR REPLACE FUNCTION trellis.remove_listed(package text, views text[], fingerprints text[], give_back boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  homes constant pg_catalog.name[] := trellis.removable_homes(package, views, fingerprints);
BEGIN
  PERFORM trellis.warn_of_kept(package, views, fingerprints);
  IF give_back THEN
    PERFORM trellis.give_back(VARIADIC homes);
  ELSE
    PERFORM trellis.uninstall(VARIADIC homes);
  END IF;
END $$;

-- Ends the down part of the migration that brought the trellis schema, which goes unless other views need it.
CREATE OR REPLACE FUNCTION trellis.remove_core() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
BEGIN
  PERFORM trellis.queue_install(), trellis.adopt();
  IF NOT EXISTS (SELECT FROM trellis.view) THEN
    PERFORM trellis.check_unused('{trellis,trellis_log}');
    DROP SCHEMA trellis_log, trellis CASCADE;
  END IF;
END $$;
