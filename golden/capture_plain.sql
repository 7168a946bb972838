CREATE TABLE trellis_log.orders_log (
  _xid xid8,
  _position pg_lsn,
  _logged_at timestamp with time zone,
  _n integer,
  _packed integer,
  c1_region text,
  p1_region text[],
  c2_amount numeric,
  p2_amount numeric[]
);

-- Enabled: O.
CREATE TRIGGER trellis_orders_delete AFTER DELETE ON public.orders REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT WHEN (('trellis_log.orders_anchor'::regclass IS NOT NULL)) EXECUTE FUNCTION trellis_log.orders_delete();

-- Enabled: O.
CREATE TRIGGER trellis_orders_insert AFTER INSERT ON public.orders REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT WHEN (('trellis_log.orders_anchor'::regclass IS NOT NULL)) EXECUTE FUNCTION trellis_log.orders_insert();

-- Enabled: R.
CREATE TRIGGER trellis_orders_row AFTER INSERT OR DELETE OR UPDATE ON public.orders FOR EACH ROW WHEN ((('trellis_log.orders_anchor'::regclass IS NOT NULL) AND (current_setting('session_replication_role'::text) = 'replica'::text))) EXECUTE FUNCTION trellis_log.orders_row();

-- Enabled: A.
CREATE TRIGGER trellis_orders_truncate AFTER TRUNCATE ON public.orders FOR EACH STATEMENT WHEN (('trellis_log.orders_anchor'::regclass IS NOT NULL)) EXECUTE FUNCTION trellis_log.orders_truncate();

-- Enabled: O.
CREATE TRIGGER trellis_orders_update AFTER UPDATE ON public.orders REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT WHEN (('trellis_log.orders_anchor'::regclass IS NOT NULL)) EXECUTE FUNCTION trellis_log.orders_update();

CREATE OR REPLACE FUNCTION trellis_log.orders_delete()
 RETURNS trigger
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'pg_catalog', 'pg_temp'
 SET jit TO 'off'
AS $function$
DECLARE
  slot constant bigint := CASE
    -- Never true. It keeps the table in this expression's plan, which ALTER TABLE therefore ends.
    WHEN num_nulls(TG_RELID, trellis_log.orders_table()) > 0 THEN NULL
    WHEN trellis.is_unaltered(trellis_log.orders_table(), 'trellis_log.orders_anchor', '{region,amount}') THEN pg_sequence_last_value('trellis_log.orders_slot')
  END;
  started constant timestamptz := clock_timestamp();
  logged bigint;
BEGIN
  IF slot = 0 THEN
    INSERT INTO trellis_log.orders_log_0 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
      (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, r.region, r.amount FROM old_rows AS r LIMIT 16);
      GET DIAGNOSTICS logged = ROW_COUNT;
      IF logged = 16 THEN
        WITH wide AS (
          INSERT INTO trellis_log.orders_log_0 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
          SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, c1_region, c2_amount
          FROM (SELECT true, r.region AS c1_region, r.amount AS c2_amount FROM old_rows AS r OFFSET 16) AS r
          WHERE pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL)
        INSERT INTO trellis_log.orders_log_0 (_xid, _position, _logged_at, _n, _packed, p1_region, p2_amount)
        SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, count(*), array_agg(c1_region), array_agg(c2_amount)
        FROM (SELECT row_number() OVER (ROWS CURRENT ROW) / 1000 AS pack, true, r.region AS c1_region, r.amount AS c2_amount FROM old_rows AS r OFFSET 16) AS r
        WHERE (pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL) IS NOT TRUE GROUP BY pack;
      END IF;
  ELSIF slot = 1 THEN
    INSERT INTO trellis_log.orders_log_1 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
      (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, r.region, r.amount FROM old_rows AS r LIMIT 16);
      GET DIAGNOSTICS logged = ROW_COUNT;
      IF logged = 16 THEN
        WITH wide AS (
          INSERT INTO trellis_log.orders_log_1 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
          SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, c1_region, c2_amount
          FROM (SELECT true, r.region AS c1_region, r.amount AS c2_amount FROM old_rows AS r OFFSET 16) AS r
          WHERE pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL)
        INSERT INTO trellis_log.orders_log_1 (_xid, _position, _logged_at, _n, _packed, p1_region, p2_amount)
        SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, count(*), array_agg(c1_region), array_agg(c2_amount)
        FROM (SELECT row_number() OVER (ROWS CURRENT ROW) / 1000 AS pack, true, r.region AS c1_region, r.amount AS c2_amount FROM old_rows AS r OFFSET 16) AS r
        WHERE (pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL) IS NOT TRUE GROUP BY pack;
      END IF;
  ELSIF slot = 2 THEN
    INSERT INTO trellis_log.orders_log_2 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
      (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, r.region, r.amount FROM old_rows AS r LIMIT 16);
      GET DIAGNOSTICS logged = ROW_COUNT;
      IF logged = 16 THEN
        WITH wide AS (
          INSERT INTO trellis_log.orders_log_2 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
          SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, c1_region, c2_amount
          FROM (SELECT true, r.region AS c1_region, r.amount AS c2_amount FROM old_rows AS r OFFSET 16) AS r
          WHERE pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL)
        INSERT INTO trellis_log.orders_log_2 (_xid, _position, _logged_at, _n, _packed, p1_region, p2_amount)
        SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, count(*), array_agg(c1_region), array_agg(c2_amount)
        FROM (SELECT row_number() OVER (ROWS CURRENT ROW) / 1000 AS pack, true, r.region AS c1_region, r.amount AS c2_amount FROM old_rows AS r OFFSET 16) AS r
        WHERE (pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL) IS NOT TRUE GROUP BY pack;
      END IF;
  ELSIF NOT trellis.is_abandoned('orders') THEN
    IF TG_LEVEL = 'STATEMENT' AND TG_OP <> 'INSERT' AND trellis.has_children(TG_RELID) THEN
      INSERT INTO trellis.marker (stem, gap) VALUES ('orders', TG_RELID::regclass || ' was written together with its inheritance children');
    END IF;
    BEGIN
      EXECUTE trellis.renamed_statement('orders', TG_LEVEL, TG_OP) USING OLD, NEW, TG_RELID;
    EXCEPTION WHEN OTHERS THEN
      INSERT INTO trellis.marker (stem, gap) VALUES ('orders', 'a change could not be logged: ' || SQLERRM);
    END;
  END IF;
  -- Once in 10 ms spent logging, whatever the size of a statement or a row.
  IF date_bin('10 ms', clock_timestamp(), to_timestamp(0)) > started THEN
    PERFORM trellis.abandon_if_neglected('orders');
  END IF;
  RETURN NULL;
END$function$;

CREATE OR REPLACE FUNCTION trellis_log.orders_insert()
 RETURNS trigger
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'pg_catalog', 'pg_temp'
 SET jit TO 'off'
AS $function$
DECLARE
  slot constant bigint := CASE
    -- Never true. It keeps the table in this expression's plan, which ALTER TABLE therefore ends.
    WHEN num_nulls(TG_RELID, trellis_log.orders_table()) > 0 THEN NULL
    WHEN trellis.is_unaltered(trellis_log.orders_table(), 'trellis_log.orders_anchor', '{region,amount}') THEN pg_sequence_last_value('trellis_log.orders_slot')
  END;
  started constant timestamptz := clock_timestamp();
  logged bigint;
BEGIN
  IF slot = 0 THEN
    INSERT INTO trellis_log.orders_log_0 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
      (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, r.region, r.amount FROM new_rows AS r LIMIT 16);
      GET DIAGNOSTICS logged = ROW_COUNT;
      IF logged = 16 THEN
        WITH wide AS (
          INSERT INTO trellis_log.orders_log_0 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
          SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, c1_region, c2_amount
          FROM (SELECT true, r.region AS c1_region, r.amount AS c2_amount FROM new_rows AS r OFFSET 16) AS r
          WHERE pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL)
        INSERT INTO trellis_log.orders_log_0 (_xid, _position, _logged_at, _n, _packed, p1_region, p2_amount)
        SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, count(*), array_agg(c1_region), array_agg(c2_amount)
        FROM (SELECT row_number() OVER (ROWS CURRENT ROW) / 1000 AS pack, true, r.region AS c1_region, r.amount AS c2_amount FROM new_rows AS r OFFSET 16) AS r
        WHERE (pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL) IS NOT TRUE GROUP BY pack;
      END IF;
  ELSIF slot = 1 THEN
    INSERT INTO trellis_log.orders_log_1 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
      (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, r.region, r.amount FROM new_rows AS r LIMIT 16);
      GET DIAGNOSTICS logged = ROW_COUNT;
      IF logged = 16 THEN
        WITH wide AS (
          INSERT INTO trellis_log.orders_log_1 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
          SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, c1_region, c2_amount
          FROM (SELECT true, r.region AS c1_region, r.amount AS c2_amount FROM new_rows AS r OFFSET 16) AS r
          WHERE pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL)
        INSERT INTO trellis_log.orders_log_1 (_xid, _position, _logged_at, _n, _packed, p1_region, p2_amount)
        SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, count(*), array_agg(c1_region), array_agg(c2_amount)
        FROM (SELECT row_number() OVER (ROWS CURRENT ROW) / 1000 AS pack, true, r.region AS c1_region, r.amount AS c2_amount FROM new_rows AS r OFFSET 16) AS r
        WHERE (pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL) IS NOT TRUE GROUP BY pack;
      END IF;
  ELSIF slot = 2 THEN
    INSERT INTO trellis_log.orders_log_2 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
      (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, r.region, r.amount FROM new_rows AS r LIMIT 16);
      GET DIAGNOSTICS logged = ROW_COUNT;
      IF logged = 16 THEN
        WITH wide AS (
          INSERT INTO trellis_log.orders_log_2 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
          SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, c1_region, c2_amount
          FROM (SELECT true, r.region AS c1_region, r.amount AS c2_amount FROM new_rows AS r OFFSET 16) AS r
          WHERE pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL)
        INSERT INTO trellis_log.orders_log_2 (_xid, _position, _logged_at, _n, _packed, p1_region, p2_amount)
        SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, count(*), array_agg(c1_region), array_agg(c2_amount)
        FROM (SELECT row_number() OVER (ROWS CURRENT ROW) / 1000 AS pack, true, r.region AS c1_region, r.amount AS c2_amount FROM new_rows AS r OFFSET 16) AS r
        WHERE (pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL) IS NOT TRUE GROUP BY pack;
      END IF;
  ELSIF NOT trellis.is_abandoned('orders') THEN
    IF TG_LEVEL = 'STATEMENT' AND TG_OP <> 'INSERT' AND trellis.has_children(TG_RELID) THEN
      INSERT INTO trellis.marker (stem, gap) VALUES ('orders', TG_RELID::regclass || ' was written together with its inheritance children');
    END IF;
    BEGIN
      EXECUTE trellis.renamed_statement('orders', TG_LEVEL, TG_OP) USING OLD, NEW, TG_RELID;
    EXCEPTION WHEN OTHERS THEN
      INSERT INTO trellis.marker (stem, gap) VALUES ('orders', 'a change could not be logged: ' || SQLERRM);
    END;
  END IF;
  -- Once in 10 ms spent logging, whatever the size of a statement or a row.
  IF date_bin('10 ms', clock_timestamp(), to_timestamp(0)) > started THEN
    PERFORM trellis.abandon_if_neglected('orders');
  END IF;
  RETURN NULL;
END$function$;

CREATE OR REPLACE FUNCTION trellis_log.orders_probe(since pg_snapshot, until pg_snapshot, finished xid8[], enough integer)
 RETURNS bigint
 LANGUAGE plpgsql
 STABLE
 SET plan_cache_mode TO 'force_generic_plan'
 SET enable_seqscan TO 'off'
 SET enable_bitmapscan TO 'off'
 SET jit TO 'off'
AS $function$
#variable_conflict use_variable
DECLARE
  images bigint := 0;
BEGIN
  IF finished <> '{}' THEN
    SELECT coalesce(sum(coalesce(_packed, 1)), 0) INTO images FROM (SELECT * FROM (SELECT _xid, _packed FROM trellis_log.orders_log_0 UNION ALL SELECT _xid, _packed FROM trellis_log.orders_log_1 UNION ALL SELECT _xid, _packed FROM trellis_log.orders_log_2) AS l WHERE _xid = ANY (finished) LIMIT enough) AS l;
  END IF;
  RETURN images + (
    SELECT coalesce(sum(coalesce(_packed, 1)), 0) FROM (
      SELECT * FROM (SELECT _xid, _packed FROM trellis_log.orders_log_0 UNION ALL SELECT _xid, _packed FROM trellis_log.orders_log_1 UNION ALL SELECT _xid, _packed FROM trellis_log.orders_log_2) AS l
      WHERE _xid >= pg_snapshot_xmax(since) AND _xid < pg_snapshot_xmax(until) AND pg_visible_in_snapshot(_xid, until) LIMIT enough) AS l);
END$function$;

CREATE OR REPLACE FUNCTION trellis_log.orders_row()
 RETURNS trigger
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'pg_catalog', 'pg_temp'
 SET jit TO 'off'
AS $function$
DECLARE
  slot constant bigint := CASE
    -- Never true. It keeps the table in this expression's plan, which ALTER TABLE therefore ends.
    WHEN num_nulls(TG_RELID, trellis_log.orders_table()) > 0 THEN NULL
    WHEN trellis.is_unaltered(trellis_log.orders_table(), 'trellis_log.orders_anchor', '{region,amount}') THEN pg_sequence_last_value('trellis_log.orders_slot')
  END;
  started constant timestamptz := clock_timestamp();
  logged bigint;
BEGIN
  IF slot = 0 THEN
    IF TG_OP = 'INSERT' THEN
      INSERT INTO trellis_log.orders_log_0 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
      (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, NEW.region, NEW.amount);
    ELSIF TG_OP = 'DELETE' THEN
      INSERT INTO trellis_log.orders_log_0 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
      (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, OLD.region, OLD.amount);
    ELSIF NOT (true AND record_image_eq(ROW(OLD.region), ROW(NEW.region)) AND record_image_eq(ROW(OLD.amount), ROW(NEW.amount))) THEN
      INSERT INTO trellis_log.orders_log_0 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
      (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, OLD.region, OLD.amount)
      UNION ALL (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, NEW.region, NEW.amount);
    END IF;
  ELSIF slot = 1 THEN
    IF TG_OP = 'INSERT' THEN
      INSERT INTO trellis_log.orders_log_1 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
      (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, NEW.region, NEW.amount);
    ELSIF TG_OP = 'DELETE' THEN
      INSERT INTO trellis_log.orders_log_1 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
      (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, OLD.region, OLD.amount);
    ELSIF NOT (true AND record_image_eq(ROW(OLD.region), ROW(NEW.region)) AND record_image_eq(ROW(OLD.amount), ROW(NEW.amount))) THEN
      INSERT INTO trellis_log.orders_log_1 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
      (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, OLD.region, OLD.amount)
      UNION ALL (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, NEW.region, NEW.amount);
    END IF;
  ELSIF slot = 2 THEN
    IF TG_OP = 'INSERT' THEN
      INSERT INTO trellis_log.orders_log_2 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
      (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, NEW.region, NEW.amount);
    ELSIF TG_OP = 'DELETE' THEN
      INSERT INTO trellis_log.orders_log_2 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
      (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, OLD.region, OLD.amount);
    ELSIF NOT (true AND record_image_eq(ROW(OLD.region), ROW(NEW.region)) AND record_image_eq(ROW(OLD.amount), ROW(NEW.amount))) THEN
      INSERT INTO trellis_log.orders_log_2 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
      (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, OLD.region, OLD.amount)
      UNION ALL (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, NEW.region, NEW.amount);
    END IF;
  ELSIF NOT trellis.is_abandoned('orders') THEN
    IF TG_LEVEL = 'STATEMENT' AND TG_OP <> 'INSERT' AND trellis.has_children(TG_RELID) THEN
      INSERT INTO trellis.marker (stem, gap) VALUES ('orders', TG_RELID::regclass || ' was written together with its inheritance children');
    END IF;
    BEGIN
      EXECUTE trellis.renamed_statement('orders', TG_LEVEL, TG_OP) USING OLD, NEW, TG_RELID;
    EXCEPTION WHEN OTHERS THEN
      INSERT INTO trellis.marker (stem, gap) VALUES ('orders', 'a change could not be logged: ' || SQLERRM);
    END;
  END IF;
  -- Once in 10 ms spent logging, whatever the size of a statement or a row.
  IF date_bin('10 ms', clock_timestamp(), to_timestamp(0)) > started THEN
    PERFORM trellis.abandon_if_neglected('orders');
  END IF;
  RETURN NULL;
END$function$;

CREATE OR REPLACE FUNCTION trellis_log.orders_table()
 RETURNS regclass
 LANGUAGE sql
 IMMUTABLE
RETURN CASE WHEN ('trellis_log.orders_anchor'::regclass IS NOT NULL) THEN 'orders'::regclass ELSE NULL::regclass END;

CREATE OR REPLACE FUNCTION trellis_log.orders_truncate()
 RETURNS trigger
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'pg_catalog', 'pg_temp'
 SET jit TO 'off'
AS $function$
BEGIN
  IF TG_NARGS = 0 THEN
    PERFORM trellis.log_restart('orders', TG_RELID, 0);
  ELSIF trellis_log.orders_table() IN (SELECT relid FROM pg_partition_ancestors(TG_RELID)) THEN
    PERFORM trellis.log_restart('orders', TG_RELID, TG_RELID);
  END IF;
  RETURN NULL;
END$function$;

CREATE OR REPLACE FUNCTION trellis_log.orders_update()
 RETURNS trigger
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'pg_catalog', 'pg_temp'
 SET jit TO 'off'
AS $function$
DECLARE
  slot constant bigint := CASE
    -- Never true. It keeps the table in this expression's plan, which ALTER TABLE therefore ends.
    WHEN num_nulls(TG_RELID, trellis_log.orders_table()) > 0 THEN NULL
    WHEN trellis.is_unaltered(trellis_log.orders_table(), 'trellis_log.orders_anchor', '{region,amount}') THEN pg_sequence_last_value('trellis_log.orders_slot')
  END;
  started constant timestamptz := clock_timestamp();
  logged bigint;
BEGIN
  IF slot = 0 THEN
    IF EXISTS (
      SELECT FROM (SELECT true, r.region AS c1_region, r.amount AS c2_amount FROM old_rows AS r LIMIT 1) AS o, (SELECT true, r.region AS c1_region, r.amount AS c2_amount FROM new_rows AS r LIMIT 1) AS n
      WHERE true AND record_image_eq(ROW(o.c1_region), ROW(n.c1_region)) AND record_image_eq(ROW(o.c2_amount), ROW(n.c2_amount))
    ) THEN
      IF EXISTS (SELECT FROM old_rows OFFSET 1) THEN
        WITH pairs AS (
          SELECT true, o.c1_region AS p1_region, n.c1_region, o.c2_amount AS p2_amount, n.c2_amount FROM (SELECT row_number() OVER () AS place, true, r.region AS c1_region, r.amount AS c2_amount FROM old_rows AS r) AS o
            FULL JOIN (SELECT row_number() OVER () AS place, true, r.region AS c1_region, r.amount AS c2_amount FROM new_rows AS r) AS n USING (place)
          WHERE NOT (true AND record_image_eq(ROW(o.c1_region), ROW(n.c1_region)) AND record_image_eq(ROW(o.c2_amount), ROW(n.c2_amount))))
        INSERT INTO trellis_log.orders_log_0 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
        SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), image.*
        FROM pairs, LATERAL (VALUES (-1, p1_region, p2_amount), (1, c1_region, c2_amount)) AS image;
      END IF;
    ELSE
      INSERT INTO trellis_log.orders_log_0 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
      (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, r.region, r.amount FROM old_rows AS r LIMIT 16)
      UNION ALL (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, r.region, r.amount FROM new_rows AS r LIMIT 16);
      GET DIAGNOSTICS logged = ROW_COUNT;
      IF logged = 32 THEN
        WITH wide AS (
          INSERT INTO trellis_log.orders_log_0 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
          SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, c1_region, c2_amount
          FROM (SELECT true, r.region AS c1_region, r.amount AS c2_amount FROM old_rows AS r OFFSET 16) AS r
          WHERE pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL)
        INSERT INTO trellis_log.orders_log_0 (_xid, _position, _logged_at, _n, _packed, p1_region, p2_amount)
        SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, count(*), array_agg(c1_region), array_agg(c2_amount)
        FROM (SELECT row_number() OVER (ROWS CURRENT ROW) / 1000 AS pack, true, r.region AS c1_region, r.amount AS c2_amount FROM old_rows AS r OFFSET 16) AS r
        WHERE (pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL) IS NOT TRUE GROUP BY pack;
        WITH wide AS (
          INSERT INTO trellis_log.orders_log_0 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
          SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, c1_region, c2_amount
          FROM (SELECT true, r.region AS c1_region, r.amount AS c2_amount FROM new_rows AS r OFFSET 16) AS r
          WHERE pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL)
        INSERT INTO trellis_log.orders_log_0 (_xid, _position, _logged_at, _n, _packed, p1_region, p2_amount)
        SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, count(*), array_agg(c1_region), array_agg(c2_amount)
        FROM (SELECT row_number() OVER (ROWS CURRENT ROW) / 1000 AS pack, true, r.region AS c1_region, r.amount AS c2_amount FROM new_rows AS r OFFSET 16) AS r
        WHERE (pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL) IS NOT TRUE GROUP BY pack;
      END IF;
    END IF;
  ELSIF slot = 1 THEN
    IF EXISTS (
      SELECT FROM (SELECT true, r.region AS c1_region, r.amount AS c2_amount FROM old_rows AS r LIMIT 1) AS o, (SELECT true, r.region AS c1_region, r.amount AS c2_amount FROM new_rows AS r LIMIT 1) AS n
      WHERE true AND record_image_eq(ROW(o.c1_region), ROW(n.c1_region)) AND record_image_eq(ROW(o.c2_amount), ROW(n.c2_amount))
    ) THEN
      IF EXISTS (SELECT FROM old_rows OFFSET 1) THEN
        WITH pairs AS (
          SELECT true, o.c1_region AS p1_region, n.c1_region, o.c2_amount AS p2_amount, n.c2_amount FROM (SELECT row_number() OVER () AS place, true, r.region AS c1_region, r.amount AS c2_amount FROM old_rows AS r) AS o
            FULL JOIN (SELECT row_number() OVER () AS place, true, r.region AS c1_region, r.amount AS c2_amount FROM new_rows AS r) AS n USING (place)
          WHERE NOT (true AND record_image_eq(ROW(o.c1_region), ROW(n.c1_region)) AND record_image_eq(ROW(o.c2_amount), ROW(n.c2_amount))))
        INSERT INTO trellis_log.orders_log_1 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
        SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), image.*
        FROM pairs, LATERAL (VALUES (-1, p1_region, p2_amount), (1, c1_region, c2_amount)) AS image;
      END IF;
    ELSE
      INSERT INTO trellis_log.orders_log_1 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
      (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, r.region, r.amount FROM old_rows AS r LIMIT 16)
      UNION ALL (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, r.region, r.amount FROM new_rows AS r LIMIT 16);
      GET DIAGNOSTICS logged = ROW_COUNT;
      IF logged = 32 THEN
        WITH wide AS (
          INSERT INTO trellis_log.orders_log_1 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
          SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, c1_region, c2_amount
          FROM (SELECT true, r.region AS c1_region, r.amount AS c2_amount FROM old_rows AS r OFFSET 16) AS r
          WHERE pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL)
        INSERT INTO trellis_log.orders_log_1 (_xid, _position, _logged_at, _n, _packed, p1_region, p2_amount)
        SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, count(*), array_agg(c1_region), array_agg(c2_amount)
        FROM (SELECT row_number() OVER (ROWS CURRENT ROW) / 1000 AS pack, true, r.region AS c1_region, r.amount AS c2_amount FROM old_rows AS r OFFSET 16) AS r
        WHERE (pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL) IS NOT TRUE GROUP BY pack;
        WITH wide AS (
          INSERT INTO trellis_log.orders_log_1 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
          SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, c1_region, c2_amount
          FROM (SELECT true, r.region AS c1_region, r.amount AS c2_amount FROM new_rows AS r OFFSET 16) AS r
          WHERE pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL)
        INSERT INTO trellis_log.orders_log_1 (_xid, _position, _logged_at, _n, _packed, p1_region, p2_amount)
        SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, count(*), array_agg(c1_region), array_agg(c2_amount)
        FROM (SELECT row_number() OVER (ROWS CURRENT ROW) / 1000 AS pack, true, r.region AS c1_region, r.amount AS c2_amount FROM new_rows AS r OFFSET 16) AS r
        WHERE (pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL) IS NOT TRUE GROUP BY pack;
      END IF;
    END IF;
  ELSIF slot = 2 THEN
    IF EXISTS (
      SELECT FROM (SELECT true, r.region AS c1_region, r.amount AS c2_amount FROM old_rows AS r LIMIT 1) AS o, (SELECT true, r.region AS c1_region, r.amount AS c2_amount FROM new_rows AS r LIMIT 1) AS n
      WHERE true AND record_image_eq(ROW(o.c1_region), ROW(n.c1_region)) AND record_image_eq(ROW(o.c2_amount), ROW(n.c2_amount))
    ) THEN
      IF EXISTS (SELECT FROM old_rows OFFSET 1) THEN
        WITH pairs AS (
          SELECT true, o.c1_region AS p1_region, n.c1_region, o.c2_amount AS p2_amount, n.c2_amount FROM (SELECT row_number() OVER () AS place, true, r.region AS c1_region, r.amount AS c2_amount FROM old_rows AS r) AS o
            FULL JOIN (SELECT row_number() OVER () AS place, true, r.region AS c1_region, r.amount AS c2_amount FROM new_rows AS r) AS n USING (place)
          WHERE NOT (true AND record_image_eq(ROW(o.c1_region), ROW(n.c1_region)) AND record_image_eq(ROW(o.c2_amount), ROW(n.c2_amount))))
        INSERT INTO trellis_log.orders_log_2 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
        SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), image.*
        FROM pairs, LATERAL (VALUES (-1, p1_region, p2_amount), (1, c1_region, c2_amount)) AS image;
      END IF;
    ELSE
      INSERT INTO trellis_log.orders_log_2 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
      (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, r.region, r.amount FROM old_rows AS r LIMIT 16)
      UNION ALL (SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, r.region, r.amount FROM new_rows AS r LIMIT 16);
      GET DIAGNOSTICS logged = ROW_COUNT;
      IF logged = 32 THEN
        WITH wide AS (
          INSERT INTO trellis_log.orders_log_2 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
          SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, c1_region, c2_amount
          FROM (SELECT true, r.region AS c1_region, r.amount AS c2_amount FROM old_rows AS r OFFSET 16) AS r
          WHERE pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL)
        INSERT INTO trellis_log.orders_log_2 (_xid, _position, _logged_at, _n, _packed, p1_region, p2_amount)
        SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), -1, count(*), array_agg(c1_region), array_agg(c2_amount)
        FROM (SELECT row_number() OVER (ROWS CURRENT ROW) / 1000 AS pack, true, r.region AS c1_region, r.amount AS c2_amount FROM old_rows AS r OFFSET 16) AS r
        WHERE (pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL) IS NOT TRUE GROUP BY pack;
        WITH wide AS (
          INSERT INTO trellis_log.orders_log_2 (_xid, _position, _logged_at, _n, c1_region, c2_amount)
          SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, c1_region, c2_amount
          FROM (SELECT true, r.region AS c1_region, r.amount AS c2_amount FROM new_rows AS r OFFSET 16) AS r
          WHERE pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL)
        INSERT INTO trellis_log.orders_log_2 (_xid, _position, _logged_at, _n, _packed, p1_region, p2_amount)
        SELECT pg_current_xact_id(), pg_lsn(pg_sequence_last_value('trellis_log.orders_position')), statement_timestamp(), 1, count(*), array_agg(c1_region), array_agg(c2_amount)
        FROM (SELECT row_number() OVER (ROWS CURRENT ROW) / 1000 AS pack, true, r.region AS c1_region, r.amount AS c2_amount FROM new_rows AS r OFFSET 16) AS r
        WHERE (pg_column_size(r.c1_region) > 256 OR pg_column_compression(r.c1_region) IS NOT NULL OR pg_column_size(r.c2_amount) > 256 OR pg_column_compression(r.c2_amount) IS NOT NULL) IS NOT TRUE GROUP BY pack;
      END IF;
    END IF;
  ELSIF NOT trellis.is_abandoned('orders') THEN
    IF TG_LEVEL = 'STATEMENT' AND TG_OP <> 'INSERT' AND trellis.has_children(TG_RELID) THEN
      INSERT INTO trellis.marker (stem, gap) VALUES ('orders', TG_RELID::regclass || ' was written together with its inheritance children');
    END IF;
    BEGIN
      EXECUTE trellis.renamed_statement('orders', TG_LEVEL, TG_OP) USING OLD, NEW, TG_RELID;
    EXCEPTION WHEN OTHERS THEN
      INSERT INTO trellis.marker (stem, gap) VALUES ('orders', 'a change could not be logged: ' || SQLERRM);
    END;
  END IF;
  -- Once in 10 ms spent logging, whatever the size of a statement or a row.
  IF date_bin('10 ms', clock_timestamp(), to_timestamp(0)) > started THEN
    PERFORM trellis.abandon_if_neglected('orders');
  END IF;
  RETURN NULL;
END$function$;

CREATE OR REPLACE FUNCTION trellis_revenue.orders_batched(trellis.batch)
 RETURNS SETOF trellis_revenue.orders_staged
 LANGUAGE plpgsql
 STABLE ROWS 10
AS $function$
BEGIN
  RETURN QUERY
  SELECT * FROM trellis_revenue.orders_staged AS s WHERE s._id BETWEEN $1.first_id AND $1.last_id
  UNION ALL
  SELECT * FROM trellis_revenue.orders_staged AS s WHERE s.ctid BETWEEN $1.first_place AND $1.last_place;
END$function$;

CREATE OR REPLACE FUNCTION trellis_revenue.orders_changes(trellis.batch)
 RETURNS SETOF trellis_revenue.orders_staged
 LANGUAGE sql
 STABLE
AS $function$
      SELECT NULL::bigint, _n, region, amount FROM (
      SELECT _xid, _position, _logged_at, _n, coalesce(c1_region, p1_region) AS region, coalesce(c2_amount, p2_amount) AS amount
      FROM (
        SELECT _xid, _position, _logged_at, _n, generate_series(1, coalesce(_packed, 1)), c1_region, pg_catalog.unnest(p1_region) AS p1_region, c2_amount, pg_catalog.unnest(p2_amount) AS p2_amount FROM trellis_log.orders_log
        WHERE _xid >= pg_snapshot_xmax($1.since) AND _xid < pg_snapshot_xmax($1.until) AND pg_visible_in_snapshot(_xid, $1.until) OR _xid = ANY ($1.finished)
      ) AS unpacked) AS l
      WHERE $1.kind = 'changes' AND l._position >= (SELECT trellis.floor_of($1.view, 'orders'))
      UNION ALL
      SELECT * FROM trellis_revenue.orders_batched($1) WHERE $1.kind <> 'changes'$function$;
