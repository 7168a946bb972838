-- Who may use what.

CREATE OR REPLACE FUNCTION trellis.role_name(role oid) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN role = 0 THEN 'PUBLIC' ELSE role::regrole::text END;

-- Takes away every right on some relations, routines or schemas but their owner's, whatever the default privileges gave.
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

-- Does so for a schema and its objects, or for those whose names have a prefix. Objects with the same rights share a statement.
CREATE OR REPLACE FUNCTION trellis.make_private(schema name, prefix text DEFAULT '') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  namespace constant oid := to_regnamespace(quote_ident(schema));
  -- The catalogs of objects have no index by schema.
  objects constant oid[] := ARRAY(SELECT objid FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid = namespace);
BEGIN
  PERFORM trellis.revoke_all('SCHEMA', quote_ident(schema), nspacl, nspowner)
  FROM pg_namespace WHERE oid = namespace AND prefix = '';
  PERFORM trellis.revoke_all('TABLE', string_agg(oid::regclass::text, ', '), relacl, relowner)
  FROM pg_class WHERE oid = ANY (objects) AND relnamespace = namespace AND relacl IS NOT NULL AND starts_with(relname, prefix)
  GROUP BY relacl, relowner;
  PERFORM trellis.revoke_all('ROUTINE', string_agg(oid::regprocedure::text, ', '), coalesce(proacl, acldefault('f', proowner)), proowner)
  FROM pg_proc WHERE oid = ANY (objects) AND pronamespace = namespace AND starts_with(proname, prefix)
  GROUP BY proacl, proowner;
END $$;
