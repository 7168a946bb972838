-- A line for each routine of the trellis schema and for each column of its types, views and tables, with the name that it belongs to.
SELECT proname::text AS name,
  format('%s %s(%s)%s', CASE prokind WHEN 'p' THEN 'procedure' WHEN 'a' THEN 'aggregate' ELSE 'function' END, proname,
    pg_get_function_arguments(oid), ' RETURNS ' || pg_get_function_result(oid)) AS line
FROM pg_proc WHERE pronamespace = 'trellis'::regnamespace
UNION ALL
-- Programs read a view or a result by position too.
SELECT c.relname,
  format('column %s.%s %s%s', c.relname, a.attname, format_type(a.atttypid, a.atttypmod), CASE WHEN c.relkind <> 'r' THEN ' at ' || a.attnum END)
FROM pg_class AS c JOIN pg_attribute AS a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
WHERE c.relnamespace = 'trellis'::regnamespace AND c.relkind IN ('r', 'v', 'c')
