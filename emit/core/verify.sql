-- Verification: every hidden table against its definition, and the target against the user's own query.

CREATE OR REPLACE FUNCTION trellis.side_differences(v trellis.view, side trellis.side) RETURNS SETOF trellis.difference
LANGUAGE plpgsql STABLE AS $$
DECLARE
  stored constant regclass := format('%I.%I', v.home, side.cells);
  layout constant record := trellis.layout(stored);
BEGIN
  RETURN QUERY EXECUTE format($sql$
    SELECT $1, coalesce(expected, actual) - $2 - '{_part,_digest,_one}'::text[], expected - $3, actual - $3
    FROM (
      SELECT to_jsonb(trellis.any_of(cell) FILTER (WHERE _sign > 0)) AS expected,
             to_jsonb(trellis.any_of(cell) FILTER (WHERE _sign < 0)) AS actual
      FROM (SELECT 1 AS _sign, ROW(e.*)::%1$s AS cell FROM %2$I.%3$I AS e UNION ALL SELECT -1, ROW(s.*)::%1$s FROM %1$s AS s) AS c
      GROUP BY %4$s HAVING %5$s) AS different$sql$,
    stored, v.home, side.expected,
    trellis.each(layout.identity, '(cell).%I', ', '), trellis.each(layout.partials, 'sum(_sign * (cell).%I) <> 0', ' OR '))
  USING stored::text, layout.partials::text[], ARRAY(SELECT unnest(layout.columns) EXCEPT SELECT unnest(layout.partials))::text[];
END $$;

-- Compares the target, digit for digit, with a relation that has its columns and a count _n.
CREATE OR REPLACE FUNCTION trellis.target_differences(v trellis.view, expected text, columns name[]) RETURNS SETOF trellis.difference
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN QUERY EXECUTE format($sql$
    SELECT $1, key, jsonb_agg(image) FILTER (WHERE n > 0), jsonb_agg(image) FILTER (WHERE n < 0)
    FROM (
      SELECT sum(_n) AS n, trellis.any_of(to_jsonb(r.*) - '_n') AS image
      FROM (SELECT _n%1$s FROM %2$s UNION ALL SELECT -1%1$s FROM %3$I.target) AS r
      GROUP BY ROW(true%1$s)::text HAVING sum(_n) <> 0) AS different,
      LATERAL (SELECT image - $2) AS keyed (key),
      generate_series(1, abs(n))
    GROUP BY key$sql$,
    trellis.each(columns, ', %I'), expected, v.home)
  USING v.target::text, ARRAY(SELECT unnest(columns) EXCEPT SELECT unnest(coalesce(v.key, columns)))::text[];
END $$;

-- Being STABLE, all its statements share the caller's snapshot, in which pages are either applied or pending.
CREATE OR REPLACE FUNCTION trellis.differences(view_id integer) RETURNS SETOF trellis.difference
LANGUAGE plpgsql STABLE AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
  columns constant name[] := ARRAY(
    SELECT attname FROM pg_attribute WHERE attrelid = format('%I.target', v.home)::regclass AND attnum > 1 ORDER BY attnum);
  failing constant name[] := ARRAY(SELECT DISTINCT output FROM trellis.quarantine WHERE view = v.id);
  side trellis.side;
BEGIN
  IF NOT v.built OR v.successor IS NOT NULL THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('%s is not built, so it cannot be verified', v.target), HINT = 'CALL trellis.drain() builds it.';
  END IF;
  -- The cells of a truncated source are about to go, and nothing is left to compare them with.
  FOR side IN
    SELECT * FROM trellis.side AS s
    WHERE view = v.id AND NOT EXISTS (SELECT FROM trellis.pending_markers(v.id) AS m WHERE m.source = s.source) ORDER BY cells
  LOOP
    RETURN QUERY SELECT * FROM trellis.side_differences(v, side);
  END LOOP;
  RETURN QUERY SELECT * FROM trellis.target_differences(v, format('%I.target_expected', v.home), ARRAY(
    SELECT name FROM unnest(columns) WITH ORDINALITY AS c (name, place) WHERE name <> ALL (failing) ORDER BY place));

  IF NOT FOUND AND v.repeatable AND failing = '{}' AND NOT trellis.is_behind(v, pg_current_snapshot(), '-infinity')
     AND NOT EXISTS (SELECT FROM trellis.source WHERE view = v.id AND held > 0) THEN
    RETURN QUERY SELECT * FROM trellis.target_differences(v,
      format('(SELECT 1, * FROM %I.query) AS q (_n%s)', v.home, trellis.each(columns, ', %I')), columns);
  END IF;
END $$;

-- A row for each cell or group that is not what it should be. It blocks no writer, and allows for pending changes and held rows.
CREATE OR REPLACE FUNCTION trellis.verify(view regclass) RETURNS SETOF trellis.difference
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  v constant trellis.view := trellis.find_view(view);
BEGIN
  FOR attempt IN 1..600 LOOP
    BEGIN
      PERFORM trellis.lock_sources(v);
      EXIT;
    EXCEPTION WHEN lock_not_available THEN
      IF attempt = 600 THEN
        RAISE;
      END IF;
    END;
    PERFORM pg_sleep(0.05);
  END LOOP;
  RETURN QUERY EXECUTE format('SELECT * FROM %I.verify($1)', v.home) USING v.id;
END $$;

-- Corrects what verify finds. Tables derived from others are filled again first,
-- without reading a source, as corrections could not pass through wrong ones.
CREATE OR REPLACE FUNCTION trellis.repair_cells(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  different text[];
  s trellis.source;
BEGIN
  PERFORM trellis.begin_recompute(v);
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    PERFORM trellis.hold_unlogged_rows(v, s, 'true');
  END LOOP;
  PERFORM trellis.count_held(v);
  EXECUTE format('SELECT array_agg(DISTINCT relation) FROM %I.verify($1)', v.home) INTO different USING v.id;
  IF NOT different <@ ARRAY(SELECT format('%I.%I', v.home, cells) FROM trellis.side WHERE view = v.id AND source IS NOT NULL) THEN
    PERFORM trellis.fill(v, read_sources => false);
  END IF;
  PERFORM trellis.apply(v, trellis.new_batch(v, 'repair', ARRAY(SELECT label FROM trellis.source WHERE view = v.id)));
END $$;
