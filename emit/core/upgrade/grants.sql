-- Rights that users have granted on the trellis schema, as to a role that watches trellis.status.

CREATE UNLOGGED TABLE trellisc_upgrade.former_grant (
  kind text, object text, as_owner boolean, privilege text, grantee text, grantable boolean
);

-- The schema and its objects, as GRANT names them. as_owner is set for a routine that runs with its owner's rights.
CREATE FUNCTION trellisc_upgrade.grantable_objects() RETURNS TABLE (kind text, object text, as_owner boolean, acl aclitem[], owner oid)
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN QUERY
  SELECT 'SCHEMA', 'trellis', false, nspacl, nspowner FROM pg_namespace WHERE nspname = 'trellis'
  UNION ALL
  SELECT 'TABLE', oid::regclass::text, false, relacl, relowner
  FROM pg_class WHERE relnamespace = 'trellis'::regnamespace AND relkind IN ('r', 'v')
  UNION ALL
  SELECT 'ROUTINE', oid::regprocedure::text, prosecdef, proacl, proowner FROM pg_proc WHERE pronamespace = 'trellis'::regnamespace;
END $$;

CREATE FUNCTION trellisc_upgrade.note_grants() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO trellisc_upgrade.former_grant
  SELECT o.kind, o.object, o.as_owner, a.privilege_type, trellis.role_name(a.grantee), a.is_grantable
  FROM trellisc_upgrade.grantable_objects() AS o, aclexplode(o.acl) AS a WHERE a.grantee <> o.owner;
END $$;

-- Grants them again on the objects that are still there, but not on a routine that has come to run as its owner.
--
-- trellis.status and trellis.held may call other routines than they did. So a role that could run the function under
-- one of them gets its successor, and the routines that run with their caller's own rights and thus give it none.
CREATE FUNCTION trellisc_upgrade.restore_grants() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  g record;
BEGIN
  FOR g IN
    SELECT kind, object, privilege, grantee, grantable
    FROM trellisc_upgrade.former_grant JOIN trellisc_upgrade.grantable_objects() USING (kind, object, as_owner)
    UNION
    SELECT o.kind, o.object, privilege, grantee, grantable
    FROM trellisc_upgrade.former_grant AS f JOIN trellisc_upgrade.grantable_objects() AS o USING (kind)
      JOIN (VALUES ('trellis.health(', 'trellis.inspect('), ('trellis.held_rows(', 'trellis.list_held(')) AS under (former, successor)
        ON starts_with(f.object, under.former) AND (starts_with(o.object, under.successor) OR NOT o.as_owner)
  LOOP
    EXECUTE format('GRANT %s ON %s %s TO %s %s', g.privilege, g.kind, g.object, g.grantee, CASE WHEN g.grantable THEN 'WITH GRANT OPTION' END);
  END LOOP;
END $$;
