-- Objects made after initdb have OIDs from 16384.
SELECT castsource AS source, casttarget AS target, castcontext::text AS context, castfunc AS function, castmethod = 'i' AS in_out
FROM pg_cast
WHERE oid >= 16384
ORDER BY oid
