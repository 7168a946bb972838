-- The notes in trellis.status: what an operator should know about a view, and its state does not say.

-- The tables that hold a view's state: its hidden ones, but for a successor.
CREATE OR REPLACE FUNCTION trellis.state_tables(v trellis.view) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  -- pg_class has no index by schema.
  RETURN ARRAY(
    SELECT objid FROM pg_depend JOIN pg_class ON oid = objid
    WHERE refclassid = 'pg_namespace'::regclass AND refobjid = to_regnamespace(quote_ident(v.home)) AND classid = 'pg_class'::regclass
      AND relkind = 'r' AND oid IS DISTINCT FROM v.successor);
END $$;

-- Says who keeps the view's dead rows from being removed, if that has gone on for long enough to slow its pages.
CREATE OR REPLACE FUNCTION trellis.old_snapshot_note(v trellis.view) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  oldest record;
BEGIN
  SELECT * INTO oldest FROM (
    SELECT format('the session with pid %s', pid), greatest(age(backend_xmin), age(backend_xid)), xact_start FROM pg_stat_activity
    WHERE (datname = current_database() OR datname IS NULL) AND usesysid IS NOT NULL AND pid <> pg_backend_pid()
    UNION ALL
    SELECT format('the prepared transaction %L', gid), age(transaction), prepared FROM pg_prepared_xacts WHERE database = current_database()
    UNION ALL
    SELECT format('the replication slot %I', slot_name), age(xmin), NULL FROM pg_replication_slots
  ) AS holders (holder, transactions, since)
  WHERE transactions > 100 ORDER BY transactions DESC LIMIT 1;
  IF NOT FOUND THEN
    RETURN NULL;
  END IF;
  -- Either pages have run since it was taken, long ago, or most of the view's rows are dead.
  IF (coalesce(oldest.since < clock_timestamp() - interval '1 minute', oldest.transactions > 100000)
      AND EXISTS (SELECT FROM trellis.progress WHERE view = v.id AND age(xmin) < oldest.transactions - 100))
    OR (SELECT sum(pg_stat_get_dead_tuples(hidden) - pg_stat_get_live_tuples(hidden)) > 1000 FROM unnest(trellis.state_tables(v) || v.target::oid) AS hidden)
  THEN
    RETURN format('an old snapshot slows its pages and makes its state grow: %s has kept dead rows from being removed for %s transactions',
      oldest.holder, oldest.transactions);
  END IF;
  RETURN NULL;
END $$;

-- Says which of the view's tables have been renamed while another took the name.
CREATE OR REPLACE FUNCTION trellis.renaming_notes(v trellis.view) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT format('follows the renamed table %s, not the one that is now called %s; install it again to read that one', c.relation, s.declared)
    -- to_regclass would fail on a schema that the owner may not use.
    FROM trellis.source AS s JOIN trellis.capture AS c USING (stem), parse_ident(trellis.unescaped(s.declared)) AS parts,
      pg_namespace AS n JOIN pg_class AS named ON named.relnamespace = n.oid
    WHERE s.view = v.id AND n.nspname = parts[1]::name AND named.relname = parts[2]::name
      AND named.oid <> c.relation AND EXISTS (SELECT FROM pg_class WHERE oid = c.relation)
      AND NOT EXISTS (SELECT FROM trellis.view WHERE c.relation IN (target, successor) AND named.oid IN (target, successor, live_view))
    ORDER BY s.label);
END $$;

CREATE OR REPLACE FUNCTION trellis.notes(v trellis.view, state trellis.view_state) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF v.detached THEN
    RETURN '{}';
  END IF;
  RETURN array_remove(ARRAY[
    trellis.waiting_note(v),
    (SELECT interruption FROM trellis.progress WHERE view = v.id AND state <> 'current'),
    trellis.old_snapshot_note(v),
    CASE WHEN trellis.search_path(v.home) IS NULL THEN
      'was compiled by release 1, whose SQL looks up functions and operators by name as it runs, so that an overload '
      'made later can change its rows, and runs as its owner; recompile and install it'
    END
  ] || trellis.renaming_notes(v) || trellis.index_notes(v), NULL);
END $$;
