package cli

import (
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// connectionError rewords pgx's errors: one quotes a malformed URL with only a
// guess at where its password is, and the other takes a line per attempt.
func connectionError(err error) error {
	if _, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		return errors.New("the connection settings are not valid: expected a URL like " +
			"postgres://user:password@host:5432/database?sslmode=require, with special characters percent-encoded")
	}
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return errors.New(strings.NewReplacer(":\n\t", ": ", "\n\t", "; ", "\n", "; ").Replace(err.Error()))
	}
	return err
}
