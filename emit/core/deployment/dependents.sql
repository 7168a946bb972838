-- What the user has put on a target or built over it, and how each thing moves to a successor.
-- Statements here are printed while the old relation has the name, and run when the new one has it.

-- Everything of the user's that depends on a relation, with the columns that it uses.
-- The kind is its SQL keyword, or NULL where there is no way to move it.
CREATE OR REPLACE FUNCTION trellis.dependents(relation regclass)
RETURNS TABLE (kind text, class regclass, object oid, description text, columns name[], owner oid)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT
    CASE
      WHEN d.by_type THEN NULL
      WHEN i.indexrelid IS NOT NULL THEN 'INDEX'
      WHEN k.conrelid = relation AND k.contype IN ('c', 'p', 'u', 'x') THEN 'CONSTRAINT'
      WHEN reader.relkind = 'v' AND reader.relpersistence = 'p' THEN 'VIEW'
      WHEN t.tgrelid = relation AND trellis.is_target(relation) THEN 'TRIGGER'
      WHEN p.oid IS NOT NULL THEN 'POLICY'
      WHEN m.oid IS NOT NULL THEN 'PUBLICATION'
      WHEN s.oid IS NOT NULL THEN 'STATISTICS'
      WHEN f.prosqlbody IS NOT NULL THEN 'FUNCTION'
    END,
    d.classid::regclass, d.objid,
    coalesce(pg_describe_object('pg_class'::regclass, reader.oid, 0), pg_describe_object(d.classid, d.objid, d.objsubid)),
    d.columns,
    coalesce(reader.relowner, f.proowner, s.stxowner,
      (SELECT relowner FROM pg_class WHERE oid = p.polrelid), (SELECT pubowner FROM pg_publication WHERE oid = m.prpubid))
  FROM (
    SELECT d.classid, d.objid, max(d.objsubid) AS objsubid, bool_or(d.refclassid = 'pg_type'::regclass) AS by_type,
      array_remove(array_agg(DISTINCT a.attname), NULL) AS columns
    FROM (SELECT 'pg_class'::regclass, relation::oid
          UNION ALL SELECT 'pg_type'::regclass, unnest(ARRAY[oid, typarray]) FROM pg_type WHERE typrelid = relation) AS part (class, object)
      JOIN pg_depend AS d ON d.refclassid = part.class AND d.refobjid = part.object AND d.deptype IN ('n', 'a')
      LEFT JOIN pg_attribute AS a ON a.attrelid = relation AND a.attnum = d.refobjsubid AND a.attnum > 0
    GROUP BY d.classid, d.objid) AS d
    LEFT JOIN pg_index AS i ON d.classid = 'pg_class'::regclass AND i.indexrelid = d.objid AND i.indrelid = relation
    LEFT JOIN pg_constraint AS k ON d.classid = 'pg_constraint'::regclass AND k.oid = d.objid
    LEFT JOIN pg_rewrite AS r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid AND r.rulename = '_RETURN'
    LEFT JOIN pg_class AS reader ON reader.oid = r.ev_class
    LEFT JOIN pg_trigger AS t ON d.classid = 'pg_trigger'::regclass AND t.oid = d.objid
    LEFT JOIN pg_policy AS p ON d.classid = 'pg_policy'::regclass AND p.oid = d.objid
    LEFT JOIN pg_publication_rel AS m ON d.classid = 'pg_publication_rel'::regclass AND m.oid = d.objid
    LEFT JOIN pg_statistic_ext AS s ON d.classid = 'pg_statistic_ext'::regclass AND s.oid = d.objid
    LEFT JOIN pg_proc AS f ON d.classid = 'pg_proc'::regclass AND f.oid = d.objid
  WHERE (i.indexrelid = trellis.key_index(relation) OR k.contype IN ('n', 't')
    OR reader.oid = relation OR reader.relnamespace = 'trellis_log'::regnamespace
    OR t.tgisinternal OR (SELECT pronamespace::regnamespace::text FROM pg_proc WHERE oid = t.tgfoid) IN ('trellis', 'trellis_log')) IS NOT TRUE;
END;

-- The views that read a relation, directly or not. Readers lock the deepest first.
CREATE OR REPLACE FUNCTION trellis.views_over(relation regclass) RETURNS TABLE (view regclass, depth integer)
LANGUAGE sql STABLE
BEGIN ATOMIC
  WITH RECURSIVE above (reader, level) AS (
    SELECT relation::oid, 0
    UNION
    SELECT r.ev_class, level + 1
    FROM above JOIN pg_depend AS d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = reader AND d.classid = 'pg_rewrite'::regclass
      JOIN pg_rewrite AS r ON r.oid = d.objid AND r.ev_class <> reader
    WHERE level < 100)
  SELECT reader::regclass, max(level) FROM above WHERE level > 0 GROUP BY reader;
END;

-- The statement that binds a dependent to whatever has the relation's name. Views and functions
-- are replaced where they stand, so their grants, comments and own dependents are never touched.
CREATE OR REPLACE FUNCTION trellis.rebinding(relation regclass, kind text, object oid) RETURNS text
LANGUAGE sql STABLE
RETURN CASE kind
  WHEN 'VIEW' THEN (
    SELECT format('CREATE OR REPLACE VIEW %s %s AS %s', c.oid::regclass,
      'WITH (' || nullif(array_to_string(c.reloptions, ', '), '') || ')', pg_get_viewdef(c.oid))
    FROM pg_rewrite AS r JOIN pg_class AS c ON c.oid = r.ev_class WHERE r.oid = object)
  WHEN 'FUNCTION' THEN pg_get_functiondef(object)
  WHEN 'STATISTICS' THEN (
    SELECT format('%s; ALTER STATISTICS %s.%I OWNER TO %s', pg_get_statisticsobjdef(oid), stxnamespace::regnamespace, stxname, stxowner::regrole)
    FROM pg_statistic_ext WHERE oid = object)
  WHEN 'TRIGGER' THEN (
    SELECT format('%s; ALTER TABLE %s %s TRIGGER %I', pg_get_triggerdef(oid), relation,
      CASE tgenabled WHEN 'D' THEN 'DISABLE' WHEN 'R' THEN 'ENABLE REPLICA' WHEN 'A' THEN 'ENABLE ALWAYS' ELSE 'ENABLE' END, tgname)
    FROM pg_trigger WHERE oid = object)
  WHEN 'POLICY' THEN (
    SELECT concat_ws(' ',
      CASE WHEN polrelid <> relation THEN format('ALTER POLICY %I ON %s', polname, polrelid::regclass)
      ELSE format('CREATE POLICY %I ON %s AS %s FOR %s TO %s', polname, relation,
        CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
        CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
        (SELECT string_agg(trellis.role_name(role), ', ') FROM unnest(polroles) AS role)) END,
      'USING (' || pg_get_expr(polqual, polrelid) || ')', 'WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')')
    FROM pg_policy WHERE oid = object)
  WHEN 'PUBLICATION' THEN (
    SELECT format('ALTER PUBLICATION %I ADD TABLE %s %s %s', p.pubname, relation,
      (SELECT '(' || string_agg(quote_ident(name), ', ') || ')' FROM trellis.columns_of(relation) WHERE attnum = ANY (m.prattrs::smallint[])),
      'WHERE (' || pg_get_expr(m.prqual, m.prrelid) || ')')
    FROM pg_publication_rel AS m JOIN pg_publication AS p ON p.oid = m.prpubid WHERE m.oid = object)
END;

-- Gives the successor the target's indexes and constraints, under names of their own, and no
-- others. It can take long, and keeps no reader of the target waiting. Says whether it did anything.
CREATE OR REPLACE FUNCTION trellis.copy_indexes(v trellis.view) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  work record;
BEGIN
  FOR work IN
    WITH wanted AS (
      SELECT 'trellis_copy_' || object AS name, kind, object, description FROM trellis.dependents(v.target) WHERE kind IN ('INDEX', 'CONSTRAINT')
    ), present AS (
      SELECT names[cardinality(names)] AS name, kind, object
      FROM trellis.dependents(v.successor), LATERAL (SELECT (pg_identify_object_as_address(class, object, 0)).object_names) AS a (names)
      WHERE kind IN ('INDEX', 'CONSTRAINT'))
    SELECT 1 AS turn, name AS description,
      CASE kind WHEN 'INDEX' THEN format('DROP INDEX %s', object::regclass) ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', v.successor, name) END AS statement
    FROM present WHERE name NOT IN (SELECT name FROM wanted)
    UNION ALL
    SELECT 2, format('NOT NULL on %I', old.attname), format('ALTER TABLE %s ALTER %I SET NOT NULL', v.successor, old.attname)
    FROM pg_attribute AS old JOIN pg_attribute AS new ON new.attrelid = v.successor AND new.attname = old.attname
    WHERE old.attrelid = v.target AND old.attnotnull AND NOT new.attnotnull
    UNION ALL
    SELECT 3, description, CASE kind
      WHEN 'INDEX' THEN trellis.index_statement(object, name, v.successor::text)
      ELSE format('ALTER TABLE %s ADD CONSTRAINT %I %s', v.successor, name, pg_get_constraintdef(object)) END
    FROM wanted WHERE name NOT IN (SELECT name FROM present)
    ORDER BY turn
  LOOP
    BEGIN
      EXECUTE work.statement;
    EXCEPTION WHEN integrity_constraint_violation OR syntax_error_or_access_rule_violation OR data_exception OR program_limit_exceeded THEN
      RAISE dependent_objects_still_exist USING
        MESSAGE = format('cannot replace %s: %s does not fit the new version: %s', v.target, work.description, SQLERRM);
    END;
  END LOOP;
  RETURN FOUND;
END $$;

-- Why the target cannot give way to its successor without something of the user's being lost or changed.
CREATE OR REPLACE FUNCTION trellis.obstacles(v trellis.view) RETURNS SETOF text
LANGUAGE sql STABLE
BEGIN ATOMIC
  WITH changed AS (
    SELECT name, old.type AS was, new.type, old.place IS DISTINCT FROM new.place AS moved
    FROM trellis.columns_of(v.target) AS old LEFT JOIN trellis.columns_of(v.successor) AS new USING (name)
  ), dependent AS (
    SELECT d.*, coalesce('the maintained view ' || above.name, d.description) AS subject
    FROM trellis.dependents(v.target) AS d
      LEFT JOIN pg_rewrite AS r ON d.kind = 'VIEW' AND r.oid = d.object
      LEFT JOIN trellis.view AS above ON above.home = (trellis.address(r.ev_class))[1])
  SELECT format('%s cannot be moved to another table', subject) FROM dependent WHERE kind IS NULL
  UNION
  SELECT format('%s belongs to role %s', subject, owner::regrole) FROM dependent WHERE NOT pg_has_role(owner, 'USAGE')
  UNION
  SELECT format('%s uses the column %I, which %s', subject, c.name, coalesce('changes from ' || c.was || ' to ' || c.type, 'goes'))
  FROM dependent JOIN changed AS c ON c.name = ANY (columns)
  WHERE c.type IS NULL OR (c.type <> c.was AND kind NOT IN ('INDEX', 'CONSTRAINT'))
  UNION
  -- An alias with a list of columns, after a table or a join, would give its names to other columns.
  SELECT format('%s names columns by position, and they move', subject)
  FROM dependent, replace(trellis.rebinding(v.target, kind, object), v.target::text || ' ', ') ') AS statement
  WHERE statement ~ '\) (\w+|"([^"]|"")+")\((\w+|"([^"]|"")+")[,)]' AND EXISTS (SELECT FROM changed WHERE moved)
    AND kind IN ('VIEW', 'FUNCTION', 'POLICY')
  UNION
  SELECT format('the maintained view %s uses its whole rows', above.name)
  FROM trellis.source AS s JOIN trellis.capture AS c USING (stem) JOIN trellis.view AS above ON above.id = s.view
  WHERE c.relation = v.target AND s.whole_row
  UNION
  SELECT format('the maintained view %s was compiled to read through it', above.name)
  FROM trellis.views_over(v.target) AS o JOIN trellis.view AS above ON trellis.address(o.view) = ARRAY[above.home::text, 'query']
  WHERE NOT EXISTS (SELECT FROM trellis.source AS s JOIN trellis.capture AS c USING (stem)
                    WHERE s.view = above.id AND c.relation IN (v.target, v.successor))
  UNION
  SELECT reason FROM pg_class AS c, unnest(ARRAY[
    CASE WHEN NOT pg_has_role(c.relowner, 'USAGE') THEN format('it belongs to role %s', c.relowner::regrole) END,
    CASE WHEN (SELECT option_value::boolean FROM pg_options_to_table(c.reloptions) WHERE option_name = 'security_invoker')
      THEN 'it is a security_invoker view, whose grants would show more on a table' END,
    CASE WHEN NOT has_schema_privilege(c.relnamespace, 'CREATE') THEN format('%I may not create tables in its schema', current_user) END,
    CASE WHEN EXISTS (SELECT FROM pg_seclabel WHERE classoid = c.tableoid AND objoid = c.oid) THEN 'it has security labels' END,
    (SELECT 'its replica identity is the key, which changes' FROM pg_index WHERE indexrelid = trellis.key_index(c.oid) AND indisreplident
       AND trellis.index_statement(indexrelid, '', '') IS DISTINCT FROM trellis.index_statement(trellis.key_index(v.successor), '', '')),
    (SELECT format('it inherits from %s', min(inhparent)::regclass) FROM pg_inherits WHERE inhrelid = c.oid HAVING count(*) > 0)]) AS reason
  WHERE c.oid = v.target AND reason IS NOT NULL;
END;

CREATE OR REPLACE FUNCTION trellis.refuse_obstacles(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  reasons constant text := (SELECT string_agg(reason, '; ' ORDER BY reason) FROM trellis.obstacles(v) AS reason);
BEGIN
  IF reasons IS NOT NULL THEN
    RAISE dependent_objects_still_exist USING
      MESSAGE = format('cannot replace %s: %s', v.target, reasons),
      HINT = 'Drop or change each of these first, and make it again after the switch. '
        'A maintained view can be detached, or changed in the same install.sql.';
  END IF;
END $$;

-- The statements that give the successor all that the target has. Those with an early turn
-- run while the old relation still exists, and the others when it has given up its names.
CREATE OR REPLACE FUNCTION trellis.handover(v trellis.view) RETURNS TABLE (turn integer, statement text)
LANGUAGE sql STABLE
BEGIN ATOMIC
  WITH dependent AS (
    SELECT d.*, d.kind IN ('VIEW', 'FUNCTION') OR p.polrelid <> v.target IS TRUE AS outside, names[cardinality(names)] AS name
    FROM trellis.dependents(v.target) AS d LEFT JOIN pg_policy AS p ON d.kind = 'POLICY' AND p.oid = d.object,
      LATERAL (SELECT (pg_identify_object_as_address(d.class, d.object, 0)).object_names) AS a (names)
  ), old AS (
    SELECT * FROM pg_class WHERE oid = v.target
  ), kept AS (
    SELECT a.attnum, a.attname, a.attacl FROM pg_attribute AS a JOIN trellis.columns_of(v.successor) AS new ON new.name = a.attname
    WHERE a.attrelid = v.target)
  SELECT * FROM (
    SELECT CASE WHEN outside THEN 1 WHEN kind = 'PUBLICATION' THEN 3 ELSE 5 END, CASE kind
      WHEN 'INDEX' THEN format('ALTER INDEX %I.%I RENAME TO %I', (trellis.address(v.target))[1], 'trellis_copy_' || object, name)
      WHEN 'CONSTRAINT' THEN format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I', v.target, 'trellis_copy_' || object, name)
      ELSE trellis.rebinding(v.target, kind, object) END
    FROM dependent
    UNION ALL
    SELECT 2, format('DROP %s %I.%I', CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'TABLE' END,
      (trellis.address(v.target))[1], 'trellis_former_' || v.id)
    FROM old
    UNION ALL
    SELECT 6, format('COMMENT ON %s %s IS %L', kind, (pg_identify_object(class, object, 0)).identity, c.description)
    FROM dependent JOIN pg_description AS c ON c.classoid = class AND c.objoid = object WHERE NOT outside
    UNION ALL
    SELECT 6, format('COMMENT ON %s IS %L', coalesce('COLUMN ' || v.target || '.' || quote_ident(attname), 'TABLE ' || v.target), c.description)
    FROM pg_description AS c LEFT JOIN kept ON attnum = c.objsubid
    WHERE c.classoid = 'pg_class'::regclass AND c.objoid = v.target AND (c.objsubid = 0 OR attname IS NOT NULL)
    UNION ALL
    SELECT 6, format('GRANT %s %s ON %s TO %s %s', g.privilege_type, '(' || quote_ident(acl.name) || ')', v.target,
      trellis.role_name(g.grantee), CASE WHEN g.is_grantable THEN 'WITH GRANT OPTION' END)
    FROM (SELECT NULL::name, relacl FROM old UNION ALL SELECT attname, attacl FROM kept) AS acl (name, items), aclexplode(acl.items) AS g
    WHERE g.grantee <> (SELECT relowner FROM old)
    UNION ALL
    SELECT 7, format('ALTER TABLE %s %s', v.target, action)
    FROM old, unnest(ARRAY[
      CASE WHEN relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
      CASE WHEN relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END,
      CASE WHEN relkind <> 'v' THEN 'SET (' || nullif(array_to_string(reloptions, ', '), '') || ')' END,
      (SELECT format('REPLICA IDENTITY USING INDEX %I', (trellis.address(
         CASE WHEN indexrelid = trellis.key_index(v.target) THEN trellis.key_index(v.successor) ELSE indexrelid END))[2])
       FROM pg_index WHERE indrelid = v.target AND indisreplident),
      CASE WHEN relkind = 'r' AND relreplident = 'd' THEN 'REPLICA IDENTITY DEFAULT' END,
      format('OWNER TO %s', relowner::regrole)]) AS action
    WHERE action IS NOT NULL
  ) AS steps;
END;
