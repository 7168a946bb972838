// Package oracle judges a maintained table by what PostgreSQL returns for the view's own query.
package oracle

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/trellisc/trellisc/internal/testkit/script"
)

// Querier is a pool, a connection or a transaction.
type Querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// Database is a pool or a connection.
type Database interface {
	Querier
	BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error)
}

// Column is a result column. Its Type is as format_type prints it.
type Column struct {
	Name, Type string
}

// Row holds values in their text form.
type Row []pgtype.Text

// Result is a multiset of rows.
type Result struct {
	Columns []Column
	Rows    []Row
}

// Check reads a view's target and its query in one snapshot, and returns how they differ.
func Check(ctx context.Context, db Database, view script.View, options Options) error {
	snapshot := pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}
	return pgx.BeginTxFunc(ctx, db, snapshot, func(tx pgx.Tx) error { return CheckIn(ctx, tx, view, options) })
}

// Transaction is a connection with a transaction open.
type Transaction interface {
	Querier
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
}

// CheckIn is Check in the caller's transaction, whose settings it changes.
func CheckIn(ctx context.Context, tx Transaction, view script.View, options Options) error {
	if _, err := tx.Exec(ctx, "SET LOCAL extra_float_digits = 1; SET LOCAL jit = off;"+view.Settings); err != nil {
		return err
	}
	want, err := Read(ctx, tx, view.Query)
	if err != nil {
		return fmt.Errorf("run the query of %s: %w", view.Name, err)
	}
	got, err := Read(ctx, tx, "TABLE "+view.Name)
	if err != nil {
		return fmt.Errorf("read %s: %w", view.Name, err)
	}
	if err := Compare(want, got, options); err != nil {
		return fmt.Errorf("%s differs from its query: %w", view.Name, err)
	}
	return nil
}

// ReadsLive returns an error if a read of a live view runs its query though trellis.status gives
// no reason to. Such a read is right, so nothing else would show that computing the changes failed.
func ReadsLive(ctx context.Context, db Querier) error {
	homes, err := collect(ctx, db, pgx.RowTo[string],
		`SELECT home::text FROM trellis.view AS v
		WHERE live AND trellis.why_query_runs(v) IS NULL AND current_setting('transaction_isolation') <> 'serializable'`)
	for _, home := range homes {
		err = errors.Join(err, NoRows(ctx, db, "SELECT 'it ran the query' FROM "+pgx.Identifier{home}.Sanitize()+".pending() WHERE NOT _known"))
	}
	return err
}

// Read runs a query. The server describes a domain in its result by the base type.
func Read(ctx context.Context, db Querier, query string) (Result, error) {
	rows, err := db.Query(ctx, query, pgx.QueryExecModeExec)
	if err != nil {
		return Result{}, err
	}
	var names []string
	var types, modifiers []int64
	for _, field := range rows.FieldDescriptions() {
		names = append(names, field.Name)
		types = append(types, int64(field.DataTypeOID))
		modifiers = append(modifiers, int64(field.TypeModifier))
	}
	var result Result
	if result.Rows, err = pgx.CollectRows(rows, textRow); err != nil {
		return Result{}, err
	}
	result.Columns, err = collect(ctx, db, pgx.RowToStructByPos[Column], `
		SELECT name, format_type(type, modifier)
		FROM unnest($1::text[], $2::oid[], $3::int[]) AS field (name, type, modifier)`, names, types, modifiers)
	return result, err
}

// ReadRelation reads a table or view, with the declared types of its columns.
func ReadRelation(ctx context.Context, db Querier, name string) (result Result, err error) {
	if result.Rows, err = collect(ctx, db, textRow, "TABLE "+name); err != nil {
		return Result{}, err
	}
	result.Columns, err = collect(ctx, db, pgx.RowToStructByPos[Column], `
		SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
		WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum`, name)
	return result, err
}

// NoRows returns an error that shows the query's rows, if it has any.
func NoRows(ctx context.Context, db Querier, query string, args ...any) error {
	rows, err := collect(ctx, db, textRow, query, args...)
	if err != nil {
		return fmt.Errorf("%s: %w", query, err)
	}
	if len(rows) > 0 {
		return fmt.Errorf("%s should return nothing, and returns%s", query, list(rows))
	}
	return nil
}

// Verified returns what trellis.verify finds wrong with a view.
func Verified(ctx context.Context, db Querier, view string) error {
	return NoRows(ctx, db, "SELECT * FROM trellis.verify($1::regclass)", view)
}

// collect prepares nothing, so it suits a pooler and a schema that changes, and gets results as text.
func collect[T any](ctx context.Context, db Querier, scan pgx.RowToFunc[T], query string, args ...any) ([]T, error) {
	rows, err := db.Query(ctx, query, append([]any{pgx.QueryExecModeExec}, args...)...)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, scan)
}

func textRow(row pgx.CollectableRow) (Row, error) {
	values := make(Row, len(row.RawValues()))
	for i, raw := range row.RawValues() {
		values[i] = pgtype.Text{String: string(raw), Valid: raw != nil}
	}
	return values, nil
}
