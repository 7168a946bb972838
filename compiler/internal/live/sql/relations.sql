-- With $2, a view has no query if printing it would wait for a lock. Neither has one that was just dropped.
SELECT c.oid, n.nspname AS schema, c.relname AS name, c.relkind::text AS kind, c.reltype AS row_type,
    c.relrowsecurity AS row_security, c.relpersistence = 'u' AS unlogged, c.relispartition AS is_partition,
    ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno) AS parents,
    CASE
        WHEN c.relkind <> 'v' THEN ''
        WHEN $2 AND EXISTS (
            SELECT FROM pg_rewrite r
            JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass
            JOIN pg_locks l ON l.relation = d.refobjid AND l.mode = 'AccessExclusiveLock'
            JOIN pg_database b ON b.oid = l.database AND b.datname = current_database()
            WHERE r.ev_class = c.oid
        ) THEN ''
        ELSE coalesce(pg_get_viewdef(c.oid), '')
    END AS query,
    ARRAY(
        SELECT DISTINCT s.nspname FROM pg_rewrite r CROSS JOIN regexp_matches(r.ev_action::text, ':opno (\d+)', 'g') AS used (number)
        JOIN pg_operator o ON o.oid = used.number[1]::oid JOIN pg_namespace s ON s.oid = o.oprnamespace
        WHERE o.oprname = '=' AND s.nspname <> 'pg_catalog' AND r.ev_class = c.oid AND c.relkind = 'v' ORDER BY 1) AS equality_schemas
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = ANY ($1::text[]) AND c.relkind IN ('r', 'p', 'f', 'm', 'v', 'S', 'c')
ORDER BY c.oid
