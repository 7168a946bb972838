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

-- Changes with each column's entry in the catalog.
CREATE OR REPLACE FUNCTION trellis.column_versions(c trellis.capture) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT concat(xmin, ':', attname) FROM pg_attribute WHERE attrelid = c.relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum);
END $$;

-- Whether the table may have gained a parent and lost it again. Writes through a parent fire none
-- of a plain table's statement triggers, and the one trace is that every column's entry is rewritten.
CREATE OR REPLACE FUNCTION trellis.may_have_had_parent(c trellis.capture) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN c.column_versions <> '{}' AND NOT c.column_versions && trellis.column_versions(c) AND c.columns = trellis.column_state(c);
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
    AND NOT trellis.is_abandoned(c.stem) AND NOT trellis.may_have_had_parent(c)
    AND (EXISTS (SELECT FROM trellis.survivor WHERE stem = c.stem)
         OR NOT EXISTS (SELECT FROM pg_class WHERE oid = ANY (c.leaves || c.relation::oid) AND relpersistence = 'u'));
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
  PERFORM trellis.displace_autovacuum(ARRAY(
    SELECT p FROM unnest(present) AS p WHERE trellis.trigger_state(c.stem, p) IS DISTINCT FROM c.leaf_states[array_position(c.leaves, p)]));
  FOR leaf IN SELECT unnest(c.leaves) EXCEPT SELECT unnest(present) LOOP
    INSERT INTO trellis.marker (stem, leaf) VALUES (c.stem, leaf);
    CONTINUE WHEN NOT EXISTS (SELECT FROM pg_class WHERE oid = leaf);
    BEGIN
      EXECUTE format('DROP TRIGGER IF EXISTS %I ON %s', 'trellis_' || c.stem || '_truncate', leaf::regclass);
    EXCEPTION WHEN lock_not_available OR insufficient_privilege THEN
      NULL;  -- the trigger does nothing outside the tree, and goes with the anchor
    END;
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

-- Makes the next audit deal with the partitions that have come since the last. A build may
-- have read one, and its cells would stay if it left again unseen.
CREATE OR REPLACE FUNCTION trellis.note_new_leaves(v trellis.view) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  UPDATE trellis.capture AS c
  SET (leaves, leaf_states) = (
    SELECT c.leaves || array_agg(leaf), c.leaf_states || array_agg('new'::text)
    FROM unnest(trellis.leaves(c.relation)) AS leaf WHERE leaf <> ALL (c.leaves))
  WHERE c.stem IN (SELECT s.stem FROM trellis.source AS s WHERE s.view = v.id AND '_leaf' = ANY (s.columns))
    AND NOT trellis.leaves(c.relation) <@ c.leaves;
END;

-- The labels of a view's sources whose partitions have changed since the last audit.
CREATE OR REPLACE FUNCTION trellis.repartitioned(view_id integer) RETURNS name[]
LANGUAGE sql STABLE
RETURN ARRAY(
  SELECT s.label FROM trellis.source AS s JOIN trellis.capture AS c USING (stem)
  WHERE s.view = view_id AND '_leaf' = ANY (s.columns) AND c.leaf_states <> trellis.leaf_states(c));

-- Mends one capture, and says whether there was anything to mend.
CREATE OR REPLACE FUNCTION trellis.audit_capture(c trellis.capture, partitioned boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF trellis.is_intact(c) AND c.column_versions = trellis.column_versions(c) THEN
    IF NOT partitioned OR c.leaf_states = trellis.leaf_states(c) THEN
      RETURN false;
    END IF;
  END IF;
  SELECT * INTO STRICT c FROM trellis.capture WHERE stem = c.stem FOR UPDATE NOWAIT;
  IF NOT trellis.is_intact(c) THEN
    PERFORM trellis.lock_captures(ARRAY[c.relation], patience => '0');
    SET LOCAL lock_timeout = '50ms';  -- writers now wait behind this transaction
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
  IF v.relied_on > 0 THEN
    PERFORM trellis.audit_keys(v);
  END IF;
  IF v.read_through IS NULL AND v.definitions IS NULL THEN
    RETURN false;
  END IF;
  RETURN trellis.audit_dependencies(v);
END $$;
