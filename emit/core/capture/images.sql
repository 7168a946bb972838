-- How a view reads the images in a log.

-- The query for the images whose transactions lie between two snapshots, with the columns of a view's anchor.
-- Starting from xmax and the transactions that have finished since keeps it cheap beside an old open one.
CREATE OR REPLACE FUNCTION trellis.images_query(stem name, anchor regclass, since text, finished text, until text) RETURNS text
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT format($sql$
      SELECT _xid, _position, _logged_at, _n%1$s
      FROM (
        SELECT _xid, _position, _logged_at, _n, generate_series(1, coalesce(_packed, 1))%2$s FROM trellis_log.%3$I
        WHERE (_xid >= pg_snapshot_xmax(%4$s) AND _xid < pg_snapshot_xmax(%6$s) OR _xid = ANY (%5$s)) AND pg_visible_in_snapshot(_xid, %6$s)
      ) AS unpacked$sql$,
    string_agg(format(CASE WHEN packed THEN ', coalesce(%1$I, %2$I) AS %3$I' ELSE ', %1$I AS %3$I' END, shared.name, pack, own.name), '' ORDER BY own.place),
    string_agg(format(CASE WHEN packed THEN ', %1$I, unnest(%2$I) AS %2$I' ELSE ', %1$I' END, shared.name, pack), '' ORDER BY own.place),
    stem || '_log', since, finished, until)
  FROM trellis.anchored(anchor) AS own
    JOIN trellis.anchored(format('trellis_log.%I', stem || '_anchor')::regclass) AS shared USING (attnum),
    trellis.pack_column(shared.name) AS pack, trellis.has_pack_column(stem, shared.name) AS packed;
END;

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

-- Makes the objects through which a view reads one source's log. For a source orders:
--
--   orders_changes(batch)  the rows that a batch applies: logged changes above the floor, or staged rows
--   orders_pending         the logged changes that are not applied yet
--   orders_applied         the rows that the cells stand for: the table, less what is pending or held
CREATE OR REPLACE FUNCTION trellis.connect_log(view_id integer, source_label name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
  s constant trellis.source := (SELECT s FROM trellis.source AS s WHERE view = view_id AND label = source_label);
  anchor constant regclass := trellis.hidden(v, s.label, 'source');
  this_view constant text := format('(SELECT id FROM trellis.view WHERE home = %L)', v.home);
  columns constant text := trellis.each(s.columns, ', %I');
  net constant record := trellis.netting(s);
  progress constant text := format('FROM trellis.progress WHERE view = %s', this_view);
BEGIN
  EXECUTE format('CREATE OR REPLACE FUNCTION %s(trellis.batch) RETURNS SETOF %s LANGUAGE sql STABLE AS %L',
    trellis.hidden(v, s.label, 'changes'), trellis.hidden(v, s.label, 'staged'),
    format($sql$
      SELECT NULL::bigint, _n%s FROM (%s) AS l
      WHERE $1.kind = 'changes' AND %s
      UNION ALL
      SELECT * FROM %4$s WHERE $1.kind <> 'changes' AND _id BETWEEN $1.first_id AND $1.last_id
      UNION ALL
      SELECT * FROM %4$s WHERE $1.kind <> 'changes' AND ctid BETWEEN $1.first_place AND $1.last_place$sql$,
      columns, trellis.images_query(s.stem, anchor, '$1.since', '$1.finished', '$1.until'),
      format(CASE WHEN '_leaf' <> ALL (s.columns) THEN 'l._position >= (SELECT trellis.floor_of($1.view, %L))'
             -- The audit logs all of a leaf when it first sees it, and never sees one that came and went.
             ELSE 'l._leaf IN (SELECT unnest(leaves) FROM trellis.capture WHERE stem = %2$L) AND NOT EXISTS ('
                  'SELECT FROM trellis.floor AS f WHERE (f.view, f.source, f.leaf) = ($1.view, %1$L, l._leaf) AND l._position < f.position)'
             END, s.label, s.stem),
      trellis.hidden(v, s.label, 'staged')));

  EXECUTE format($sql$
    CREATE OR REPLACE VIEW %1$s AS
    SELECT _logged_at, _n%2$s FROM (%3$s) AS l
    WHERE NOT EXISTS (
      SELECT FROM trellis.segment AS g
      WHERE g.view = %4$s AND g.drained
        AND pg_visible_in_snapshot(l._xid, g.until) AND NOT pg_visible_in_snapshot(l._xid, g.since))$sql$,
    trellis.hidden(v, s.label, 'pending'), columns,
    trellis.images_query(s.stem, anchor, format('(SELECT drained %s)', progress),
      format('(SELECT trellis.finished(drained, pg_current_snapshot()) %s)::xid8[]', progress), '(SELECT pg_current_snapshot())'),
    this_view);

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
END $$;

CREATE OR REPLACE FUNCTION trellis.floor_of(view_id integer, source_label name) RETURNS pg_lsn
LANGUAGE plpgsql STABLE PARALLEL SAFE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN coalesce((SELECT position FROM trellis.floor WHERE (view, source, leaf) = (view_id, source_label, 0)), '0/0');
END $$;
