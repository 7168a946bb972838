package estimate

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/trellisc/trellisc/ir"
)

// prologue keeps a look at a production server short, and makes it print and read values the same way for everyone.
const prologue = `BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY;
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL lock_timeout = '1s';
SET LOCAL statement_timeout = '10s';
SET LOCAL jit = off;
SET LOCAL max_parallel_workers_per_gather = 0;
SET LOCAL standard_conforming_strings = on;
SET LOCAL quote_all_identifiers = off;
SET LOCAL DateStyle = 'ISO, MDY';
SET LOCAL IntervalStyle = postgres;
SET LOCAL extra_float_digits = 3`

// Session asks a server questions. Each has a read-only transaction of its own,
// so that no lock outlasts it and one that fails spoils no other.
type Session struct {
	Pool *pgxpool.Pool
	// SearchPath is where a question's names are looked up, after pg_catalog.
	SearchPath []string
}

// PathText returns a search path as the value of a SET.
func PathText(path []string) string {
	quoted := make([]string, len(path))
	for i, schema := range path {
		quoted[i] = ir.QuoteIdent(schema)
	}
	return strings.Join(quoted, ", ")
}

// Ask returns the rows of a query.
func Ask[Row any](ctx context.Context, s Session, scan pgx.RowToFunc[Row], query string, args ...any) (rows []Row, err error) {
	begin := prologue
	if len(s.SearchPath) > 0 {
		begin += ";\nSET LOCAL search_path = " + PathText(s.SearchPath)
	}
	err = pgx.BeginTxFunc(ctx, s.Pool, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error {
		// No statement is prepared by name, so a transaction-mode pooler will do.
		found, _ := tx.Query(ctx, query, append([]any{pgx.QueryExecModeDescribeExec}, args...)...) // CollectRows reports the error
		rows, err = pgx.CollectRows(found, scan)
		return err
	})
	return rows, err
}

// AskOne returns the only row of a query.
func AskOne[Row any](ctx context.Context, s Session, scan pgx.RowToFunc[Row], query string, args ...any) (row Row, err error) {
	rows, err := Ask(ctx, s, scan, query, args...)
	if err == nil && len(rows) != 1 {
		err = fmt.Errorf("the server gave %d rows where one was expected", len(rows))
	}
	if err != nil {
		return row, err
	}
	return rows[0], nil
}

// plan is what the planner expects of a query.
type plan struct {
	Rows float64 `json:"Plan Rows"`
	Cost float64 `json:"Total Cost"`
}

// explain plans a query without running it.
func explain(ctx context.Context, s Session, query string) (plan, error) {
	plans, err := AskOne(ctx, s, pgx.RowTo[[]struct{ Plan plan }], "EXPLAIN (FORMAT JSON) "+query)
	if err != nil || len(plans) == 0 {
		return plan{}, err
	}
	return plans[0].Plan, nil
}
