-- The statements by which trigger functions append to a log. A row of the log is
-- one image, or a pack: up to 1,000 images of one sign, with an array per column.
-- A pack costs a writer a fraction of the heap rows and index entries that it replaces.

CREATE OR REPLACE FUNCTION trellis.pack_column(logged name) RETURNS name
LANGUAGE sql IMMUTABLE
RETURN 'p' || substr(logged, 2);

-- Formats each logged column with pattern, and joins the results. %1 is the column's
-- name in the log, %2 its present name in the table, and %3 the name of its array.
CREATE OR REPLACE FUNCTION trellis.each_logged(stem name, pattern text, leaf_pattern text DEFAULT '') RETURNS text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  anchor constant regclass := format('trellis_log.%I', stem || '_anchor');
BEGIN
  RETURN coalesce((
    SELECT string_agg(format(CASE WHEN attnum < 0 THEN leaf_pattern ELSE pattern END,
                             name, trellis.column_name(relation, attnum), trellis.pack_column(name)), '' ORDER BY place)
    FROM trellis.anchored(anchor)), '');
END $$;

-- The statement that appends images to a slot. Each image is a sign, the name of
-- a row and an optional FROM clause; leaf is the expression for the row's partition.
CREATE OR REPLACE FUNCTION trellis.log_statement(stem name, slot bigint, images text[], leaf text DEFAULT 'TG_RELID') RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  selects text[];
  image text[];
BEGIN
  IF trellis.anchored_table(format('trellis_log.%I', stem || '_anchor')::regclass) IS NULL THEN
    RAISE undefined_object USING MESSAGE = 'capture was set up after this transaction took its snapshot';
  END IF;
  FOREACH image SLICE 1 IN ARRAY images LOOP
    selects := selects || format('(SELECT pg_current_xact_id(), pg_current_wal_insert_lsn(), statement_timestamp(), %s%s%s)',
      image[1], trellis.each_logged(stem, ', ' || image[2] || '.%2$I', ', ' || leaf), image[3]);
  END LOOP;
  RETURN format('INSERT INTO trellis_log.%I (_xid, _position, _logged_at, _n%s) %s',
    stem || '_log_' || slot, trellis.each_logged(stem, ', %I', ', %I'), array_to_string(selects, ' UNION ALL '));
END $$;

-- The statement that appends the rows of a transition table after the first few, in
-- packs. Wide rows go singly, so that no array comes near the limit on a value's size.
-- A compressed value is wide, as an array would hold it in full.
CREATE OR REPLACE FUNCTION trellis.pack_statement(stem name, slot bigint, sign text, transition text, skipped integer) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  anchor constant regclass := format('trellis_log.%I', stem || '_anchor');
  wide constant text := (
    SELECT string_agg(format('pg_column_size(r.%1$I) > 256 OR pg_column_compression(r.%1$I) IS NOT NULL', attname), ' OR ' ORDER BY attnum)
    FROM pg_attribute WHERE attrelid = anchor AND attlen < 0);
BEGIN
  RETURN format(
    CASE WHEN wide IS NOT NULL THEN $sql$WITH wide AS (
          INSERT INTO %1$s (_xid, _position, _logged_at, _n%3$s) SELECT %2$s%3$s FROM (SELECT %6$s FROM %7$s) AS r WHERE %8$s)
        $sql$ ELSE '' END || $sql$INSERT INTO %1$s (_xid, _position, _logged_at, _n, _packed%4$s) SELECT %2$s, count(*)%5$s
        FROM (SELECT row_number() OVER (ROWS CURRENT ROW) / 1000 AS pack, %6$s FROM %7$s) AS r
        WHERE (%8$s) IS NOT TRUE GROUP BY pack$sql$,
    format('trellis_log.%I', stem || '_log_' || slot),
    'pg_current_xact_id(), pg_current_wal_insert_lsn(), statement_timestamp(), ' || sign,
    trellis.each_logged(stem, ', %I'), trellis.each_logged(stem, ', %3$I'), trellis.each_logged(stem, ', array_agg(%I)'),
    'true' || trellis.each_logged(stem, ', r.%2$I AS %1$I'), format('%s AS r OFFSET %s', transition, skipped), coalesce(wide, 'false'));
END $$;

-- The statements that append whole transition tables, each given with its sign.
CREATE OR REPLACE FUNCTION trellis.append_transitions(stem name, slot bigint, transitions text[]) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  singly constant integer := 16;
  packable constant boolean := NOT EXISTS (
    SELECT FROM trellis.anchored(format('trellis_log.%I', stem || '_anchor')::regclass) AS a
    WHERE NOT trellis.has_pack_column(stem, a.name));
  transition text[];
  images text[];
  packs text[];
BEGIN
  FOREACH transition SLICE 1 IN ARRAY transitions LOOP
    images := images || ARRAY[[transition[1], 'r', format(' FROM %s AS r', transition[2]) || CASE WHEN packable THEN ' LIMIT ' || singly ELSE '' END]];
    packs := packs || trellis.pack_statement(stem, slot, transition[1], transition[2], singly);
  END LOOP;
  RETURN format(CASE WHEN NOT packable THEN '%s;' ELSE $sql$%s;
      GET DIAGNOSTICS logged = ROW_COUNT;
      IF logged = %s THEN
        %s;
      END IF;$sql$ END,
    trellis.log_statement(stem, slot, images), singly * cardinality(packs), array_to_string(packs, E';\n        '));
END $$;

CREATE OR REPLACE FUNCTION trellis.has_pack_column(stem name, logged name) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (
  SELECT FROM pg_attribute WHERE attrelid = format('trellis_log.%I', stem || '_log')::regclass AND attname = trellis.pack_column(logged));

-- The statements that append what one event changed. An old and a new image that are
-- the same bit for bit cancel, whichever rows they belong to. Pairing them off costs
-- a join, so a statement does so only if its first pair is such a one.
CREATE OR REPLACE FUNCTION trellis.append_event(stem name, slot bigint, event text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE event
  WHEN 'insert' THEN trellis.append_transitions(stem, slot, '{{1,new_rows}}')
  WHEN 'delete' THEN trellis.append_transitions(stem, slot, '{{-1,old_rows}}')
  WHEN 'update' THEN format($sql$IF EXISTS (SELECT FROM (SELECT %1$s FROM old_rows AS r LIMIT 1) AS o, (SELECT %1$s FROM new_rows AS r LIMIT 1) AS n WHERE %2$s) THEN
      IF EXISTS (SELECT FROM old_rows OFFSET 1) THEN
        WITH pairs AS (
          SELECT %3$s FROM (SELECT row_number() OVER () AS place, %1$s FROM old_rows AS r) AS o
            FULL JOIN (SELECT row_number() OVER () AS place, %1$s FROM new_rows AS r) AS n USING (place)
          WHERE NOT (%2$s))
        INSERT INTO trellis_log.%4$I (_xid, _position, _logged_at, _n%5$s)
        SELECT pg_current_xact_id(), pg_current_wal_insert_lsn(), statement_timestamp(), image.*
        FROM pairs, LATERAL (VALUES (-1%6$s), (1%5$s)) AS image;
      END IF;
    ELSE
      %7$s
    END IF;$sql$,
    'true' || trellis.each_logged(stem, ', r.%2$I AS %1$I'),
    'true' || trellis.each_logged(stem, ' AND record_image_eq(ROW(o.%1$I), ROW(n.%1$I))'),
    'true' || trellis.each_logged(stem, ', o.%1$I AS %3$I, n.%1$I'),
    stem || '_log_' || slot, trellis.each_logged(stem, ', %I'), trellis.each_logged(stem, ', %3$I'),
    trellis.append_transitions(stem, slot, '{{-1,old_rows},{1,new_rows}}'))
  WHEN 'row' THEN format($sql$IF TG_OP = 'INSERT' THEN
      %s;
    ELSIF TG_OP = 'DELETE' THEN
      %s;
    ELSIF NOT (true%s) THEN
      %s;
    END IF;$sql$,
    trellis.log_statement(stem, slot, '{{1,NEW,""}}'), trellis.log_statement(stem, slot, '{{-1,OLD,""}}'),
    trellis.each_logged(stem, ' AND record_image_eq(ROW(OLD.%2$I), ROW(NEW.%2$I))'),
    trellis.log_statement(stem, slot, '{{-1,OLD,""},{1,NEW,""}}'))
END;

-- The statement that a trigger runs once a column has been renamed, with OLD, NEW and TG_RELID as its parameters.
CREATE OR REPLACE FUNCTION trellis.renamed_statement(stem name, level text, operation text) RETURNS text
LANGUAGE sql
RETURN trellis.log_statement(stem, trellis.active_slot(stem),
  (CASE level WHEN 'ROW' THEN ARRAY[['-1', '($1)', ''], ['1', '($2)', '']]
              ELSE ARRAY[['-1', 'r', ' FROM old_rows AS r'], ['1', 'r', ' FROM new_rows AS r']] END
  )[CASE operation WHEN 'INSERT' THEN 2 ELSE 1 END : CASE operation WHEN 'DELETE' THEN 1 ELSE 2 END],
  leaf => '$3');

-- The body of a trigger function: static statements for each slot, and a dynamic one
-- for when the table has been altered since. It never fails a write: what it cannot
-- log it marks as a gap.
CREATE OR REPLACE FUNCTION trellis.capture_body(stem name, event text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  anchor constant regclass := format('trellis_log.%I', stem || '_anchor');
BEGIN
  RETURN format($body$
DECLARE
  slot constant bigint := CASE WHEN trellis.is_unaltered(%L::oid, %L, %L) THEN pg_sequence_last_value(%L) END;
  started constant pg_lsn := pg_current_wal_insert_lsn();
  logged bigint;
BEGIN
  IF slot = 0 THEN
    %s
  ELSIF slot = 1 THEN
    %s
  ELSIF slot = 2 THEN
    %s
  ELSIF NOT trellis.is_abandoned(%8$L) THEN
    IF TG_LEVEL = 'STATEMENT' AND TG_OP <> 'INSERT' AND trellis.has_children(TG_RELID) THEN
      INSERT INTO trellis.marker (stem, gap) VALUES (%8$L, TG_RELID::regclass || ' was written together with its inheritance children');
    END IF;
    BEGIN
      EXECUTE trellis.renamed_statement(%8$L, TG_LEVEL, TG_OP) USING OLD, NEW, TG_RELID;
    EXCEPTION WHEN OTHERS THEN
      INSERT INTO trellis.marker (stem, gap) VALUES (%8$L, 'a change could not be logged: ' || SQLERRM);
    END;
  END IF;
  -- About once in 256 kB logged, whatever the size of a statement or a row.
  IF div(started - '0/0'::pg_lsn, 262144) <> div(pg_current_wal_insert_lsn() - '0/0'::pg_lsn, 262144) THEN
    PERFORM trellis.abandon_if_neglected(%8$L);
  END IF;
  RETURN NULL;
END$body$,
    trellis.anchored_table(anchor)::oid,
    ARRAY(SELECT attnum FROM trellis.anchored(anchor) ORDER BY place),
    ARRAY(SELECT trellis.column_name(relation, attnum) FROM trellis.anchored(anchor) ORDER BY place),
    format('trellis_log.%I', stem || '_slot'),
    trellis.append_event(stem, 0, event), trellis.append_event(stem, 1, event), trellis.append_event(stem, 2, event), stem);
END $$;
