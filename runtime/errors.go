package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// The reasons why a view cannot be brought up to date. Test for them with [errors.Is].
var (
	// ErrNotInstalled means that the database lacks the view, or the trellis schema.
	ErrNotInstalled = errors.New("not installed")
	// ErrMismatch means that the view was installed from another compile than this program's.
	// With [Config.Rolling] it also means that this compile lacks a column that the program reads.
	ErrMismatch = errors.New("installed from another compile")
	// ErrStopped means that a fault stopped the view. Mend it, then resume the view.
	ErrStopped = errors.New("stopped")
	// ErrPaused means that the view waits for [Runtime.Resume].
	ErrPaused = errors.New("paused")
	// ErrDetached means that the view waits to be installed again.
	ErrDetached = errors.New("detached")
	// ErrHeld means that the view is up to date but for what [Runtime.Held] lists.
	// It is never joined with another kind of error, so it is safe to tolerate.
	ErrHeld = errors.New("held")
)

// Error is a failure that concerns one view.
type Error struct {
	// View is the view's name.
	View string
	// Err wraps one of this package's errors, a [*pgconn.PgError] or the context's error, among others.
	Err error
}

func (e *Error) Error() string { return e.View + ": " + e.Err.Error() }

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

// about names the view in an error that names none yet.
func about(view string, err error) error {
	if _, named := errors.AsType[*Error](err); named || err == nil {
		return err
	}
	return &Error{View: view, Err: err}
}

// joinWorst joins errors, but leaves out ErrHeld beside any other, which a caller who tolerates it would miss.
func joinWorst(errs ...error) error {
	worse := slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return errors.Is(err, ErrHeld) })
	return cmp.Or(errors.Join(worse...), errors.Join(errs...))
}

// noSchemaError is the server's complaint about a statement of ours where nothing is installed.
type noSchemaError struct{ cause error }

func (e noSchemaError) Error() string {
	return fmt.Sprintf("%v: this database has no trellis schema", ErrNotInstalled)
}

func (e noSchemaError) Unwrap() []error { return []error{ErrNotInstalled, e.cause} }

func noSchema(err error) bool {
	_, missing := errors.AsType[noSchemaError](err)
	return missing
}

// explainMissingSchema relies on our statements naming no relation outside trellis.
func explainMissingSchema(err error) error {
	const undefinedSchema, undefinedTable = "3F000", "42P01"
	server, ok := errors.AsType[*pgconn.PgError](err)
	if ok && server.Where == "" && server.Position > 0 && (server.Code == undefinedSchema || server.Code == undefinedTable) {
		return noSchemaError{err}
	}
	return err
}

// transientCodes are the prefixes of SQLSTATEs that blame the moment: the
// connection, a deadlock, the server's resources, a shutdown, a timeout or a lock.
var transientCodes = []string{"08", "40", "53", "57", "25P03", "25P04", "55P03", "55006"}

// transient reports whether trying again may help.
func transient(err error) bool {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		return slices.ContainsFunc(transientCodes, func(prefix string) bool { return strings.HasPrefix(server.Code, prefix) })
	}
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	_, network := errors.AsType[net.Error](err)
	return connecting || network || pgconn.SafeToRetry(err) || errors.Is(err, pgconn.ErrConnClosed) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.DeadlineExceeded)
}

// hopeless reports whether err, which befell one view, would befall the next as well.
func hopeless(ctx context.Context, err error) bool {
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	return connecting || (err != nil && ctx.Err() != nil)
}
