WITH key (relation, name, kind, numbers, deferred, target) AS (
    SELECT c.conrelid, c.conname, c.contype::text, c.conkey, c.condeferrable, c.confrelid
    FROM pg_constraint c
    WHERE c.contype IN ('p', 'u', 'f') AND c.convalidated
      -- A foreign key to a partitioned table has a row for each partition too.
      AND NOT EXISTS (SELECT FROM pg_constraint parent WHERE parent.oid = c.conparentid AND parent.conrelid = c.conrelid)
      AND NOT (c.contype = 'f' AND pg_get_constraintdef(c.oid) ~ '^FOREIGN KEY \([^)]*, PERIOD ')
    UNION ALL
    SELECT i.indrelid, c.relname, 'u', (i.indkey::int2[])[0:i.indnkeyatts - 1], false, 0
    FROM pg_index i
    JOIN pg_class c ON c.oid = i.indexrelid
    WHERE i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
      AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = i.indexrelid AND contype IN ('p', 'u'))
      -- With a collation or an operator class of its own, an index may have another idea of equal.
      AND NOT EXISTS (
          SELECT FROM generate_series(0, i.indnkeyatts - 1) k
          JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[k]
          JOIN pg_opclass o ON o.oid = i.indclass[k]
          WHERE NOT o.opcdefault OR i.indcollation[k] <> a.attcollation)
)
SELECT key.relation, key.name, key.kind, key.deferred AS deferrable, key.target,
    ARRAY(
        SELECT a.attname::text
        FROM unnest(key.numbers) WITH ORDINALITY k (number, place)
        JOIN pg_attribute a ON a.attrelid = key.relation AND a.attnum = k.number
        ORDER BY k.place
    ) AS columns
FROM key
JOIN pg_class c ON c.oid = key.relation
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = ANY ($1::text[]) AND c.relkind IN ('r', 'p')
ORDER BY key.relation, key.name
