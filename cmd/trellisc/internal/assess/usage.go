package assess

import (
	"context"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/estimate"
	"github.com/trellisc/trellisc/ir"
)

// Usage sums up some statements since their statistics were reset.
type Usage struct {
	Calls   int64   `json:"calls"`
	Seconds float64 `json:"seconds"`
	// Observed is the time since that reset, in seconds.
	Observed float64 `json:"observed_seconds"`
}

// statements is what pg_stat_statements has for the database.
type statements []statement

type statement struct {
	Text string
	Usage
}

const extensionSQL = `
SELECT quote_ident(n.nspname) FROM pg_extension AS e JOIN pg_namespace AS n ON n.oid = e.extnamespace WHERE e.extname = 'pg_stat_statements'`

// readStatements returns none where the extension is not installed, not loaded or not readable.
func readStatements(ctx context.Context, session estimate.Session) statements {
	schema, err := estimate.AskOne(ctx, session, pgx.RowTo[string], extensionSQL)
	if err != nil {
		return nil
	}
	found, _ := estimate.Ask(ctx, session, pgx.RowToStructByPos[statement], `
SELECT s.query, s.calls, s.total_exec_time / 1000, extract(epoch FROM now() - i.stats_reset)::float8
FROM `+schema+`.pg_stat_statements AS s, `+schema+`.pg_stat_statements_info AS i
WHERE s.dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND s.query IS NOT NULL`)
	return found
}

// notARead matches the statements that name a view without running it.
var notARead = regexp.MustCompile(`(?i)^\s*(explain|create|alter|drop|grant|revoke|comment|analyze|vacuum|lock|refresh)\b`)

// of sums the statements that name a view. It goes by their text, so it misses a read through another view or a function.
func (s statements) of(view ir.Name) (reads, refreshes *Usage) {
	spellings := func(name string) string {
		quoted := regexp.QuoteMeta(pgx.Identifier{name}.Sanitize())
		if name != strings.ToLower(name) {
			return quoted
		}
		return "(?:" + quoted + "|(?i:" + regexp.QuoteMeta(name) + "))"
	}
	name := `(?:` + spellings(view.Schema) + `\s*\.\s*)?` + spellings(view.Name) + `(?:$|[\s,;)])`
	read := regexp.MustCompile(`(?i:\bfrom|\bjoin|^\s*table)\s+` + name)
	refresh := regexp.MustCompile(`(?i:\brefresh\s+materialized\s+view\s+(?:concurrently\s+)?)` + name)
	add := func(sum *Usage, more Usage) *Usage {
		if sum != nil {
			more.Calls, more.Seconds = more.Calls+sum.Calls, more.Seconds+sum.Seconds
		}
		return &more
	}
	for _, statement := range s {
		if refresh.MatchString(statement.Text) {
			refreshes = add(refreshes, statement.Usage)
		} else if read.MatchString(statement.Text) && !notARead.MatchString(statement.Text) {
			reads = add(reads, statement.Usage)
		}
	}
	return reads, refreshes
}
