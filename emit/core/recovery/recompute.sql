-- Recomputes. One statement reads a source, its pending changes, its held rows and
-- the cells, and gives what the cells are off by. That snapshot is the recompute's
-- basis: the pending changes it sees are left for their pages, so none is counted
-- twice, and the correction stays right whatever pages commit meanwhile.

-- The columns of a hidden table: all in order, those of its unique index, and its partials.
CREATE OR REPLACE FUNCTION trellis.layout(cells regclass, OUT columns name[], OUT identity name[], OUT partials name[])
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT array_agg(attname ORDER BY attnum),
         array_agg(attname ORDER BY attnum) FILTER (WHERE attnum = ANY (i.indkey)),
         array_agg(attname ORDER BY attnum) FILTER (WHERE attnotnull)
  FROM pg_attribute JOIN pg_index AS i ON i.indrelid = attrelid AND i.indisunique
  WHERE attrelid = cells AND attnum > 0;
END;

-- The condition that a column has one of these values, NULL included. Constants let an index find the rows.
-- An extension's type is compared as text, as its operators are not on the search path.
CREATE OR REPLACE FUNCTION trellis.among(name name, type regtype, items text[]) RETURNS text
LANGUAGE sql STABLE
RETURN '(' || concat_ws(' OR ',
  (SELECT format('%I::%s IN (', among.name, compared) || string_agg(format('%L::%s', item, compared), ', ') || ')'
   FROM unnest(items) AS item, pg_type AS t,
     format_type(CASE WHEN t.typtype = 'b' AND t.typnamespace <> 'pg_catalog'::regnamespace THEN 'text'::regtype ELSE type END, -1) AS compared
   WHERE item IS NOT NULL AND t.oid = type GROUP BY compared),
  CASE WHEN array_position(items, NULL) > 0 THEN format('%I IS NULL', name) END,
  -- An image cannot tell a JSON null from none.
  CASE WHEN array_position(items, NULL) > 0 AND type = 'jsonb'::regtype THEN format('%I::jsonb = ''null''', name) END) || ')';

-- A query for the condition that selects at least the rows of a relation, by some of its columns. NULL if it is empty.
CREATE OR REPLACE FUNCTION trellis.region_query(columns name[], relation text) RETURNS text
LANGUAGE sql STABLE
RETURN format('SELECT concat_ws('' AND '', ''true''%s) FROM %s AS r HAVING count(*) > 0',
  trellis.each(columns, ', trellis.among(%1$L, pg_typeof(trellis.any_of(r.%1$I)), array_agg(DISTINCT r.%1$I::text))'), relation);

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

-- The deltas that make right those cells of a side that agree in their locators with a staged row.
CREATE OR REPLACE FUNCTION trellis.corrections(cell anyelement, batch trellis.batch) RETURNS SETOF anyelement
LANGUAGE plpgsql AS $$
DECLARE
  stored constant regclass := (SELECT typrelid FROM pg_type WHERE oid = pg_typeof(cell));
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = batch.view);
  layout constant record := trellis.layout(stored);
  side trellis.side;
  region text;
BEGIN
  SELECT * INTO side FROM trellis.side WHERE view = v.id AND cells = (SELECT relname FROM pg_class WHERE oid = stored);
  EXECUTE trellis.region_query(side.locators, trellis.hidden(v, side.label, 'named')) INTO region;
  IF region IS NULL THEN
    RETURN;
  END IF;
  RETURN QUERY EXECUTE format($sql$
    SELECT (cell).* FROM (
      SELECT ROW(%1$s)::%2$s AS cell
      FROM (SELECT 1 AS _sign, * FROM %3$I.%4$I WHERE %5$s UNION ALL SELECT -1, * FROM %2$s WHERE %5$s) AS c
      GROUP BY %6$s HAVING %7$s) AS correction$sql$,
    (SELECT string_agg(format(CASE WHEN name = ANY (layout.identity) THEN 'c.%I'
                                   WHEN name = ANY (layout.partials) THEN 'sum(c._sign * c.%I)'
                                   ELSE 'trellis.any_of(c.%I)' END, name), ', ' ORDER BY place)
     FROM unnest(layout.columns) WITH ORDINALITY AS c (name, place)),
    stored, v.home, side.expected, region,
    trellis.each(layout.identity, 'c.%I', ', '), trellis.each(layout.partials, 'sum(c._sign * c.%I) <> 0', ' OR '));
END $$;

-- Holds the rows of a source, among those in scope, which cannot be evaluated and were never logged.
CREATE OR REPLACE FUNCTION trellis.hold_unlogged_rows(v trellis.view, s trellis.source, scope text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('INSERT INTO %s SELECT NULL, * FROM %s WHERE %s',
    trellis.hidden(v, s.label, 'staged'), trellis.hidden(v, s.label, 'applied'), scope);
  PERFORM trellis.count_held(v);
  PERFORM trellis.screen(v);
  PERFORM trellis.unstage(v);
END $$;

-- Stages the rows that name a recompute's cells: some images, the rows let go of, and whatever is in scope.
CREATE OR REPLACE FUNCTION trellis.name_cells(v trellis.view, s trellis.source, scope text, images jsonb, released text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format($sql$
    INSERT INTO %1$s
    SELECT NULL::bigint, 1%2$s FROM jsonb_populate_recordset(NULL::%1$s, $1)
    UNION ALL SELECT NULL, 1%2$s FROM unnest($2::%1$s[])
    UNION ALL SELECT NULL, 1%2$s FROM %4$s WHERE %3$s
    UNION ALL SELECT NULL, 1%2$s FROM %5$s WHERE %3$s
    UNION ALL SELECT NULL, 1%2$s FROM %6$s WHERE %3$s$sql$,
    trellis.hidden(v, s.label, 'staged'), trellis.each(s.columns, ', %I'), scope,
    trellis.hidden(v, s.label, 'source'), trellis.hidden(v, s.label, 'pending'), trellis.hidden(v, s.label, 'held'))
  USING images, released;
END $$;

-- Widens a scope to the other rows of the cells that it and some images name.
CREATE OR REPLACE FUNCTION trellis.with_neighbours(v trellis.view, s trellis.source, scope text, images jsonb) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
  side trellis.side;
  region text;
BEGIN
  PERFORM trellis.name_cells(v, s, scope, images, '{}');
  FOR side IN SELECT * FROM trellis.side WHERE view = v.id AND source = s.label LOOP
    EXECUTE trellis.region_query(trellis.locating_columns(s, side), trellis.hidden(v, s.label, 'staged')) INTO region;
    scope := concat_ws(' OR ', scope, region);
  END LOOP;
  PERFORM trellis.unstage(v);
  RETURN '(' || scope || ')';
END $$;

-- One way to recompute the cells of some images and of the rows in scope, whose held rows it lets go of:
--   hopeful   takes it that only rows which fail by themselves are still bad
--   keeping   leaves the dependent rows held, and retries them afterwards
--   singling  takes all the rows out of their cells, and applies them afterwards as changes
CREATE OR REPLACE FUNCTION trellis.recompute_cells(v trellis.view, s trellis.source, scope text, images jsonb, way text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  held constant text := trellis.hidden(v, s.label, 'held');
  columns constant text := trellis.each(s.columns, ', %I');
  released text[];
BEGIN
  EXECUTE format($sql$
    WITH released AS (DELETE FROM %s WHERE %s AND NOT ($1 AND _dependent) RETURNING *)
    SELECT array_agg(ROW(NULL, _n%s)::text) FROM released$sql$, held, scope, columns)
  INTO released USING way = 'keeping';
  IF way = 'singling' THEN
    EXECUTE format('INSERT INTO %1$s (_dependent, _n%2$s) SELECT true, _n%2$s FROM %3$s WHERE %4$s',
      held, columns, trellis.hidden(v, s.label, 'applied'), scope);
  ELSE
    PERFORM trellis.hold_unlogged_rows(v, s, scope);
  END IF;

  PERFORM trellis.name_cells(v, s, scope, images, released);
  PERFORM trellis.apply(v, trellis.staged_batch(v, 'recompute', s.label));
  PERFORM trellis.unstage(v);
  IF way <> 'hopeful' THEN
    PERFORM trellis.restage(v, s, '_dependent AND ' || scope);
    PERFORM trellis.apply_staged(v, failed => false);
  END IF;
  PERFORM trellis.count_held(v);
END $$;

-- Recomputes in the cheapest way that works; a row that still fails is held again. The last
-- resort is for a bad row of another key that was never logged.
-- The caller holds the lock row, the fence and the sources, and no truncate is pending.
CREATE OR REPLACE FUNCTION trellis.recompute_keys(v trellis.view, s trellis.source, scope text, images jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  way text;
BEGIN
  FOREACH way IN ARRAY '{hopeful,keeping,singling}'::text[] LOOP
    BEGIN
      PERFORM trellis.recompute_cells(v, s, scope, images, way);
      RETURN;
    EXCEPTION WHEN OTHERS OR assert_failure THEN
      IF trellis.failure(SQLSTATE) <> 'row' THEN
        RAISE;
      END IF;
    END;
  END LOOP;
  PERFORM trellis.recompute_cells(v, s, trellis.with_neighbours(v, s, scope, images), images, 'singling');
END $$;

-- Takes the locks of a recompute. Fails while a truncate is pending: the table no longer shows what the cells stand for.
CREATE OR REPLACE FUNCTION trellis.begin_recompute(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM FROM trellis.fence WHERE view = v.id FOR UPDATE;
  PERFORM trellis.lock_sources(v);
  IF EXISTS (SELECT FROM trellis.pending_markers(v.id)) THEN
    RAISE lock_not_available USING MESSAGE = 'a truncate is pending';
  END IF;
END $$;

-- Applies the image-less changes, unless a source is locked or was just truncated.
CREATE OR REPLACE FUNCTION trellis.serve_requests(v trellis.view) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
  keys jsonb;
  images jsonb;
BEGIN
  PERFORM trellis.begin_recompute(v);
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    WITH served AS (DELETE FROM trellis.request AS r WHERE r.view = v.id AND r.source = s.label RETURNING r.key, r.images AS named)
    SELECT (SELECT jsonb_agg(DISTINCT key) FROM served), (SELECT jsonb_agg(DISTINCT image) FROM served, jsonb_array_elements(named) AS image)
    INTO keys, images;
    IF keys IS NOT NULL THEN
      PERFORM trellis.recompute_keys(v, s, trellis.key_scope(v, s, keys), images);
    END IF;
  END LOOP;
  RETURN true;
EXCEPTION WHEN lock_not_available THEN
  RETURN false;
END $$;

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
  EXECUTE format('SELECT to_jsonb(jsonb_populate_record(NULL::%s, $1))', trellis.hidden(v, s.label, 'staged')) INTO typed USING image;
  RETURN (SELECT coalesce(jsonb_object_agg(key, value), '{}') FROM jsonb_each(typed) WHERE image ? key);
END $$;

CREATE OR REPLACE FUNCTION trellis.import_key(v trellis.view, s trellis.source, key jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
  imported constant jsonb := trellis.import_image(v, s, key);
BEGIN
  IF EXISTS (
    SELECT FROM pg_attribute
    WHERE attrelid = trellis.hidden(v, s.label, 'staged')::regclass AND attname = ANY (s.key)
      AND (NOT imported ? attname OR (imported -> attname = 'null' AND atttypid <> 'jsonb'::regtype))
  ) THEN
    RAISE invalid_parameter_value USING MESSAGE = format('the key %s lacks a column of the primary key (%s)', key, trellis.each(s.key, '%I', ', '));
  END IF;
  RETURN imported;
END $$;

-- Logs an image-less change: the next page recomputes the cells of the key's row,
-- as it is now and as it is then, and the cell of its prior image.
CREATE OR REPLACE FUNCTION trellis.recompute(view regclass, source regclass, key jsonb, prior jsonb DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET extra_float_digits = 1 SET row_security = off AS $$
DECLARE
  v constant trellis.view := trellis.find_view(view);
  s constant trellis.source := trellis.find_source(v, source);
  row_key constant jsonb := trellis.import_key(v, s, key);
  hint constant jsonb := row_key || trellis.import_image(v, s, coalesce(prior, '{}'));
  images jsonb;
BEGIN
  EXECUTE format('SELECT jsonb_agg(DISTINCT _image) FROM %s AS _row, unnest(ARRAY[to_jsonb(_row.*), to_jsonb(_row.*) || $1]) AS _image WHERE %s',
    trellis.hidden(v, s.label, 'source'), trellis.key_scope(v, s, jsonb_build_array(row_key)))
  INTO images USING hint;
  INSERT INTO trellis.request (view, source, key, images) VALUES (v.id, s.label, row_key, coalesce(images, jsonb_build_array(hint)));
END $$;
