package pgtest

import (
	"context"
	"regexp"
	"testing"

	"github.com/jackc/pgx/v5"
)

var icuOptions = regexp.MustCompile(`\(provider = icu,[^)]*\)`)

// FitCollations returns DDL as it is or, for a server built without ICU, with the C locale in place of ICU's.
func FitCollations(t testing.TB, ddl string) string {
	t.Helper()
	if !icuOptions.MatchString(ddl) {
		return ddl
	}
	serverURL, err := sharedURL()
	must(t, "start PostgreSQL", err)
	var hasICU bool
	must(t, "ask for ICU", withConn(serverURL, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_collation WHERE collname = 'und-x-icu')").Scan(&hasICU)
	}))
	if hasICU {
		return ddl
	}
	t.Log("the server has no ICU, so no collation here is nondeterministic")
	return icuOptions.ReplaceAllString(ddl, "(locale = 'C')")
}
