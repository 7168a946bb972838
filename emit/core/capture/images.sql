-- How a view reads the images in a log.

-- The query for the images whose transactions lie between two snapshots, with the columns of a view's anchor.
-- Starting from xmax and the transactions that have finished since keeps it cheap beside an old open one.
-- It is a pattern for format: %1 is the earlier snapshot, %2 those transactions, %3 the later snapshot,
-- and %4 gives a row for each image in a row of the log.
CREATE OR REPLACE FUNCTION trellis.images_query(stem name, anchor regclass) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  columns constant trellis.logged_column[] := trellis.logged_columns(stem);
  attnums constant smallint[] := trellis.read_columns(trellis.log_object(stem, 'anchor'));
  own record;
  shared trellis.logged_column;
  items text := '';
  unpacked text := '';
BEGIN
  FOR own IN SELECT * FROM trellis.anchored(anchor) ORDER BY place LOOP
    shared := columns[array_position(attnums, own.attnum)];
    items := items || format(CASE WHEN shared.pack IS NULL THEN ', %1$I AS %3$I' ELSE ', coalesce(%1$I, %2$I) AS %3$I' END,
      shared.name, shared.pack, own.name);
    unpacked := unpacked || format(CASE WHEN shared.pack IS NULL THEN ', %1$I' ELSE ', %1$I, pg_catalog.unnest(%2$I) AS %2$I' END, shared.name, shared.pack);
  END LOOP;
  RETURN format($sql$
      SELECT _xid, _position, _logged_at, _n%s
      FROM (
        SELECT _xid, _position, _logged_at, _n, %%4$s%s FROM %s
        WHERE _xid >= pg_snapshot_xmax(%%1$s) AND _xid < pg_snapshot_xmax(%%3$s) AND pg_visible_in_snapshot(_xid, %%3$s) OR _xid = ANY (%%2$s)
      ) AS unpacked$sql$, replace(items, '%', '%%'), replace(unpacked, '%', '%%'), trellis.log_object(stem, 'log'));
END $$;

-- The select list and GROUP BY list that net a source's images: equal ones that differ in spelling stay apart.
CREATE OR REPLACE FUNCTION trellis.netting(s trellis.source, OUT items text, OUT groups text)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT
    coalesce(string_agg(format(CASE WHEN name = ANY (s.opaque) THEN ', trellis.any_of(i.%1$I) AS %1$I' ELSE ', i.%I' END, name),
                        '' ORDER BY place), ''),
    concat_ws(', ', '()', string_agg(format('i.%I', name), ', ' ORDER BY place) FILTER (WHERE name <> ALL (s.opaque)),
              'ROW(' || nullif(trellis.each(s.loose, 'i.%I', ', '), '') || ')::text')
  FROM unnest(s.columns) WITH ORDINALITY AS c (name, place);
END;

-- The condition that a page applies the image l. One from before a TRUNCATE is refused. So is one of
-- a leaf that the audit has not adopted, and one that the copy it made of the leaf already has.
CREATE OR REPLACE FUNCTION trellis.admission(s trellis.source) RETURNS text
LANGUAGE sql STABLE
RETURN format(CASE WHEN '_leaf' <> ALL (s.columns) THEN 'l._position >= (SELECT trellis.floor_of($1.view, %L))' ELSE
  $sql$l._leaf IN (SELECT pg_catalog.unnest(leaves) FROM trellis.capture WHERE stem = %2$L)
        AND NOT EXISTS (SELECT FROM trellis.floor AS f WHERE (f.view, f.source, f.leaf) = ($1.view, %1$L, l._leaf) AND l._position < f.position)
        AND NOT EXISTS (
          SELECT FROM trellis.marker AS m WHERE (m.stem, m.leaf) = (%2$L, l._leaf) AND m.basis IS NOT NULL
            AND CASE WHEN l._xid = m.xid THEN l._position < m.position ELSE pg_visible_in_snapshot(l._xid, m.basis) END)$sql$
  END, s.label, s.stem);

-- Whether a view has all its objects for reading a log, and they are no stand-ins.
CREATE OR REPLACE FUNCTION trellis.is_connected(view_id integer, label name) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
  changes constant oid := to_regprocedure(trellis.hidden(v, label, 'changes') || '(trellis.batch)');
BEGIN
  RETURN to_regclass(trellis.hidden(v, label, 'applied')) IS NOT NULL AND to_regproc(trellis.hidden(v, label, 'batched')) IS NOT NULL
    AND to_regproc(format('%I.quick_batch', v.home)) IS NOT NULL
    AND EXISTS (SELECT FROM pg_proc AS p JOIN pg_language AS l ON l.oid = p.prolang WHERE p.oid = changes AND l.lanname = 'sql');
END $$;

-- Makes the objects through which a view reads one source's log. For a source orders:
--
--   orders_changes(batch)  the rows that a batch applies: logged changes above the floor, or staged rows
--   orders_batched(batch)  those staged rows; a standby cannot plan a query that names their unlogged table
--   orders_pending         the logged changes that the reader sees and that are not applied yet, its own among them
--   orders_applied         the rows that the cells stand for: the table, less what is pending or held
--
-- Stand-ins have the same columns, and do not read the log. The functions run under the view's search
-- path, so they qualify what a closer overload could stand in for.
CREATE OR REPLACE FUNCTION trellis.connect_log(view_id integer, source_label name, stand_in boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SET check_function_bodies = off AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
  s constant trellis.source := (SELECT s FROM trellis.source AS s WHERE view = view_id AND label = source_label);
  anchor constant regclass := trellis.hidden(v, s.label, 'source');
  staged constant text := trellis.hidden(v, s.label, 'staged');
  batched constant text := trellis.hidden(v, s.label, 'batched');
  this_view constant text := format('(SELECT id FROM trellis.view WHERE home = %L)', v.home);
  columns constant text := trellis.each(s.columns, ', %I');
  net constant record := trellis.netting(s);
  images constant text := CASE WHEN NOT stand_in THEN trellis.images_query(s.stem, anchor) END;
  progress constant text := format('FROM trellis.progress WHERE view = %s', this_view);
BEGIN
  EXECUTE format('CREATE OR REPLACE FUNCTION %s(trellis.batch) RETURNS SETOF %s LANGUAGE plpgsql STABLE ROWS 10 AS %L', batched, staged,
    format($body$
BEGIN
  RETURN QUERY
  SELECT * FROM %1$s AS s WHERE s._id BETWEEN $1.first_id AND $1.last_id
  UNION ALL
  SELECT * FROM %1$s AS s WHERE s.ctid BETWEEN $1.first_place AND $1.last_place;
END$body$, staged));
  PERFORM trellis.revoke_all('ROUTINE', batched, coalesce(proacl, acldefault('f', proowner)), proowner) FROM pg_proc WHERE oid = batched::regproc;

  EXECUTE format('CREATE OR REPLACE FUNCTION %s(trellis.batch) RETURNS SETOF %s LANGUAGE %s STABLE AS %L',
    trellis.hidden(v, s.label, 'changes'), staged, CASE WHEN stand_in THEN 'plpgsql' ELSE 'sql' END,
    CASE WHEN stand_in THEN $sql$BEGIN PERFORM trellis.stop('its install did not finish; install the view again'); END$sql$ ELSE format($sql$
      SELECT NULL::bigint, _n%s FROM (%s) AS l
      WHERE $1.kind = 'changes' AND %s
      UNION ALL
      SELECT * FROM %s($1) WHERE $1.kind <> 'changes'$sql$,
      columns, format(images, '$1.since', '$1.finished', '$1.until', 'generate_series(1, coalesce(_packed, 1))'), trellis.admission(s), batched) END);

  EXECUTE format('CREATE OR REPLACE VIEW %s AS ', trellis.hidden(v, s.label, 'pending')) || CASE
    WHEN stand_in THEN format('SELECT NULL::timestamptz AS _logged_at, _n%s FROM %s WHERE false', columns, staged)
    ELSE format($sql$
      SELECT _logged_at, _n%s FROM (%s) AS l
      WHERE NOT EXISTS (
        SELECT FROM trellis.segment AS g
        WHERE g.view = %s AND g.drained
          AND pg_visible_in_snapshot(l._xid, g.until) AND NOT pg_visible_in_snapshot(l._xid, g.since))$sql$,
      columns,
      format(images, format('(SELECT drained %s)', progress),
        format('(SELECT trellis.finished_or_own(drained) %s)::xid8[]', progress), '(SELECT pg_current_snapshot())',
        -- Few images are pending, as a rule. The planner expects ten rows of unnest, and a thousand of generate_series.
        'unnest(array_fill(true, ARRAY[coalesce(_packed, 1)]))'),
      this_view) END;

  EXECUTE format($sql$
    CREATE OR REPLACE VIEW %1$s AS
    SELECT sum(i._n)::integer AS _n%2$s
    FROM (SELECT -_n AS _n%3$s FROM %4$s UNION ALL SELECT -_n%3$s FROM %5$s UNION ALL SELECT 1%6$s FROM %7$s) AS i
    GROUP BY %8$s HAVING sum(i._n) <> 0$sql$,
    trellis.hidden(v, s.label, 'applied'), net.items, columns,
    trellis.hidden(v, s.label, 'pending') || CASE WHEN '_leaf' <> ALL (s.columns) THEN ''
      ELSE format(' WHERE _leaf IN (SELECT unnest(leaves) FROM trellis.capture WHERE stem = %L)', s.stem) END,
    trellis.hidden(v, s.label, 'held'),
    (SELECT string_agg(format(', %I::%s', attname, trellis.bare_type(anchor, attnum)), '' ORDER BY attnum)
     FROM pg_attribute WHERE attrelid = anchor),
    anchor, net.groups);
  PERFORM trellis.write_shortcut(v);
END $$;

CREATE OR REPLACE FUNCTION trellis.floor_of(view_id integer, source_label name) RETURNS pg_lsn
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN coalesce((SELECT position FROM trellis.floor WHERE (view, source, leaf) = (view_id, source_label, 0)), '0/0');
END $$;
