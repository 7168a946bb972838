-- The handover, by which a relation's heir takes its name and all that the user has on it or over it.
-- Statements here are printed while the former relation has the name, and run when the heir has it.

-- What a handover from this relation locks, in the order in which a reader does: the views and the tables
-- with policies that are bound again, and then the relation. Those of other roles are obstacles, and are left out.
CREATE OR REPLACE FUNCTION trellis.with_readers(former regclass) RETURNS regclass[]
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
  RETURN ARRAY(
    SELECT coalesce(o.view, p.polrelid)
    FROM trellis.dependents(former) AS d
      LEFT JOIN (pg_rewrite AS r JOIN trellis.views_over(former) AS o ON o.view = r.ev_class) ON d.kind = 'VIEW' AND r.oid = d.object
      LEFT JOIN pg_policy AS p ON d.kind = 'POLICY' AND p.oid = d.object
    WHERE d.kind IN ('VIEW', 'POLICY') AND pg_has_role(d.owner, 'USAGE')
    ORDER BY o.depth DESC NULLS LAST, 1) || former;
END $$;

-- The statements of a handover. Turn 2 disposes of the former relation, which frees the names of its indexes.
CREATE OR REPLACE FUNCTION trellis.handover(v trellis.view, former regclass, heir regclass) RETURNS TABLE (turn integer, statement text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  keeper constant regclass := trellis.keeper(v, heir);
  old constant pg_class := (SELECT c FROM pg_class AS c WHERE oid = former);
  schema constant text := (trellis.address(former))[1];
  aside constant text := format('%I.%I', schema, 'trellis_former_' || v.id);
BEGIN
  RETURN QUERY
  WITH dependent AS (
    SELECT * FROM trellis.fates(v, former, heir)
  ), disposal AS (
    SELECT EXISTS (SELECT FROM dependent WHERE fate = 'stays') AS still_read WHERE keeper <> former)
  SELECT CASE WHEN fate = 'rebound' THEN 1 WHEN kind = 'PUBLICATION' THEN 3 ELSE 5 END, CASE kind
    WHEN 'INDEX' THEN format('ALTER INDEX %I.%I RENAME TO %I', schema, 'trellis_copy_' || object, name)
    WHEN 'CONSTRAINT' THEN format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I', former, 'trellis_copy_' || object, name)
    ELSE trellis.under_path(trellis.printed_path(class, object), trellis.rebinding(former, kind, object)) END
  FROM dependent WHERE fate IN ('rebound', 'copied')
  UNION ALL
  SELECT 2, CASE WHEN still_read THEN format('ALTER TABLE %s RENAME TO %I', aside, trellis.set_aside_name(v.home))
                 ELSE format('DROP %s %s', trellis.keyword(former), aside) END
  FROM disposal
  UNION ALL
  SELECT 2, format('DROP %s %s', kind, (pg_identify_object(class, object, 0)).identity)
  FROM dependent, disposal WHERE still_read AND fate IN ('copied', 'dropped')
  UNION ALL
  SELECT 6, format('COMMENT ON %s %s IS %L', kind, (pg_identify_object(class, object, 0)).identity, c.description)
  FROM dependent JOIN pg_description AS c ON c.classoid = class AND c.objoid = object WHERE fate = 'copied'
  UNION ALL
  SELECT 6, trellis.grants_and_comments(former, heir)
  UNION ALL
  SELECT 7, format('ALTER TABLE %s %s', former, action)
  FROM unnest(ARRAY[
    CASE WHEN old.relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
    CASE WHEN old.relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END,
    CASE WHEN old.relkind <> 'v' THEN 'SET (' || nullif(array_to_string(old.reloptions, ', '), '') || ')' END,
    (SELECT format('REPLICA IDENTITY USING INDEX %I', (trellis.address(
       CASE WHEN indexrelid = trellis.key_index(former) THEN trellis.key_index(heir) ELSE indexrelid END))[2])
     FROM pg_index WHERE indrelid = former AND indisreplident),
    CASE WHEN old.relkind = 'r' AND old.relreplident = 'd' THEN 'REPLICA IDENTITY DEFAULT' END]) AS action
  WHERE action IS NOT NULL AND trellis.keyword(heir) = 'TABLE'
  UNION ALL
  SELECT 8, format('ALTER TABLE %s OWNER TO %s', former, old.relowner::regrole);
END $$;

-- Takes away a relation's comments, and all rights on it but its owner's.
CREATE OR REPLACE FUNCTION trellis.strip(relation regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  statement text;
BEGIN
  FOR statement IN
    SELECT DISTINCT format('REVOKE ALL ON %s FROM %s CASCADE', relation, trellis.role_name(g.grantee))
    FROM pg_class AS c, LATERAL (SELECT c.relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = c.oid) AS acl (items), aclexplode(acl.items) AS g
    WHERE c.oid = relation AND g.grantee <> c.relowner
    UNION ALL
    SELECT format('COMMENT ON %s %s IS NULL', CASE objsubid WHEN 0 THEN trellis.keyword(relation) ELSE 'COLUMN' END,
      (pg_identify_object(classoid, objoid, objsubid)).identity)
    FROM pg_description WHERE classoid = 'pg_class'::regclass AND objoid = relation
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;

-- The views whose queries are as the audit last saw them.
CREATE OR REPLACE FUNCTION trellis.unchanged_views() RETURNS integer[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT id FROM trellis.view
    WHERE CASE WHEN coalesce(read_through, definitions) IS NOT NULL AND to_regclass(format('%I.query', home)) IS NOT NULL
      THEN ROW(read_through, definitions) IS NOT DISTINCT FROM trellis.dependencies(home) END);
END $$;

-- Binding a view or a function again must not look to the audit like a change to it.
CREATE OR REPLACE FUNCTION trellis.keep_unchanged(views integer[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET (read_through, definitions) = (SELECT * FROM trellis.dependencies(home))
  WHERE CASE WHEN id = ANY (views) THEN ROW(read_through, definitions) IS DISTINCT FROM trellis.dependencies(home) END;
END $$;

-- Gives the heir the former relation's name, and all that goes with it. The caller has locked both, has
-- refused the obstacles and copied the indexes. refill runs when the heir is published but has no trigger yet.
CREATE OR REPLACE FUNCTION trellis.hand_over(v trellis.view, former regclass, heir regclass, refill text DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
  address constant text[] := trellis.address(former);
  stays constant boolean := trellis.keeper(v, heir) = former;
  statements constant text[] := ARRAY(
    SELECT statement FROM (SELECT * FROM trellis.handover(v, former, heir) UNION ALL SELECT 4, refill) AS steps
    WHERE statement IS NOT NULL ORDER BY turn);
  statement text;
BEGIN
  IF stays THEN
    PERFORM trellis.move_relation(former, trellis.stored_address(address));
    PERFORM trellis.strip(former);
  ELSE
    EXECUTE format('ALTER TABLE %s RENAME TO %I', former, 'trellis_former_' || v.id);
  END IF;
  PERFORM trellis.move_relation(heir, address);
  FOREACH statement IN ARRAY statements LOOP
    EXECUTE statement;
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION trellis.with_options(options text[]) RETURNS text
LANGUAGE sql STABLE
RETURN 'WITH (' || nullif(array_to_string(options, ', '), '') || ')';

-- Gives a plain view another query where it stands, and says whether its columns allowed that.
CREATE OR REPLACE FUNCTION trellis.redefine_view(view regclass, options text[], query text, path text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE trellis.under_path(path, format('CREATE OR REPLACE VIEW %s %s AS %s', view, trellis.with_options(options), query));
  RETURN true;
EXCEPTION WHEN invalid_table_definition THEN
  RETURN false;
END $$;

-- Makes a view that is to take an address, beside it. A materialized one is left empty.
CREATE OR REPLACE FUNCTION trellis.create_heir(
  v trellis.view, address text[], materialized boolean, options text[], query text, path text DEFAULT NULL) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
  heir constant text := format('%I.%I', address[1], 'trellis_heir_' || v.id);
BEGIN
  EXECUTE trellis.under_path(path, format(
    CASE WHEN materialized THEN 'CREATE MATERIALIZED VIEW %s %s AS %s WITH NO DATA' ELSE 'CREATE VIEW %s %s AS %s' END,
    heir, trellis.with_options(options), query));
  PERFORM trellis.strip(heir::regclass);  -- of what default privileges gave
  RETURN heir::regclass;
END $$;
