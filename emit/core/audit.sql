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

-- Hashes of what a view's query is made of. The first covers what is compiled in: the plain views that
-- it reads through, and the names of its functions and operators. The second covers what a build
-- can catch up with: the bodies of those functions, its generated columns, and the enum labels that it turns into text.
CREATE OR REPLACE FUNCTION trellis.dependencies(home name, OUT read_through text, OUT definitions text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  own_query constant regclass := format('%I.query', home);
  spelled constant regclass := to_regclass(format('%I.spelled', home));
BEGIN
  WITH RECURSIVE used (class, object, attnum, by_name) AS (
    SELECT 'pg_class'::regclass::oid, own_query::oid, 0, true
    UNION
    SELECT d.refclassid, d.refobjid, d.refobjsubid, class = 'pg_class'::regclass
    FROM used LEFT JOIN pg_rewrite AS r ON r.ev_class = object AND class = 'pg_class'::regclass
      JOIN pg_depend AS d ON d.classid = CASE WHEN r.oid IS NULL THEN class ELSE 'pg_rewrite'::regclass END AND d.objid = coalesce(r.oid, object)
    WHERE r.oid IS NOT NULL OR class IN ('pg_proc'::regclass, 'pg_operator'::regclass))
  SELECT
    -- The rule's OID comes first, to tell a restored database from a changed view.
    (SELECT oid FROM pg_rewrite WHERE ev_class = own_query) || ' ' || nullif(concat(
      (SELECT sum(hashtext(regexp_replace(ev_action::text, ':(location|stmt_location|stmt_len) -?\d+', '', 'g')))
       FROM pg_rewrite WHERE ev_class = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_class'::regclass AND object <> own_query))),
      (SELECT sum(hashtext(concat(object, (pg_identify_object_as_address(class, object, 0)).object_names)))
       FROM used WHERE by_name AND class IN ('pg_proc'::regclass, 'pg_operator'::regclass, 'pg_collation'::regclass))), ''),
    nullif(concat(
      (SELECT sum(hashtext(concat(prosrc, prosqlbody, proisstrict, proconfig)))
       FROM pg_proc WHERE oid = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_proc'::regclass))),
      -- SET EXPRESSION rewrites a generated column, and fires no trigger.
      (SELECT sum(d.oid::bigint) FROM used JOIN pg_attrdef AS d ON class = 'pg_class'::regclass AND d.adrelid = object AND d.adnum = used.attnum
         JOIN pg_attribute AS a ON a.attrelid = object AND a.attnum = used.attnum AND a.attgenerated <> ''),
      (SELECT sum(hashtext(concat(oid, enumlabel))) FROM pg_enum
       WHERE enumtypid = ANY (ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = spelled)))), '')
  INTO read_through, definitions;
END $$;

CREATE OR REPLACE FUNCTION trellis.audit_dependencies(v trellis.view) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  present constant record := trellis.dependencies(v.home);
  routine pg_proc;
BEGIN
  IF (present.read_through, present.definitions) IS NOT DISTINCT FROM (v.read_through, v.definitions) THEN
    RETURN false;
  END IF;
  IF present.read_through <> v.read_through AND split_part(present.read_through, ' ', 1) = split_part(v.read_through, ' ', 1) THEN
    PERFORM trellis.stop('a plain view that it reads was replaced, or a function that it calls was renamed; '
      'compile it again, then detach and install it');
  END IF;
  IF present.definitions IS DISTINCT FROM v.definitions THEN
    PERFORM trellis.require_build(v.id, 'a function, a generated column or an enum that it uses has changed');
    -- A kept plan may hold the old function's result as a constant. Altering a routine ends its plans in every session.
    FOR routine IN SELECT * FROM pg_proc WHERE pronamespace = to_regnamespace(quote_ident(v.home)) AND prokind = 'f' LOOP
      EXECUTE format('ALTER FUNCTION %s COST %s', routine.oid::regprocedure, routine.procost);
    END LOOP;
  END IF;
  UPDATE trellis.view SET read_through = present.read_through, definitions = present.definitions WHERE id = v.id;
  RETURN true;
END $$;

-- Stops the view unless each key that it relies on is enforced.
CREATE OR REPLACE FUNCTION trellis.audit_keys(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  key record;
BEGIN
  FOR n IN 1..v.relied_on LOOP
    SELECT min(relation)::regclass AS relation, array_agg(attnum) AS attnums,
      string_agg(quote_ident(trellis.column_name(relation, attnum)), ', ' ORDER BY place) AS names
    INTO key FROM trellis.anchored(trellis.hidden(v, 'unique', n::text)::regclass);
    IF NOT EXISTS (
      SELECT FROM pg_index JOIN pg_class AS t ON t.oid = indrelid
      WHERE indrelid = key.relation AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL
        AND (indkey::smallint[])[0:indnkeyatts - 1] <@ key.attnums AND (t.relkind = 'p' OR trellis.leaves(t.oid) = '{}')
    ) THEN
      PERFORM trellis.stop(format('%s was compiled for a unique key on %s (%s), and there is none; add it, or compile and install the view again',
        v.name, key.relation, key.names));
    END IF;
  END LOOP;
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
