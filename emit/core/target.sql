-- The target. Install makes it inside the view's home; it takes the view's name at
-- once if that is free, and otherwise when its first build commits.

CREATE OR REPLACE FUNCTION trellis.refuse_edit() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
  RAISE object_not_in_prerequisite_state USING
    MESSAGE = pg_catalog.format('%s is a maintained view and cannot be written to', TG_RELID::pg_catalog.regclass),
    HINT = 'Write to the tables that it reads.';
END $$;

-- Whether a relation is a target that an install made.
CREATE OR REPLACE FUNCTION trellis.is_target(relation regclass) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = relation AND tgfoid = 'trellis.refuse_edit()'::regprocedure);

-- The table that the view's generated SQL writes.
CREATE OR REPLACE FUNCTION trellis.written_table(home name) RETURNS regclass
LANGUAGE sql STABLE
RETURN trellis.anchored_table(to_regclass(format('%I.target', home)));

CREATE OR REPLACE FUNCTION trellis.awaits_switch(home name) RETURNS boolean
LANGUAGE sql STABLE
RETURN (SELECT relnamespace = to_regnamespace(quote_ident(home)) FROM pg_class WHERE oid = trellis.written_table(home));

-- A qualified name without Unicode escapes, which parse_ident and to_regclass cannot read.
CREATE OR REPLACE FUNCTION trellis.unescaped(name text) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT string_agg(CASE WHEN starts_with(part[1], 'U&') THEN unistr(substr(part[1], 3)) ELSE part[1] END, '.' ORDER BY place)
        FROM regexp_matches(name, '(?:U&)?"(?:[^"]|"")*"|[^.]+', 'g') WITH ORDINALITY AS p (part, place));

-- Gives a new target its name, and its index a name to match.
CREATE OR REPLACE FUNCTION trellis.move_target(relation regclass, name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  parts constant text[] := parse_ident(trellis.unescaped(name));
  index constant regclass := (SELECT indexrelid FROM pg_index WHERE indrelid = relation ORDER BY indexrelid LIMIT 1);
  index_name constant name := left(parts[2], 14 + 45 * (octet_length(parts[2]) < 60)::integer) || '_key';
BEGIN
  IF index IS NOT NULL THEN
    EXECUTE format('ALTER INDEX %s RENAME TO %I', index, 'trellis_key_' || relation::oid);
  END IF;
  EXECUTE format('ALTER TABLE %s RENAME TO %I', relation, 'trellis_target_' || relation::oid);
  EXECUTE format('ALTER TABLE %s SET SCHEMA %I', relation, parts[1]);
  EXECUTE format('ALTER TABLE %s RENAME TO %I', relation, parts[2]);
  IF index IS NOT NULL AND to_regclass(format('%I.%I', parts[1], index_name)) IS NULL THEN
    EXECUTE format('ALTER INDEX %s RENAME TO %I', index, index_name);
  END IF;
END $$;

-- Guards the new table against hand edits, and returns the relation that readers see under the view's name.
CREATE OR REPLACE FUNCTION trellis.place_target(home name, name text, take_over boolean) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
  made constant regclass := trellis.written_table(home);
  existing constant regclass := to_regclass(trellis.unescaped(name));
BEGIN
  IF NOT trellis.awaits_switch(home) THEN
    RETURN made;
  END IF;
  EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', made);
  EXECUTE format('CREATE OR REPLACE TRIGGER trellis_refuse_edit BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s '
    'WHEN (current_setting(''trellis.maintaining'', true) IS DISTINCT FROM ''on'') EXECUTE FUNCTION trellis.refuse_edit()', made);
  PERFORM trellis.make_private(home);
  IF existing IS NULL THEN
    PERFORM trellis.move_target(made, name);
    RETURN made;
  END IF;
  IF NOT trellis.is_target(existing) AND NOT (take_over AND (SELECT relkind IN ('v', 'm') FROM pg_class WHERE oid = existing)) THEN
    RAISE duplicate_table USING
      MESSAGE = format('%s already exists', name),
      HINT = 'To replace a plain or materialized view, put SET trellis.take_over = on; before the view in its file.';
  END IF;
  RETURN existing;
END $$;

-- Puts a freshly built target in the place of the relation that readers have seen so far.
CREATE OR REPLACE FUNCTION trellis.switch_target(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  made constant regclass := trellis.written_table(v.home);
BEGIN
  IF NOT trellis.awaits_switch(v.home) THEN
    RETURN;
  END IF;
  EXECUTE format('DROP %s %s',
    (SELECT CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'TABLE' END FROM pg_class WHERE oid = v.target), v.target);
  PERFORM trellis.move_target(made, v.name);
  UPDATE trellis.view SET target = made WHERE id = v.id;
END $$;
