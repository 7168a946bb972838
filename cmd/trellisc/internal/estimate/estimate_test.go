package estimate_test

import (
	"testing"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/estimate"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
	"github.com/trellisc/trellisc/ir"
)

const (
	schema = `
CREATE TABLE shops (id integer PRIMARY KEY, city text, chain integer);
CREATE TABLE sales (id integer PRIMARY KEY, shop integer, buyer uuid, cents integer, doc jsonb, at timestamptz);
CREATE TABLE logs (shop integer, code integer) PARTITION BY RANGE (code);
CREATE TABLE low_logs PARTITION OF logs FOR VALUES FROM (0) TO (5);
CREATE TABLE high_logs PARTITION OF logs DEFAULT;`
	// ANALYZE reads all of so few rows, so the statistics are the same in every run.
	data = `
INSERT INTO shops SELECT i, 'city ' || i % 40, i % 7 FROM generate_series(0, 3999) AS i;
INSERT INTO sales SELECT i, i * 7 % 4000, md5((i / 2)::text)::uuid, i * 31 % 997, jsonb_build_object('kind', abs(hashint4(i) % 3), 'n', i),
  timestamptz '2026-01-01Z' + i * interval '10 minutes' FROM generate_series(1, 24000) AS i;
INSERT INTO logs SELECT i % 3000, i % 7 FROM generate_series(1, 9000) AS i;
ANALYZE shops, sales, low_logs, high_logs;`
	views = `SET TIME ZONE 'UTC';
CREATE VIEW few_groups AS SELECT cents % 10 AS digit, count(*) FROM sales GROUP BY 1;
CREATE VIEW days AS SELECT at::date, sum(cents) FROM sales GROUP BY 1;
CREATE VIEW hours AS SELECT date_trunc('hour', at), sum(cents) FROM sales GROUP BY 1;
CREATE VIEW buyers AS SELECT date_trunc('month', at), count(DISTINCT buyer) FROM sales GROUP BY 1;
CREATE VIEW one_kind AS SELECT buyer, count(*) FROM sales WHERE doc ->> 'kind' = '1' GROUP BY 1;
CREATE VIEW dear AS SELECT buyer, count(*) FROM sales WHERE cents > 900 GROUP BY 1;
CREATE VIEW by_city AS SELECT city, sum(cents) FROM sales JOIN shops ON shops.id = shop GROUP BY city;
CREATE VIEW by_shop AS SELECT shops.id, city, max(at) FROM shops LEFT JOIN sales ON shops.id = shop GROUP BY shops.id;
CREATE VIEW lists AS SELECT shop, array_agg(buyer ORDER BY id) FROM sales GROUP BY shop;
CREATE VIEW places AS SELECT shop, rank() OVER (ORDER BY sum(cents)) FROM sales GROUP BY shop;
CREATE VIEW latest AS SELECT DISTINCT ON (shop) shop, cents FROM sales ORDER BY shop, id DESC;
CREATE VIEW logged AS SELECT shop, count(*) FROM logs GROUP BY shop;
CREATE VIEW above AS SELECT cents, count(*) FROM latest GROUP BY cents;`
)

func TestEstimatesAreWithinThreeTimesTheTruth(t *testing.T) {
	db := pgtest.Database(t)
	db.Exec(t, schema+data)
	output := viewtest.Compile(t, schema, views)
	server, estimates := estimate.NewServer(estimate.Session{Pool: db.Pool}), map[ir.Name]estimate.Estimate{}
	for _, view := range output.Program.Views {
		e, err := server.View(t.Context(), view, estimates)
		if err != nil || len(e.Unanalyzed) > 0 {
			t.Fatalf("%s: %v %v", view.Name, e.Unanalyzed, err)
		}
		estimates[view.Name] = e
	}
	db.Exec(t, output.Install)
	db.Exec(t, "CALL trellis.drain()")
	for name, e := range estimates {
		within := func(what string, said float64, truth string) {
			if actual := pgtest.Value[float64](t, db.Pool, truth); said < actual/3 || said > actual*3 {
				t.Errorf("%s: it said %.0f %s, and there are %.0f", name, said, what, actual)
			}
		}
		within("rows", e.Rows, "SELECT count(*)::float8 FROM "+name.String())
		within("bytes", e.StateBytes, "SELECT state_bytes::float8 FROM trellis.status WHERE name = '"+name.String()+"'")
	}
	if narrow, wide := estimates[ir.Name{Schema: "public", Name: "days"}], estimates[ir.Name{Schema: "public", Name: "places"}]; narrow.Changes[0].Rows > 5 || wide.Changes[0].Rows < 1000 {
		t.Errorf("a change reaches %+v of a sum, and %+v of a ranking", narrow.Changes, wide.Changes)
	}
}

func TestEstimatesNeedNoInstall(t *testing.T) {
	db := pgtest.Database(t)
	db.Exec(t, schema+data)
	output := viewtest.Compile(t, schema,
		"CREATE VIEW v AS SELECT * FROM sales s WHERE id IN (SELECT max(id) FROM sales WHERE shop = s.shop)")
	figures := func() [3]float64 {
		e, err := estimate.NewServer(estimate.Session{Pool: db.Pool}).View(t.Context(), output.Program.Views[0], nil)
		if err != nil {
			t.Fatal(err)
		}
		return [...]float64{e.Rows, e.StateBytes, e.Changes[0].Rows}
	}
	before := figures()
	db.Exec(t, output.Install)
	if after := figures(); before != after {
		t.Errorf("rows, bytes and rows per change are %.1f before the install, and %.1f after", before, after)
	}
}
