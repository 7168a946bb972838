-- Arrays are left out, as each comes with its element type.
SELECT t.oid, n.nspname AS schema, t.typname AS name, t.typtype::text AS kind, t.typcategory::text AS category,
    t.typispreferred AS preferred, t.typarray AS array, t.typcollation AS collation,
    coalesce(
        (SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid),
        (SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid),
        t.typelem) AS elem,
    t.typbasetype AS over,
    CASE WHEN t.typtypmod >= 0 THEN format_type(t.typbasetype, t.typtypmod) ELSE '' END AS modified,
    ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder) AS labels,
    ARRAY(
        SELECT am.amname::text
        FROM pg_opclass c
        JOIN pg_am am ON am.oid = c.opcmethod
        WHERE t.typtype = 'b' AND c.opcdefault AND (c.opcintype = t.oid OR c.opcintype IN (
            SELECT casttarget FROM pg_cast WHERE (castsource, castmethod, castcontext) = (t.oid, 'b', 'i')))
    ) AS methods
FROM pg_type t
JOIN pg_namespace n ON n.oid = t.typnamespace
WHERE NOT EXISTS (SELECT FROM pg_type elem WHERE elem.oid = t.typelem AND elem.typarray = t.oid)
ORDER BY t.oid
