package runtime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A prelude opens a transaction and overrides, until it ends, the defaults of the role and the session.
type prelude []string

const (
	beginRead  = "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY"
	beginWrite = "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE"
	pinPath    = "SET LOCAL search_path = pg_catalog, pg_temp"
)

var overrides = prelude{
	"SET LOCAL statement_timeout = 0",
	"SET LOCAL lock_timeout = 0",
	"SET LOCAL idle_in_transaction_session_timeout = 0",
	"SET LOCAL client_encoding = 'UTF8'",
	"SELECT pg_catalog.set_config('transaction_timeout', '0', true) " + // new in PostgreSQL 17
		"WHERE pg_catalog.current_setting('transaction_timeout', true) IS NOT NULL",
}

var (
	// lookUp keeps the search path, to resolve a name that a user typed.
	lookUp = slices.Concat(prelude{beginRead}, overrides)
	read   = slices.Concat(prelude{beginRead}, overrides, prelude{pinPath})
	write  = slices.Concat(prelude{beginWrite}, overrides, prelude{pinPath})
	// writeLazily is for work that is simply done again if a crash loses its commit.
	writeLazily = slices.Concat(write, prelude{"SET LOCAL synchronous_commit = off"})
	// writeOnPath keeps the search path too, so that a script or a name means what it does under psql.
	writeOnPath = slices.Concat(prelude{beginWrite}, overrides, prelude{"SET LOCAL standard_conforming_strings = on"})
)

// query runs one statement in a transaction of its own, in one round trip. The
// statements are unnamed, whatever mode the pool has, so that any pooler can carry them.
func query[T any](
	ctx context.Context, pool *pgxpool.Pool, opening prelude, scan pgx.RowToFunc[T], sql string, args ...any,
) (result []T, err error) {
	err = withConn(ctx, pool, func(ctx context.Context, conn *pgx.Conn) error {
		params, err := encode(conn.TypeMap(), args)
		if err != nil {
			return err
		}
		var batch pgconn.Batch
		for _, statement := range opening {
			batch.ExecParams(statement, nil, nil, nil, nil)
		}
		// Binary results do not depend on DateStyle and its like.
		batch.ExecParams(sql, params, nil, nil, []int16{pgx.BinaryFormatCode})
		batch.ExecParams("COMMIT", nil, nil, nil, nil)

		results := conn.PgConn().ExecBatch(ctx, &batch)
		for i := 0; err == nil && results.NextResult(); i++ {
			if i == len(opening) {
				result, err = pgx.CollectRows(pgx.RowsFromResultReader(conn.TypeMap(), results.ResultReader()), scan)
			} else {
				_, err = results.ResultReader().Close()
			}
		}
		if failure := results.Close(); err == nil {
			err = failure
		}
		return err
	})
	return result, explainMissingSchema(err)
}

// queryRow is query for a statement that gives one row.
func queryRow[T any](
	ctx context.Context, pool *pgxpool.Pool, opening prelude, scan pgx.RowToFunc[T], sql string, args ...any,
) (result T, err error) {
	rows, err := query(ctx, pool, opening, scan, sql, args...)
	if err != nil {
		return result, err
	}
	if len(rows) == 0 {
		return result, ErrNotInstalled // such statements select a view by its id
	}
	return rows[0], nil
}

// execute is query for a statement whose result says nothing.
func execute(ctx context.Context, pool *pgxpool.Pool, opening prelude, sql string, args ...any) error {
	_, err := query(ctx, pool, opening, func(pgx.CollectableRow) (struct{}, error) { return struct{}{}, nil }, sql, args...)
	return err
}

func encode(types *pgtype.Map, args []any) ([][]byte, error) {
	params := make([][]byte, len(args))
	for i, arg := range args {
		var err error
		// Into a nil buffer, an empty string would come out as NULL.
		if params[i], err = types.Encode(0, pgx.TextFormatCode, arg, []byte{}); err != nil {
			return nil, fmt.Errorf("encode argument %d: %w", i+1, err)
		}
	}
	return params, nil
}

const (
	// cancelGrace is how long the server has to end a cancelled statement before the connection is cut.
	cancelGrace = time.Second
	// A cancel request that arrives between two statements is lost, so it is repeated.
	cancelInterval = 100 * time.Millisecond
)

// withConn lends a connection. When ctx ends it cancels the statement on the
// server and waits for that, so that no locks outlive the call.
func withConn(ctx context.Context, pool *pgxpool.Pool, use func(context.Context, *pgx.Conn) error) error {
	lent, err := pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer lent.Release()
	conn := lent.Conn()

	inner, cut := context.WithCancel(context.WithoutCancel(ctx))
	defer cut()
	used, cancelled := make(chan struct{}), make(chan struct{})
	disarm := context.AfterFunc(ctx, func() {
		defer close(cancelled)
		defer time.AfterFunc(cancelGrace, cut).Stop()
		cancelUntil(inner, conn.PgConn(), used)
	})
	err = use(inner, conn)
	if err != nil && !conn.IsClosed() && conn.PgConn().TxStatus() != 'I' {
		// Should this fail, the pool discards the connection.
		_ = conn.PgConn().Exec(inner, "ROLLBACK").Close()
	}
	close(used)
	if disarm() {
		return leaveStandby(inner, conn, err)
	}
	<-cancelled
	_ = conn.Close(inner) // a late request must not cancel the next user's statement
	if err != nil {
		return ctx.Err()
	}
	return nil
}

// leaveStandby closes a connection that could not begin to write. After a
// failover, a new one may reach the new primary, and this one never will.
func leaveStandby(ctx context.Context, conn *pgx.Conn, err error) error {
	const featureNotSupported = "0A000"
	server, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || server.Code != featureNotSupported || server.Where != "" || conn.PgConn().ParameterStatus("in_hot_standby") != "on" {
		return err
	}
	_ = conn.Close(ctx) // The pool discards it either way.
	return fmt.Errorf("the server is a standby, and maintenance needs its primary: %w", err)
}

func cancelUntil(ctx context.Context, conn *pgconn.PgConn, used <-chan struct{}) {
	for {
		_ = conn.CancelRequest(ctx) // only the statement's end tells whether it worked
		select {
		case <-used:
			return
		case <-ctx.Done():
			return
		case <-time.After(cancelInterval):
		}
	}
}
