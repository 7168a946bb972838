-- One line per object of the schema $1 that a query can use, as ../builtin.go reads them.
WITH type AS (
    SELECT t.*
    FROM pg_type t
    LEFT JOIN pg_type elem ON elem.oid = t.typelem
    WHERE t.typnamespace IN ('pg_catalog'::regnamespace, $1::text::regnamespace)
      AND t.typtype <> 'c' AND elem.typtype IS DISTINCT FROM 'c'
      AND t.typname !~ '^(internal|(event_)?trigger|.*_handler)$'
), indexable AS (
    SELECT t.oid, am.amname
    FROM type t
    JOIN pg_opclass c ON c.opcdefault AND (c.opcintype = t.oid OR EXISTS (
        SELECT FROM pg_cast
        WHERE (castsource, casttarget, castmethod, castcontext) = (t.oid, c.opcintype, 'b', 'i')))
    JOIN pg_am am ON am.oid = c.opcmethod
), function AS (
    SELECT p.*, (
        SELECT coalesce(string_agg(t.typname, ',' ORDER BY a.n), '')
        FROM unnest(p.proargtypes) WITH ORDINALITY a (oid, n) JOIN type t USING (oid)
    ) AS args
    FROM pg_proc p
    WHERE p.pronamespace = $1::regnamespace AND p.prokind <> 'p'
      AND (p.proargtypes::oid[] || p.proallargtypes || p.prorettype) <@ ARRAY(SELECT oid FROM type)
), parameter AS (
    SELECT f.oid, a.n, a.name, coalesce(a.mode, 'i') AS mode, t.typname
    FROM function f
    CROSS JOIN unnest(f.proargnames, f.proargmodes, f.proallargtypes) WITH ORDINALITY a (name, mode, type, n)
    LEFT JOIN type t ON t.oid = a.type
), line (section, fields) AS (
    SELECT 1, ARRAY['collation', collname::text]
    FROM pg_collation
    WHERE oid < 10000 AND collnamespace = $1::regnamespace
    UNION ALL
    SELECT 2, ARRAY['type', t.typname::text, t.typtype::text, t.typcategory::text,
        concat_ws(',',
            CASE WHEN t.typispreferred THEN 'preferred' END,
            CASE WHEN t.typarray <> 0 THEN 'array' END,
            (SELECT string_agg(DISTINCT amname, ',') FROM indexable WHERE oid = t.oid AND amname IN ('btree', 'hash'))),
        (SELECT collname::text FROM pg_collation WHERE oid = t.typcollation),
        (SELECT typname::text FROM type WHERE oid IN (
            t.typelem,
            (SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid),
            (SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid)))]
    FROM type t
    WHERE t.typnamespace = $1::regnamespace AND t.oid NOT IN (SELECT typarray FROM type)
    UNION ALL
    SELECT 3, ARRAY['function', f.proname::text, f.args, result.typname::text,
        concat_ws(',',
            CASE f.provolatile WHEN 'i' THEN 'immutable' WHEN 's' THEN 'stable' END,
            CASE WHEN a.aggkind <> 'n' THEN 'ordered' WHEN f.prokind = 'a' THEN 'aggregate' WHEN f.prokind = 'w' THEN 'window' END,
            CASE WHEN f.proisstrict THEN 'strict' END,
            CASE WHEN f.proretset THEN 'set' END,
            CASE WHEN f.provariadic <> 0 THEN 'variadic' END),
        (SELECT string_agg(name, ',' ORDER BY n) FROM parameter WHERE oid = f.oid AND mode IN ('i', 'b', 'v')),
        (SELECT string_agg(name || ':' || typname, ',' ORDER BY n) FROM parameter WHERE oid = f.oid AND mode IN ('o', 'b', 't')),
        nullif(f.pronargdefaults, 0)::text,
        nullif(a.aggnumdirectargs, 0)::text]
    FROM function f
    JOIN type result ON result.oid = f.prorettype
    LEFT JOIN pg_aggregate a ON a.aggfnoid = f.oid
    UNION ALL
    SELECT 4, ARRAY['operator', o.oprname::text, l.typname::text, r.typname::text, f.proname::text, f.args,
        CASE WHEN EXISTS (
            SELECT FROM pg_amop m
            JOIN pg_opclass c ON c.opcfamily = m.amopfamily AND c.opcdefault
            JOIN pg_am am ON am.oid = c.opcmethod
            WHERE m.amopopr = o.oid AND m.amopstrategy = 3 AND am.amname = 'btree'
        ) THEN 'equality' END]
    FROM pg_operator o
    LEFT JOIN type l ON l.oid = o.oprleft
    JOIN type r ON r.oid = o.oprright
    JOIN function f ON f.oid = o.oprcode
    WHERE o.oprnamespace = $1::regnamespace
    UNION ALL
    SELECT 5, ARRAY['cast', source.typname::text, target.typname::text, c.castcontext::text, c.castmethod::text, f.proname::text, f.args]
    FROM pg_cast c
    JOIN type source ON source.oid = c.castsource
    JOIN type target ON target.oid = c.casttarget
    LEFT JOIN function f ON f.oid = c.castfunc
    WHERE $1::regnamespace IN (source.typnamespace, target.typnamespace)
)
SELECT array_to_string(fields, ';', '') COLLATE "C" AS line
FROM line
ORDER BY section, line
