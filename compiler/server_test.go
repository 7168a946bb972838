package compiler

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

func TestCompilesShareAServerAndChangeNothingInIt(t *testing.T) {
	db := pgtest.Database(t)
	db.Exec(t, shop+"CREATE MATERIALIZED VIEW totals AS SELECT region, sum(amount) AS total FROM orders GROUP BY 1")
	pooled, err := url.Parse(db.URL)
	if err != nil {
		t.Fatal(err)
	}
	query := pooled.Query()
	query.Set("pool_max_conns", "2")
	pooled.RawQuery = query.Encode()
	server, err := ReadServer(t.Context(), pooled.String())
	if err != nil {
		t.Fatal(err)
	}
	const above = "CREATE VIEW above AS SELECT max(total) FROM totals;"
	in := func(text string) Input { return Input{Server: server, Texts: map[string]string{"view.sql": text}} }
	inFolder(t, "schema.sql", "not read")
	expect(t, outputs(t, in(totals+above)), "totals(region text, total numeric) above(max numeric)")

	result := compile(t, in(above+"CREATE VIEW fine AS SELECT count(*) FROM orders"))
	if result.Program != nil || len(result.Diagnostics) != 1 || len(result.Partial) != 1 {
		t.Fatalf("got %+v", result)
	}
	d := result.Diagnostics[0]
	expect(t, fmt.Sprint(d.View, " ", d.Materialized, " ", result.Partial[0].Name, " ", result.Refused), "public.above public.totals public.fine [public.above]")
}

func TestPsqlVariablesReachIncludedFiles(t *testing.T) {
	inFolder(t, "schema.sql", shop, "parts/one.sql", "CREATE VIEW :name AS\nSELECT sum(:column) AS total FROM orders WHERE region = :'region';",
		"view.sql", "\\set name a\n\\set column amount\n\\ir :dir/one.sql\n\\set name b\n\\set column :other\n\\ir :dir/one.sql\n")
	in := Input{Variables: map[string]string{"dir": "parts", "region": "it's", "other": "id"}}
	expect(t, outputs(t, in), "a(total numeric) b(total bigint)")
	expect(t, compile(t, in).Program.Views[1].Query, "SELECT sum(id) AS total FROM orders WHERE region = 'it''s'")

	in.Variables["other"] = "1 + amont"
	expect(t, fmt.Sprint(compile(t, in).Diagnostics), `[parts/one.sql:2:12: error: column amont does not exist
    SELECT sum(:column) AS total FROM orders WHERE region = :'region';
               ^~~~~~~
  remedy: did you mean amount?]`)
}
