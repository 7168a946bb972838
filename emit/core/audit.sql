-- The audit: what can change a view's result without passing through capture.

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

CREATE OR REPLACE FUNCTION trellis.function_state(c trellis.capture) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT sum(hashtext(prosrc)) FROM pg_proc
    WHERE proname = ANY (ARRAY[c.stem || '_insert', c.stem || '_update', c.stem || '_delete', c.stem || '_row', c.stem || '_truncate']::name[])
      AND pronamespace = 'trellis_log'::regnamespace);
END $$;

CREATE OR REPLACE FUNCTION trellis.column_state(c trellis.capture) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum);
END $$;

-- The state of each partition, in the order of trellis.leaves.
CREATE OR REPLACE FUNCTION trellis.leaf_states(c trellis.capture) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT trellis.trigger_state(c.stem, leaf) FROM unnest(trellis.leaves(c.relation)) AS leaf);
END $$;

-- Whether capture has seen every write since it was set up.
CREATE OR REPLACE FUNCTION trellis.is_intact(c trellis.capture) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (c.triggers = trellis.trigger_state(c.stem, c.relation) AND c.functions = trellis.function_state(c)) IS TRUE
    AND (EXISTS (SELECT FROM trellis.survivor WHERE stem = c.stem)
         OR NOT EXISTS (SELECT FROM pg_class WHERE oid = ANY (c.leaves || c.relation::oid) AND relpersistence = 'u'));
END $$;

-- Takes the exclusive lock of one relation. LOCK refuses a materialized view, and would take the tables under a plain one.
CREATE OR REPLACE FUNCTION trellis.lock_relation(relation regclass) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('ALTER TABLE %s OWNER TO %s', relation, (SELECT relowner::regrole FROM pg_class WHERE oid = relation));
END $$;

-- Locks tables and their logs for a change of capture. A waiting lock stalls every
-- writer behind it, so each attempt waits briefly and lets go of everything on failure.
CREATE OR REPLACE FUNCTION trellis.lock_captures(relations regclass[], patience interval DEFAULT '1 minute') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms' AS $$
DECLARE
  deadline constant timestamptz := clock_timestamp() + patience;
  pause double precision := 0.02;
  wanted record;
BEGIN
  LOOP
    BEGIN
      FOR wanted IN
        SELECT t.oid::regclass AS relation, t.relkind, c.stem
        FROM pg_class AS t LEFT JOIN trellis.capture AS c ON c.relation = t.oid WHERE t.oid = ANY (relations) ORDER BY t.oid
      LOOP
        IF wanted.stem IS NOT NULL THEN
          EXECUTE format('LOCK %s, trellis_log.%I', wanted.relation, wanted.stem || '_log');
        ELSIF wanted.relkind IN ('v', 'm') OR trellis.is_target(wanted.relation) THEN
          PERFORM trellis.lock_relation(wanted.relation);  -- it may have to lend its name
        ELSIF wanted.relkind IN ('r', 'p') THEN
          EXECUTE format('LOCK %s IN SHARE ROW EXCLUSIVE MODE', wanted.relation);
        END IF;
      END LOOP;
      RETURN;
    EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
      IF clock_timestamp() >= deadline THEN
        RAISE lock_not_available USING
          MESSAGE = format('could not lock %s to set up its capture', wanted.relation),
          HINT = 'A long transaction or a build is using the table. Try again when it has ended.';
      END IF;
    END;
    PERFORM pg_sleep(pause);
    pause := least(pause * 2, 1);
  END LOOP;
END $$;

-- Catches up with partitions that came, went or were tampered with. A leaf is part
-- of its cells' keys, so one that went costs only its own cells.
CREATE OR REPLACE FUNCTION trellis.sync_leaves(c trellis.capture) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '50ms' SET client_min_messages = warning AS $$
DECLARE
  present constant oid[] := trellis.leaves(c.relation);
  states text[] := '{}';
  leaf oid;
BEGIN
  FOR leaf IN SELECT unnest(c.leaves) EXCEPT SELECT unnest(present) LOOP
    INSERT INTO trellis.marker (stem, leaf) VALUES (c.stem, leaf);
    IF EXISTS (SELECT FROM pg_class WHERE oid = leaf) THEN
      EXECUTE format('DROP TRIGGER IF EXISTS %I ON %s', 'trellis_' || c.stem || '_truncate', leaf::regclass);
    END IF;
  END LOOP;
  FOREACH leaf IN ARRAY present LOOP
    IF trellis.trigger_state(c.stem, leaf) = c.leaf_states[array_position(c.leaves, leaf)] THEN
      states := states || c.leaf_states[array_position(c.leaves, leaf)];
      CONTINUE;
    END IF;
    PERFORM trellis.watch_leaf(c.stem, leaf);
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', leaf::regclass, 'trellis_' || c.stem || '_row');
    -- The leaf's writers wait until this commits, so only a small one is copied.
    IF pg_relation_size(leaf) <= 8 * 1024 * 1024 THEN
      PERFORM trellis.log_restart(c.stem, leaf, leaf);
    ELSE
      INSERT INTO trellis.marker (stem, gap) VALUES (c.stem, format('the large partition %s was attached', leaf::regclass));
    END IF;
    states := states || trellis.trigger_state(c.stem, leaf);
  END LOOP;
  UPDATE trellis.capture SET leaves = present, leaf_states = states WHERE stem = c.stem;
END $$;

-- Mends one capture, and says whether there was anything to mend.
CREATE OR REPLACE FUNCTION trellis.audit_capture(c trellis.capture, partitioned boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF trellis.is_intact(c) AND c.columns = trellis.column_state(c) THEN
    IF NOT partitioned OR c.leaf_states = trellis.leaf_states(c) THEN
      RETURN false;
    END IF;
  END IF;
  SELECT * INTO STRICT c FROM trellis.capture WHERE stem = c.stem FOR UPDATE NOWAIT;
  IF NOT trellis.is_intact(c) THEN
    PERFORM trellis.lock_captures(ARRAY[c.relation], patience => '0');
    PERFORM trellis.sync_capture(c);
    RETURN true;
  END IF;
  PERFORM trellis.write_capture_functions(c);
  IF partitioned THEN
    PERFORM trellis.sync_leaves(c);
  END IF;
  RETURN true;
END $$;

-- Says why a source cannot be maintained as it now is, if it cannot.
CREATE OR REPLACE FUNCTION trellis.source_fault(v trellis.view, s trellis.source, c trellis.capture, t pg_class) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF t.oid IS NULL OR to_regclass(trellis.hidden(v, s.label, 'source')) IS NULL THEN
    RETURN format('its source %s, or a column that it reads there, was dropped; install the view again', s.label);
  END IF;
  IF t.relrowsecurity THEN
    IF EXISTS (
      SELECT FROM pg_namespace AS n JOIN pg_roles AS r ON r.oid = n.nspowner
      WHERE n.nspname = v.home AND NOT (r.rolsuper OR r.rolbypassrls)
        AND (t.relforcerowsecurity OR NOT pg_has_role(r.oid, t.relowner, 'USAGE'))
    ) THEN
      RETURN format('row security on %s hides rows from the role that maintains the view', c.relation);
    END IF;
  END IF;
  IF t.relhassubclass THEN
    IF t.relkind = 'r' AND trellis.leaves(t.oid) <> '{}' THEN
      RETURN format('%s has inheritance children, whose writes are not captured', c.relation);
    ELSIF EXISTS (SELECT FROM pg_class WHERE oid = ANY (trellis.leaves(t.oid)) AND relkind = 'f') THEN
      RETURN format('%s has a foreign table as a partition, whose writes are not captured', c.relation);
    END IF;
  END IF;
  IF s.whole_row THEN
    IF trellis.column_state(c) <> ARRAY(
      SELECT attname FROM pg_attribute WHERE attrelid = trellis.hidden(v, s.label, 'columns')::regclass ORDER BY attnum)::text
    THEN
      RETURN format('the view uses whole rows of %s, whose columns have changed; compile and install it again', c.relation);
    END IF;
  END IF;
  RETURN NULL;
END $$;

-- Hashes of what a view's query is made of: the plain views that it reads through,
-- and the functions that it calls together with the enum labels that it turns into text.
CREATE OR REPLACE FUNCTION trellis.dependencies(home name, OUT read_through text, OUT definitions text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  own_query constant regclass := format('%I.query', home);
  spelled constant regclass := to_regclass(format('%I.spelled', home));
BEGIN
  WITH RECURSIVE used (class, object) AS (
    SELECT 'pg_class'::regclass::oid, own_query::oid
    UNION
    SELECT d.refclassid, d.refobjid
    FROM used JOIN pg_rewrite AS r ON r.ev_class = object AND class = 'pg_class'::regclass
      JOIN pg_depend AS d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid)
  SELECT
    -- The rule's OID comes first, to tell a restored database from a changed view.
    (SELECT oid FROM pg_rewrite WHERE ev_class = own_query) || ' ' ||
      (SELECT sum(hashtext(regexp_replace(ev_action::text, ':(location|stmt_location|stmt_len) -?\d+', '', 'g')))
       FROM pg_rewrite WHERE ev_class = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_class'::regclass AND object <> own_query))),
    nullif(concat(
      (SELECT sum(hashtext(concat(prosrc, prosqlbody, proisstrict, proconfig)))
       FROM pg_proc WHERE oid = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_proc'::regclass))),
      (SELECT sum(hashtext(concat(oid, enumlabel))) FROM pg_enum
       WHERE enumtypid = ANY (ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = spelled)))), '')
  INTO read_through, definitions;
END $$;

CREATE OR REPLACE FUNCTION trellis.audit_dependencies(v trellis.view) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  present constant record := trellis.dependencies(v.home);
BEGIN
  IF (present.read_through, present.definitions) IS NOT DISTINCT FROM (v.read_through, v.definitions) THEN
    RETURN false;
  END IF;
  IF present.read_through <> v.read_through AND split_part(present.read_through, ' ', 1) = split_part(v.read_through, ' ', 1) THEN
    PERFORM trellis.stop('a plain view that it reads was replaced; compile and install it again');
  END IF;
  IF present.definitions IS DISTINCT FROM v.definitions THEN
    PERFORM trellis.require_build(v.id, 'a function or an enum that it uses has changed');
  END IF;
  UPDATE trellis.view SET read_through = present.read_through, definitions = present.definitions WHERE id = v.id;
  RETURN true;
END $$;

-- Stops the view, or mends one thing and returns true. The caller commits at once, as mending may lock a source.
CREATE OR REPLACE FUNCTION trellis.audit(v trellis.view) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  read record;
  fault text;
BEGIN
  FOR read IN
    SELECT s, c, (SELECT t FROM pg_class AS t WHERE t.oid = c.relation) AS t
    FROM trellis.source AS s LEFT JOIN trellis.capture AS c USING (stem) WHERE s.view = v.id
  LOOP
    fault := trellis.source_fault(v, read.s, read.c, read.t);
    IF fault IS NOT NULL THEN
      PERFORM trellis.stop(fault);
    END IF;
    IF trellis.audit_capture(read.c, partitioned => (read.t).relkind = 'p') THEN
      RETURN true;
    END IF;
  END LOOP;
  IF to_regclass(format('%I.target', v.home)) IS NULL OR to_regclass(format('%I.query', v.home)) IS NULL THEN
    PERFORM trellis.stop('its table, or something that its query uses, was dropped; install the view again');
  END IF;
  IF v.read_through IS NULL AND v.definitions IS NULL THEN
    RETURN false;
  END IF;
  RETURN trellis.audit_dependencies(v);
END $$;
