SELECT c.oid, n.nspname AS schema, c.relname AS name, c.relkind::text AS kind, c.reltype AS row_type,
    c.relrowsecurity AS row_security, c.relpersistence = 'u' AS unlogged, c.relispartition AS is_partition,
    ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno) AS parents,
    CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid) ELSE '' END AS query
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = ANY ($1::text[]) AND c.relkind IN ('r', 'p', 'f', 'm', 'v', 'S', 'c')
ORDER BY c.oid
