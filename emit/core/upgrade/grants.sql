-- Rights that users have granted on the trellis schema, as to a role that watches trellis.status.

CREATE UNLOGGED TABLE trellisc_upgrade.former_grant (kind text, object text, privilege text, grantee text, grantable boolean);

-- The schema and its objects, as GRANT names them.
CREATE FUNCTION trellisc_upgrade.grantable_objects() RETURNS TABLE (kind text, object text, acl aclitem[], owner oid)
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN QUERY
  SELECT 'SCHEMA', 'trellis', nspacl, nspowner FROM pg_namespace WHERE nspname = 'trellis'
  UNION ALL
  SELECT 'TABLE', oid::regclass::text, relacl, relowner FROM pg_class WHERE relnamespace = 'trellis'::regnamespace AND relkind IN ('r', 'v')
  UNION ALL
  SELECT 'ROUTINE', oid::regprocedure::text, proacl, proowner FROM pg_proc WHERE pronamespace = 'trellis'::regnamespace;
END $$;

CREATE FUNCTION trellisc_upgrade.note_grants() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO trellisc_upgrade.former_grant
  SELECT o.kind, o.object, a.privilege_type, trellis.role_name(a.grantee), a.is_grantable
  FROM trellisc_upgrade.grantable_objects() AS o, aclexplode(o.acl) AS a WHERE a.grantee <> o.owner;
END $$;

-- Grants them again, on the objects that are still there.
CREATE FUNCTION trellisc_upgrade.restore_grants() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  g trellisc_upgrade.former_grant;
BEGIN
  FOR g IN SELECT former.* FROM trellisc_upgrade.former_grant AS former JOIN trellisc_upgrade.grantable_objects() USING (kind, object) LOOP
    EXECUTE format('GRANT %s ON %s %s TO %s %s', g.privilege, g.kind, g.object, g.grantee, CASE WHEN g.grantable THEN 'WITH GRANT OPTION' END);
  END LOOP;
END $$;
