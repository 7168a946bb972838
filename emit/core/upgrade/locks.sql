-- The locks of an upgrade. With them no page, writer or reader of the registry is in flight, so none sees half of it.

-- Takes them all, or raises lock_not_available, upon which the upgrade lets go of everything and tries again.
-- The locks that hold up only maintenance come first and are waited for longest.
CREATE FUNCTION trellisc_upgrade.lock_all(deadline timestamptz) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '50ms' AS $$
DECLARE
  relations regclass[];
  sources regclass[];
  foreign_table pg_class;
BEGIN
  -- pg_dump --jobs aborts if an exclusive lock is so much as queued on a table that it dumps.
  PERFORM pg_stat_clear_snapshot();
  IF EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'pg_dump' AND datname = current_database()) THEN
    RAISE lock_not_available USING MESSAGE = 'pg_dump is reading this database';
  END IF;

  PERFORM set_config('lock_timeout', greatest(ceil(extract(epoch FROM deadline - clock_timestamp()) * 1000), 1)::text, true);
  PERFORM trellis.take_lock_row(view, exclusive => true, wait => true) FROM trellis.lock_row ORDER BY view;

  -- Views first, as their readers lock them before the tables.
  relations := ARRAY(
    SELECT oid FROM pg_class WHERE relnamespace = 'trellis'::regnamespace AND relkind IN ('v', 'r') ORDER BY relkind DESC, oid);
  sources := ARRAY(SELECT t.oid FROM trellis.capture AS c JOIN pg_class AS t ON t.oid = c.relation);
  SELECT * INTO foreign_table FROM pg_class WHERE oid = ANY (sources) AND NOT pg_has_role(relowner, 'USAGE') ORDER BY oid;
  IF FOUND THEN
    RAISE insufficient_privilege USING
      MESSAGE = format('cannot upgrade the capture of %s, which belongs to role %s', foreign_table.oid::regclass, foreign_table.relowner::regrole),
      HINT = format('Make %I its owner, or GRANT %s TO %1$I.', current_user, foreign_table.relowner::regrole);
  END IF;
  PERFORM trellis.displace_autovacuum(relations::oid[] || sources::oid[] || ARRAY(
    SELECT unnest(trellis.leaves(source)) FROM unnest(sources) AS source
    UNION ALL SELECT unnest(ARRAY[target, successor]) FROM trellis.view));

  SET LOCAL lock_timeout = '100ms';
  PERFORM trellis.lock_relation(oid) FROM pg_class WHERE oid = ANY (relations) AND relkind = 'v' ORDER BY oid;
  -- A step that waits for a lock row has the registry open, and gives up after 500 ms.
  SET LOCAL lock_timeout = '600ms';
  LOCK trellis.view;

  -- Writers wait from here on. They use the registry's other tables, so those come after theirs.
  SET LOCAL lock_timeout = '50ms';
  PERFORM trellis.lock_captures(sources, patience => '0');
  PERFORM trellis.lock_relation(relation) FROM unnest(relations) AS relation;
END $$;
