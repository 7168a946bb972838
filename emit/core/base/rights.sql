-- Who may use what.

CREATE OR REPLACE FUNCTION trellis.role_name(role oid) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN role = 0 THEN 'PUBLIC' ELSE role::regrole::text END;

-- Takes away every right on a relation, routine or schema but its owner's, whatever the default privileges gave.
CREATE OR REPLACE FUNCTION trellis.revoke_all(kind text, object text, acl aclitem[], owner oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  grantees text := (
    SELECT string_agg(DISTINCT trellis.role_name(grantee), ', ')
    FROM aclexplode(acl) WHERE grantee <> owner);
BEGIN
  IF grantees IS NOT NULL THEN
    EXECUTE format('REVOKE ALL ON %s %s FROM %s', kind, object, grantees);
  END IF;
END $$;

-- Does so for a schema and its objects, or for those whose names have a prefix.
CREATE OR REPLACE FUNCTION trellis.make_private(schema name, prefix text DEFAULT '') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  namespace oid := to_regnamespace(quote_ident(schema));
BEGIN
  PERFORM trellis.revoke_all('SCHEMA', quote_ident(schema), nspacl, nspowner)
  FROM pg_namespace WHERE oid = namespace AND prefix = '';
  PERFORM trellis.revoke_all('TABLE', oid::regclass::text, relacl, relowner)
  FROM pg_class WHERE relnamespace = namespace AND relacl IS NOT NULL AND starts_with(relname, prefix);
  PERFORM trellis.revoke_all('ROUTINE', oid::regprocedure::text, coalesce(proacl, acldefault('f', proowner)), proowner)
  FROM pg_proc WHERE pronamespace = namespace AND starts_with(proname, prefix);
END $$;
