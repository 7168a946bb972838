package pgtest_test

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

func TestCopiesOfATemplateAreTheirOwnersAlone(t *testing.T) {
	t.Parallel()
	template := pgtest.NewTemplate(func() string { return "CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 1 AS x" })
	for range 2 {
		db := template.Database(t)
		if n := pgtest.Value[int](t, db.Pool, "SELECT count(*) FROM s.t"); n != 1 {
			t.Errorf("the copy has %d rows", n)
		}
		db.Exec(t, "DROP SCHEMA s CASCADE")
		pgtest.NewTemplate(func() string { return "" }).Database(t) // This must leave the first, which is in use.
	}
}
