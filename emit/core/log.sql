-- Logs: their making, the columns they hold, and the retirement of their slots.

-- A column's type without domains and modifiers, and its collation.
CREATE OR REPLACE FUNCTION trellis.bare_type(relation regclass, attnum smallint) RETURNS text
LANGUAGE sql STABLE
BEGIN ATOMIC
  WITH RECURSIVE chain (type, collated) AS (
    SELECT a.atttypid, a.attcollation FROM pg_attribute AS a WHERE a.attrelid = relation AND a.attnum = bare_type.attnum
    UNION ALL
    SELECT t.typbasetype, collated FROM chain JOIN pg_type AS t ON t.oid = type WHERE t.typtype = 'd')
  SELECT format_type(type, -1) || CASE WHEN collated <> t.typcollation THEN ' COLLATE ' || collated::regcollation ELSE '' END
  FROM chain JOIN pg_type AS t ON t.oid = type
  WHERE t.typtype <> 'd';
END;

-- The condition for a log row's transaction lying between two snapshots. Starting
-- from xmax and the running transactions keeps it cheap beside an old open one.
CREATE OR REPLACE FUNCTION trellis.between_snapshots(since text, running text, until text) RETURNS text
LANGUAGE sql STABLE
RETURN format(
  '((l._xid >= pg_snapshot_xmax(%1$s) AND l._xid < pg_snapshot_xmax(%2$s)) OR l._xid = ANY (%3$s)) '
  'AND pg_visible_in_snapshot(l._xid, %2$s)', since, until, running);

-- Returns the capture of a table, and makes its empty log if there is none. A
-- schema-only restore leaves a log without a row, which its triggers lead back to.
CREATE OR REPLACE FUNCTION trellis.open_capture(relation regclass) RETURNS trellis.capture
LANGUAGE plpgsql AS $$
DECLARE
  c trellis.capture;
  base constant text := (SELECT left(regexp_replace(lower(relname), '[^a-z0-9]+', '', 'g'), 32) FROM pg_class WHERE oid = relation);
  chosen name := 't' || base;
  attempt integer := 1;
BEGIN
  SELECT * INTO c FROM trellis.capture WHERE capture.relation = open_capture.relation;
  IF FOUND THEN
    RETURN c;
  END IF;
  IF base ~ '^[a-z]' THEN
    chosen := base;
  END IF;
  c.stem := (
    SELECT left(relname, -length('_anchor')) FROM pg_class
    WHERE relnamespace = 'trellis_log'::regnamespace AND relkind = 'v' AND trellis.anchored_table(oid) = relation
      AND NOT EXISTS (SELECT FROM trellis.capture WHERE stem || '_anchor' = relname));
  IF c.stem IS NULL THEN
    c.stem := chosen;
    WHILE to_regclass(format('trellis_log.%I', c.stem || '_log')) IS NOT NULL LOOP
      attempt := attempt + 1;
      c.stem := chosen || attempt;
    END LOOP;
    PERFORM trellis.create_log(c.stem);
  END IF;
  PERFORM setval(format('trellis_log.%I', c.stem || '_slot'), 0);
  INSERT INTO trellis.capture (stem, relation) VALUES (c.stem, relation) RETURNING * INTO c;
  RETURN c;
END $$;

CREATE OR REPLACE FUNCTION trellis.create_log(stem name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  log constant name := stem || '_log';
  probes text[];
BEGIN
  EXECUTE format('CREATE SEQUENCE trellis_log.%I MINVALUE 0 MAXVALUE 2', stem || '_slot');
  EXECUTE format('CREATE TABLE trellis_log.%I (_xid xid8, _position pg_lsn, _logged_at timestamptz, _n integer)', log);
  FOR slot IN 0..2 LOOP
    EXECUTE format('CREATE TABLE trellis_log.%I () INHERITS (trellis_log.%I) WITH (autovacuum_enabled = off)',
      log || '_' || slot, log);
    EXECUTE format('CREATE INDEX ON trellis_log.%I (_xid)', log || '_' || slot);
    probes := probes || format(
      'EXISTS (SELECT FROM trellis_log.%1$I WHERE _xid >= since_xmax AND _xid < until_xmax AND pg_visible_in_snapshot(_xid, until)) '
      'OR EXISTS (SELECT FROM trellis_log.%1$I WHERE _xid = ANY (running) AND pg_visible_in_snapshot(_xid, until))',
      log || '_' || slot);
  END LOOP;
  -- Idle workers ask this many times a second, so it keeps one plan that is right at any size.
  EXECUTE format(
    'CREATE FUNCTION trellis_log.%I(since pg_snapshot, until pg_snapshot) RETURNS boolean LANGUAGE plpgsql STABLE '
    'SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS %L',
    stem || '_probe',
    format('#variable_conflict use_variable
DECLARE
  since_xmax constant xid8 := pg_snapshot_xmax(since);
  until_xmax constant xid8 := pg_snapshot_xmax(until);
  running constant xid8[] := trellis.in_progress(since);
BEGIN
  RETURN %s;
END', array_to_string(probes, E'\n    OR ')));
END $$;

CREATE OR REPLACE FUNCTION trellis.drop_capture(stem name) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
  EXECUTE format('DROP VIEW IF EXISTS trellis_log.%I CASCADE', stem || '_anchor');
  EXECUTE format('DROP FUNCTION IF EXISTS %s CASCADE',
    trellis.each('{insert,update,delete,row,truncate,probe}', 'trellis_log.' || stem || '_%s', ', '));
  EXECUTE format('DROP TABLE IF EXISTS trellis_log.%I CASCADE', stem || '_log');
  EXECUTE format('DROP SEQUENCE IF EXISTS trellis_log.%I', stem || '_slot');
  DELETE FROM trellis.marker WHERE marker.stem = drop_capture.stem;
  DELETE FROM trellis.survivor WHERE survivor.stem = drop_capture.stem;
  DELETE FROM trellis.capture WHERE capture.stem = drop_capture.stem;
END $$;

-- The anchors of the views that read a captured table, but for any that has been dropped.
CREATE OR REPLACE FUNCTION trellis.readers(stem name) RETURNS TABLE (view integer, label name, anchor regclass)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT v.id, s.label, anchor
  FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view, to_regclass(trellis.hidden(v, s.label, 'source')) AS anchor
  WHERE s.stem = readers.stem AND anchor IS NOT NULL;
END;

-- Makes a log hold the columns that its readers need, and makes the anchor and the
-- triggers anew. The caller holds the locks of trellis.lock_captures, so no
-- transaction that has written the table is open.
CREATE OR REPLACE FUNCTION trellis.sync_capture(c trellis.capture) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
  log constant regclass := format('trellis_log.%I', c.stem || '_log');
  anchor constant text := format('trellis_log.%I', c.stem || '_anchor');
  intact constant boolean := trellis.is_intact(c) AND c.leaf_states = trellis.leaf_states(c);
  wanted record;
  kept name[] := '{}';
  items text[] := '{}';
BEGIN
  c.relation := (SELECT trellis.anchored_table(r.anchor) FROM trellis.readers(c.stem) AS r LIMIT 1);
  IF c.relation IS NULL THEN
    PERFORM trellis.drop_capture(c.stem);
    RETURN;
  END IF;
  FOR wanted IN
    SELECT needed.attnum, logged.name, trellis.column_name(c.relation, needed.attnum) AS source_name
    FROM (SELECT DISTINCT a.attnum FROM trellis.readers(c.stem) AS r, trellis.anchored(r.anchor) AS a) AS needed
      LEFT JOIN trellis.anchored(to_regclass(anchor)) AS logged ON logged.attnum = needed.attnum AND logged.relation = c.relation
    ORDER BY needed.attnum
  LOOP
    IF wanted.name IS NULL THEN
      wanted.name := (SELECT 'c' || max(attnum) + 1 || '_' FROM pg_attribute WHERE attrelid = log) || wanted.source_name;
      EXECUTE format('ALTER TABLE %s ADD %I %s', log, wanted.name, trellis.bare_type(c.relation, wanted.attnum));
    END IF;
    kept := kept || wanted.name;
    items := items || format('%I AS %I', wanted.source_name, wanted.name);
  END LOOP;
  EXECUTE format('DROP VIEW IF EXISTS %s CASCADE', anchor);
  EXECUTE format('CREATE VIEW %s AS SELECT %s FROM %s', anchor, array_to_string(items, ', '), c.relation);
  UPDATE trellis.capture SET relation = c.relation WHERE stem = c.stem;
  PERFORM trellis.connect_log(r.view, r.label) FROM trellis.readers(c.stem) AS r;
  FOR wanted IN SELECT attname FROM pg_attribute WHERE attrelid = log AND attnum > 4 AND NOT attisdropped AND attname <> ALL (kept) LOOP
    EXECUTE format('ALTER TABLE %s DROP %I CASCADE', log, wanted.attname);
  END LOOP;

  IF NOT intact THEN
    -- After a restore the log's transaction ids may be another cluster's.
    EXECUTE format('TRUNCATE %s', log);
    DELETE FROM trellis.marker WHERE stem = c.stem;
    UPDATE trellis.view SET built = false, build_reason = format('the capture of %s was interrupted', c.relation)
    WHERE built AND id IN (SELECT view FROM trellis.source WHERE stem = c.stem);
  END IF;
  PERFORM trellis.write_capture_functions(c);
  PERFORM trellis.create_triggers(c);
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
  log constant text := format('trellis_log.%I', s.stem || '_log');
  this_view constant text := format('(SELECT id FROM trellis.view WHERE home = %L)', v.home);
  columns constant text := trellis.each(s.columns, ', %I');
  net constant record := trellis.netting(s);
  logged text;
  leaf text;
BEGIN
  SELECT string_agg(format(', l.%I AS %I', shared.name, own.name), '' ORDER BY own.place),
         min(format('l.%I', shared.name)) FILTER (WHERE attnum < 0)
  INTO logged, leaf
  FROM trellis.anchored(anchor) AS own
    JOIN trellis.anchored(format('trellis_log.%I', s.stem || '_anchor')::regclass) AS shared USING (attnum);

  EXECUTE format('CREATE OR REPLACE FUNCTION %s(trellis.batch) RETURNS SETOF %s LANGUAGE sql STABLE AS %L',
    trellis.hidden(v, s.label, 'changes'), trellis.hidden(v, s.label, 'staged'),
    format($sql$
      SELECT NULL::bigint, l._n%s FROM %s AS l
      WHERE $1.kind = 'changes' AND %s AND %s
      UNION ALL
      SELECT * FROM %s WHERE $1.kind <> 'changes' AND _id BETWEEN $1.first_id AND $1.last_id$sql$,
      logged, log, trellis.between_snapshots('$1.since', 'trellis.in_progress($1.since)', '$1.until'),
      format(CASE WHEN leaf IS NULL THEN 'l._position >= (SELECT trellis.floor_of($1.view, %L))'
             -- The audit logs all of a leaf when it first sees it, and never sees one that came and went.
             ELSE '%2$s IN (SELECT unnest(leaves) FROM trellis.capture WHERE stem = %3$L) AND NOT EXISTS ('
                  'SELECT FROM trellis.floor AS f WHERE (f.view, f.source, f.leaf) = ($1.view, %1$L, %2$s) AND l._position < f.position)'
             END, s.label, leaf, s.stem),
      trellis.hidden(v, s.label, 'staged')));

  EXECUTE format($sql$
    CREATE OR REPLACE VIEW %1$s AS
    SELECT l._logged_at, l._n%2$s FROM %3$s AS l
    WHERE %4$s AND NOT EXISTS (
      SELECT FROM trellis.segment AS g
      WHERE g.view = %5$s AND g.drained
        AND pg_visible_in_snapshot(l._xid, g.until) AND NOT pg_visible_in_snapshot(l._xid, g.since))$sql$,
    trellis.hidden(v, s.label, 'pending'), logged, log,
    trellis.between_snapshots(format('(SELECT drained FROM trellis.progress WHERE view = %s)', this_view),
      format('(SELECT trellis.in_progress(drained) FROM trellis.progress WHERE view = %s)::xid8[]', this_view),
      '(SELECT pg_current_snapshot())'),
    this_view);

  EXECUTE format($sql$
    CREATE OR REPLACE VIEW %1$s AS
    SELECT sum(i._n)::integer AS _n%2$s
    FROM (SELECT -_n AS _n%3$s FROM %4$s UNION ALL SELECT -_n%3$s FROM %5$s UNION ALL SELECT 1%6$s FROM %7$s) AS i
    GROUP BY %8$s HAVING sum(i._n) <> 0$sql$,
    trellis.hidden(v, s.label, 'applied'), net.items, columns,
    trellis.hidden(v, s.label, 'pending'), trellis.hidden(v, s.label, 'held'),
    (SELECT string_agg(format(', %I::%s', attname, trellis.bare_type(anchor, attnum)), '' ORDER BY attnum)
     FROM pg_attribute WHERE attrelid = anchor),
    anchor, net.groups);
END $$;

CREATE OR REPLACE FUNCTION trellis.floor_of(view_id integer, source_label name) RETURNS pg_lsn
LANGUAGE plpgsql STABLE PARALLEL SAFE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN coalesce((SELECT position FROM trellis.floor WHERE (view, source, leaf) = (view_id, source_label, 0)), '0/0');
END $$;

CREATE OR REPLACE FUNCTION trellis.log_bytes(stem name) RETURNS bigint
LANGUAGE sql
RETURN (SELECT sum(pg_total_relation_size(to_regclass(format('trellis_log.%I', stem || '_log_' || slot))))
        FROM generate_series(0, 2) AS slot);
