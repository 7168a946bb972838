-- Verification: every hidden table against its definition, and the target against the user's own query.

-- The query for a hidden table's cells that differ from its definition: as expected, as stored, and where.
-- It also compares the keys that the index holds only a digest of.
CREATE OR REPLACE FUNCTION trellis.wrong_cells_query(v trellis.view, side trellis.side) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  stored constant regclass := format('%I.%I', v.home, side.cells);
  digested constant name[] := trellis.columns_except(stored, side.identity || side.partials);
BEGIN
  RETURN format($sql$
    SELECT (array_agg(cell) FILTER (WHERE sign > 0))[1] AS expected, (array_agg(cell) FILTER (WHERE sign < 0))[1] AS actual, max(place) AS place
    FROM (SELECT 1, ROW(e.*)::%1$s, NULL::tid FROM %2$I.%3$I AS e UNION ALL SELECT -1, ROW(s.*)::%1$s, s.ctid FROM %1$s AS s) AS c (sign, cell, place)
    GROUP BY %4$s, ROW(%5$s)::text HAVING %6$s$sql$,
    stored, v.home, side.expected, trellis.each(side.identity, '(cell).%I', ', '), trellis.each(digested, '(cell).%I', ', '),
    trellis.each(side.partials, 'sum(sign * (cell).%I) <> 0', ' OR '));
END $$;

CREATE OR REPLACE FUNCTION trellis.side_differences(v trellis.view, side trellis.side) RETURNS SETOF trellis.difference
LANGUAGE plpgsql STABLE AS $$
DECLARE
  stored constant regclass := format('%I.%I', v.home, side.cells);
BEGIN
  RETURN QUERY EXECUTE format($sql$
    SELECT $1, coalesce(to_jsonb(expected), to_jsonb(actual)) - $2 - '{_part,_digest,_one}'::text[], to_jsonb(expected) - $3, to_jsonb(actual) - $3
    FROM (%s) AS wrong$sql$, trellis.wrong_cells_query(v, side))
  USING stored::text, side.partials::text[], trellis.columns_except(stored, side.partials)::text[];
EXCEPTION WHEN OTHERS OR assert_failure THEN
  IF trellis.failure(SQLSTATE) <> 'row' THEN
    RAISE;
  END IF;
  RETURN NEXT ROW(stored::text, '{}', jsonb_build_object('error', SQLERRM), NULL)::trellis.difference;
END $$;

-- The target's columns: their hidden names, and the names that the view gave them.
CREATE OR REPLACE FUNCTION trellis.outputs(v trellis.view) RETURNS TABLE (place integer, name name, declared name)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT q.attnum, t.attname, q.attname
  FROM pg_attribute AS t JOIN pg_attribute AS q ON q.attnum = t.attnum - 1
  WHERE t.attrelid = to_regclass(format('%I.target', v.home)) AND q.attrelid = to_regclass(format('%I.query', v.home)) AND q.attnum > 0;
END;

CREATE OR REPLACE FUNCTION trellis.name_on_path(relation regclass, path text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM set_config('search_path', path, true);
  RETURN relation;
END $$;

-- The target's name as the view's own file would write it.
CREATE OR REPLACE FUNCTION trellis.target_name(v trellis.view) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN trellis.search_path(v.home) IS NULL THEN v.target::text ELSE trellis.name_on_path(v.target, trellis.search_path(v.home)) END;

-- Compares the target, digit for digit, with a relation that has its columns and a count _n.
CREATE OR REPLACE FUNCTION trellis.target_differences(v trellis.view, expected text, columns name[]) RETURNS SETOF trellis.difference
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN QUERY EXECUTE format($sql$
    SELECT $1, key, jsonb_agg(image) FILTER (WHERE n > 0), jsonb_agg(image) FILTER (WHERE n < 0)
    FROM (
      SELECT sum(_n) AS n, to_jsonb(trellis.any_of(r.*)) - '_n' AS image
      FROM (SELECT _n%1$s FROM %2$s UNION ALL SELECT -1%1$s FROM %3$I.target) AS r
      GROUP BY ROW(true%1$s)::text HAVING sum(_n) <> 0) AS different,
      LATERAL (SELECT image - $2) AS keyed (key),
      generate_series(1, abs(n))
    GROUP BY key$sql$,
    trellis.each(columns, ', %I'), expected, v.home)
  USING trellis.target_name(v), ARRAY(SELECT unnest(columns) EXCEPT SELECT unnest(coalesce(v.key, columns)))::text[];
END $$;

-- Compares the target with the rows below it. A quarantined value should be NULL; in a
-- target without a key it cannot be told from the others, so its column is left out.
CREATE OR REPLACE FUNCTION trellis.output_differences(v trellis.view) RETURNS SETOF trellis.difference
LANGUAGE plpgsql STABLE AS $$
DECLARE
  group_key constant text := (
    SELECT string_agg(format('%L, e.%I', declared, name), ', ') FROM trellis.outputs(v) WHERE name = ANY (v.key));
  items text;
  columns name[];
BEGIN
  SELECT string_agg(format(CASE WHEN failing THEN
      ', CASE WHEN jsonb_build_object(%2$s) NOT IN (SELECT key FROM trellis.quarantine WHERE view = %3$s AND output = %1$L) THEN e.%1$I END AS %1$I'
      ELSE ', e.%1$I' END, name, group_key, v.id), '' ORDER BY place),
    coalesce(array_agg(name ORDER BY place), '{}')
  INTO items, columns
  FROM trellis.outputs(v), LATERAL (SELECT EXISTS (SELECT FROM trellis.quarantine WHERE view = v.id AND output = name)) AS q (failing)
  WHERE v.key IS NOT NULL OR NOT failing;
  RETURN QUERY SELECT * FROM trellis.target_differences(v, format('(SELECT e._n%s FROM %I.target_expected AS e) AS e', items, v.home), columns);
EXCEPTION WHEN OTHERS OR assert_failure THEN
  IF trellis.failure(SQLSTATE) <> 'row' THEN
    RAISE;
  END IF;
  RETURN NEXT ROW(trellis.target_name(v), '{}', jsonb_build_object('error', SQLERRM), NULL)::trellis.difference;
END $$;

CREATE OR REPLACE FUNCTION trellis.query_differences(v trellis.view) RETURNS SETOF trellis.difference
LANGUAGE plpgsql STABLE AS $$
DECLARE
  columns constant name[] := ARRAY(SELECT name FROM trellis.outputs(v) ORDER BY place);
  -- That function gives the query its search path. A view of release 1 has none, and is verified under its path.
  query constant text := coalesce(to_regprocedure(format('%I.run_query()', v.home))::text, format('%I.query', v.home));
BEGIN
  RETURN QUERY SELECT * FROM trellis.target_differences(v,
    format('(SELECT 1, * FROM %s) AS q (_n%s)', query, trellis.each(columns, ', %I')), columns);
EXCEPTION WHEN OTHERS OR assert_failure THEN
  -- A bad row is reported with its cells, and under some plans the query fails on a row that it goes on to drop.
  IF trellis.failure(SQLSTATE) <> 'row' THEN
    RAISE;
  END IF;
END $$;

-- Refuses a view that has nothing to compare, and a snapshot that cannot tell what is pending.
CREATE OR REPLACE FUNCTION trellis.require_verifiable(v trellis.view) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
  c trellis.capture;
  written boolean;
BEGIN
  IF NOT v.built OR v.successor IS NOT NULL THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('%s is %s, so it cannot be verified', v.target, CASE WHEN v.detached THEN 'detached' ELSE 'not built' END),
      HINT = CASE WHEN v.detached THEN 'Run its install.sql.' ELSE 'CALL trellis.drain() builds it.' END;
  END IF;
  FOR c IN SELECT * FROM trellis.capture WHERE stem IN (SELECT stem FROM trellis.source WHERE view = v.id) LOOP
    EXECUTE format('SELECT EXISTS (SELECT FROM trellis_log.%I WHERE _xid = $1) OR EXISTS (SELECT FROM trellis.marker WHERE stem = $2 AND xid = $1)',
      c.stem || '_log')
    INTO written USING pg_current_xact_id_if_assigned(), c.stem;
    IF written THEN
      RAISE invalid_transaction_state USING
        MESSAGE = format('%s cannot be verified by a transaction that has written %s', v.target, c.relation), HINT = 'Commit first.';
    END IF;
    -- A table that was truncated or rewritten looks empty to an earlier snapshot.
    IF EXISTS (
      SELECT FROM pg_class
      WHERE oid = ANY (c.leaves || c.relation::oid || trellis.leaves(format('trellis_log.%I', c.stem || '_log')::regclass))
        AND relfilenode <> pg_relation_filenode(oid)
    ) THEN
      RAISE serialization_failure USING
        MESSAGE = format('%s or its log was emptied after this transaction took its snapshot', c.relation), HINT = 'Verify in a new transaction.';
    END IF;
  END LOOP;
END $$;

-- Being STABLE, all its statements share the caller's snapshot, in which pages are either applied or pending.
CREATE OR REPLACE FUNCTION trellis.differences(view_id integer) RETURNS SETOF trellis.difference
LANGUAGE plpgsql STABLE AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
  repartitioned constant name[] := trellis.repartitioned(v.id);
  side trellis.side;
BEGIN
  PERFORM trellis.require_verifiable(v);
  -- Rows that were looked up in a truncated source are nowhere to be found, and the next page builds the view.
  IF EXISTS (
    SELECT FROM trellis.lookup AS l
    WHERE l.view = v.id AND (l.source = ANY (repartitioned) OR l.source IN (SELECT m.source FROM trellis.pending_markers(v.id) AS m))
  ) THEN
    RETURN;
  END IF;
  -- The cells of a truncated source or a dropped partition are about to go, and nothing is left to compare them with.
  FOR side IN
    SELECT * FROM trellis.side AS s
    WHERE view = v.id AND NOT EXISTS (SELECT FROM trellis.pending_markers(v.id) AS m WHERE m.source = s.source)
      AND (s.source = ANY (repartitioned)) IS NOT TRUE
    ORDER BY place
  LOOP
    RETURN QUERY SELECT * FROM trellis.side_differences(v, side);
  END LOOP;
  RETURN QUERY SELECT * FROM trellis.output_differences(v);
  IF NOT FOUND AND v.repeatable AND trellis.held_count(v.id) = 0 AND repartitioned = '{}'
     AND NOT trellis.is_behind(v, pg_current_snapshot(), '-infinity') THEN
    RETURN QUERY SELECT * FROM trellis.query_differences(v);
  END IF;
END $$;

-- A row for each cell or group that is not what it should be. It blocks no writer, and allows for pending changes and held rows.
CREATE OR REPLACE FUNCTION trellis.verify(view regclass) RETURNS SETOF trellis.difference
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  v constant trellis.view := trellis.find_view(view);
BEGIN
  IF v.detached THEN
    PERFORM trellis.require_verifiable(v);
  END IF;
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
