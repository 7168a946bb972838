-- Keys and images: how a user names the rows of a source, and how held rows are shown.
--
-- A view reads a table's primary key only if its query names all of it, so that any other can be widened or
-- replaced. Without it, maintenance knows a row by the columns that it does read. The routines here translate,
-- by looking the row up in the table under whatever primary key that has at the time.

-- The primary key of a source's table, unless the view reads it or there is none.
CREATE OR REPLACE FUNCTION trellis.unread_key(s trellis.source) RETURNS TABLE (name name, type text)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT a.attname, trellis.bare_type(a.attrelid, a.attnum)
  FROM trellis.capture AS c
    JOIN pg_constraint AS k ON k.conrelid = c.relation AND k.contype = 'p'
    JOIN pg_attribute AS a ON a.attrelid = k.conrelid AND a.attnum = ANY (k.conkey)
  WHERE c.stem = s.stem AND s.key = '{}'
  ORDER BY array_position(k.conkey, a.attnum);
END;

CREATE OR REPLACE FUNCTION trellis.has_unread_key(s trellis.source) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM trellis.unread_key(s));

-- The columns that a source's rows are found by: its key, or else all that have an equality.
CREATE OR REPLACE FUNCTION trellis.finding_columns(s trellis.source) RETURNS name[]
LANGUAGE sql IMMUTABLE
RETURN coalesce(nullif(s.key, '{}'), ARRAY(SELECT name FROM unnest(s.columns) AS name WHERE name <> ALL (s.opaque)));

-- A value as its type prints it, and so reads it back. A user's cast to text may do anything.
CREATE OR REPLACE FUNCTION trellis.printed(value anyelement) RETURNS text
LANGUAGE sql STABLE AS 'SELECT CASE pg_catalog.num_nulls(value) WHEN 0 THEN pg_catalog.concat(value) END';

-- The condition that a column has one of these values, NULL included. Constants let an index find the rows.
-- An extension's type has its operators in its own schema.
CREATE OR REPLACE FUNCTION trellis.among(name name, type regtype, items text[]) RETURNS text
LANGUAGE sql STABLE
RETURN '(' || concat_ws(' OR ',
  (SELECT format(CASE WHEN t.typtype = 'b' AND t.typelem = 0 THEN '%1$I::%2$s OPERATOR(%4$s.=) ANY (ARRAY[%3$s])' ELSE '%1$I::%2$s IN (%3$s)' END,
            among.name, format_type(type, -1), string_agg(format('%L::%s', item, format_type(type, -1)), ', '), t.typnamespace::regnamespace)
   FROM unnest(items) AS item, pg_type AS t
   WHERE item IS NOT NULL AND t.oid = type GROUP BY t.typtype, t.typelem, t.typnamespace),
  CASE WHEN array_position(items, NULL) > 0 THEN format('%I IS NULL', name) END,
  -- An image cannot tell a JSON null from none.
  CASE WHEN array_position(items, NULL) > 0 AND type = 'jsonb'::regtype THEN format('%I::jsonb = ''null''', name) END) || ')';

-- A query for the condition that selects at least the rows of a relation, by some of its columns. NULL if it is empty.
CREATE OR REPLACE FUNCTION trellis.region_query(columns name[], relation text) RETURNS text
LANGUAGE sql STABLE
RETURN format('SELECT concat_ws('' AND '', ''true''%s) FROM %s AS r HAVING count(*) > 0',
  trellis.each(columns, ', trellis.among(%1$L, pg_typeof(trellis.any_of(r.%1$I)), array_agg(DISTINCT trellis.printed(r.%1$I)))'), relation);

-- The condition that selects at least a source's rows with one of some keys. Without a primary key, a key is any of the columns.
CREATE OR REPLACE FUNCTION trellis.key_scope(v trellis.view, s trellis.source, keys jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  alike record;
  region text;
  regions text[];
BEGIN
  FOR alike IN
    SELECT coalesce(nullif(s.key, '{}'), ARRAY(SELECT name FROM unnest(s.columns) AS name WHERE k.value ? name AND name <> ALL (s.opaque))) AS columns,
           jsonb_agg(k.value) AS keys
    FROM jsonb_array_elements(keys) AS k GROUP BY 1
  LOOP
    EXECUTE trellis.region_query(alike.columns, format('jsonb_populate_recordset(NULL::%s, $1)', trellis.hidden(v, s.label, 'staged')))
    INTO region USING alike.keys;
    regions := regions || region;
  END LOOP;
  RETURN '(' || array_to_string(regions, ' OR ') || ')';
END $$;

-- The condition that selects at least the held rows of a source, and the rows like them. NULL if none is held.
CREATE OR REPLACE FUNCTION trellis.held_scope(v trellis.view, s trellis.source) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  scope text;
BEGIN
  EXECUTE trellis.region_query(trellis.finding_columns(s), trellis.hidden(v, s.label, 'held')) INTO scope;
  RETURN scope;
END $$;

-- The expression for a row r of a source as JSON that can be read back. A user's type goes as text, since
-- it may have a cast to JSON that its input function does not understand, as hstore has.
CREATE OR REPLACE FUNCTION trellis.image_expression(v trellis.view, s trellis.source) RETURNS text
LANGUAGE sql STABLE
RETURN (
  SELECT format('(to_jsonb(r.*) - ''{_id,_n,_key}''::text[] || jsonb_object(%L::text[], ARRAY[%s]::text[]))',
    coalesce(array_agg(attname ORDER BY attnum), '{}'), string_agg(format('trellis.printed(r.%I)', attname), ', ' ORDER BY attnum))
  FROM pg_attribute JOIN pg_type AS t ON t.oid = atttypid
  WHERE attrelid = trellis.hidden(v, s.label, 'staged')::regclass AND t.typnamespace <> 'pg_catalog'::regnamespace);

-- The query for the rows of a source's table that meet a condition: the unread key as _key, and the columns read.
CREATE OR REPLACE FUNCTION trellis.keyed_rows_query(v trellis.view, s trellis.source, condition text) RETURNS text
LANGUAGE sql STABLE
RETURN format('SELECT jsonb_build_object(%s) AS _key%s FROM %s AS t WHERE %s',
  (SELECT string_agg(format('%1$L, t.%1$I', name), ', ') FROM trellis.unread_key(s)),
  (SELECT string_agg(format(', t.%I::%s AS %I', trellis.column_name(relation, attnum), trellis.bare_type(anchor, place::smallint), name), '')
   FROM to_regclass(trellis.hidden(v, s.label, 'source')) AS anchor, trellis.anchored(anchor)),
  (SELECT relation FROM trellis.capture WHERE stem = s.stem), condition);

-- A user's object of column values as the view's hidden tables would show it:
-- under their names, in their types' own spelling, and without unread columns.
CREATE OR REPLACE FUNCTION trellis.import_image(v trellis.view, s trellis.source, image jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
  anchor constant regclass := trellis.hidden(v, s.label, 'source');
  stranger text;
  typed jsonb;
BEGIN
  IF jsonb_typeof(image) IS DISTINCT FROM 'object' THEN
    RAISE invalid_parameter_value USING MESSAGE = format('a key or image is a JSON object by column name, not %s', coalesce(image::text, 'NULL'));
  END IF;
  SELECT name INTO stranger FROM jsonb_object_keys(image) AS name
  WHERE NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = trellis.anchored_table(anchor) AND attname = name);
  IF FOUND THEN
    RAISE undefined_column USING MESSAGE = format('%s has no column %I', trellis.anchored_table(anchor), stranger);
  END IF;
  SELECT coalesce(jsonb_object_agg(a.name, given.value), '{}') INTO image
  FROM trellis.anchored(anchor) AS a JOIN jsonb_each(image) AS given ON given.key = trellis.column_name(a.relation, a.attnum);
  EXECUTE format('SELECT %s FROM jsonb_populate_record(NULL::%s, $1) AS r', trellis.image_expression(v, s), trellis.hidden(v, s.label, 'staged'))
  INTO typed USING image;
  RETURN (SELECT coalesce(jsonb_object_agg(key, value), '{}') FROM jsonb_each(typed) WHERE image ? key);
END $$;

-- A user's key as the columns by which maintenance knows its row. For an unread key those are what the row
-- holds, or if it is gone what the user gave. A held row that the table lacks is shown by, and can be named by, all of them.
CREATE OR REPLACE FUNCTION trellis.import_key(v trellis.view, s trellis.source, key jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
  imported constant jsonb := trellis.import_image(v, s, key);
  wanted name[];
  lacking boolean;
  definitions text;
  condition text;
  image jsonb;
BEGIN
  SELECT array_agg(name), string_agg(format('%I %s', name, type), ', '), bool_or(NOT key ? name OR (key -> name = 'null' AND type <> 'jsonb'))
  INTO wanted, definitions, lacking FROM trellis.unread_key(s);
  IF wanted IS NULL THEN
    wanted := s.key;
    SELECT bool_or(NOT imported ? attname OR (imported -> attname = 'null' AND atttypid <> 'jsonb'::regtype)) INTO lacking
    FROM pg_attribute WHERE attrelid = trellis.hidden(v, s.label, 'staged')::regclass AND attname = ANY (s.key);
  ELSIF lacking AND imported ?& array_remove(trellis.finding_columns(s), '_leaf')::text[] THEN
    RETURN imported;
  END IF;
  IF lacking THEN
    RAISE invalid_parameter_value USING MESSAGE = format('the key %s lacks a column of the primary key (%s)', key, trellis.each(wanted, '%I', ', '));
  ELSIF definitions IS NULL THEN
    RETURN imported;
  END IF;
  EXECUTE trellis.region_query(wanted, format('(SELECT * FROM jsonb_to_record($1) AS given (%s))', definitions)) INTO condition USING key;
  EXECUTE format('SELECT %s FROM (%s) AS r', trellis.image_expression(v, s), trellis.keyed_rows_query(v, s, condition)) INTO image;
  RETURN coalesce(image, (SELECT jsonb_object_agg(name, imported -> name) FROM unnest(s.columns) AS name), '{}');
END $$;

-- The images of the held rows that an unread key cannot name, as the table no longer has them. Those with a
-- positive count were changed without capture's knowledge, and the others are removals.
CREATE OR REPLACE FUNCTION trellis.stray_rows(v trellis.view, s trellis.source, OUT images jsonb, OUT uncaptured boolean)
LANGUAGE plpgsql STABLE AS $$
BEGIN
  images := '[]';
  uncaptured := false;
  IF s.held > 0 AND trellis.has_unread_key(s) THEN
    EXECUTE format($sql$
      SELECT coalesce(jsonb_agg(%1$s), '[]'), count(*) FILTER (WHERE _n > 0) > 0
      FROM (SELECT -_n AS _n%2$s FROM %3$s WHERE _n < 0 AND %5$s UNION ALL SELECT _n%2$s FROM %4$s WHERE _n < 0) AS r$sql$,
      trellis.image_expression(v, s), trellis.each(s.columns, ', %I'),
      trellis.hidden(v, s.label, 'applied'), trellis.hidden(v, s.label, 'held'), coalesce(trellis.held_scope(v, s), 'false'))
    INTO images, uncaptured;
  END IF;
END $$;

-- A source's held rows as trellis.held shows them, under the present names of their columns. Rows that differ only
-- in an unread key are held as one, and are listed by the keys of as many such rows of the table.
CREATE OR REPLACE FUNCTION trellis.list_held(v trellis.view, s trellis.source)
RETURNS TABLE (key jsonb, error text, attempts integer, held_at timestamptz, retry_at timestamptz, image jsonb, n integer)
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 SET DateStyle = 'ISO' SET jit = off AS $$
DECLARE
  anchor constant regclass := to_regclass(trellis.hidden(v, s.label, 'source'));
  alike text := 'SELECT NULL::text, NULL::jsonb[] WHERE false';
BEGIN
  IF s.held = 0 THEN
    RETURN;
  END IF;
  IF trellis.has_unread_key(s) AND has_table_privilege(trellis.anchored_table(anchor), 'SELECT') THEN
    alike := format('SELECT ROW(%s)::text, array_agg(_key ORDER BY _key DESC) FROM (%s) AS r WHERE %s GROUP BY 1',
      trellis.each(s.columns, 'r.%I', ', '), trellis.keyed_rows_query(v, s, 'true'), coalesce(trellis.held_scope(v, s), 'false'));
  END IF;
  RETURN QUERY EXECUTE format($sql$
    WITH names AS MATERIALIZED (
      SELECT name, trellis.column_name(relation, attnum) AS present FROM trellis.anchored($1) WHERE attnum > 0),
    alike (_row, _keys) AS MATERIALIZED (%s)
    SELECT listed.key, h._error, h._attempts, h._held_at, h._retry_at, shown.image || listed.key, listed.n
    FROM %s AS h LEFT JOIN alike ON alike._row = ROW(%s)::text,
      LATERAL (
        SELECT coalesce(jsonb_object_agg(present, to_jsonb(h.*) -> name) FILTER (WHERE $2 = '{}' OR name = ANY ($2)), '{}'),
               coalesce(jsonb_object_agg(present, to_jsonb(h.*) -> name), '{}')
        FROM names) AS shown (key, image),
      LATERAL (
        SELECT key, 1 FROM unnest(alike._keys[:h._n]) AS key
        UNION ALL SELECT shown.key, h._n - coalesce(cardinality(alike._keys[:h._n]), 0)) AS listed (key, n)
    WHERE listed.n <> 0$sql$, alike, trellis.hidden(v, s.label, 'held'), trellis.each(s.columns, 'h.%I', ', '))
  USING anchor, s.key;
END $$;
