package coverage

import (
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

func TestInstallChecksThePlainViewsThatAreReadThrough(t *testing.T) {
	const (
		table   = "CREATE TABLE orders (id int PRIMARY KEY, state varchar(9), total int);"
		paid    = "CREATE VIEW paid (key) AS SELECT * FROM orders WHERE state IN ('paid', 'sent $query$');"
		renamed = "ALTER TABLE orders RENAME TO sales; CREATE TABLE orders (LIKE sales);"
		view    = "CREATE VIEW totals AS SELECT state, sum(total), max(key) FROM paid GROUP BY state"
	)
	for name, c := range map[string]struct {
		compiled, server string
		stale            bool
	}{
		"the same":          {paid, paid, false},
		"a later column":    {paid, paid + "ALTER TABLE orders ADD note text", false},
		"a renamed table":   {paid + renamed, paid + renamed, false},
		"another condition": {paid, strings.Replace(paid, "'paid'", "'void'", 1), true},
		"a dump": {`CREATE VIEW paid AS SELECT id AS key, state, total FROM public.orders
			WHERE ((state)::text = ANY ((ARRAY['paid'::character varying, 'sent $query$'::character varying])::text[]));`, paid, false},
	} {
		t.Run(name, func(t *testing.T) {
			db := pgtest.Database(t)
			db.Exec(t, table+c.server)
			_, err := db.Pool.Exec(t.Context(), viewtest.Compile(t, table+c.compiled, view).Install)
			if (err != nil) != c.stale || (c.stale && !strings.Contains(err.Error(), "the plain view public.paid differs")) {
				t.Errorf("the install gave %v", err)
			}
		})
	}
}
