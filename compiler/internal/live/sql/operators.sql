SELECT n.nspname AS schema, o.oprname AS name, o.oprleft AS left, o.oprright AS right, o.oprcode::oid AS function,
    EXISTS (
        SELECT FROM pg_amop m
        JOIN pg_opclass c ON c.opcfamily = m.amopfamily AND c.opcdefault
        JOIN pg_am am ON am.oid = c.opcmethod
        WHERE m.amopopr = o.oid AND m.amopstrategy = 3 AND am.amname = 'btree'
    ) AS equality
FROM pg_operator o
JOIN pg_namespace n ON n.oid = o.oprnamespace
WHERE n.nspname = ANY ($1::text[]) AND o.oprcode::oid <> 0
ORDER BY o.oid
