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
CREATE OR REPLACE FUNCTION trellis.among(name name, type regtype, items text[]) RETURNS text
LANGUAGE sql STABLE
RETURN '(' || concat_ws(' OR ',
  (SELECT format('%I IN (', name) || string_agg(format('%L::%s', item, format_type(type, -1)), ', ') || ')'
   FROM unnest(items) AS item WHERE item IS NOT NULL),
  CASE WHEN array_position(items, NULL) > 0 THEN format('%I IS NULL', name) END) || ')';

-- A query for the condition that selects at least the rows of a relation, by some of its columns. NULL if it is empty.
CREATE OR REPLACE FUNCTION trellis.region_query(columns name[], relation text) RETURNS text
LANGUAGE sql STABLE
RETURN format('SELECT concat_ws('' AND '', ''true''%s) FROM %s AS r HAVING count(*) > 0',
  trellis.each(columns, ', trellis.among(%1$L, pg_typeof(trellis.any_of(r.%1$I)), array_agg(DISTINCT r.%1$I::text))'), relation);

-- The deltas that make a side's cells right: all of them, or those that agree in
-- their locators with a cell that the staged rows name.
CREATE OR REPLACE FUNCTION trellis.corrections(cell anyelement, batch trellis.batch) RETURNS SETOF anyelement
LANGUAGE plpgsql SET enable_seqscan = on SET enable_sort = on AS $$
DECLARE
  stored constant regclass := (SELECT typrelid FROM pg_type WHERE oid = pg_typeof(cell));
  home constant name := (SELECT v.home FROM trellis.view AS v WHERE id = batch.view);
  layout constant record := trellis.layout(stored);
  side trellis.side;
  region text := 'true';
BEGIN
  SELECT * INTO side FROM trellis.side WHERE view = batch.view AND cells = (SELECT relname FROM pg_class WHERE oid = stored);
  IF batch.kind = 'recompute' THEN
    batch.kind := 'staged';
    EXECUTE trellis.region_query(side.locators, format('%I.%I($1)', home, 'read_' || side.label)) INTO region USING batch;
    IF region IS NULL THEN
      RETURN;
    END IF;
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
    stored, home, side.expected, region,
    trellis.each(layout.identity, 'c.%I', ', '), trellis.each(layout.partials, 'sum(c._sign * c.%I) <> 0', ' OR '));
END $$;

-- Holds the rows of a source, among those that match a condition, which cannot be evaluated and were never logged.
CREATE OR REPLACE FUNCTION trellis.hold_unlogged_rows(v trellis.view, s trellis.source, region text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  staged bigint;
BEGIN
  EXECUTE format('INSERT INTO %s SELECT row_number() OVER (), * FROM %s WHERE %s',
    trellis.hidden(v, s.label, 'staged'), trellis.hidden(v, s.label, 'applied'), region);
  GET DIAGNOSTICS staged = ROW_COUNT;
  PERFORM trellis.bisect(v, trellis.staged_batch(v, 'probe', staged));
  PERFORM trellis.unstage(v);
END $$;

-- Recomputes the cells named by some images and by the present rows of some keys,
-- and lets go of those keys' held rows; a row that still fails is held again.
-- The caller holds the lock row, the fence and the sources, and no truncate is pending.
CREATE OR REPLACE FUNCTION trellis.recompute_keys(v trellis.view, s trellis.source, keys jsonb, images jsonb, concurrent boolean)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  staging constant text := trellis.hidden(v, s.label, 'staged');
  columns constant text := trellis.each(s.columns, ', %I');
  region text := 'false';
  staged bigint;
  batch trellis.batch;
BEGIN
  IF s.key <> '{}' THEN
    EXECUTE trellis.region_query(s.key, format('jsonb_populate_recordset(NULL::%s, $1)', staging)) INTO region USING keys;
  END IF;
  -- Each attempt assumes less: that the keys' dependent rows now apply, then that no other row of the table is bad.
  FOR attempt IN 1..3 LOOP
    BEGIN
      EXECUTE format('DELETE FROM %s AS h WHERE ($2 OR NOT _dependent) AND to_jsonb(h.*) @> ANY ($1)', trellis.hidden(v, s.label, 'held'))
      USING ARRAY(SELECT jsonb_array_elements(keys)), attempt = 1;
      PERFORM trellis.count_held(v);
      PERFORM trellis.hold_unlogged_rows(v, s, CASE WHEN attempt < 3 THEN region ELSE 'true' END);

      EXECUTE format($sql$
        INSERT INTO %1$s SELECT row_number() OVER (), *
        FROM (SELECT 1%2$s FROM jsonb_populate_recordset(NULL::%1$s, $1) UNION ALL SELECT 1%2$s FROM %3$s WHERE %4$s) AS named$sql$,
        staging, columns, trellis.hidden(v, s.label, 'source'), region)
      USING images;
      GET DIAGNOSTICS staged = ROW_COUNT;
      PERFORM trellis.bisect(v, trellis.staged_batch(v, 'probe', staged), keep => false);

      batch := trellis.staged_batch(v, 'recompute', staged);
      batch.sources := ARRAY[s.label];
      batch.concurrent := concurrent;
      PERFORM trellis.apply(v, batch);
      PERFORM trellis.unstage(v);
      PERFORM trellis.count_held(v);
      RETURN;
    EXCEPTION WHEN OTHERS THEN
      IF trellis.failure(SQLSTATE) <> 'row' OR attempt = 3 THEN
        RAISE;
      END IF;
    END;
  END LOOP;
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
    SELECT jsonb_agg(DISTINCT key), jsonb_agg(DISTINCT image) INTO keys, images FROM served, jsonb_array_elements(named) AS image;
    IF keys IS NOT NULL THEN
      PERFORM trellis.recompute_keys(v, s, keys, images, concurrent => false);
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
  IF NOT imported ?& s.key::text[] THEN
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
  region text;
  images jsonb;
BEGIN
  EXECUTE trellis.region_query(s.key, format('jsonb_populate_record(NULL::%s, $1)', trellis.hidden(v, s.label, 'staged')))
  INTO region USING row_key;
  EXECUTE format($sql$
    SELECT jsonb_agg(DISTINCT image) FROM %s AS r, LATERAL (VALUES (to_jsonb(r.*)), (to_jsonb(r.*) || $2)) AS named (image)
    WHERE %s AND ($3 OR to_jsonb(r.*) @> $1)$sql$, trellis.hidden(v, s.label, 'source'), region)
  INTO images USING row_key, hint, s.key <> '{}';
  INSERT INTO trellis.request (view, source, key, images)
  VALUES (v.id, s.label, row_key, coalesce(images, '[]') || jsonb_build_array(hint));
END $$;
