package compiler

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

func TestALiveViewIsReadThroughItsTable(t *testing.T) {
	const (
		above     = "CREATE VIEW above AS SELECT public.totals.total, to_json(totals) FROM totals, between_them;"
		between   = "CREATE VIEW between_them AS SELECT count(*) FROM totals;"
		installed = shop + `CREATE TABLE totals_stored (region text, total numeric);
			CREATE SCHEMA trellis_totals; CREATE VIEW trellis_totals.live AS TABLE totals_stored;
			CREATE VIEW totals AS TABLE trellis_totals.live;` + between
	)
	db := pgtest.Database(t)
	db.Exec(t, installed)
	inFolder(t, "view.sql", above, "live.sql", "SET trellis.live = on;"+totals, "installed.sql", installed, "fresh.sql", shop+between,
		"alike.sql", shop+"CREATE TABLE totals_stored (LIKE orders);"+totals+between)
	both := []string{"view.sql", "live.sql"}
	for want, inputs := range map[string][]Input{
		"totals_stored": {
			{Files: both, Schemas: []string{"fresh.sql"}}, {Files: both, Schemas: []string{"installed.sql"}},
			{Files: both[:1], Schemas: []string{"installed.sql"}}, {Files: both[:1], DatabaseURL: db.URL},
		},
		"orders": {{Files: both[:1], Schemas: []string{"alike.sql"}}},
	} {
		for _, in := range inputs {
			views := plans(t, in)
			read := scans(views[len(views)-1].Root)
			if len(read) != 2 || read[0].Table != read[1].Table || read[0].Table.Name.Name != want {
				t.Errorf("%+v reads %v first, want %s twice", in, read[0].Table.Name, want)
			}
		}
	}
}
