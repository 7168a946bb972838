-- Partitions that come and go. A leaf is part of its cells' keys, so each costs only its own cells.
--
-- A new leaf has the row trigger from the start, but may have come with rows, and has no TRUNCATE trigger. Giving it one
-- has to wait for its writers, so the audit first adopts it by snapshot, which waits for none of them.

-- Takes a lock on a leaf if it is still there and nobody is in the way.
CREATE OR REPLACE FUNCTION trellis.try_lock_leaf(leaf regclass, mode text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM pg_class WHERE oid = leaf AND pg_has_role(relowner, 'USAGE') AND pg_relation_filenode(oid) IS NOT NULL) THEN
    RETURN false;
  END IF;
  EXECUTE format('LOCK ONLY %s IN %s MODE NOWAIT', leaf, mode);
  RETURN true;
EXCEPTION WHEN lock_not_available OR undefined_table THEN
  RETURN false;
END $$;

-- Logs a leaf's rows, and a marker with the snapshot that they were read in. A page clears the leaf's cells at the
-- marker, and refuses the images that the snapshot sees, since the copy has them. A leaf that is a large part of
-- its table is cheaper to build from.
CREATE OR REPLACE FUNCTION trellis.adopt_leaf(c trellis.capture, leaf regclass) RETURNS void
LANGUAGE plpgsql SET row_security = off AS $$
DECLARE
  most constant bigint := (SELECT greatest(sum(reltuples) / 10, 100000) FROM pg_class WHERE oid = ANY (c.leaves));
  large boolean;
BEGIN
  EXECUTE format('SELECT EXISTS (SELECT FROM ONLY %s OFFSET $1)', leaf) INTO large USING most;
  IF large THEN
    INSERT INTO trellis.marker (stem, gap) VALUES (c.stem, format('the large partition %s was attached', leaf));
    RETURN;
  END IF;
  EXECUTE format('WITH copied AS (%s) INSERT INTO trellis.marker (stem, leaf, position, basis) VALUES ($1, $2, $3, pg_current_snapshot())',
    trellis.copy_statement(c.stem, leaf))
  USING c.stem, leaf, trellis.next_position(c.stem);
EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
  -- A build reads it through its parent. One that was dropped meanwhile is left to the next audit.
  INSERT INTO trellis.marker (stem, gap) SELECT c.stem, format('%s could not be read: %s', leaf, SQLERRM) FROM pg_class WHERE oid = leaf;
END $$;

-- The leaves on which one of our triggers has been disabled or replaced.
CREATE OR REPLACE FUNCTION trellis.tampered_leaves(c trellis.capture) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT DISTINCT leaf
    FROM unnest(trellis.leaves(c.relation)) AS leaf, unnest('{row,truncate}'::text[]) AS event, pg_trigger
    WHERE tgrelid = leaf AND tgname = ('trellis_' || c.stem || '_' || event)::name
      AND (tgenabled <> 'A' OR tgfoid <> to_regprocedure(trellis.log_object(c.stem, event) || '()')));
END $$;

-- Catches up with partitions that came, went or were tampered with. Mending a trigger
-- holds up the leaf's writers, so it is a transaction of its own, before the copy.
CREATE OR REPLACE FUNCTION trellis.sync_leaves(c trellis.capture) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '50ms' SET client_min_messages = warning AS $$
DECLARE
  present oid[];
  states text[];
  tampered oid[];
  leaf regclass;
BEGIN
  -- Whatever happens to a leaf after this shows in its state, and has it adopted again.
  SELECT trellis.leaves(c.relation), trellis.leaf_states(c), trellis.tampered_leaves(c) INTO present, states, tampered;
  IF tampered <> '{}' THEN
    PERFORM trellis.displace_autovacuum(tampered);
    FOREACH leaf IN ARRAY tampered LOOP
      PERFORM trellis.watch_leaf(c, leaf);
      EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', leaf, 'trellis_' || c.stem || '_row');
    END LOOP;
    RETURN;
  END IF;
  FOR leaf IN SELECT l FROM (SELECT * FROM unnest(present, states) EXCEPT SELECT * FROM unnest(c.leaves, c.leaf_states)) AS changed (l) ORDER BY l LOOP
    PERFORM trellis.adopt_leaf(c, leaf);
  END LOOP;
  FOR leaf IN SELECT unnest(c.leaves) EXCEPT SELECT unnest(present) LOOP
    INSERT INTO trellis.marker (stem, leaf) VALUES (c.stem, leaf);
    -- If it is in use the trigger stays. It does nothing outside the tree, and goes with the anchor.
    IF trellis.try_lock_leaf(leaf, 'ACCESS EXCLUSIVE') THEN
      EXECUTE format('DROP TRIGGER IF EXISTS %I ON %s', 'trellis_' || c.stem || '_truncate', leaf);
    END IF;
  END LOOP;
  UPDATE trellis.capture SET leaves = present, leaf_states = states WHERE stem = c.stem;
END $$;

-- Gives their TRUNCATE trigger to the adopted leaves that nobody is writing, and says whether there were any.
CREATE OR REPLACE FUNCTION trellis.watch_idle_leaves(c trellis.capture) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '50ms' AS $$
DECLARE
  idle constant oid[] := ARRAY(SELECT leaf FROM unnest(c.unwatched) AS leaf WHERE trellis.try_lock_leaf(leaf, 'SHARE ROW EXCLUSIVE'));
  leaf oid;
  place integer;
BEGIN
  IF idle = '{}' THEN
    RETURN false;
  END IF;
  SELECT * INTO STRICT c FROM trellis.capture WHERE stem = c.stem FOR UPDATE NOWAIT;
  FOREACH leaf IN ARRAY idle LOOP
    place := array_position(c.leaves, leaf);
    IF c.leaf_states[place] = trellis.leaf_state(c.stem, leaf) THEN
      PERFORM trellis.watch_leaf(c, leaf);
      c.leaf_states[place] := trellis.leaf_state(c.stem, leaf);
    END IF;
  END LOOP;
  UPDATE trellis.capture SET leaf_states = c.leaf_states WHERE stem = c.stem;
  PERFORM trellis.stamp_capture(c.stem);
  RETURN true;
END $$;

-- Makes the next audit deal with the partitions that have come since the last. A build may
-- have read one, and its cells would stay if it left again unseen.
CREATE OR REPLACE FUNCTION trellis.note_new_leaves(v trellis.view) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  UPDATE trellis.capture AS c
  SET stamp = 0, (leaves, leaf_states) = (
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
