-- What the user has put on a relation or built over it, and what becomes of each thing when another
-- relation, its heir, takes the name. The heir is a successor, a live view or a view that is given back.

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
-- What reads a live view above the relation reads that view, and is left out.
CREATE OR REPLACE FUNCTION trellis.views_over(relation regclass) RETURNS TABLE (view regclass, depth integer)
LANGUAGE sql STABLE
BEGIN ATOMIC
  WITH RECURSIVE above (reader, level) AS (
    SELECT relation::oid, 0
    UNION
    SELECT r.ev_class, level + 1
    FROM above JOIN pg_depend AS d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = reader AND d.classid = 'pg_rewrite'::regclass
      JOIN pg_rewrite AS r ON r.oid = d.objid AND r.ev_class <> reader
    WHERE level < 100 AND (level = 0 OR NOT EXISTS (SELECT FROM trellis.view WHERE live_view = reader)))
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

-- The relation that gets the indexes and the like. A live view can have none, so that is its table.
CREATE OR REPLACE FUNCTION trellis.keeper(v trellis.view, heir regclass) RETURNS regclass
LANGUAGE sql STABLE
RETURN CASE WHEN v.live AND trellis.keyword(heir) = 'VIEW' THEN v.target ELSE heir END;

-- Whether a materialized view is being taken over, and so will be gone soon.
CREATE OR REPLACE FUNCTION trellis.is_being_taken_over(relation regclass) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (SELECT FROM trellis.view WHERE target = relation AND successor IS NOT NULL)
    OR EXISTS (SELECT FROM trellis.installing
               WHERE xid = pg_current_xact_id_if_assigned() AND changed AND to_regclass(trellis.unescaped(name)) = relation);
END $$;

-- The dependents of a relation that gives way, each with its fate:
--
--   rebound  it reads the relation, and is bound to the heir where it stands
--   copied   it is on the relation, and is made again on the keeper
--   stays    with the relation, which remains under another name
--   dropped  it has left the view's file, or only speeds up or checks a table that is given up
--   stuck    it would be lost, so the relation cannot give way
CREATE OR REPLACE FUNCTION trellis.fates(v trellis.view, former regclass, heir regclass)
RETURNS TABLE (fate text, kind text, class regclass, object oid, name text, description text, columns name[], owner oid, reader regclass)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  keeper constant regclass := trellis.keeper(v, heir);
  taken_over constant boolean := NOT trellis.is_target(former) AND former IS DISTINCT FROM v.live_view;
BEGIN
  RETURN QUERY
  SELECT
    CASE
      WHEN keeper = former AND trellis.is_hidden(r.ev_class) THEN 'stays'
      WHEN d.kind IN ('VIEW', 'FUNCTION') OR p.polrelid <> former THEN 'rebound'
      WHEN keeper = former THEN 'stays'
      WHEN trellis.is_outgoing(v, d.kind, a.names[cardinality(a.names)]) THEN 'dropped'
      WHEN d.kind IS NULL THEN CASE WHEN taken_over AND trellis.is_being_taken_over(r.ev_class) THEN 'stays' ELSE 'stuck' END
      WHEN keeper <> heir THEN CASE d.kind WHEN 'INDEX' THEN 'copied' ELSE 'stuck' END
      WHEN trellis.keyword(heir) = 'TABLE' OR (trellis.keyword(heir) <> 'VIEW' AND d.kind IN ('INDEX', 'STATISTICS')) THEN 'copied'
      WHEN d.kind IN ('INDEX', 'STATISTICS', 'CONSTRAINT') THEN 'dropped'
      ELSE 'stuck'
    END,
    d.kind, d.class, d.object, a.names[cardinality(a.names)], d.description, d.columns, d.owner, r.ev_class::regclass
  FROM trellis.dependents(former) AS d
    LEFT JOIN pg_rewrite AS r ON d.class = 'pg_rewrite'::regclass AND r.oid = d.object
    LEFT JOIN pg_policy AS p ON d.kind = 'POLICY' AND p.oid = d.object
    CROSS JOIN LATERAL (SELECT (pg_identify_object_as_address(d.class, d.object, 0)).object_names) AS a (names);
END $$;

-- Gives the keeper the indexes and constraints of the former relation, under names of their own, and drops the
-- copies that are no longer needed. It can take long, and keeps no reader waiting. Says whether it did anything.
CREATE OR REPLACE FUNCTION trellis.copy_indexes(v trellis.view, former regclass, heir regclass) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  keeper constant regclass := trellis.keeper(v, heir);
  work record;
BEGIN
  FOR work IN
    WITH wanted AS (
      SELECT 'trellis_copy_' || object AS name, kind, class, object, description FROM trellis.fates(v, former, heir)
      WHERE fate = 'copied' AND kind IN ('INDEX', 'CONSTRAINT')
    ), present AS (
      SELECT names[cardinality(names)] AS name, kind, object
      FROM trellis.dependents(keeper), LATERAL (SELECT (pg_identify_object_as_address(class, object, 0)).object_names) AS a (names)
      WHERE kind IN ('INDEX', 'CONSTRAINT'))
    SELECT 1 AS turn, name AS description,
      CASE kind WHEN 'INDEX' THEN format('DROP INDEX %s', object::regclass) ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', keeper, name) END AS statement
    FROM present WHERE name NOT IN (SELECT name FROM wanted) AND NOT starts_with(name, 'trellis_index_')
    UNION ALL
    SELECT 2, format('NOT NULL on %I', old.attname), format('ALTER TABLE %s ALTER %I SET NOT NULL', keeper, old.attname)
    FROM pg_attribute AS old JOIN pg_attribute AS new ON new.attrelid = keeper AND new.attname = old.attname
    WHERE old.attrelid = former AND old.attnotnull AND NOT new.attnotnull AND trellis.keyword(keeper) = 'TABLE'
    UNION ALL
    SELECT 3, description, trellis.under_path(trellis.printed_path(class, object), CASE kind
      WHEN 'INDEX' THEN trellis.index_statement(object, name, keeper::text)
      ELSE format('ALTER TABLE %s ADD CONSTRAINT %I %s', keeper, name, pg_get_constraintdef(object)) END)
    FROM wanted WHERE name NOT IN (SELECT name FROM present)
    ORDER BY turn
  LOOP
    BEGIN
      EXECUTE work.statement;
    EXCEPTION WHEN integrity_constraint_violation OR syntax_error_or_access_rule_violation OR data_exception OR program_limit_exceeded THEN
      RAISE dependent_objects_still_exist USING
        MESSAGE = format('cannot replace %s: %s does not fit the new version: %s', former, work.description, SQLERRM);
    END;
  END LOOP;
  RETURN FOUND;
END $$;
