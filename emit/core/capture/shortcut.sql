-- The quick way to trust a live view's captures. Reading the catalogs is most of what trellis.distrust costs, so each
-- live view has a function is_trusted whose plan holds its captures' stamps as constants. PostgreSQL ends that plan
-- when one of the tables or trigger functions is altered. The function only ever spares the full check, which decides the rest.

-- A capture's stamp for a reader, marked IMMUTABLE so that it is taken once per plan. A snapshot that is older than some DDL sees
-- the entries as replaced, and gets a stamp that matches none. So does a table of which more can change without ending the plan.
CREATE OR REPLACE FUNCTION trellis.planned_stamp(log_stem name) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN coalesce((
    SELECT trellis.capture_stamp(c, reading => true) FROM trellis.capture AS c
    WHERE stem = log_stem AND live AND cardinality(members) = 1 AND NOT row_security AND NOT unlogged), 1);
END $$;

-- The condition that one capture is in order for a view whose progress is p.
CREATE OR REPLACE FUNCTION trellis.trust_condition(c trellis.capture) RETURNS text
LANGUAGE sql STABLE
RETURN format($sql$
      AND EXISTS (SELECT FROM trellis.capture WHERE stem = %1$L AND relation = %2$s() AND stamp = trellis.planned_stamp(%1$L))
      -- Never called. Naming them has the plan end when one is replaced.
      AND CASE WHEN false THEN num_nulls(%3$s) = 0 ELSE true END
      AND pg_sequence_last_value(%4$L) <> 3 AND NOT trellis.has_lost_images(%1$L, p.drained)$sql$,
  c.stem, trellis.log_object(c.stem, 'table'),
  trellis.each(CASE WHEN trellis.is_captured_by_row(c.relation) THEN '{row,truncate}' ELSE '{begin,insert,update,delete,row,truncate}'::name[] END,
    trellis.log_object(c.stem, '%s()'), ', '),
  trellis.log_object(c.stem, 'slot'));

CREATE OR REPLACE FUNCTION trellis.write_shortcut(v trellis.view) RETURNS void
LANGUAGE plpgsql SET check_function_bodies = off AS $$
DECLARE
  routine constant text := format('%I.is_trusted', v.home);
  body text;
BEGIN
  -- Taking the locks has this session learn of any DDL, so that comes in a statement before the plan is used.
  SELECT CASE WHEN bool_or(s.whole_row OR '_leaf' = ANY (s.columns)) IS NOT FALSE THEN 'BEGIN RETURN false; END' ELSE format($body$
BEGIN
  IF NOT (%s) THEN
    RETURN false;
  END IF;
  RETURN EXISTS (
    SELECT FROM trellis.progress AS p
    WHERE p.view = view_id
      AND NOT EXISTS (
        SELECT FROM trellis.marker AS m
        WHERE m.stem = ANY (%L) AND m.xid >= pg_snapshot_xmin(p.drained) AND NOT pg_visible_in_snapshot(m.xid, p.drained))%s);
EXCEPTION WHEN undefined_function OR undefined_table THEN
  RETURN false;
END$body$,
    string_agg(format('coalesce(current_setting(%L, true), %L) IN (%2$L, %L) AND trellis.try_lock_log(%L)', trellis.unlogged_writes(s.stem), '', '0', s.stem),
      E'\n    AND ' ORDER BY s.label),
    array_agg(s.stem ORDER BY s.label), string_agg(trellis.trust_condition(c), '' ORDER BY s.label)) END
  INTO body FROM trellis.source AS s JOIN trellis.capture AS c USING (stem) WHERE s.view = v.id;
  EXECUTE format('CREATE OR REPLACE FUNCTION %s(view_id integer) RETURNS boolean LANGUAGE plpgsql STABLE '
    'SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS %L', routine, body);
  PERFORM trellis.revoke_all('ROUTINE', routine, coalesce(proacl, acldefault('f', proowner)), proowner) FROM pg_proc WHERE oid = routine::regproc;
END $$;
