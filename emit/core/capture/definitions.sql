-- The part of the audit that watches what a view's query was compiled against.

-- Everything but PostgreSQL's built-in objects that a view's result depends on, and how each is reached:
--
--   query    the query names it, or a plain view that it reads through does
--   routine  a function uses it
--   column   it is the type or the collation of a column that is read, or part of one
CREATE OR REPLACE FUNCTION trellis.used_objects(home name) RETURNS TABLE (class regclass, object oid, attnum integer, via text)
LANGUAGE plpgsql STABLE ROWS 20 SET plan_cache_mode = force_generic_plan SET jit = off AS $$
#variable_conflict use_column
BEGIN
  RETURN QUERY
  WITH RECURSIVE used (class, object, attnum, via) AS (
    -- The anchors name the columns that the query reads as a whole row.
    SELECT 'pg_class'::regclass, c.oid, 0, 'query'
    FROM pg_depend AS d, LATERAL (SELECT oid, relname FROM pg_class WHERE oid = d.objid AND relkind = 'v' OFFSET 0) AS c
    WHERE d.refclassid = 'pg_namespace'::regclass AND d.refobjid = to_regnamespace(quote_ident(home)) AND d.classid = 'pg_class'::regclass
      AND (c.relname IN ('query', 'inlined', 'inlined_uses') OR c.relname LIKE '%\_source')
    UNION
    SELECT next.* FROM used AS u, LATERAL (
      SELECT d.refclassid::regclass, d.refobjid, d.refobjsubid, u.via
      FROM pg_rewrite AS r JOIN pg_depend AS d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
      WHERE u.class = 'pg_class'::regclass AND r.ev_class = u.object AND r.rulename = '_RETURN'
      UNION ALL
      SELECT d.refclassid, d.refobjid, d.refobjsubid, CASE WHEN u.class = d.refclassid AND u.class = 'pg_type'::regclass THEN u.via ELSE 'routine' END
      FROM pg_depend AS d
      WHERE u.class <> 'pg_class'::regclass AND d.classid = u.class AND d.objid = u.object
        AND (d.deptype IN ('n', 'e') OR d.refclassid = 'pg_type'::regclass) AND d.refclassid NOT IN ('pg_namespace'::regclass, 'pg_language'::regclass)
      UNION ALL
      SELECT part.class, part.object, 0, CASE WHEN u.class = 'pg_type'::regclass AND part.class = u.class THEN u.via ELSE 'column' END
      FROM pg_attribute AS a, LATERAL (VALUES ('pg_type'::regclass, a.atttypid), ('pg_collation', a.attcollation)) AS part (class, object)
      WHERE a.attrelid = CASE u.class WHEN 'pg_class'::regclass THEN u.object WHEN 'pg_type'::regclass THEN (SELECT typrelid FROM pg_type WHERE oid = u.object) END
        AND (u.class = 'pg_type'::regclass OR a.attnum = u.attnum)
      UNION ALL
      -- A domain's checks run where a value is cast to it.
      SELECT 'pg_constraint'::regclass, oid, 0, 'routine' FROM pg_constraint WHERE u.class = 'pg_type'::regclass AND u.via <> 'column' AND contypid = u.object
      UNION ALL
      -- to_json, quote_literal and their kin look for such a cast each time, as sorting and hashing do for these functions.
      SELECT 'pg_proc'::regclass, castfunc, 0, 'routine' FROM pg_cast
      WHERE u.class = 'pg_type'::regclass AND castsource = u.object AND casttarget IN ('json'::regtype, 'text'::regtype)
      UNION ALL
      SELECT 'pg_proc'::regclass, p.amproc, 0, 'routine'
      FROM pg_opclass AS c JOIN pg_amproc AS p ON p.amprocfamily = c.opcfamily AND p.amproclefttype = c.opcintype
      WHERE u.class = 'pg_type'::regclass AND c.opcintype = u.object AND c.opcdefault
        AND c.opcmethod IN (SELECT oid FROM pg_am WHERE amname IN ('btree', 'hash'))
      UNION ALL
      -- PostgreSQL records nothing for a body in quotes, so any function of the same owner with a name that it calls counts.
      SELECT 'pg_proc'::regclass, called.oid, 0, 'routine'
      FROM pg_proc AS p, regexp_matches(p.prosrc, '(?:"((?:[^"]|"")+)"|([[:alnum:]_$]+))\s*\(', 'g') AS word, pg_proc AS called
      WHERE u.class = 'pg_proc'::regclass AND p.oid = u.object AND called.proname = coalesce(replace(word[1], '""', '"'), lower(word[2]))::name
        AND called.proowner = p.proowner AND called.pronamespace::regnamespace::text !~ '^trellis($|_)'
    ) AS next (class, object, attnum, via)
    -- Lower OIDs are pinned. A live view stands for its table, whatever its definition is at the moment.
    WHERE next.object >= 12000 AND NOT EXISTS (SELECT FROM trellis.view AS v WHERE (next.class, next.object) = ('pg_class'::regclass, v.live_view)))
  SELECT * FROM used;
END $$;

-- A catalog entry's hash, without the places in the statement at which its expressions stood.
CREATE OR REPLACE FUNCTION trellis.entry_hash(entry text) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN hashtextextended(regexp_replace(entry, ':(\w*location|stmt_len|\w*list_start|\w*list_end) -?\d+', '', 'g'), 0);

-- The tables, clocks and volatile functions that a function's body names. The compiler accepts one
-- that is not declared IMMUTABLE only if it has none, and a new body must not bring any.
CREATE OR REPLACE FUNCTION trellis.changing_inputs(routine oid) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  body constant text := (
    SELECT lower(regexp_replace(coalesce(pg_get_function_sqlbody(oid), prosrc), '--[^\n]*|''[^'']*''', ' ', 'g'))
    FROM pg_proc WHERE oid = routine AND provolatile <> 'i');
BEGIN
  RETURN QUERY
  SELECT word[1]
  FROM regexp_matches(body,
    '\m(current_(?:date|time|timestamp|setting)|localtime(?:stamp)?|(?:statement|transaction)_timestamp|now(?=\s*\())\M', 'g') AS word
  UNION
  SELECT word[1] FROM regexp_matches(body, '(\w+)\s*\(', 'g') AS word
  WHERE (SELECT bool_and(provolatile = 'v') FROM pg_proc WHERE proname = word[1]::name AND pronamespace = 'pg_catalog'::regnamespace)
  UNION
  SELECT word[1] FROM regexp_matches(body, '\m(?:from|join|table)\s+(?:only\s+)?(?:"?\w+"?\.)?"?(\w+)', 'g') AS word
  WHERE EXISTS (SELECT FROM pg_class WHERE lower(relname) = word[1] AND relkind IN ('r', 'p', 'v', 'm', 'f'));
END $$;

-- Hashes of what a view's query is made of, or NULLs if that is only tables and built-in objects. The first covers what
-- is compiled in, and a change to it stops the view. The second covers what a build can catch up with.
CREATE OR REPLACE FUNCTION trellis.dependencies(home name, OUT read_through text, OUT definitions text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET quote_all_identifiers = off AS $$
DECLARE
  own_query constant regclass := format('%I.query', home);
  spelled constant regclass := to_regclass(format('%I.spelled', home));
  -- The SQL of format 1 looks its casts up at every plan. Later SQL binds them at install, and has this function.
  looks_casts_up constant boolean := to_regprocedure(format('%I.run_query()', home)) IS NULL;
BEGIN
  IF NOT EXISTS (SELECT FROM trellis.watched_entries(home)) THEN
    RETURN;
  END IF;
  WITH used AS MATERIALIZED (SELECT * FROM trellis.used_objects(home)),
    types AS MATERIALIZED (SELECT t.*, via FROM used JOIN pg_type AS t ON class = 'pg_type'::regclass AND t.oid = object),
    rules AS MATERIALIZED (
      SELECT r.ev_class, r.ev_action::text AS tree FROM pg_rewrite AS r JOIN pg_class AS c ON c.oid = r.ev_class
      WHERE r.ev_class = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_class'::regclass))
        AND (c.oid = own_query OR c.relnamespace <> to_regnamespace(quote_ident(home)))),
    compiled (entry) AS (
      SELECT tree FROM rules WHERE ev_class <> own_query
      UNION ALL
      -- The names that generated SQL may use.
      SELECT concat(object, (pg_identify_object_as_address(class, object, attnum)).object_names) FROM used
      WHERE via = 'query' AND class = ANY ('{pg_proc,pg_operator,pg_collation,pg_ts_config,pg_ts_dict}'::regclass[])
      UNION ALL
      SELECT concat(object, ' ', attnum, trellis.column_name(object, attnum)) FROM used
      WHERE via = 'query' AND class = 'pg_class'::regclass AND attnum > 0 AND object IN (SELECT typrelid FROM types)
      UNION ALL
      -- The casts that the query uses, and those that would take the place of one that it makes through text.
      SELECT concat_ws(' ', castsource, casttarget, castfunc) FROM pg_cast
      WHERE looks_casts_up AND oid >= 16384 AND castmethod <> 'i' AND (
        castfunc IN (SELECT object FROM used WHERE via = 'query' AND class = 'pg_proc'::regclass)
        OR EXISTS (SELECT FROM rules WHERE tree ~ format(':resulttype %s ', casttarget) AND tree ~ format('type %s ', castsource)))
      UNION ALL
      -- The functions whose bodies were written into the view.
      SELECT concat_ws(' ', p.oid, prosrc, prosqlbody, proisstrict, proconfig, proargdefaults, proargnames)
      FROM pg_rewrite AS r JOIN pg_depend AS d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
        JOIN pg_proc AS p ON d.refclassid = 'pg_proc'::regclass AND p.oid = d.refobjid
      WHERE r.ev_class = to_regclass(format('%I.inlined', home))
      UNION ALL
      SELECT concat(object, trellis.changing_inputs(object)) FROM used WHERE class = 'pg_proc'::regclass),
    defined (entry) AS (
      -- The whole entry less what is known to be harmless, so that what a later PostgreSQL adds to it counts.
      SELECT concat(
        to_jsonb(p) - '{proname,pronamespace,proowner,proacl,procost,prorows,proparallel,proleakproof}'::text[],
        CASE WHEN prosecdef THEN proowner END, (SELECT to_jsonb(a) - 'aggfnoid' FROM pg_aggregate AS a WHERE aggfnoid = p.oid))
      FROM pg_proc AS p WHERE oid = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_proc'::regclass))
      UNION ALL
      -- SET EXPRESSION rewrites a generated column, and fires no trigger.
      SELECT d.oid::text FROM used JOIN pg_attrdef AS d ON class = 'pg_class'::regclass AND d.adrelid = object AND d.adnum = used.attnum
        JOIN pg_attribute AS a ON a.attrelid = object AND a.attnum = used.attnum AND a.attgenerated <> ''
      UNION ALL
      SELECT concat_ws(' ', attrelid, attnum, attname, atttypid, atttypmod, attcollation) FROM pg_attribute
      WHERE attrelid = ANY (ARRAY(SELECT typrelid FROM types)) AND attnum > 0
      UNION ALL
      SELECT concat(oid, enumlabel) FROM pg_enum
      WHERE enumtypid = ANY (ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = spelled UNION SELECT oid FROM types WHERE via = 'routine'))
      UNION ALL
      SELECT DISTINCT concat(oid, 'not null') FROM types WHERE typnotnull AND via <> 'column'
      UNION ALL
      SELECT concat(contypid, conbin) FROM pg_constraint WHERE oid = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_constraint'::regclass))
      UNION ALL
      SELECT concat_ws(' ', castsource, casttarget, castfunc) FROM pg_cast
      WHERE castsource IN (SELECT oid FROM types) AND casttarget IN ('json'::regtype, 'text'::regtype) AND castmethod <> 'i'
      UNION ALL
      SELECT concat_ws(' ', oid, collversion) FROM pg_collation WHERE oid = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_collation'::regclass))
      UNION ALL
      SELECT m::text FROM pg_ts_config_map AS m WHERE mapcfg = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_ts_config'::regclass))
      UNION ALL
      SELECT concat(oid, dictinitoption) FROM pg_ts_dict WHERE oid = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_ts_dict'::regclass))
      UNION ALL
      SELECT concat(extname, extversion) FROM pg_extension WHERE oid = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_extension'::regclass)))
  SELECT
    -- The rule's OID comes first, to tell a restored database from a changed view.
    concat((SELECT oid FROM pg_rewrite WHERE ev_class = own_query), ' ', (SELECT sum(trellis.entry_hash(entry)) FROM compiled)),
    concat((SELECT sum(trellis.entry_hash(entry)) FROM defined))
  INTO read_through, definitions;
END $$;

-- A composite value's hash, order and equality change when its type gains or loses an attribute, and a build mends no index.
-- So those that may hold such values are made again, without the rows that have become equal. The view is about to be built.
CREATE OR REPLACE FUNCTION trellis.reindex_composites(v trellis.view) RETURNS void
LANGUAGE plpgsql SET enable_indexscan = off SET enable_indexonlyscan = off AS $$
DECLARE
  stale record;
BEGIN
  FOR stale IN
    SELECT i.indexrelid::regclass AS index, i.indrelid::regclass AS relation,
      (SELECT string_agg(pg_get_indexdef(i.indexrelid, place, false), ', ') FROM generate_series(1, i.indnkeyatts) AS place WHERE i.indisunique) AS key
    FROM pg_index AS i JOIN pg_class AS t ON t.oid = i.indrelid
    WHERE (t.oid = v.target OR t.relnamespace = to_regnamespace(quote_ident(v.home)))
      AND EXISTS (SELECT FROM trellis.watch WHERE view = v.id AND catalog = 'pg_attribute')
      AND (strpos(i.indexprs::text, format(':funcid %s ', 'hash_record_extended'::regproc::oid)) > 0 OR EXISTS (
        SELECT FROM pg_attribute AS a JOIN pg_type AS y ON y.oid = a.atttypid
        WHERE a.attrelid = i.indexrelid AND y.typnamespace <> 'pg_catalog'::regnamespace AND y.typcategory IN ('C', 'A', 'R')))
  LOOP
    IF stale.key IS NOT NULL THEN
      EXECUTE format($sql$
        DELETE FROM %1$s WHERE ctid = ANY (ARRAY(
          SELECT place FROM (SELECT ctid, row_number() OVER (PARTITION BY %2$s) FROM %1$s) AS r (place, copy) WHERE copy > 1))$sql$,
        stale.relation, stale.key);
    END IF;
    EXECUTE format('REINDEX INDEX %s', stale.index);
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION trellis.audit_dependencies(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  present constant record := trellis.dependencies(v.home);
  routine pg_proc;
BEGIN
  IF (present.read_through, present.definitions) IS NOT DISTINCT FROM (v.read_through, v.definitions) THEN
    RETURN;
  END IF;
  IF present.read_through <> v.read_through AND split_part(present.read_through, ' ', 1) = split_part(v.read_through, ' ', 1) THEN
    PERFORM trellis.stop('a plain view, an inlined function or a cast that it uses was replaced, something that it names was renamed, '
      'or a function that it calls has come to depend on more than its arguments; compile it again, then detach and install it');
  END IF;
  IF present.definitions IS DISTINCT FROM v.definitions THEN
    PERFORM trellis.require_build(v.id, 'a function, a generated column or a type that it uses has changed');
    PERFORM trellis.reindex_composites(v);
    -- A kept plan may hold the old function's result as a constant. Altering a routine ends its plans in every session.
    FOR routine IN SELECT * FROM pg_proc WHERE pronamespace = to_regnamespace(quote_ident(v.home)) AND prokind = 'f' LOOP
      EXECUTE format('ALTER FUNCTION %s COST %s', routine.oid::regprocedure, routine.procost);
    END LOOP;
  END IF;
  UPDATE trellis.view SET read_through = present.read_through, definitions = present.definitions WHERE id = v.id;
END $$;

-- Stops the view unless each key that it relies on is enforced.
CREATE OR REPLACE FUNCTION trellis.audit_keys(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  key record;
BEGIN
  FOR n IN 1..v.relied_on LOOP
    SELECT min(relation)::regclass AS relation, array_agg(attnum) AS attnums,
      string_agg(quote_ident(trellis.column_name(relation, attnum)), ', ' ORDER BY place) AS names
    INTO key FROM trellis.anchored(trellis.hidden(v, 'unique', n::text)::regclass);
    IF NOT EXISTS (
      SELECT FROM pg_index JOIN pg_class AS t ON t.oid = indrelid
      WHERE indrelid = key.relation AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL
        AND (indkey::smallint[])[0:indnkeyatts - 1] <@ key.attnums AND (t.relkind = 'p' OR trellis.leaves(t.oid) = '{}')
    ) THEN
      PERFORM trellis.stop(format('%s was compiled for a unique key on %s (%s), and there is none; add it, or compile and install the view again',
        v.name, key.relation, key.names));
    END IF;
  END LOOP;
END $$;
