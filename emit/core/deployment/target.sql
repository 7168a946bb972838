-- The target. Install makes a table inside the view's home. If the view's name is free, the
-- table takes it at once. If a target of the same shape has the name, that one is kept and
-- built again. Otherwise the new table is the successor, and waits for the switch.

-- Sets parameters for the rest of the transaction, and returns the values they had. It runs on any search path.
CREATE OR REPLACE FUNCTION trellis.swap_settings(settings jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  before constant pg_catalog.jsonb := (
    SELECT pg_catalog.jsonb_object_agg(name, pg_catalog.current_setting(name, true)) FROM pg_catalog.jsonb_object_keys(settings) AS name);
BEGIN
  PERFORM pg_catalog.set_config(key, value, true) FROM pg_catalog.jsonb_each_text(settings);
  RETURN before;
END $$;

-- The settings that a view's generated functions run under, without their search path.
CREATE OR REPLACE FUNCTION trellis.settings_of(home name) RETURNS jsonb
LANGUAGE sql STABLE
RETURN coalesce((
  SELECT jsonb_object_agg(option_name, option_value) FROM pg_proc, pg_options_to_table(proconfig)
  WHERE proname = 'build' AND pronamespace = to_regnamespace(quote_ident(home)) AND option_name <> 'search_path'), '{}');

-- TABLE, VIEW or MATERIALIZED VIEW.
CREATE OR REPLACE FUNCTION trellis.keyword(relation regclass) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'TABLE' END FROM pg_class WHERE oid = relation);

CREATE OR REPLACE FUNCTION trellis.relation_at(address text[]) RETURNS regclass
LANGUAGE sql STABLE
RETURN to_regclass(quote_ident(address[1]) || '.' || quote_ident(address[2]));

CREATE OR REPLACE FUNCTION trellis.declared_address(name text) RETURNS text[]
LANGUAGE sql STABLE
RETURN parse_ident(trellis.unescaped(name));

-- Where the table of a live view at this address goes.
CREATE OR REPLACE FUNCTION trellis.stored_address(address text[]) RETURNS text[]
LANGUAGE sql STABLE
RETURN ARRAY[address[1], address[2] || '_stored'];

-- Whether a relation is one of the hidden objects of a view, or of a log.
CREATE OR REPLACE FUNCTION trellis.is_hidden(relation regclass) RETURNS boolean
LANGUAGE sql STABLE
RETURN starts_with((trellis.address(relation))[1], 'trellis_');

-- The index by which maintenance finds a target's rows, as opposed to the user's own.
CREATE OR REPLACE FUNCTION trellis.key_index(relation regclass) RETURNS regclass
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT min(indexrelid) FROM pg_index
    WHERE indrelid = relation AND (SELECT relname FROM pg_class WHERE oid = indexrelid) ~ '^trellis_.*_(key|new)$'
      AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = relation AND conindid = indexrelid));
END $$;

CREATE OR REPLACE FUNCTION trellis.rename_index(index regclass, name text) RETURNS void
LANGUAGE plpgsql STRICT AS $$
BEGIN
  IF (trellis.address(index))[2] <> name THEN
    EXECUTE format('ALTER INDEX %s RENAME TO %I', index, name);
  END IF;
END $$;

-- The statement that makes an index like this one on another table.
CREATE OR REPLACE FUNCTION trellis.index_statement(index regclass, name text, relation text) RETURNS text
LANGUAGE sql STABLE
RETURN (
  SELECT format('%s %I ON %s%s', command, name, relation,
    substr(pg_get_indexdef(index), length(format('%s %I ON %s', command, (trellis.address(index))[2], i.indrelid::regclass)) + 1))
  FROM pg_index AS i, concat('CREATE ', CASE WHEN i.indisunique THEN 'UNIQUE ' END, 'INDEX') AS command
  WHERE i.indexrelid = index);

-- Two tables of one shape can be written by the same SQL.
CREATE OR REPLACE FUNCTION trellis.shape(relation regclass) RETURNS text[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT format('%I %s', name, type) FROM trellis.columns_of(relation) ORDER BY place)
  || trellis.index_statement(trellis.key_index(relation), '', '');

CREATE OR REPLACE FUNCTION trellis.move_relation(relation regclass, address text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF trellis.relation_at(address) = relation THEN
    RETURN;
  ELSIF trellis.relation_at(address) IS NOT NULL THEN
    RAISE duplicate_table USING MESSAGE = format('%I.%I already exists', address[1], address[2]), HINT = 'Rename or drop it.';
  END IF;
  -- Either of its names may be taken in the other schema.
  EXECUTE format('ALTER TABLE %s RENAME TO %I', relation, 'trellis_moving_' || relation::oid);
  EXECUTE format('ALTER TABLE %s SET SCHEMA %I', relation, address[1]);
  EXECUTE format('ALTER TABLE %s RENAME TO %I', relation, address[2]);
END $$;

-- Gives the successor the name of the target, which stays in its schema under another.
CREATE OR REPLACE FUNCTION trellis.lend_name(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  address constant text[] := trellis.address(v.target);
BEGIN
  EXECUTE format('ALTER TABLE %s RENAME TO %I', v.target, 'trellis_former_' || v.id);
  PERFORM trellis.move_relation(v.successor, address);
END $$;

CREATE OR REPLACE FUNCTION trellis.return_name(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  address constant text[] := trellis.address(v.successor);
BEGIN
  PERFORM trellis.move_relation(v.successor, ARRAY[v.home::text, 'next']);
  EXECUTE format('ALTER TABLE %s RENAME TO %I', v.target, address[2]);
END $$;

-- Has the view's generated SQL write another table of the same shape.
CREATE OR REPLACE FUNCTION trellis.redirect_writes(home name, relation regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  written constant regclass := format('%I.target', home);
BEGIN
  EXECUTE format('CREATE OR REPLACE VIEW %s AS SELECT t.ctid AS _row%s FROM %s AS t', written,
    (SELECT string_agg(format(', t.%I AS %I', shown.name, hidden.name), '' ORDER BY shown.place)
     FROM trellis.columns_of(relation) AS shown JOIN trellis.columns_of(written) AS hidden ON hidden.place = shown.place + 1),
    relation);
END $$;

-- Fails unless a relation of the user's that has a view's name may be replaced.
CREATE OR REPLACE FUNCTION trellis.require_take_over(holder regclass, take_over boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF NOT take_over OR trellis.keyword(holder) = 'TABLE' THEN
    RAISE duplicate_table USING
      MESSAGE = format('%s already exists', holder),
      HINT = 'To replace a plain or materialized view, put SET trellis.take_over = on; before the view in its file.';
  END IF;
END $$;

-- Decides which table is the target, and what is to follow it. A target that was renamed keeps its name.
-- A live view's name is dealt with later, by trellis.place_live_view.
CREATE OR REPLACE FUNCTION trellis.place_target(
  home name, name text, take_over boolean, live boolean, OUT target regclass, OUT successor regclass)
LANGUAGE plpgsql AS $$
DECLARE
  made constant regclass := trellis.anchored_table(format('%I.target', home)::regclass);
  named constant regclass := to_regclass(trellis.unescaped(name));
  other constant text := (SELECT v.name FROM trellis.view AS v WHERE named IN (v.target, v.live_view) AND v.home <> place_target.home);
  live_view constant regclass := trellis.live_view(home);
  address text[] := trellis.declared_address(name);
BEGIN
  IF (trellis.address(made))[1] <> home THEN
    target := made;
    RETURN;
  END IF;
  IF other IS NOT NULL THEN
    RAISE duplicate_table USING
      MESSAGE = format('%s is now the name of the maintained view declared as %s', name, other), HINT = 'Rename its table back.';
  END IF;
  EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', made);
  PERFORM trellis.guard_target(made);
  PERFORM trellis.revoke_all('TABLE', made::text, relacl, relowner) FROM pg_class WHERE oid = made AND relacl IS NOT NULL;
  IF trellis.key_index(made) IS NULL THEN
    PERFORM trellis.rename_index(indexrelid, home || '_new') FROM pg_index WHERE indrelid = made;
  END IF;

  target := (SELECT v.target FROM trellis.view AS v WHERE v.home = place_target.home AND trellis.is_target(v.target));
  IF target IS NULL AND live_view IS NULL AND named IS NOT NULL AND NOT trellis.is_target(named) THEN
    PERFORM trellis.require_take_over(named, take_over);
  END IF;
  IF live_view IS NOT NULL OR (live AND NOT trellis.is_target(named)) THEN
    address := trellis.stored_address(address);
    -- A schema-only restore of a detached view leaves its table without a row in the registry.
    target := coalesce(target, (SELECT r FROM trellis.relation_at(address) AS r WHERE live_view IS NOT NULL AND trellis.is_target(r)));
  ELSE
    target := coalesce(target, named);
  END IF;

  IF target IS NULL THEN
    target := made;
    PERFORM trellis.move_relation(made, address);
  ELSIF trellis.is_target(target) AND trellis.shape(target) = trellis.shape(made) THEN
    PERFORM trellis.redirect_writes(home, target);
    EXECUTE format('DROP TABLE %s', made);
  ELSE
    successor := made;
    RETURN;
  END IF;
  PERFORM trellis.rename_index(trellis.key_index(target), home || '_key');
END $$;
