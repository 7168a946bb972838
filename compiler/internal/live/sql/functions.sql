-- The users' functions, and the built-in ones behind their operators, casts and aggregates.
-- Objects made after initdb have OIDs from 16384.
SELECT p.oid, n.nspname AS schema, p.proname AS name,
    CASE WHEN a.aggkind <> 'n' THEN 'o' ELSE p.prokind::text END AS kind,
    coalesce(p.proallargtypes, ARRAY(SELECT unnest(p.proargtypes))) AS types,
    coalesce(p.proargmodes::text[], '{}') AS modes, coalesce(p.proargnames, '{}') AS names,
    p.pronargdefaults AS defaults, coalesce(a.aggnumdirectargs, 0) AS direct_args,
    p.prorettype AS result, p.proretset AS returns_set, p.proisstrict AS strict, p.provolatile::text AS volatility,
    array_remove(array_remove(ARRAY[a.aggtransfn::oid, a.aggfinalfn::oid], 0::oid), NULL) AS support,
    lower(l.lanname) AS language, p.prosrc AS body,
    CASE WHEN l.lanname IN ('sql', 'plpgsql') AND p.prokind = 'f' THEN format('(%s) RETURNS %s LANGUAGE %s %s',
        pg_get_function_arguments(p.oid), pg_get_function_result(p.oid), l.lanname,
        coalesce(pg_get_function_sqlbody(p.oid), 'AS ' || quote_literal(p.prosrc))) ELSE '' END AS definition,
    ARRAY(
        SELECT DISTINCT s.nspname FROM regexp_matches(concat(p.prosqlbody, p.proargdefaults), ':opno (\d+)', 'g') AS used (number)
        JOIN pg_operator o ON o.oid = used.number[1]::oid JOIN pg_namespace s ON s.oid = o.oprnamespace
        WHERE o.oprname = '=' AND s.nspname <> 'pg_catalog' ORDER BY 1) AS equality_schemas,
    coalesce(p.proconfig, '{}') AS settings
FROM pg_proc p
JOIN pg_namespace n ON n.oid = p.pronamespace
JOIN pg_language l ON l.oid = p.prolang
LEFT JOIN pg_aggregate a ON a.aggfnoid = p.oid
WHERE n.nspname = ANY ($1::text[]) OR p.oid IN (
    SELECT oprcode::oid FROM pg_operator WHERE oid >= 16384
    UNION ALL
    SELECT castfunc FROM pg_cast WHERE oid >= 16384
    UNION ALL
    SELECT unnest(ARRAY[aggtransfn::oid, aggfinalfn::oid]) FROM pg_aggregate WHERE aggfnoid::oid >= 16384)
ORDER BY p.oid
