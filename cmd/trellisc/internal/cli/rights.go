package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// surplusSQL says what the role that logged in has that the owner of the views lacks. It is the login that counts,
// as code can undo a SET ROLE. It runs before any warning, so every name in it is qualified.
const surplusSQL = `
SELECT me.rolname, owner.rolname, CASE
  WHEN me.rolsuper THEN 'is a superuser'
  WHEN me.rolcreaterole AND NOT owner.rolcreaterole THEN 'can create roles'
  WHEN me.rolcreatedb AND NOT owner.rolcreatedb THEN 'can create databases'
  WHEN me.rolreplication AND NOT owner.rolreplication THEN 'can replicate'
  WHEN me.rolbypassrls AND NOT owner.rolbypassrls THEN 'bypasses row security'
  WHEN EXISTS (
    SELECT FROM pg_catalog.pg_roles AS r
    WHERE r.oid OPERATOR(pg_catalog.<>) me.oid
      AND pg_catalog.pg_has_role(me.oid, r.oid, 'MEMBER') AND NOT pg_catalog.pg_has_role(owner.oid, r.oid, 'MEMBER'))
    THEN 'is a member of other roles'
  WHEN EXISTS (
    SELECT FROM pg_catalog.pg_shdepend AS d JOIN pg_catalog.pg_database AS db ON db.oid OPERATOR(pg_catalog.=) d.dbid
    WHERE d.refobjid OPERATOR(pg_catalog.=) me.oid AND db.datname OPERATOR(pg_catalog.=) pg_catalog.current_database())
    THEN 'has objects or grants of its own'
  ELSE '' END
FROM pg_catalog.pg_namespace AS n
  JOIN pg_catalog.pg_roles AS owner ON owner.oid OPERATOR(pg_catalog.=) n.nspowner
  JOIN pg_catalog.pg_roles AS me ON me.rolname OPERATOR(pg_catalog.=) SESSION_USER
WHERE n.nspname OPERATOR(pg_catalog.=) 'trellis' AND me.oid OPERATOR(pg_catalog.<>) owner.oid AND NOT owner.rolsuper`

// surplusRights returns a warning if the session could lend rights to the owner of the views, who can rewrite what commands call.
func surplusRights(ctx context.Context, pool *pgxpool.Pool) (string, error) {
	var me, owner, surplus string
	err := pool.QueryRow(ctx, surplusSQL, pgx.QueryExecModeExec).Scan(&me, &owner, &surplus)
	if errors.Is(err, pgx.ErrNoRows) {
		return "", nil
	} else if err != nil || surplus == "" {
		return "", err
	}
	return fmt.Sprintf("role %q %s, so it has more rights than %q, which owns the views and could have this command run code with them; connect as %[3]q",
		me, surplus, owner), nil
}
