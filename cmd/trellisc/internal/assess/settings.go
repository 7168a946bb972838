package assess

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/estimate"
	"github.com/trellisc/trellisc/ir"
)

// setting is a parameter that a view's file may have to declare, with its value as SQL.
type setting struct{ name, value string }

func (s setting) set() string { return "SET " + s.name + " = " + s.value + ";" }

// environment is what the server's views have been read under.
type environment struct {
	path []string
	// demanded are the settings that the compiler asks for if a view depends on them.
	demanded []setting
	// unusual are those that it assumes a value for, where the server has another.
	unusual []setting
}

const settingsSQL = `
SELECT name, reset_val, usual IS NULL
FROM pg_settings JOIN (VALUES
  ('TimeZone', NULL), ('lc_monetary', NULL), ('lc_numeric', NULL), ('lc_time', NULL), ('default_text_search_config', NULL),
  ('DateStyle', '{"ISO, MDY"}'::text[]), ('IntervalStyle', '{postgres}'), ('bytea_output', '{hex}'), ('extra_float_digits', '{1,2,3}')
) AS wanted (name, usual) USING (name)
WHERE (reset_val = ANY (usual)) IS NOT TRUE ORDER BY name`

func readEnvironment(ctx context.Context, session estimate.Session) (e environment, err error) {
	type row struct {
		Name, Value string
		Demanded    bool
	}
	rows, err := estimate.Ask(ctx, session, pgx.RowToStructByPos[row], settingsSQL)
	if err != nil {
		return e, err
	}
	for _, r := range rows {
		if s := (setting{r.Name, ir.QuoteLiteral(r.Value)}); r.Demanded {
			e.demanded = append(e.demanded, s)
		} else {
			e.unusual = append(e.unusual, s)
		}
	}
	e.demanded = append(e.demanded, setting{"row_security", "'off'"})
	// This needs the session's own search path.
	err = session.Pool.QueryRow(ctx, "SELECT pg_catalog.current_schemas(false)::pg_catalog.text[]", pgx.QueryExecModeExec).Scan(&e.path)
	return e, err
}

// standing returns the settings that a view under a search path needs whatever its query.
func (e environment) standing(path []string) []setting {
	if len(path) == 0 || slices.Equal(path, []string{"public"}) {
		return e.unusual
	}
	return append(slices.Clone(e.unusual), setting{"search_path", estimate.PathText(path)})
}
