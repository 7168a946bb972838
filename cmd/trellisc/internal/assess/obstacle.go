package assess

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/estimate"
	"github.com/trellisc/trellisc/ir"
)

// obstacle is why the take-over of a view that compiles would fail, or would break the application.
type obstacle struct{ reason, remedy string }

// forcedSQL picks the tables whose row security binds their owner, who maintains the views.
const forcedSQL = `
SELECT c.oid::regclass::text FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace JOIN pg_roles AS r ON r.oid = c.relowner
WHERE (n.nspname, c.relname) IN (SELECT * FROM unnest($1::name[], $2::name[]))
  AND c.relrowsecurity AND c.relforcerowsecurity AND NOT (r.rolsuper OR r.rolbypassrls)`

// obstacle returns the first that it finds. Blockers are the materialized views that read the view and cannot be maintained.
func (a *Assessor) obstacle(ctx context.Context, view *serverView, program *ir.Program, blockers []*serverView) (obstacle, bool) {
	const remake = "drop that before the take-over, and make it again afterwards"
	switch {
	case len(blockers) > 0:
		return obstacle{"the materialized view " + blockers[0].name().String() + " reads it and cannot be maintained", remake}, true
	case len(view.TypeUsers) > 0:
		return obstacle{"its row type is used by " + strings.Join(view.TypeUsers, ", "), remake}, true
	case view.Updatable:
		return obstacle{"PostgreSQL passes writes through it, and a maintained view takes none", "if nothing writes to it, name it with --write"}, true
	}
	var schemas, names []string
	for _, compiled := range program.Views {
		for _, source := range compiled.Sources {
			if compiled.RowSecurityOff {
				schemas, names = append(schemas, source.Table.Schema), append(names, source.Table.Name)
			}
		}
	}
	if len(names) == 0 {
		return obstacle{}, false
	}
	// If this fails, the install still refuses the view.
	forced, _ := estimate.Ask(ctx, a.session, pgx.RowTo[string], forcedSQL, schemas, names)
	return obstacle{
		"row security on " + strings.Join(forced, ", ") + " is forced, and hides rows from the owner",
		"install as a role with BYPASSRLS, or use NO FORCE ROW LEVEL SECURITY",
	}, len(forced) > 0
}
