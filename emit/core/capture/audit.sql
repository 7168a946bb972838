-- The audit: what can change a view's result without passing through capture.

-- Mends one capture, as far as can be done in one transaction.
CREATE OR REPLACE FUNCTION trellis.audit_capture(c trellis.capture, partitioned boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  SELECT * INTO STRICT c FROM trellis.capture WHERE stem = c.stem FOR UPDATE NOWAIT;
  IF NOT trellis.is_intact(c) OR (trellis.has_live_reader(c.stem) AND NOT c.live) THEN
    PERFORM trellis.lock_captures(ARRAY[c.relation], patience => '0');
    SET LOCAL lock_timeout = '50ms';  -- writers now wait behind this transaction
    PERFORM trellis.sync_capture(c);
    RETURN;
  END IF;
  IF NOT trellis.has_current_functions(c) THEN
    PERFORM trellis.write_capture_functions(c);
  END IF;
  IF partitioned AND c.leaf_states <> trellis.leaf_states(c) THEN
    PERFORM trellis.sync_leaves(c);
  END IF;
  PERFORM trellis.stamp_capture(c.stem);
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

-- The same, looking only where the capture's stamp does not vouch for the answer.
CREATE OR REPLACE FUNCTION trellis.find_fault(v trellis.view, s trellis.source, c trellis.capture, stamped boolean) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF stamped AND NOT (s.whole_row OR c.row_security) AND to_regclass(trellis.hidden(v, s.label, 'source')) IS NOT NULL THEN
    RETURN NULL;
  END IF;
  RETURN trellis.source_fault(v, s, c, (SELECT t FROM pg_class AS t WHERE t.oid = c.relation));
END $$;

-- Stops the view, or mends one thing and returns true. The caller commits at once, as mending may lock a source.
CREATE OR REPLACE FUNCTION trellis.audit(v trellis.view) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  read record;
  c trellis.capture;
  stamped boolean;
  fault text;
BEGIN
  FOR read IN
    SELECT s, k, (SELECT max(f.position) FROM trellis.floor AS f WHERE f.view = s.view AND f.source = s.label) AS floor
    FROM trellis.source AS s LEFT JOIN trellis.capture AS k USING (stem) WHERE s.view = v.id
  LOOP
    c := read.k;
    stamped := trellis.pass_gate(c.stem) AND trellis.is_as_stamped(c);
    fault := trellis.find_fault(v, read.s, c, stamped);
    IF fault IS NOT NULL THEN
      PERFORM trellis.stop(fault);
    END IF;
    IF NOT stamped OR (v.live AND NOT c.live) THEN
      PERFORM trellis.audit_capture(c, partitioned => '_leaf' = ANY ((read.s).columns));
      RETURN true;
    ELSIF v.built AND read.floor IS NOT NULL AND read.floor > pg_lsn(trellis.log_sequence(c.stem, 'position')) THEN
      PERFORM trellis.require_build(v.id, format('the positions in the log of %s were set back', c.relation));
      RETURN true;
    ELSIF c.unwatched <> '{}' AND trellis.watch_idle_leaves(c) THEN
      RETURN true;
    END IF;
  END LOOP;
  IF to_regclass(format('%I.target', v.home)) IS NULL OR to_regclass(format('%I.query', v.home)) IS NULL THEN
    PERFORM trellis.stop('its table, or something that its query uses, was dropped; install the view again');
  END IF;
  IF trellis.is_as_watched(v) THEN
    RETURN false;
  END IF;
  PERFORM trellis.renew_watch(v);
  PERFORM trellis.audit_keys(v), trellis.audit_dependencies(v);
  RETURN true;
END $$;
