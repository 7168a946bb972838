-- The state of a capture in the catalogs, which the audit compares with what it left there. The parts tell what
-- has changed. The stamp tells only whether anything has, and is cheap enough for every step and every live read.

-- Changes whenever one of our triggers on the table is dropped, replaced, disabled
-- or enabled, with any logical restore, and when the table gains or loses a parent.
CREATE OR REPLACE FUNCTION trellis.trigger_state(stem name, relation oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN concat_ws(' ', relation,
    (SELECT string_agg(concat_ws(':', oid, xmin, tgenabled), ',' ORDER BY tgname)
     FROM pg_trigger WHERE tgrelid = relation AND starts_with(tgname, 'trellis_' || stem || '_')),
    (SELECT max(xmin::text) FROM pg_inherits WHERE inhrelid = relation));
END $$;

CREATE OR REPLACE FUNCTION trellis.trigger_functions(stem name) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT routine FROM unnest('{begin,insert,update,delete,row,truncate}'::text[]) AS event,
      to_regprocedure(trellis.log_object(stem, event) || '()') AS routine
    WHERE routine IS NOT NULL);
END $$;

CREATE OR REPLACE FUNCTION trellis.function_state(c trellis.capture) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  routines constant oid[] := trellis.trigger_functions(c.stem);
BEGIN
  RETURN (SELECT sum(hashtext(prosrc)) FROM pg_proc WHERE oid = ANY (routines));
END $$;

CREATE OR REPLACE FUNCTION trellis.column_state(c trellis.capture) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum);
END $$;

-- Changes with each column's entry in the catalog.
CREATE OR REPLACE FUNCTION trellis.column_versions(c trellis.capture) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT concat(xmin, ':', attname) FROM pg_attribute WHERE attrelid = c.relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum);
END $$;

-- Whether the table may have gained a parent and lost it again. Writes through a parent fire none
-- of a plain table's statement triggers, and the one trace is that every column's entry is rewritten.
-- Recent servers do the same when the first column is retyped, which then costs a build.
CREATE OR REPLACE FUNCTION trellis.may_have_had_parent(c trellis.capture) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN c.column_versions <> '{}' AND NOT c.column_versions && trellis.column_versions(c) AND c.columns = trellis.column_state(c);
END $$;

CREATE OR REPLACE FUNCTION trellis.is_watched(stem name, leaf oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = leaf AND tgname = ('trellis_' || stem || '_truncate')::name);
END $$;

-- Until a leaf has its TRUNCATE trigger, its file stands in: a TRUNCATE gives it a new one.
CREATE OR REPLACE FUNCTION trellis.leaf_state(stem name, leaf oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN concat_ws(' file ', trellis.trigger_state(stem, leaf),
    (SELECT relfilenode FROM pg_class WHERE oid = leaf AND NOT trellis.is_watched(stem, leaf)));
END $$;

-- The state of each partition, in the order of trellis.leaves.
CREATE OR REPLACE FUNCTION trellis.leaf_states(c trellis.capture) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT trellis.leaf_state(c.stem, leaf) FROM unnest(trellis.leaves(c.relation)) AS leaf);
END $$;

-- Whether writers are still logging, and nobody has reset the positions. The caller has locked the log.
CREATE OR REPLACE FUNCTION trellis.is_logging(stem name) RETURNS boolean
LANGUAGE sql
RETURN trellis.log_sequence(stem, 'slot') <> 3 AND trellis.log_sequence(stem, 'position') >= trellis.first_position();

-- Whether recovery has not emptied the unlogged tables. A standby cannot read them at all.
CREATE OR REPLACE FUNCTION trellis.has_survived(log_stem name) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF pg_is_in_recovery() THEN
    RETURN false;
  END IF;
  RETURN EXISTS (SELECT FROM trellis.survivor WHERE stem = log_stem);
END $$;

-- Whether capture has seen every write since it was set up.
CREATE OR REPLACE FUNCTION trellis.is_intact(c trellis.capture) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  logging boolean;
BEGIN
  IF (c.triggers = trellis.trigger_state(c.stem, c.relation) AND c.functions = trellis.function_state(c)) IS NOT TRUE THEN
    RETURN false;
  END IF;
  -- Unlike trellis.is_logging, this takes the log's lock first, and only locks that the rollback of a subtransaction frees.
  EXECUTE format('SELECT s.last_value <> 3 AND p.last_value >= $1 FROM ONLY %s RIGHT JOIN %s AS s ON false, %s AS p',
    trellis.log_object(c.stem, 'log'), trellis.log_object(c.stem, 'slot'), trellis.log_object(c.stem, 'position'))
  INTO logging USING trellis.first_position();
  RETURN logging AND NOT trellis.may_have_had_parent(c)
    AND (NOT EXISTS (SELECT FROM pg_class WHERE oid = ANY (c.leaves || c.relation::oid) AND relpersistence = 'u') OR trellis.has_survived(c.stem));
END $$;

-- Whether the trigger functions have the columns' present names, and the right roles may execute them.
CREATE OR REPLACE FUNCTION trellis.has_current_functions(c trellis.capture) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (c.column_versions = trellis.column_versions(c) AND c.owners = trellis.partitioners(c.relation)) IS TRUE;
END $$;

-- Whether a transaction may have run after this snapshot was taken.
CREATE OR REPLACE FUNCTION trellis.is_recent(transaction xid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (transaction::text::bigint - pg_snapshot_xmin(pg_current_snapshot())::text::bigint) & (1::bigint << 31) = 0;
END $$;

-- What one entry of a catalog adds to a stamp. PostgreSQL obeys the latest entries, whatever a query's
-- snapshot, so for a reader one that has been replaced since then (its xmax says so) counts as changed.
CREATE OR REPLACE FUNCTION trellis.entry_stamp(written_by xid, place tid, replaced_by xid, reading boolean) RETURNS integer
LANGUAGE sql STABLE
RETURN CASE WHEN reading AND replaced_by <> '0'::xid AND trellis.is_recent(replaced_by) THEN 1 ELSE hashtext(written_by::text) # hashtid(place) END;

-- The planner would scan small catalogs whole, which takes longer than all the rest.
CREATE OR REPLACE FUNCTION trellis.capture_stamp(c trellis.capture, reading boolean) RETURNS bigint
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
  stamp bigint;
BEGIN
  SELECT sum(trellis.entry_stamp(xmin, ctid, xmax, reading) # facts) INTO stamp
  FROM (
    SELECT xmin, ctid, xmax, 0 AS facts FROM pg_trigger WHERE tgrelid = ANY (c.members)
    UNION ALL SELECT xmin, ctid, xmax, 0 FROM pg_proc WHERE oid = ANY (c.routines)
    UNION ALL SELECT xmin, ctid, xmax, 0 FROM pg_attribute WHERE attrelid = c.relation AND attnum > 0
    UNION ALL SELECT xmin, ctid, xmax, 0 FROM pg_inherits WHERE inhparent = ANY (c.members)
    UNION ALL SELECT xmin, ctid, xmax, 0 FROM pg_inherits WHERE inhrelid = c.relation
    -- A TRUNCATE rewrites this entry, and need not wake the audit. So only some of what it says counts.
    UNION ALL SELECT '0', '(0,0)', xmax, hashtext(concat(relowner, relrowsecurity, relpersistence, CASE WHEN oid = ANY (c.unwatched) THEN relfilenode END))
      FROM pg_class WHERE oid = ANY (c.members)
  ) AS entry;
  RETURN stamp;
END $$;

-- Whether nothing has happened to a capture since it was last in order. The caller has locked the log.
CREATE OR REPLACE FUNCTION trellis.is_as_stamped(c trellis.capture, reading boolean DEFAULT false) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (c.stamp = trellis.capture_stamp(c, reading) AND trellis.is_logging(c.stem) AND (NOT c.unlogged OR trellis.has_survived(c.stem))) IS TRUE;
END $$;

-- The capture with its present stamp, or with one that matches nothing unless all is in order. Being STABLE, it judges and stamps in one snapshot.
CREATE OR REPLACE FUNCTION trellis.stamped(c trellis.capture) RETURNS trellis.capture
LANGUAGE plpgsql STABLE AS $$
BEGIN
  c.members := trellis.members(c.relation);
  c.unwatched := ARRAY(SELECT leaf FROM unnest(c.leaves) AS leaf WHERE NOT trellis.is_watched(c.stem, leaf));
  c.routines := trellis.trigger_functions(c.stem);
  SELECT bool_or(relrowsecurity), bool_or(relpersistence = 'u') INTO c.row_security, c.unlogged FROM pg_class WHERE oid = ANY (c.members);
  c.stamp := CASE WHEN trellis.is_intact(c) AND trellis.has_current_functions(c) AND NOT trellis.has_children(c.relation)
    AND NOT EXISTS (SELECT FROM pg_class WHERE oid = ANY (c.leaves) AND relkind = 'f') AND c.leaf_states = trellis.leaf_states(c)
    THEN trellis.capture_stamp(c, reading => false) ELSE 0 END;
  RETURN c;
END $$;

CREATE OR REPLACE FUNCTION trellis.stamp_capture(log_stem name) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.capture AS c
  SET (stamp, members, unwatched, routines, row_security, unlogged) =
    (SELECT stamp, members, unwatched, routines, row_security, unlogged FROM trellis.stamped(c))
  WHERE stem = log_stem;
END $$;
