-- What the system catalogs say about a relation.

-- Formats each name with pattern, and joins the results.
CREATE OR REPLACE FUNCTION trellis.each(names name[], pattern text, separator text DEFAULT '') RETURNS text
LANGUAGE sql STABLE
RETURN coalesce((SELECT string_agg(format(pattern, name), separator ORDER BY place)
                 FROM unnest(names) WITH ORDINALITY AS n (name, place)), '');

-- Which column of its table each column of an anchor reads. This follows renames and restores.
CREATE OR REPLACE FUNCTION trellis.anchored(anchor regclass)
RETURNS TABLE (place bigint, name name, relation oid, attnum smallint)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT origin.place, a.attname, origin.parts[1]::oid, origin.parts[2]::smallint
  FROM pg_rewrite AS r,
    regexp_matches(r.ev_action::text, ' :resorigtbl (\d+) :resorigcol (-?\d+)', 'g') WITH ORDINALITY AS origin (parts, place)
    JOIN pg_attribute AS a ON a.attrelid = anchor AND a.attnum = origin.place
  WHERE r.ev_class = anchor;
END;

CREATE OR REPLACE FUNCTION trellis.anchored_table(anchor regclass) RETURNS regclass
LANGUAGE sql STABLE
RETURN (
  SELECT d.refobjid FROM pg_rewrite AS r JOIN pg_depend AS d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
  WHERE r.ev_class = anchor AND d.refclassid = 'pg_class'::regclass AND d.refobjid <> anchor
  LIMIT 1);

-- A column's present name, even for a transaction whose snapshot is older than a rename.
CREATE OR REPLACE FUNCTION trellis.column_name(relation oid, attnum integer) RETURNS text
LANGUAGE sql STABLE
RETURN (pg_identify_object_as_address('pg_class'::regclass, relation, attnum)).object_names[3];

-- Whether a plain table has inheritance children, whose rows its statement triggers take for its own.
CREATE OR REPLACE FUNCTION trellis.has_children(relation oid) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_inherits JOIN pg_class ON oid = inhparent WHERE inhparent = relation AND relkind = 'r');

CREATE OR REPLACE FUNCTION trellis.leaves(relation regclass) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  -- pg_partition_tree would lock every partition.
  RETURN ARRAY(
    WITH RECURSIVE tree (member) AS (
      SELECT inhrelid FROM pg_inherits WHERE inhparent = relation AND NOT inhdetachpending
      UNION ALL
      SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = member AND NOT inhdetachpending)
    SELECT member FROM tree JOIN pg_class ON oid = member WHERE relkind <> 'p' ORDER BY 1);
END $$;

-- A column's type without domains and modifiers, and its collation. When packed, the array of that, if there is one.
CREATE OR REPLACE FUNCTION trellis.bare_type(relation regclass, attnum smallint, packed boolean DEFAULT false) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    WITH RECURSIVE chain (type, collated) AS (
      SELECT a.atttypid, a.attcollation FROM pg_attribute AS a WHERE a.attrelid = relation AND a.attnum = bare_type.attnum
      UNION ALL
      SELECT t.typbasetype, collated FROM chain JOIN pg_type AS t ON t.oid = type WHERE t.typtype = 'd')
    SELECT format_type(CASE WHEN NOT packed THEN type WHEN t.typelem = 0 THEN nullif(t.typarray, 0) END, -1)
      || CASE WHEN collated <> t.typcollation THEN ' COLLATE ' || collated::regcollation ELSE '' END
    FROM chain JOIN pg_type AS t ON t.oid = type
    WHERE t.typtype <> 'd');
END $$;

-- A qualified name without Unicode escapes, which parse_ident and to_regclass cannot read.
CREATE OR REPLACE FUNCTION trellis.unescaped(name text) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT string_agg(CASE WHEN starts_with(part[1], 'U&') THEN unistr(substr(part[1], 3)) ELSE part[1] END, '.' ORDER BY place)
        FROM regexp_matches(name, '(?:U&)?"(?:[^"]|"")*"|[^.]+', 'g') WITH ORDINALITY AS p (part, place));

-- A relation's schema and name, unquoted.
CREATE OR REPLACE FUNCTION trellis.address(relation regclass) RETURNS text[]
LANGUAGE sql STABLE
RETURN (pg_identify_object_as_address('pg_class'::regclass, relation, 0)).object_names;

CREATE OR REPLACE FUNCTION trellis.columns_of(relation regclass) RETURNS TABLE (place bigint, attnum smallint, name name, type text)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT row_number() OVER (ORDER BY a.attnum), a.attnum, a.attname,
    format_type(a.atttypid, a.atttypmod)
      || CASE WHEN a.attcollation <> t.typcollation THEN ' COLLATE ' || a.attcollation::regcollation ELSE '' END
  FROM pg_attribute AS a JOIN pg_type AS t ON t.oid = a.atttypid
  WHERE a.attrelid = relation AND a.attnum > 0;
END;
