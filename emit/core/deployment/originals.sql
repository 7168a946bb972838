-- Originals: the plain and materialized views that were taken over.

-- The statements that give the heir, once it has the name, the grants and comments of the former relation.
CREATE OR REPLACE FUNCTION trellis.grants_and_comments(former regclass, heir regclass) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN QUERY
  WITH kept AS (
    SELECT a.attnum, a.attname, a.attacl FROM pg_attribute AS a JOIN trellis.columns_of(heir) AS new ON new.name = a.attname
    WHERE a.attrelid = former)
  SELECT format('COMMENT ON %s IS %L', coalesce('COLUMN ' || former || '.' || quote_ident(attname), trellis.keyword(heir) || ' ' || former), c.description)
  FROM pg_description AS c LEFT JOIN kept ON attnum = c.objsubid
  WHERE c.classoid = 'pg_class'::regclass AND c.objoid = former AND (c.objsubid = 0 OR attname IS NOT NULL)
  UNION ALL
  SELECT format('GRANT %s %s ON %s TO %s %s', g.privilege_type, '(' || quote_ident(acl.name) || ')', former,
    trellis.role_name(g.grantee), CASE WHEN g.is_grantable THEN 'WITH GRANT OPTION' END)
  FROM pg_class AS old, LATERAL (SELECT NULL::name, old.relacl UNION ALL SELECT attname, attacl FROM kept) AS acl (name, items), aclexplode(acl.items) AS g
  WHERE old.oid = former AND g.grantee <> old.relowner;
END $$;

-- Notes how to make a view again that is about to be taken over. Its literals are printed so that any session reads them back.
CREATE OR REPLACE FUNCTION trellis.keep_original(view_home name, original regclass) RETURNS void
LANGUAGE plpgsql SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 1 SET standard_conforming_strings = on AS $$
DECLARE
  printed text := rtrim(pg_get_viewdef(original), ';');
  lower trellis.original;
BEGIN
  FOR lower IN SELECT * FROM trellis.original LOOP
    printed := replace(printed, trellis.set_aside_name(lower.home), quote_ident(lower.address[2]));
  END LOOP;
  DELETE FROM trellis.original WHERE home = view_home;
  INSERT INTO trellis.original
  SELECT view_home, trellis.address(original), relkind = 'm', reloptions, printed, trellis.printed_path('pg_class', original),
    ARRAY(SELECT trellis.under_path(trellis.printed_path('pg_class', indexrelid), pg_get_indexdef(indexrelid))
          FROM pg_index WHERE indrelid = original ORDER BY indexrelid)
      || ARRAY(SELECT trellis.grants_and_comments(original, original))
  FROM pg_class WHERE oid = original;
END $$;

-- An original that another materialized view reads remains under this name, until that one is taken over too.
CREATE OR REPLACE FUNCTION trellis.set_aside_name(home name) RETURNS name
LANGUAGE sql STABLE
RETURN 'trellis_original_' || left(encode(trellis.digest(home), 'hex'), 16);

CREATE OR REPLACE FUNCTION trellis.set_aside(view_home name) RETURNS regclass
LANGUAGE sql STABLE
RETURN (SELECT trellis.relation_at(ARRAY[address[1], trellis.set_aside_name(home)]) FROM trellis.original WHERE home = view_home);

-- Drops the originals that were set aside, once nothing reads them.
CREATE OR REPLACE FUNCTION trellis.drop_unread_originals() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  unread regclass;
BEGIN
  LOOP
    SELECT aside INTO unread FROM trellis.original, trellis.set_aside(home) AS aside
    WHERE CASE WHEN aside IS NOT NULL THEN NOT EXISTS (SELECT FROM trellis.dependents(aside)) END;
    EXIT WHEN NOT FOUND;
    EXECUTE format('DROP %s %s', trellis.keyword(unread), unread);
  END LOOP;
END $$;
