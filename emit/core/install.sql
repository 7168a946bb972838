-- What a view's part of install.sql and uninstall.sql calls.

CREATE OR REPLACE FUNCTION trellis.is_installed(home name, fingerprint text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM trellis.adopt();
  RETURN EXISTS (
    SELECT FROM trellis.view AS v
    WHERE v.home = is_installed.home AND v.fingerprint = is_installed.fingerprint
      AND to_regclass(format('%I.query', v.home)) IS NOT NULL AND to_regclass(format('%I.target', v.home)) IS NOT NULL
      AND NOT EXISTS (SELECT FROM trellis.source AS s WHERE s.view = v.id AND to_regclass(trellis.hidden(v, s.label, 'source')) IS NULL));
END $$;

-- Sets parameters for the rest of the transaction, and returns the values they had.
CREATE OR REPLACE FUNCTION trellis.swap_settings(settings jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  before constant jsonb := (SELECT jsonb_object_agg(name, current_setting(name)) FROM jsonb_object_keys(settings) AS name);
BEGIN
  PERFORM set_config(key, value, true) FROM jsonb_each_text(settings);
  RETURN before;
END $$;

-- Takes every lock that installing or removing these views needs. The views' own come
-- first, as waiting for a page must not hold up writers.
CREATE OR REPLACE FUNCTION trellis.lock_for_install(homes name[], tables text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1min' AS $$
BEGIN
  PERFORM FROM trellis.lock_row WHERE view IN (SELECT id FROM trellis.view WHERE home = ANY (homes)) ORDER BY view FOR UPDATE;
  PERFORM trellis.lock_captures(ARRAY(
    SELECT oid::regclass FROM pg_class WHERE relkind IN ('r', 'p') AND oid = ANY (ARRAY(SELECT to_regclass(trellis.unescaped(unnest(tables)))))
    UNION
    SELECT c.relation FROM trellis.view AS v JOIN trellis.source AS s ON s.view = v.id JOIN trellis.capture AS c USING (stem)
    WHERE v.home = ANY (homes)));
END $$;

-- Drops a view's hidden objects and its share of capture. The target and its row in the registry stay.
CREATE OR REPLACE FUNCTION trellis.dismantle(view_home name, tables text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
  view_id constant integer := (SELECT id FROM trellis.view WHERE home = view_home);
  stems constant name[] := ARRAY(SELECT stem FROM trellis.source WHERE view = view_id);
BEGIN
  PERFORM trellis.lock_for_install(ARRAY[view_home], tables);
  IF view_id IS NULL THEN
    RETURN;
  END IF;
  EXECUTE format('DROP SCHEMA IF EXISTS %I CASCADE', view_home);
  DELETE FROM trellis.source WHERE view = view_id;
  DELETE FROM trellis.side WHERE view = view_id;
  DELETE FROM trellis.segment WHERE view = view_id;
  DELETE FROM trellis.request WHERE view = view_id;
  DELETE FROM trellis.quarantine WHERE view = view_id;
  UPDATE trellis.view SET detached = true, built = false, error = NULL WHERE id = view_id;
  PERFORM trellis.sync_capture(c) FROM trellis.capture AS c WHERE stem = ANY (stems);
END $$;

-- Aborts unless two relations have the same columns, in name, type and collation.
CREATE OR REPLACE FUNCTION trellis.check_columns(subject text, actual regclass, compiled regclass, by_name boolean DEFAULT true) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  difference text;
BEGIN
  WITH described AS (
    SELECT attrelid, attnum, quote_ident(attname) AS name,
      format_type(atttypid, atttypmod)
        || CASE WHEN attcollation <> typcollation THEN ' COLLATE ' || attcollation::regcollation ELSE '' END AS type
    FROM pg_attribute JOIN pg_type AS t ON t.oid = atttypid
    WHERE attrelid IN (actual, compiled) AND attnum > 0 AND (attname <> '_leaf' OR by_name OR attrelid = compiled))
  SELECT string_agg(format('%s, compiled as %s', coalesce(a.name || ' ' || a.type, 'no column'), coalesce(c.name || ' ' || c.type, 'no column')),
                    '; ' ORDER BY attnum)
  INTO difference
  FROM (SELECT * FROM described WHERE attrelid = actual) AS a FULL JOIN (SELECT * FROM described WHERE attrelid = compiled) AS c USING (attnum)
  WHERE a.type IS DISTINCT FROM c.type OR (by_name AND a.name <> c.name);
  IF difference IS NOT NULL THEN
    RAISE datatype_mismatch USING
      MESSAGE = format('the column types of %s differ from those compiled: it has %s', subject, difference),
      HINT = 'Compile again with the present schema, or with --database-url.';
  END IF;
END $$;

CREATE OR REPLACE FUNCTION trellis.add_view(
  home name, name text, fingerprint text, key name[], concurrent boolean, repeatable boolean,
  clock_tick interval DEFAULT NULL, take_over boolean DEFAULT false
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
  placed constant regclass := trellis.place_target($1, $2, take_over);
  view_id integer;
BEGIN
  INSERT INTO trellis.view (home, name, target, fingerprint, key, concurrent, repeatable, clock_tick)
  VALUES ($1, $2, placed, $3, $4, $5, $6, $7)
  ON CONFLICT (home) DO UPDATE
  SET (name, target, fingerprint, key, concurrent, repeatable, clock_tick, detached, build_reason) =
      ($2, placed, $3, $4, $5, $6, $7, false, NULL)
  RETURNING id INTO view_id;
  UPDATE trellis.view SET (read_through, definitions) = (SELECT * FROM trellis.dependencies($1)) WHERE id = view_id;
  INSERT INTO trellis.lock_row VALUES (view_id) ON CONFLICT DO NOTHING;
  INSERT INTO trellis.fence VALUES (view_id) ON CONFLICT DO NOTHING;
  INSERT INTO trellis.progress VALUES (view_id) ON CONFLICT (view) DO UPDATE SET drained = NULL, sealed = NULL, clock = NULL;
END $$;

-- Starts capture of the table under the anchor <label>_source, and makes the tables for its staged and held rows.
CREATE OR REPLACE FUNCTION trellis.add_source(
  home name, label name, key name[], loose name[] DEFAULT '{}', opaque name[] DEFAULT '{}',
  whole_row boolean DEFAULT false, row_security_off boolean DEFAULT false
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE v.home = add_source.home);
  anchor constant regclass := trellis.hidden(v, label, 'source');
  t constant pg_class := (SELECT t FROM pg_class AS t WHERE oid = trellis.anchored_table(anchor));
  relation constant regclass := t.oid;
  columns constant name[] := ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = anchor ORDER BY attnum);
  definitions constant text := (
    SELECT string_agg(format(', %I %s', attname, trellis.bare_type(anchor, attnum)), '' ORDER BY attnum) FROM pg_attribute WHERE attrelid = anchor);
  c trellis.capture;
  s trellis.source;
  fault text;
BEGIN
  fault := CASE
    WHEN t.relkind NOT IN ('r', 'p') THEN format('%s is not a table', relation)
    WHEN (t.relkind = 'p') <> ('_leaf' = ANY (columns)) THEN format('%s is partitioned otherwise than the compiled schema says', relation)
    WHEN t.relrowsecurity AND NOT row_security_off THEN format(
      '%s has row security, which the view''s table would not inherit; if that is meant, put SET row_security = off; in the view''s file', relation)
  END;
  IF fault IS NULL THEN
    PERFORM trellis.lock_captures(ARRAY[relation]);
    c := trellis.open_capture(relation);
    INSERT INTO trellis.source VALUES (v.id, label, c.stem, columns, key, loose, opaque, whole_row) RETURNING * INTO s;
    fault := trellis.source_fault(v, s, c, t);
  END IF;
  IF fault IS NOT NULL THEN
    RAISE object_not_in_prerequisite_state USING MESSAGE = format('cannot maintain %s: %s', v.name, fault);
  END IF;

  EXECUTE format('CREATE UNLOGGED TABLE IF NOT EXISTS %s (_id bigint PRIMARY KEY, _n integer%s)',
    trellis.hidden(v, label, 'staged'), definitions);
  EXECUTE format($sql$
    CREATE TABLE IF NOT EXISTS %s (
      _n integer, _error text, _dependent boolean, _attempts integer DEFAULT 1,
      _held_at timestamptz DEFAULT clock_timestamp(), _tried_at timestamptz DEFAULT clock_timestamp(),
      _retry_at timestamptz DEFAULT clock_timestamp() + interval '10 seconds'%s)$sql$,
    trellis.hidden(v, label, 'held'), definitions);
  PERFORM trellis.sync_capture(c);
END $$;

CREATE OR REPLACE FUNCTION trellis.add_side(
  home name, label name, suffix text DEFAULT 'cells', source name DEFAULT NULL, locators name[] DEFAULT '{}'
) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  INSERT INTO trellis.side
  SELECT v.id, label, label || '_' || suffix, label || '_expected', source, locators FROM trellis.view AS v WHERE v.home = add_side.home;
END;

-- Lets a publication of all tables carry the hidden ones, and makes them private.
CREATE OR REPLACE FUNCTION trellis.finish_install(home name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  relation regclass;
BEGIN
  FOR relation IN SELECT oid FROM pg_class WHERE relnamespace = to_regnamespace(quote_ident(home)) AND relkind = 'r' LOOP
    EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', relation);
  END LOOP;
  PERFORM trellis.make_private(home);
END $$;

-- Registers the views whose objects exist without a row in the registry, as after a schema-only restore.
CREATE OR REPLACE FUNCTION trellis.adopt() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  orphan name;
BEGIN
  FOR orphan IN
    SELECT n.nspname FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = p.pronamespace
    WHERE p.proname = 'register_view' AND starts_with(n.nspname, 'trellis_')
      AND NOT EXISTS (SELECT FROM trellis.view WHERE home = n.nspname)
      AND pg_has_role((SELECT nspowner FROM pg_namespace WHERE nspname = 'trellis'), n.nspowner, 'USAGE')
  LOOP
    PERFORM pg_advisory_xact_lock(hashtext('trellis'), 0);
    CONTINUE WHEN EXISTS (SELECT FROM trellis.view WHERE home = orphan);
    EXECUTE format('SELECT %I.register_view()', orphan);
  END LOOP;
END $$;

-- Drops capture and the anchors but keeps the target readable, so that a migration can change a column that the view reads.
CREATE OR REPLACE FUNCTION trellis.detach(view regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM pg_advisory_xact_lock(hashtext('trellis'), 0);
  PERFORM trellis.adopt();
  PERFORM trellis.dismantle((trellis.find_view(view)).home);
END $$;

-- Removes a view. Fails, dropping nothing, if something of the user's depends on its target.
CREATE OR REPLACE FUNCTION trellis.uninstall(view_home name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  relation regclass;
BEGIN
  PERFORM trellis.adopt();
  PERFORM trellis.dismantle(view_home);
  DELETE FROM trellis.view WHERE home = view_home RETURNING target INTO relation;
  IF trellis.is_target(relation) THEN
    EXECUTE format('DROP TABLE %s', relation);
  END IF;
END $$;

-- Fails if dropping the trellis schema would take a view of the user's with it, such as one over trellis.status.
CREATE OR REPLACE FUNCTION trellis.check_unused() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  dependent regclass;
BEGIN
  SELECT r.ev_class INTO dependent
  FROM pg_class AS ours
    JOIN pg_depend AS d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = ours.oid AND d.classid = 'pg_rewrite'::regclass
    JOIN pg_rewrite AS r ON r.oid = d.objid
    JOIN pg_class AS theirs ON theirs.oid = r.ev_class
  WHERE ours.relnamespace = 'trellis'::regnamespace AND theirs.relnamespace <> ours.relnamespace;
  IF FOUND THEN
    RAISE dependent_objects_still_exist USING MESSAGE = format('cannot remove the trellis schema, as %s reads from it', dependent);
  END IF;
END $$;
