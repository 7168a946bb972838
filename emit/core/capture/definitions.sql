-- The part of the audit that watches what a view's query was compiled against.

-- Hashes of what a view's query is made of. The first covers what is compiled in: the plain views that
-- it reads through, and the names of its functions and operators. The second covers what a build
-- can catch up with: the bodies of those functions, its generated columns and composite types, and the enum labels that it turns into text.
CREATE OR REPLACE FUNCTION trellis.dependencies(home name, OUT read_through text, OUT definitions text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  own_query constant regclass := format('%I.query', home);
  spelled constant regclass := to_regclass(format('%I.spelled', home));
BEGIN
  WITH RECURSIVE used (class, object, attnum, by_name) AS (
    SELECT 'pg_class'::regclass::oid, own_query::oid, 0, true
    UNION
    SELECT d.refclassid, d.refobjid, d.refobjsubid, class = 'pg_class'::regclass
    FROM used LEFT JOIN pg_rewrite AS r ON r.ev_class = object AND class = 'pg_class'::regclass
      JOIN pg_depend AS d ON d.classid = CASE WHEN r.oid IS NULL THEN class ELSE 'pg_rewrite'::regclass END AND d.objid = coalesce(r.oid, object)
    WHERE r.oid IS NOT NULL OR class IN ('pg_proc'::regclass, 'pg_operator'::regclass))
  SELECT
    -- The rule's OID comes first, to tell a restored database from a changed view.
    (SELECT oid FROM pg_rewrite WHERE ev_class = own_query) || ' ' || nullif(concat(
      (SELECT sum(hashtext(regexp_replace(ev_action::text, ':(location|stmt_location|stmt_len) -?\d+', '', 'g')))
       FROM pg_rewrite WHERE ev_class = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_class'::regclass AND object <> own_query))),
      (SELECT sum(hashtext(concat(object, (pg_identify_object_as_address(class, object, 0)).object_names)))
       FROM used WHERE by_name AND class IN ('pg_proc'::regclass, 'pg_operator'::regclass, 'pg_collation'::regclass))), ''),
    nullif(concat(
      (SELECT sum(hashtext(concat(prosrc, prosqlbody, proisstrict, proconfig)))
       FROM pg_proc WHERE oid = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_proc'::regclass))),
      -- SET EXPRESSION rewrites a generated column, and fires no trigger.
      (SELECT sum(d.oid::bigint) FROM used JOIN pg_attrdef AS d ON class = 'pg_class'::regclass AND d.adrelid = object AND d.adnum = used.attnum
         JOIN pg_attribute AS a ON a.attrelid = object AND a.attnum = used.attnum AND a.attgenerated <> ''),
      -- A new attribute changes the text and the hash of every value of a composite type.
      (WITH RECURSIVE part (type, attnum) AS (
         SELECT a.atttypid, 0::smallint FROM used JOIN pg_attribute AS a ON class = 'pg_class'::regclass AND a.attrelid = object AND a.attnum = used.attnum
         UNION
         SELECT coalesce(a.atttypid, nullif(t.typbasetype, 0), t.typelem), coalesce(a.attnum, 0::smallint)
         FROM part JOIN pg_type AS t ON t.oid = type LEFT JOIN pg_attribute AS a ON a.attrelid = t.typrelid AND a.attnum > 0)
       SELECT sum(hashtext(concat(type, ' ', attnum))) FROM part WHERE attnum > 0),
      (SELECT sum(hashtext(concat(oid, enumlabel))) FROM pg_enum
       WHERE enumtypid = ANY (ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = spelled)))), '')
  INTO read_through, definitions;
END $$;

CREATE OR REPLACE FUNCTION trellis.audit_dependencies(v trellis.view) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  present constant record := trellis.dependencies(v.home);
  routine pg_proc;
BEGIN
  IF (present.read_through, present.definitions) IS NOT DISTINCT FROM (v.read_through, v.definitions) THEN
    RETURN false;
  END IF;
  IF present.read_through <> v.read_through AND split_part(present.read_through, ' ', 1) = split_part(v.read_through, ' ', 1) THEN
    PERFORM trellis.stop('a plain view that it reads was replaced, or a function that it calls was renamed; '
      'compile it again, then detach and install it');
  END IF;
  IF present.definitions IS DISTINCT FROM v.definitions THEN
    PERFORM trellis.require_build(v.id, 'a function, a generated column or a type that it uses has changed');
    -- A kept plan may hold the old function's result as a constant. Altering a routine ends its plans in every session.
    FOR routine IN SELECT * FROM pg_proc WHERE pronamespace = to_regnamespace(quote_ident(v.home)) AND prokind = 'f' LOOP
      EXECUTE format('ALTER FUNCTION %s COST %s', routine.oid::regprocedure, routine.procost);
    END LOOP;
  END IF;
  UPDATE trellis.view SET read_through = present.read_through, definitions = present.definitions WHERE id = v.id;
  RETURN true;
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
