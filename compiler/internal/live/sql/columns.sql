SELECT a.attrelid AS relation, a.attname AS name, a.atttypid AS type,
    CASE WHEN a.atttypmod >= 0 THEN format_type(a.atttypid, a.atttypmod) ELSE '' END AS modified,
    CASE WHEN a.attcollation <> t.typcollation THEN a.attcollation ELSE 0 END AS collation,
    a.attnotnull AND NOT EXISTS (
        SELECT FROM pg_constraint
        WHERE conrelid = a.attrelid AND contype = 'n' AND conkey[1] = a.attnum AND NOT convalidated
    ) AS not_null,
    a.attgenerated = 'v' AS virtual
FROM pg_attribute a
JOIN pg_class c ON c.oid = a.attrelid
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_type t ON t.oid = a.atttypid
WHERE n.nspname = ANY ($1::text[]) AND c.relkind IN ('r', 'p', 'f', 'c') AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attrelid, a.attnum
