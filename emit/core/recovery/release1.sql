-- What only the views that release 1 installed need. Their SQL has no correction
-- functions, and registers its hidden tables without their structure.

-- The columns of a hidden table: all in order, those of its unique index, and its partials, which alone are NOT NULL.
CREATE OR REPLACE FUNCTION trellis.layout(cells regclass, OUT columns name[], OUT identity name[], OUT partials name[])
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT array_agg(attname ORDER BY attnum),
         array_agg(attname ORDER BY attnum) FILTER (WHERE attnum = ANY (i.indkey)),
         array_agg(attname ORDER BY attnum) FILTER (WHERE attnotnull)
  FROM pg_attribute JOIN pg_index AS i ON i.indrelid = attrelid AND i.indisunique
  WHERE attrelid = cells AND attnum > 0;
END;

-- Completes what trellis.add_side registered, which it did before the tables were made.
CREATE OR REPLACE FUNCTION trellis.describe_release1_tables(v trellis.view) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  UPDATE trellis.side AS s
  SET kind = CASE WHEN s.cells = s.label || '_matches' THEN 'matches' ELSE 'cells' END::trellis.table_kind,
    (identity, partials) = (SELECT l.identity, l.partials FROM trellis.layout(format('%I.%I', v.home, s.cells)::regclass) AS l)
  WHERE s.view = v.id AND s.kind IS NULL;
END;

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
