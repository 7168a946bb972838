-- Entering a view in the registry: what its generated function register_view calls.

-- Whether a view that is being installed keeps the hidden tables and the progress of its last version.
CREATE OR REPLACE FUNCTION trellis.keeps_state(home name) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM trellis.view AS v WHERE v.home = keeps_state.home AND NOT v.detached);

CREATE OR REPLACE FUNCTION trellis.add_view(
  home name, name text, fingerprint text, key name[], concurrent boolean, repeatable boolean,
  clock_tick interval DEFAULT NULL, take_over boolean DEFAULT false, relied_on integer DEFAULT 0,
  state_fingerprint text DEFAULT NULL, live boolean DEFAULT false
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
  view_id integer := (SELECT id FROM trellis.view WHERE home = add_view.home);
  placed record;
BEGIN
  IF NOT trellis.keeps_state(home) THEN
    placed := trellis.place_target(home, name, take_over, live);
    IF view_id IS NULL THEN
      -- Logical replication copies the registry without its sequence.
      PERFORM setval('trellis.view_id_seq', max(id)) FROM trellis.view HAVING max(id) > coalesce(pg_sequence_last_value('trellis.view_id_seq'), 0);
      INSERT INTO trellis.view (home, name, target, fingerprint, concurrent, repeatable, relied_on)
      VALUES (add_view.home, add_view.name, placed.target, add_view.fingerprint, add_view.concurrent, add_view.repeatable, add_view.relied_on)
      RETURNING id INTO view_id;
      DELETE FROM trellis.original WHERE home = add_view.home AND NOT add_view.take_over;
    END IF;
    PERFORM trellis.mark_installed(view_id, placed.target, placed.successor);
    UPDATE trellis.view SET (read_through, definitions) = (SELECT * FROM trellis.dependencies(home)) WHERE id = view_id;
  END IF;
  UPDATE trellis.view
  SET name = add_view.name, key = add_view.key, concurrent = add_view.concurrent, repeatable = add_view.repeatable,
    clock_tick = add_view.clock_tick, relied_on = add_view.relied_on, take_over = add_view.take_over,
    fingerprint = add_view.fingerprint, state_fingerprint = add_view.state_fingerprint,
    superseded = array_remove(superseded || fingerprint, add_view.fingerprint), live = add_view.live, live_view = trellis.live_view(home)
  WHERE id = view_id;
  UPDATE trellis.attachment SET place = NULL WHERE view = view_id;
  -- A script of format 1 says nothing about attachments, so they stay, as if made by hand.
  DELETE FROM trellis.attachment WHERE view = view_id AND add_view.state_fingerprint IS NULL;
END $$;

-- Registers the table under the anchor <label>_source, and makes the tables for its staged and held rows.
CREATE OR REPLACE FUNCTION trellis.add_source(
  home name, label name, key name[], loose name[] DEFAULT '{}', opaque name[] DEFAULT '{}',
  whole_row boolean DEFAULT false, row_security_off boolean DEFAULT false, declared text DEFAULT NULL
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
    WHEN trellis.will_have_row_security(t) AND NOT row_security_off THEN format(
      '%s has row security, which the view''s table would not inherit; if that is meant, put SET row_security = off; in the view''s file', relation)
  END;
  IF fault IS NULL THEN
    c := trellis.open_capture(relation);
    INSERT INTO trellis.source (view, label, stem, columns, key, loose, opaque, whole_row, declared)
    VALUES (v.id, label, c.stem, columns, key, loose, opaque, whole_row, coalesce(declared, relation::text)) RETURNING * INTO s;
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

CREATE OR REPLACE FUNCTION trellis.add_side(
  home name, label name, suffix text DEFAULT 'cells', source name DEFAULT NULL, locators name[] DEFAULT '{}'
) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  INSERT INTO trellis.side
  SELECT v.id, label, label || '_' || suffix, label || '_expected', source, locators FROM trellis.view AS v WHERE v.home = add_side.home;
END;

-- Makes the relations through which a view reads its sources' logs, without holding up a writer.
CREATE OR REPLACE FUNCTION trellis.connect_sources(home name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM trellis.prepare_reader(s.view, s.label)
  FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view WHERE v.home = connect_sources.home;
END $$;

-- Starts capture for registered views. A log keeps only the columns of the readers known by then.
CREATE OR REPLACE FUNCTION trellis.start_capture(VARIADIC homes name[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM trellis.lock_captures(trellis.sources_of(homes));
  PERFORM trellis.sync_capture(c) FROM trellis.capture AS c
  WHERE stem IN (SELECT s.stem FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view WHERE v.home = ANY (homes));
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
    PERFORM trellis.queue_install();
    CONTINUE WHEN EXISTS (SELECT FROM trellis.view WHERE home = orphan);
    EXECUTE format('SELECT %I.register_view()', orphan);
    PERFORM trellis.make_private(orphan);  -- the dump may have left out privileges
    adopted := adopted || orphan;
  END LOOP;
  IF adopted IS NOT NULL THEN
    PERFORM trellis.start_capture(VARIADIC adopted), trellis.make_private('trellis');
    PERFORM trellis.open_to_readers(v) FROM trellis.view AS v WHERE home = ANY (adopted) AND live;
    -- A view may have been registered before a live one that it reads.
    PERFORM trellis.keep_unchanged(ARRAY(SELECT id FROM trellis.view WHERE home = ANY (adopted)));
    UPDATE trellis.attachment SET applied = true WHERE view IN (SELECT id FROM trellis.view WHERE home = ANY (adopted) AND successor IS NULL);
  END IF;
END $$;
