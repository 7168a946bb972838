-- What a view's part of install.sql calls.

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

-- A view declared under the name that another's target was renamed to is the next version of that one.
CREATE OR REPLACE FUNCTION trellis.claim(view_home name, view_name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  former name;
BEGIN
  PERFORM trellis.adopt();
  SELECT home INTO former FROM trellis.view
  WHERE target = to_regclass(trellis.unescaped(view_name)) AND NOT EXISTS (SELECT FROM trellis.view WHERE home = view_home);
  IF FOUND THEN
    PERFORM trellis.dismantle(ARRAY[former]);
    UPDATE trellis.view SET home = view_home WHERE home = former;
  END IF;
END $$;

-- Whether a view reads the successor of one of these, and so has to be installed again with it.
CREATE OR REPLACE FUNCTION trellis.reads_successor(view_home name, homes name[]) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (
  SELECT FROM trellis.view AS v JOIN trellis.source AS s ON s.view = v.id JOIN trellis.capture AS c USING (stem)
    JOIN trellis.view AS lower ON lower.successor = c.relation
  WHERE v.home = view_home AND lower.home = ANY (homes));

CREATE OR REPLACE FUNCTION trellis.relations(names text[]) RETURNS regclass[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT relation FROM unnest(names) AS name, to_regclass(trellis.unescaped(name)) AS relation WHERE relation IS NOT NULL);

-- Takes every lock that installing or removing these views needs. The views' own come
-- first, as waiting for a page must not hold up writers.
CREATE OR REPLACE FUNCTION trellis.lock_for_install(homes name[], tables text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1min' AS $$
DECLARE
  relations regclass[];
  foreign_table pg_class;
BEGIN
  BEGIN
    PERFORM trellis.take_lock_row(id, exclusive => true, wait => true) FROM trellis.view WHERE home = ANY (homes) ORDER BY id;
  EXCEPTION WHEN lock_not_available THEN
    RAISE lock_not_available USING MESSAGE = 'could not lock the view, as a build or a page is still running', HINT = 'Try again when it has ended.';
  END;
  relations := trellis.relations(tables) || ARRAY(
    SELECT c.relation FROM trellis.view AS v JOIN trellis.source AS s ON s.view = v.id JOIN trellis.capture AS c USING (stem)
    WHERE v.home = ANY (homes));
  SELECT * INTO foreign_table FROM pg_class WHERE oid = ANY (relations) AND NOT pg_has_role(relowner, 'USAGE') ORDER BY oid;
  IF FOUND THEN
    RAISE insufficient_privilege USING
      MESSAGE = format('%s belongs to role %s, but the views of this database are maintained by role %I',
        foreign_table.oid::regclass, foreign_table.relowner::regrole, current_user),
      HINT = format('Make %I its owner, or GRANT %s TO %1$I.', current_user, foreign_table.relowner::regrole);
  END IF;
  PERFORM trellis.lock_captures(relations);
END $$;

-- Makes room for a view, and returns what trellis.finish_install has to put back. Until then the session
-- has the view's settings and the role that owns all views, and a view under this one that is
-- waiting for its switch shows its successor under its name.
CREATE OR REPLACE FUNCTION trellis.begin_install(home name, name text, tables text[], settings jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  before constant jsonb := trellis.swap_settings(settings || '{"jit": "off"}') || trellis.swap_settings(
    (SELECT jsonb_build_object('role', pg_get_userbyid(nspowner)) FROM pg_namespace WHERE nspname = 'trellis'));
  lower trellis.view;
BEGIN
  PERFORM trellis.claim(home, name);
  PERFORM trellis.dismantle(ARRAY[home], tables);
  FOR lower IN SELECT * FROM trellis.view WHERE successor IS NOT NULL AND target = ANY (trellis.relations(tables)) LOOP
    PERFORM trellis.lend_name(lower);
  END LOOP;
  RETURN before;
END $$;

-- Aborts if a plain view is not what the compiler took it for, as its query is part of the generated SQL. Both are made
-- again and printed, twice since printing is not always undone by parsing. What cannot be compared that way passes.
CREATE OR REPLACE FUNCTION trellis.check_plain_view(view_name text, has_star boolean, path text, definition text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  actual constant regclass := to_regclass(trellis.unescaped(view_name));
  reads constant text := 'SELECT refobjid, refobjsubid FROM pg_catalog.pg_rewrite AS r JOIN pg_catalog.pg_depend AS d ON d.objid = r.oid '
    'WHERE d.classid = ''pg_catalog.pg_rewrite''::regclass AND r.ev_class = %L::regclass AND refobjid <> r.ev_class';
  printed text[] := ARRAY[pg_get_viewdef(actual)];
  unsure boolean;
BEGIN
  -- While a maintained view lends its name to its successor, that name means another table.
  EXECUTE format('SELECT EXISTS (SELECT FROM trellis.view, (%s) AS r WHERE successor IS NOT NULL AND target = refobjid)', format(reads, actual))
  INTO unsure;
  IF unsure OR printed[1] IS NULL THEN
    RETURN;
  END IF;
  BEGIN
    PERFORM set_config('search_path', path, true);
    EXECUTE 'CREATE TEMPORARY VIEW trellis_compiled ' || definition;
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    -- A star takes in the columns that were added after the view was made.
    EXECUTE format('SELECT EXISTS (%s EXCEPT %s)', format(reads, 'trellis_compiled'), format(reads, actual)) INTO unsure;
    printed[2] := pg_get_viewdef('trellis_compiled'::text::regclass);
    FOR round IN 1..2 LOOP
      FOR i IN 1..2 LOOP
        EXECUTE 'DROP VIEW trellis_compiled; CREATE TEMPORARY VIEW trellis_compiled AS ' || printed[i];
        printed[i] := pg_get_viewdef('trellis_compiled'::text::regclass);
      END LOOP;
    END LOOP;
    DROP VIEW trellis_compiled;
  EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR invalid_schema_name THEN
    RETURN;
  END;
  IF printed[1] <> printed[2] AND NOT (has_star AND unsure) THEN
    RAISE invalid_object_definition USING
      MESSAGE = format('the plain view %s differs from the one that was compiled', actual),
      HINT = 'Compile again with the present schema, or with --database-url.';
  END IF;
END $$;

-- Aborts unless two relations have the same columns, in name, type and collation.
CREATE OR REPLACE FUNCTION trellis.check_columns(subject text, actual regclass, compiled regclass, by_name boolean DEFAULT true) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  difference text;
BEGIN
  SELECT string_agg(format('%s, compiled as %s', coalesce(quote_ident(a.name) || ' ' || a.type, 'no column'),
                           coalesce(quote_ident(c.name) || ' ' || c.type, 'no column')), '; ' ORDER BY place)
  INTO difference
  FROM (SELECT * FROM trellis.columns_of(actual) WHERE by_name OR name <> '_leaf') AS a FULL JOIN trellis.columns_of(compiled) AS c USING (place)
  WHERE a.type IS DISTINCT FROM c.type OR (by_name AND a.name <> c.name);
  IF difference IS NOT NULL THEN
    RAISE datatype_mismatch USING
      MESSAGE = format('the column types of %s differ from those compiled: it has %s', subject, difference),
      HINT = 'Compile again with the present schema, or with --database-url.';
  END IF;
END $$;

CREATE OR REPLACE FUNCTION trellis.add_view(
  home name, name text, fingerprint text, key name[], concurrent boolean, repeatable boolean,
  clock_tick interval DEFAULT NULL, take_over boolean DEFAULT false, relied_on integer DEFAULT 0
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
  placed constant record := trellis.place_target($1, $2, take_over);
  view_id integer;
BEGIN
  -- Logical replication copies the registry without its sequence.
  PERFORM setval('trellis.view_id_seq', max(id)) FROM trellis.view HAVING max(id) > coalesce(pg_sequence_last_value('trellis.view_id_seq'), 0);
  INSERT INTO trellis.view (home, name, target, successor, fingerprint, key, concurrent, repeatable, clock_tick, relied_on)
  VALUES ($1, $2, placed.target, placed.successor, $3, $4, $5, $6, $7, $9)
  ON CONFLICT (home) DO UPDATE
  SET (name, target, successor, fingerprint, key, concurrent, repeatable, clock_tick, relied_on, detached, build_reason) =
      ($2, placed.target, placed.successor, $3, $4, $5, $6, $7, $9, false, NULL)
  RETURNING id INTO view_id;
  UPDATE trellis.view SET (read_through, definitions) = (SELECT * FROM trellis.dependencies($1)) WHERE id = view_id;
  INSERT INTO trellis.lock_row VALUES (view_id) ON CONFLICT DO NOTHING;
  INSERT INTO trellis.fence VALUES (view_id) ON CONFLICT DO NOTHING;
  INSERT INTO trellis.progress VALUES (view_id) ON CONFLICT (view) DO UPDATE SET drained = NULL, sealed = NULL, clock = NULL;
END $$;

-- Registers the table under the anchor <label>_source, and makes the tables for its staged and held rows.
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

  EXECUTE format('CREATE UNLOGGED TABLE IF NOT EXISTS %s (_id bigint, _n integer%s)', trellis.hidden(v, label, 'staged'), definitions);
  EXECUTE format('CREATE INDEX IF NOT EXISTS %I ON %s (_id) WHERE _id IS NOT NULL', label || '_numbers', trellis.hidden(v, label, 'staged'));
  EXECUTE format($sql$
    CREATE TABLE IF NOT EXISTS %s (
      _n integer, _error text, _dependent boolean, _attempts integer DEFAULT 1,
      _held_at timestamptz DEFAULT clock_timestamp(), _tried_at timestamptz DEFAULT clock_timestamp(),
      _retry_at timestamptz DEFAULT clock_timestamp() + interval '10 seconds'%s)$sql$,
    trellis.hidden(v, label, 'held'), definitions);
END $$;

-- Starts capture for registered views. A log keeps only the columns of the readers known by then.
CREATE OR REPLACE FUNCTION trellis.start_capture(VARIADIC homes name[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM trellis.sync_capture(c) FROM trellis.capture AS c
  WHERE stem IN (SELECT s.stem FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view WHERE v.home = ANY (homes));
END $$;

CREATE OR REPLACE FUNCTION trellis.add_side(
  home name, label name, suffix text DEFAULT 'cells', source name DEFAULT NULL, locators name[] DEFAULT '{}'
) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  INSERT INTO trellis.side
  SELECT v.id, label, label || '_' || suffix, label || '_expected', source, locators FROM trellis.view AS v WHERE v.home = add_side.home;
END;

-- Lets a publication of all tables carry the hidden ones, makes them private, and undoes trellis.begin_install.
CREATE OR REPLACE FUNCTION trellis.finish_install(view_home name, settings jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  relation regclass;
BEGIN
  -- A SET clause would undo the last line.
  PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
  FOR relation IN SELECT oid FROM pg_class WHERE relnamespace = to_regnamespace(quote_ident(view_home)) AND relkind = 'r' LOOP
    EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', relation);
  END LOOP;
  PERFORM trellis.make_private(view_home);
  PERFORM trellis.audit_keys(v) FROM trellis.view AS v WHERE home = view_home;
  PERFORM trellis.return_name(v) FROM trellis.view AS v WHERE (trellis.address(successor))[1] <> home;
  PERFORM trellis.prepare_switch(v) FROM trellis.view AS v WHERE home = view_home AND successor IS NOT NULL;
  PERFORM trellis.swap_settings(settings);
END $$;

-- Registers the views whose objects exist without a row in the registry, as after a schema-only restore.
CREATE OR REPLACE FUNCTION trellis.adopt() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  orphan name;
  adopted name[];
BEGIN
  FOR orphan IN
    SELECT n.nspname FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = p.pronamespace
    WHERE p.proname = 'register_view' AND starts_with(n.nspname, 'trellis_')
      AND NOT EXISTS (SELECT FROM trellis.view WHERE home = n.nspname)
      AND p.proowner = (SELECT nspowner FROM pg_namespace WHERE nspname = 'trellis')
    ORDER BY n.nspname
  LOOP
    PERFORM pg_advisory_xact_lock(hashtext('trellis'), 0);
    CONTINUE WHEN EXISTS (SELECT FROM trellis.view WHERE home = orphan);
    EXECUTE format('SELECT %I.register_view()', orphan);
    PERFORM trellis.make_private(orphan);  -- the dump may have left out privileges
    adopted := adopted || orphan;
  END LOOP;
  IF adopted IS NOT NULL THEN
    PERFORM trellis.start_capture(VARIADIC adopted), trellis.make_private('trellis');
  END IF;
END $$;
