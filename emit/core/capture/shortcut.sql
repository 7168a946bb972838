-- The shortcut past the audit. Reading the catalogs would be most of a live read's time, and much of a small page's. So each
-- view has a function quick_batch, whose plan holds the stamps of its tables as constants. PostgreSQL ends that plan when one
-- of those tables or their trigger functions is altered. It returns the pending batch if all is in order.
-- Otherwise it returns NULL or fails, and the full checks decide.
--
-- The functions named planned_… are marked IMMUTABLE, so that they run once per plan. A snapshot that is older than some DDL sees the
-- catalog's entries as replaced, and gets a stamp that matches none. That is never NULL, which could fold the tables out of the plan.

-- A table of which more can change without ending the plan has no such stamp. Nor has a target, as views over views take turns.
CREATE OR REPLACE FUNCTION trellis.planned_stamp(log_stem name) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN coalesce((
    SELECT trellis.capture_stamp(c, reading => true) FROM trellis.capture AS c JOIN pg_class AS t ON t.oid = c.relation
    WHERE stem = log_stem AND NOT (t.relhassubclass OR t.relrowsecurity OR t.relpersistence <> 'p')
      AND NOT EXISTS (SELECT FROM trellis.view WHERE c.relation IN (target, successor))), 1);
END $$;

CREATE OR REPLACE FUNCTION trellis.planned_table(anchor regclass) RETURNS regclass
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN coalesce(trellis.anchored_table(anchor), anchor);
END $$;

CREATE OR REPLACE FUNCTION trellis.planned_guard(relation regclass) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN CASE WHEN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = relation AND xmax <> '0'::xid AND trellis.is_recent(xmax))
    THEN '' ELSE trellis.guard_state(relation) END;
END $$;

-- Formats pattern for each of a view's sources, and joins the results. %1 is the source's label, %2 its
-- log's stem, %3 the start of the names of that log's objects, and %4 the setting that counts unlogged writes.
CREATE OR REPLACE FUNCTION trellis.each_source(view_id integer, pattern text, separator text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT string_agg(format(pattern, label, stem, trellis.log_object(stem, ''), trellis.unlogged_writes(stem)), separator ORDER BY label)
    FROM trellis.source WHERE view = view_id);
END $$;

-- Expressions for the objects that have to be there, and whose replacement has to end the plan.
CREATE OR REPLACE FUNCTION trellis.shortcut_dependencies(v trellis.view) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT string_agg(format('%L::regclass, %s', trellis.hidden(v, s.label, 'source'), trellis.each(
      CASE WHEN trellis.is_captured_by_row(c.relation) THEN '{row,truncate}'
           ELSE '{insert,update,delete,row,truncate}'::name[] || CASE WHEN v.live THEN '{begin}'::name[] END END,
      trellis.log_object(c.stem, '%s()'), ', ')), E',\n      ' ORDER BY s.label)
    FROM trellis.source AS s JOIN trellis.capture AS c USING (stem) WHERE s.view = v.id);
END $$;

CREATE OR REPLACE FUNCTION trellis.shortcut_body(v trellis.view) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN format($body$
#variable_conflict use_column
DECLARE
  batch trellis.batch;
  retired xid8;
  images bigint;
  total bigint := 0;
BEGIN
  IF current_setting('transaction_isolation') = 'serializable'%2$s
     OR NOT %1$I.pass_gates() THEN
    RETURN NULL;
  END IF;
  SELECT v.id, 'changes', '{}', p.drained, pg_current_snapshot(), false, v.page_bytes
  INTO batch.view, batch.kind, batch.sources, batch.since, batch.until, batch.concurrent, batch.page_bytes
  FROM trellis.view AS v JOIN trellis.progress AS p ON p.view = v.id
  WHERE v.home = %1$L AND v.built AND v.error IS NULL AND v.successor IS NULL AND v.live = %3$L
    AND p.sealed::text = p.drained::text AND v.target = trellis.planned_table(%4$L) AND trellis.is_as_watched(v, reading => true)
    -- An old snapshot has neither a later version's objects, nor the rows that a later TRUNCATE took away.
    AND (SELECT count(*) FROM pg_class WHERE oid = ANY (ARRAY[v.target, %5$L::regclass]) AND relfilenode = coalesce(pg_relation_filenode(oid), 0)) = 2
    AND EXISTS (SELECT FROM trellis.guard WHERE relation = v.target AND triggers = trellis.planned_guard(trellis.planned_table(%4$L)))
    AND NOT EXISTS (
      SELECT FROM trellis.capture WHERE stem = ANY (%6$L) AND (live >= v.live AND CASE stem%7$s END) IS NOT TRUE
      UNION ALL SELECT FROM trellis.marker
        WHERE stem = ANY (%6$L) AND xid >= pg_snapshot_xmin(p.drained) AND NOT pg_visible_in_snapshot(xid, p.drained)
      UNION ALL SELECT FROM trellis.floor WHERE view = v.id AND position > pg_lsn(CASE source%10$s END)
      UNION ALL SELECT FROM trellis.edit WHERE relation = v.target
      UNION ALL SELECT FROM trellis.source WHERE view = v.id AND (held > 0 OR retry_at IS NOT NULL)
      UNION ALL SELECT FROM trellis.quarantine WHERE view = v.id
      UNION ALL SELECT FROM trellis.request WHERE view = v.id)
    -- Never evaluated.
    AND CASE WHEN false THEN num_nulls(
      %8$s) = 0 ELSE true END;
  IF NOT FOUND THEN
    RETURN NULL;
  END IF;
  batch.finished := trellis.finished_or_own(batch.since);%9$s
  batch.small := total <= trellis.few();
  RETURN batch;
END$body$,
    v.home, trellis.each_source(v.id, $sql$
     OR coalesce(current_setting(%4$L, true), '') NOT IN ('', '0')$sql$, ''), v.live,
    format('%I.target', v.home), format('%I.%I', v.home, CASE WHEN v.live THEN 'live' ELSE 'query' END),
    ARRAY(SELECT stem FROM trellis.source WHERE view = v.id ORDER BY label),
    trellis.each_source(v.id, E'\n        WHEN %2$L THEN relation = %3$stable() AND stamp = trellis.planned_stamp(%2$L)', ''),
    trellis.shortcut_dependencies(v),
    trellis.each_source(v.id, $sql$
  images := %3$sprobe(batch.since, batch.until, batch.finished, trellis.few() + 1);
  total := total + images;
  retired := coalesce(pg_sequence_last_value('%3$sretired'), 0)::text::xid8;
  IF (pg_sequence_last_value('%3$sslot') <> 3 AND pg_sequence_last_value('%3$sposition') >= trellis.first_position()
      AND retired < pg_snapshot_xmax(batch.since) AND retired < ALL (batch.finished)) IS NOT TRUE THEN
    RETURN NULL;
  ELSIF images > 0 THEN
    batch.sources := batch.sources || %1$L::name;
  END IF;$sql$, ''),
    trellis.each_source(v.id, E'\n        WHEN %1$L THEN pg_sequence_last_value(''%3$sposition'')', ''));
END $$;

-- Makes quick_batch, and pass_gates for it, as a STABLE function cannot LOCK.
CREATE OR REPLACE FUNCTION trellis.write_shortcut(v trellis.view) RETURNS void
LANGUAGE plpgsql SET check_function_bodies = off AS $$
DECLARE
  possible constant boolean := (SELECT NOT bool_or(whole_row OR '_leaf' = ANY (columns)) FROM trellis.source WHERE view = v.id);
  routines regprocedure[];
BEGIN
  -- The audits of two of the view's sources share no other lock, and cannot both replace a function.
  PERFORM FROM trellis.view WHERE id = v.id FOR NO KEY UPDATE;
  EXECUTE format('CREATE OR REPLACE FUNCTION %I.pass_gates() RETURNS boolean LANGUAGE plpgsql AS %L',
    v.home, format('BEGIN %s RETURN true; END', 'LOCK ' || trellis.each_source(v.id, 'ONLY %3$slog', ', ') || ' IN ROW SHARE MODE;'));
  EXECUTE format($sql$
    CREATE OR REPLACE FUNCTION %I.quick_batch() RETURNS trellis.batch LANGUAGE plpgsql STABLE
    SET enable_seqscan = off SET enable_bitmapscan = off SET lock_timeout = '20ms' AS %L$sql$,
    v.home, CASE WHEN possible THEN trellis.shortcut_body(v) ELSE 'BEGIN RETURN NULL; END' END);
  routines := ARRAY[format('%I.pass_gates()', v.home), format('%I.quick_batch()', v.home)];
  PERFORM trellis.revoke_all('ROUTINE', oid::regprocedure::text, coalesce(proacl, acldefault('f', proowner)), proowner)
  FROM pg_proc WHERE oid = ANY (routines);
END $$;
