// Package routines has plpgsql_check read the fixed and the generated PL/pgSQL, whose statements PostgreSQL itself
// looks at only when they run. Its test needs a server with that extension, and so has the build tag slow.
package routines
