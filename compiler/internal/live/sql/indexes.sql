-- The key columns of each btree index, up to the first that is an expression or has an order of its own.
WITH part AS (
    SELECT i.indrelid, i.indexrelid, k, a.attname::text AS name,
        bool_and(coalesce(o.opcdefault AND i.indcollation[k] = a.attcollation, false))
            OVER (PARTITION BY i.indexrelid ORDER BY k) AS leads
    FROM pg_index i
    JOIN pg_class c ON c.oid = i.indrelid
    JOIN pg_namespace n ON n.oid = c.relnamespace
    CROSS JOIN generate_series(0, i.indnkeyatts - 1) k
    JOIN pg_opclass o ON o.oid = i.indclass[k]
    JOIN pg_am m ON m.oid = o.opcmethod
    LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[k]
    WHERE n.nspname = ANY ($1::text[]) AND c.relkind IN ('r', 'p') AND m.amname = 'btree' AND i.indisvalid AND i.indpred IS NULL
)
SELECT indrelid AS relation, array_agg(name ORDER BY k) AS columns
FROM part
WHERE leads
GROUP BY indrelid, indexrelid
ORDER BY indrelid, indexrelid
