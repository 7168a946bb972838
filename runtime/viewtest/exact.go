package viewtest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/runtime"
)

// DB is a pool or a connection. It cannot be a transaction, as a drain commits.
type DB interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// Exact drains the views, and fails the test unless each then equals its query:
// it is installed as generated, is running, holds no key, and trellis.verify finds nothing.
func Exact(t testing.TB, db DB, views ...runtime.View) {
	t.Helper()
	if len(views) == 0 {
		t.Error("viewtest.Exact was given no view; pass the generated package's All...")
	}
	for _, view := range views {
		if err := check(t.Context(), db, view); err != nil {
			t.Errorf("%s: %v", view, err)
		}
	}
}

// checks run in order on a drained view. Each row that one returns is a fault.
var checks = []struct{ fault, sql string }{
	{"is not running", `
		SELECT concat_ws(': ', state, error) FROM trellis.status
		WHERE name = (SELECT name FROM trellis.view WHERE target = $1::regclass) AND state NOT IN ('current', 'behind', 'degraded')`},
	{"cannot evaluate some rows", `
		SELECT concat_ws(' ', source, output, key) || ': ' || error FROM trellis.held WHERE view = $1::regclass LIMIT 10`},
	{"differs from its query", `
		SELECT format('%s %s: expected %s, found %s', relation, key, coalesce(expected, 'null'), coalesce(actual, 'null'))
		FROM trellis.verify($1::regclass) LIMIT 10`},
}

func check(ctx context.Context, db DB, view runtime.View) error {
	target, err := findTarget(ctx, db, view)
	if err != nil {
		return err
	}
	if _, err := texts(ctx, db, "CALL trellis.drain($1::regclass)", target); err != nil {
		return fmt.Errorf("drain: %w", err)
	}
	for _, c := range checks {
		faults, err := texts(ctx, db, c.sql, target)
		if err != nil {
			return err
		}
		if len(faults) > 0 {
			return fmt.Errorf("%s:\n%s", c.fault, strings.Join(faults, "\n"))
		}
	}
	return nil
}

// findTarget returns the table's name in a form that regclass reads, which not every spelling in SQL is.
func findTarget(ctx context.Context, db DB, view runtime.View) (string, error) {
	found, err := texts(ctx, db, "SELECT 'registry' WHERE to_regclass('trellis.view') IS NOT NULL")
	if len(found) > 0 {
		found, err = texts(ctx, db, "SELECT unnest(ARRAY[target::text, fingerprint]) FROM trellis.view WHERE name = $1", view.Name)
	}
	switch {
	case err != nil:
		return "", err
	case len(found) == 0:
		return "", errors.New("is not installed")
	case found[1] != view.Fingerprint:
		return "", errors.New("was installed from another compile than its Go package")
	}
	return found[0], nil
}

// texts prepares no statement, so it suits any pooler.
func texts(ctx context.Context, db DB, sql string, args ...any) ([]string, error) {
	rows, err := db.Query(ctx, sql, append([]any{pgx.QueryExecModeExec}, args...)...)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
