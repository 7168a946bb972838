package oracle

import "context"

// objectsQuery lists what was made in the database, with each object's OID and a digest of its definition.
const objectsQuery = `
	SELECT (pg_identify_object(catalog, oid, 0)).type || ' ' || (pg_identify_object(catalog, oid, 0)).identity AS object,
	       oid, definition
	FROM (
		SELECT tableoid, oid, nspacl::text FROM pg_namespace
		UNION ALL SELECT tableoid, oid, concat(relacl, reloptions) FROM pg_class
		UNION ALL SELECT tableoid, oid, md5(concat(prosrc, proconfig, proacl)) FROM pg_proc
		UNION ALL SELECT tableoid, oid, NULL FROM pg_type
		UNION ALL SELECT tableoid, oid, tgenabled::text FROM pg_trigger WHERE NOT tgisinternal
		UNION ALL SELECT tableoid, oid, NULL FROM pg_constraint
		UNION ALL SELECT tableoid, oid, NULL FROM pg_operator
		UNION ALL SELECT tableoid, oid, NULL FROM pg_cast
		UNION ALL SELECT tableoid, oid, NULL FROM pg_default_acl
	) AS made (catalog, oid, definition)
	WHERE oid >= 16384 -- the first OID that initdb leaves to users
	  AND (pg_identify_object(catalog, oid, 0)).identity !~ '^pg_(toast|temp)'`

// Objects lists the database's schemas, relations, routines, types, triggers and the like.
// Two lists are equal only if nothing was created, dropped, made again or redefined between them.
func Objects(ctx context.Context, db Querier) (Result, error) {
	return Read(ctx, db, objectsQuery)
}

// Uninstalled returns whatever is left of any install.
func Uninstalled(ctx context.Context, db Querier) error {
	return NoRows(ctx, db, "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'trellis%'")
}
