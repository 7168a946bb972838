-- The statements by which trigger functions append to a log. A row of the log is
-- one image, or a pack: up to 1,000 images of one sign, with an array per column.
-- A pack costs a writer a fraction of the heap rows and index entries that it replaces.

CREATE OR REPLACE FUNCTION trellis.pack_column(logged name) RETURNS name
LANGUAGE sql IMMUTABLE
RETURN 'p' || substr(logged, 2);

-- The numbers of the table's columns that an anchor reads, in order.
CREATE OR REPLACE FUNCTION trellis.read_columns(anchor regclass) RETURNS smallint[]
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN ARRAY(
    SELECT d.refobjsubid FROM pg_rewrite AS r JOIN pg_depend AS d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
    WHERE r.ev_class = anchor AND d.refclassid = 'pg_class'::regclass AND d.refobjsubid <> 0 ORDER BY 1);
END $$;

CREATE OR REPLACE FUNCTION trellis.logged_columns(stem name) RETURNS trellis.logged_column[]
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  anchor constant regclass := trellis.log_object(stem, 'anchor');
  log constant regclass := trellis.log_object(stem, 'log');
BEGIN
  IF NOT EXISTS (SELECT FROM pg_class WHERE oid = anchor) THEN
    RAISE undefined_object USING MESSAGE = 'capture was set up after this transaction took its snapshot';
  END IF;
  RETURN ARRAY(
    SELECT (a.name, CASE WHEN a.attnum > 0 THEN trellis.column_name(a.relation, a.attnum) END,
            (SELECT attname FROM pg_attribute WHERE attrelid = log AND attname = trellis.pack_column(a.name)),
            (SELECT attlen < 0 FROM pg_attribute WHERE attrelid = log AND attname = a.name))::trellis.logged_column
    FROM trellis.anchored(anchor) AS a ORDER BY a.place);
END $$;

-- Formats each logged column with pattern, and joins the results. %1 is the column's
-- name in the log, %2 its present name in the table, and %3 the name of its array.
CREATE OR REPLACE FUNCTION trellis.each_logged(columns trellis.logged_column[], pattern text, leaf_pattern text DEFAULT '') RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  c trellis.logged_column;
  joined text := '';
BEGIN
  FOREACH c IN ARRAY columns LOOP
    joined := joined || format(CASE WHEN c.present IS NULL THEN leaf_pattern ELSE pattern END, c.name, c.present, trellis.pack_column(c.name));
  END LOOP;
  RETURN joined;
END $$;

-- The values of _xid, _position and _logged_at. A variable in their place would have the statement planned again for each value.
CREATE OR REPLACE FUNCTION trellis.image_header(stem name) RETURNS text
LANGUAGE sql STABLE
RETURN format('pg_current_xact_id(), pg_lsn(pg_sequence_last_value(%L)), statement_timestamp()', trellis.log_object(stem, 'position'));

-- The statement that appends images to a slot. Each image is a sign, the name of
-- a row and an optional FROM clause; leaf is the expression for the row's partition.
CREATE OR REPLACE FUNCTION trellis.log_statement(
  stem name, columns trellis.logged_column[], slot bigint, images text[], leaf text DEFAULT 'TG_RELID'
) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  selects text[];
  image text[];
BEGIN
  FOREACH image SLICE 1 IN ARRAY images LOOP
    selects := selects || format('(SELECT %s, %s%s%s)',
      trellis.image_header(stem), image[1], trellis.each_logged(columns, ', ' || image[2] || '.%2$I', ', ' || leaf), image[3]);
  END LOOP;
  RETURN format(E'INSERT INTO %s (_xid, _position, _logged_at, _n%s)\n      %s',
    trellis.log_object(stem, 'log_' || slot), trellis.each_logged(columns, ', %I', ', %I'), array_to_string(selects, E'\n      UNION ALL '));
END $$;

-- The statement that appends the rows of a transition table after the first few, in
-- packs. Wide rows go singly, so that no array comes near the limit on a value's size.
-- A compressed value is wide, as an array would hold it in full.
CREATE OR REPLACE FUNCTION trellis.pack_statement(
  stem name, columns trellis.logged_column[], slot bigint, sign text, transition text, skipped integer
) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  wide constant text := (
    SELECT string_agg(format('pg_column_size(r.%1$I) > 256 OR pg_column_compression(r.%1$I) IS NOT NULL', c.name), ' OR ')
    FROM unnest(columns) AS c WHERE c.varying);
BEGIN
  RETURN format(
    CASE WHEN wide IS NOT NULL THEN $sql$WITH wide AS (
          INSERT INTO %1$s (_xid, _position, _logged_at, _n%3$s)
          SELECT %2$s%3$s
          FROM (SELECT %6$s FROM %7$s) AS r
          WHERE %8$s)
        $sql$ ELSE '' END || $sql$INSERT INTO %1$s (_xid, _position, _logged_at, _n, _packed%4$s)
        SELECT %2$s, count(*)%5$s
        FROM (SELECT row_number() OVER (ROWS CURRENT ROW) / 1000 AS pack, %6$s FROM %7$s) AS r
        WHERE (%8$s) IS NOT TRUE GROUP BY pack$sql$,
    trellis.log_object(stem, 'log_' || slot), trellis.image_header(stem) || ', ' || sign,
    trellis.each_logged(columns, ', %I'), trellis.each_logged(columns, ', %3$I'), trellis.each_logged(columns, ', array_agg(%I)'),
    'true' || trellis.each_logged(columns, ', r.%2$I AS %1$I'), format('%s AS r OFFSET %s', transition, skipped), coalesce(wide, 'false'));
END $$;

-- The statements that append whole transition tables, each given with its sign.
CREATE OR REPLACE FUNCTION trellis.append_transitions(stem name, columns trellis.logged_column[], slot bigint, transitions text[]) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  singly constant integer := 16;
  packable constant boolean := NOT EXISTS (SELECT FROM unnest(columns) AS c WHERE c.pack IS NULL);
  transition text[];
  images text[];
  packs text[];
BEGIN
  FOREACH transition SLICE 1 IN ARRAY transitions LOOP
    images := images || ARRAY[[transition[1], 'r', format(' FROM %s AS r', transition[2]) || CASE WHEN packable THEN ' LIMIT ' || singly ELSE '' END]];
    packs := packs || trellis.pack_statement(stem, columns, slot, transition[1], transition[2], singly);
  END LOOP;
  RETURN format(CASE WHEN NOT packable THEN '%s;' ELSE $sql$%s;
      GET DIAGNOSTICS logged = ROW_COUNT;
      IF logged = %s THEN
        %s;
      END IF;$sql$ END,
    trellis.log_statement(stem, columns, slot, images), singly * cardinality(packs), array_to_string(packs, E';\n        '));
END $$;

-- The statements that append what one event changed. An old and a new image that are
-- the same bit for bit cancel, whichever rows they belong to. Pairing them off costs
-- a join, so a statement does so only if its first pair is such a one.
CREATE OR REPLACE FUNCTION trellis.append_event(stem name, columns trellis.logged_column[], slot bigint, event text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN CASE event
    WHEN 'insert' THEN trellis.append_transitions(stem, columns, slot, '{{1,new_rows}}')
    WHEN 'delete' THEN trellis.append_transitions(stem, columns, slot, '{{-1,old_rows}}')
    WHEN 'update' THEN format($sql$IF EXISTS (
      SELECT FROM (SELECT %1$s FROM old_rows AS r LIMIT 1) AS o, (SELECT %1$s FROM new_rows AS r LIMIT 1) AS n
      WHERE %2$s
    ) THEN
      IF EXISTS (SELECT FROM old_rows OFFSET 1) THEN
        WITH pairs AS (
          SELECT %3$s FROM (SELECT row_number() OVER () AS place, %1$s FROM old_rows AS r) AS o
            FULL JOIN (SELECT row_number() OVER () AS place, %1$s FROM new_rows AS r) AS n USING (place)
          WHERE NOT (%2$s))
        INSERT INTO %4$s (_xid, _position, _logged_at, _n%5$s)
        SELECT %8$s, image.*
        FROM pairs, LATERAL (VALUES (-1%6$s), (1%5$s)) AS image;
      END IF;
    ELSE
      %7$s
    END IF;$sql$,
      'true' || trellis.each_logged(columns, ', r.%2$I AS %1$I'),
      'true' || trellis.each_logged(columns, ' AND record_image_eq(ROW(o.%1$I), ROW(n.%1$I))'),
      'true' || trellis.each_logged(columns, ', o.%1$I AS %3$I, n.%1$I'),
      trellis.log_object(stem, 'log_' || slot), trellis.each_logged(columns, ', %I'), trellis.each_logged(columns, ', %3$I'),
      trellis.append_transitions(stem, columns, slot, '{{-1,old_rows},{1,new_rows}}'), trellis.image_header(stem))
    WHEN 'row' THEN format($sql$IF TG_OP = 'INSERT' THEN
      %s;
    ELSIF TG_OP = 'DELETE' THEN
      %s;
    ELSIF NOT (true%s) THEN
      %s;
    END IF;$sql$,
      trellis.log_statement(stem, columns, slot, '{{1,NEW,""}}'), trellis.log_statement(stem, columns, slot, '{{-1,OLD,""}}'),
      trellis.each_logged(columns, ' AND record_image_eq(ROW(OLD.%2$I), ROW(NEW.%2$I))'),
      trellis.log_statement(stem, columns, slot, '{{-1,OLD,""},{1,NEW,""}}'))
  END;
END $$;

-- The statement that a trigger runs once a column has been renamed, with OLD, NEW and TG_RELID as its parameters.
CREATE OR REPLACE FUNCTION trellis.renamed_statement(stem name, level text, operation text) RETURNS text
LANGUAGE sql
RETURN trellis.log_statement(stem, trellis.logged_columns(stem), trellis.active_slot(stem),
  (CASE level WHEN 'ROW' THEN ARRAY[['-1', '($1)', ''], ['1', '($2)', '']]
              ELSE ARRAY[['-1', 'r', ' FROM old_rows AS r'], ['1', 'r', ' FROM new_rows AS r']] END
  )[CASE operation WHEN 'INSERT' THEN 2 ELSE 1 END : CASE operation WHEN 'DELETE' THEN 1 ELSE 2 END],
  leaf => '$3');

-- The statement that appends every row of a table or a leaf.
CREATE OR REPLACE FUNCTION trellis.copy_statement(stem name, relation regclass) RETURNS text
LANGUAGE sql
RETURN trellis.log_statement(stem, trellis.logged_columns(stem), trellis.active_slot(stem),
  ARRAY[['1', 'r', format(' FROM ONLY %s AS r', relation)]], leaf => 'r.tableoid');
