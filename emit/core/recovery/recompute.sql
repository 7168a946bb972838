-- Recomputes. One statement reads a source, its pending changes, its held rows and
-- the cells, and gives what the cells are off by. That snapshot is the recompute's
-- basis: the pending changes it sees are left for their pages, so none is counted
-- twice, and the correction stays right whatever pages commit meanwhile.
--
-- That statement is part of each view's own SQL, in its functions correct_<side>. The routines here
-- tell those which cells to correct, by staging rows that name them. A scope is a condition on a
-- source's columns. It is put together here because it follows the columns that the user gave.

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
      PERFORM trellis.recompute_keys(v, s, trellis.key_scope(v, s, keys || (trellis.stray_rows(v, s)).images), images);
    END IF;
  END LOOP;
  RETURN true;
EXCEPTION WHEN lock_not_available THEN
  RETURN false;
END $$;

-- Recomputes the cells of one held key, or of all. With several workers it runs beside their pages, and meets them at the J rows.
CREATE OR REPLACE FUNCTION trellis.release_held(v trellis.view, relation regclass, key jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
  stray record;
  images jsonb;
  scope text;
BEGIN
  PERFORM trellis.begin_recompute(v);
  IF relation IS NOT NULL THEN
    s := trellis.find_source(v, relation);
  END IF;
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id AND (relation IS NULL OR label = s.label) LOOP
    stray := trellis.stray_rows(v, s);
    IF key IS NOT NULL THEN
      images := jsonb_build_array(trellis.import_image(v, s, key));
      scope := trellis.key_scope(v, s, jsonb_build_array(trellis.import_key(v, s, key)) || stray.images);
    ELSE
      -- Nothing says what a stray row has become, so it could belong to any cell.
      scope := CASE WHEN stray.uncaptured THEN 'true' ELSE trellis.held_scope(v, s) END;
    END IF;
    CONTINUE WHEN scope IS NULL;
    PERFORM trellis.recompute_keys(v, s, scope, images);
  END LOOP;
END $$;

-- Logs an image-less change: the next page recomputes the cells of the key's row,
-- as it is now and as it is then, and the cell of its prior image.
CREATE OR REPLACE FUNCTION trellis.recompute(view regclass, source regclass, key jsonb, prior jsonb DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET extra_float_digits = 1 SET row_security = off AS $$
DECLARE
  v constant trellis.view := trellis.find_view(view);
  s constant trellis.source := trellis.find_source(v, source);
  row_key constant jsonb := trellis.import_key(v, s, key);
  hint constant jsonb := trellis.import_image(v, s, key) || trellis.import_image(v, s, coalesce(prior, '{}'));
  images jsonb;
BEGIN
  EXECUTE format('SELECT jsonb_agg(DISTINCT _image) FROM %1$s AS r, unnest(ARRAY[%2$s, %2$s || $1]) AS _image WHERE %3$s',
    trellis.hidden(v, s.label, 'source'), trellis.image_expression(v, s), trellis.key_scope(v, s, jsonb_build_array(row_key)))
  INTO images USING hint;
  INSERT INTO trellis.request (view, source, key, images) VALUES (v.id, s.label, row_key, coalesce(images, jsonb_build_array(hint)));
END $$;
