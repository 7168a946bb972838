package cli

import (
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

func TestAnIndexThatWouldSaveStateIsNamedUntilItExists(t *testing.T) {
	const (
		index = "CREATE INDEX ON public.sales (shop);"
		view  = "CREATE VIEW named AS SELECT sales.id, cents, at, name FROM sales JOIN shops ON shops.id = shop;"
	)
	db := pgtest.Database(t)
	t.Setenv("DATABASE_URL", db.URL)
	db.Exec(t, sales+"CREATE TABLE shops (id integer PRIMARY KEY, name text); INSERT INTO shops SELECT generate_series(0, 19), 'shop'; ANALYZE shops")
	project(t, view)
	trellisc(t, 0, "compile", "view.sql", "--database-url", db.URL).says("looked up rather than stored", index)
	before := assessed(t, "view.sql")["named"]
	db.Exec(t, index)
	after := assessed(t, "view.sql")["named"]
	if len(before.Savings) != 1 || before.Savings[0].Index != index || len(after.Savings) > 0 ||
		before.Savings[0].StateBytes < (before.StateBytes-after.StateBytes)*9/10 || after.StateBytes > before.StateBytes/10 {
		t.Errorf("without the index %+v, and with it %+v", before, after)
	}
	if r := trellisc(t, 0, "compile", "view.sql", "--database-url", db.URL); strings.Contains(r.stderr, "looked up") {
		t.Errorf("with the index it says %s", r.stderr)
	}
}
