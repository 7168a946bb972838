package assess

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/estimate"
	"github.com/trellisc/trellisc/compiler"
	"github.com/trellisc/trellisc/ir"
)

// serverView is a plain or materialized view of the database, and what has been found out about it.
type serverView struct {
	viewRow
	printed
	// path is the search path under which its query means what the view does.
	path []string
	// unread is why its definition could not be read.
	unread error

	// tried is set once it is being compiled. It then has a program, which ends in the view, or a refusal.
	tried    bool
	program  *ir.Program
	refusal  compiler.Diagnostic
	warnings []string
	settings []setting
	// lowers are the materialized views that it reads, each after those that it reads in turn.
	lowers []*serverView
}

type viewRow struct {
	OID                             uint32
	Schema, Name                    string
	Materialized, Invoker, Writable bool
	// Readers are the materialized views that read it directly.
	Readers []uint32
	// EqualitySchemas have the = operators that it uses and that are not built in. The printed query does not say which those are.
	EqualitySchemas []string
	// TypeUsers are the functions and columns that use its row type.
	TypeUsers []string
}

type printed struct {
	Query string
	// Updatable is set if PostgreSQL passes writes through the view.
	Updatable bool
}

// viewsSQL leaves out the views of PostgreSQL, of extensions and of trellisc, live views among them.
const viewsSQL = `
SELECT c.oid, n.nspname, c.relname, c.relkind = 'm',
  EXISTS (SELECT FROM pg_options_to_table(c.reloptions) WHERE option_name = 'security_invoker' AND option_value::boolean),
  EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid) OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_type <> '1'),
  ARRAY(
    SELECT DISTINCT r.ev_class FROM pg_depend AS d JOIN pg_rewrite AS r ON r.oid = d.objid JOIN pg_class AS reader ON reader.oid = r.ev_class
    WHERE d.classid = 'pg_rewrite'::regclass AND d.refclassid = 'pg_class'::regclass AND d.refobjid = c.oid
      AND reader.relkind = 'm' AND reader.oid <> c.oid),
  ARRAY(
    SELECT DISTINCT s.nspname FROM pg_rewrite AS r CROSS JOIN regexp_matches(r.ev_action::text, ':opno (\d+)', 'g') AS used (number)
      JOIN pg_operator AS o ON o.oid = used.number[1]::oid JOIN pg_namespace AS s ON s.oid = o.oprnamespace
    WHERE r.ev_class = c.oid AND o.oprname = '=' AND s.nspname <> 'pg_catalog' ORDER BY 1),
  ARRAY(
    SELECT DISTINCT pg_describe_object(d.classid, d.objid, d.objsubid) FROM pg_type AS t JOIN pg_depend AS d ON d.refobjid IN (t.oid, t.typarray)
    WHERE t.oid = c.reltype AND d.refclassid = 'pg_type'::regclass AND d.deptype = 'n' ORDER BY 1)
FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE c.relkind IN ('v', 'm') AND n.nspname !~ '^(pg_|information_schema$|trellis$|trellis_)'
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
  AND NOT EXISTS (
    SELECT FROM pg_rewrite AS r JOIN pg_depend AS d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
    WHERE r.ev_class = c.oid AND starts_with((pg_identify_object(d.refclassid, d.refobjid, 0)).schema, 'trellis_'))
ORDER BY n.nspname, c.relname`

func listViews(ctx context.Context, session estimate.Session) ([]*serverView, error) {
	rows, err := estimate.Ask(ctx, session, pgx.RowToStructByPos[viewRow], viewsSQL)
	var views []*serverView
	for _, row := range rows {
		views = append(views, &serverView{viewRow: row})
	}
	return views, err
}

func (v *serverView) name() ir.Name { return ir.Name{Schema: v.Schema, Name: v.Name} }

func (v *serverView) kind() Kind {
	if v.Materialized {
		return Materialized
	}
	return Plain
}

// read has the server print the definition, which locks the tables that it reads. Functions in quotes find their names by the
// readers' search path. The pretty form has fewer parentheses, but PostgreSQL does not promise that it means the same.
func (v *serverView) read(ctx context.Context, session estimate.Session, readersPath []string) {
	v.path = appendNew(slices.Clone(readersPath), v.EqualitySchemas...)
	session.SearchPath = v.path
	v.printed, v.unread = estimate.AskOne(ctx, session, pgx.RowToStructByPos[printed],
		"SELECT pg_catalog.pg_get_viewdef($1::pg_catalog.oid), pg_catalog.pg_relation_is_updatable($1::pg_catalog.oid, false) <> 0", v.OID)
	v.Query = strings.TrimSuffix(strings.TrimSpace(v.Query), ";")
}

// find returns the view of a qualified name, or nil.
func (a *Assessor) find(name string) *serverView {
	for _, view := range a.views {
		if view.name().String() == name {
			return view
		}
	}
	return nil
}

// Resolve returns the one of Views that psql would take a name for.
func (a *Assessor) Resolve(ctx context.Context, name string) (ir.Name, error) {
	var oid *uint32
	// This needs the session's own search path, and takes no lock.
	err := a.session.Pool.QueryRow(ctx, "SELECT pg_catalog.to_regclass($1::pg_catalog.text)::pg_catalog.oid", pgx.QueryExecModeExec, name).Scan(&oid)
	for _, view := range a.views {
		if view.name().String() == name || (oid != nil && view.OID == *oid) {
			return view.name(), nil
		}
	}
	switch {
	case err != nil:
		return ir.Name{}, fmt.Errorf("%s is neither a file nor the name of a view: %w", name, err)
	case oid != nil:
		return ir.Name{}, fmt.Errorf("%s is not a plain or materialized view of yours; it may be maintained already", name)
	}
	return ir.Name{}, fmt.Errorf("%s is neither a file nor a view of this database", name)
}
