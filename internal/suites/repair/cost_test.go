package repair_test

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

var rowCount = flag.Int("rows", 1_000_000, "how many rows the benchmarks write")

const (
	shop = `
		CREATE TABLE customers (id int PRIMARY KEY, region int, rate int);
		CREATE TABLE orders (id int PRIMARY KEY, customer int, amount int, parts int) WITH (autovacuum_enabled = off);
		INSERT INTO customers SELECT i, i % 500, 1 + i % 7 FROM generate_series(1, 50000) AS i;
		ANALYZE customers;`
	byRegion = "CREATE VIEW v AS SELECT region, sum(%s) FROM orders JOIN customers AS c ON c.id = customer GROUP BY 1"
)

// BenchmarkBadRows reports how many times as long as with clean rows a page or a build takes:
// with five bad rows to hold, and until a flood, in which every tenth row is bad, stops the view.
func BenchmarkBadRows(b *testing.B) {
	for _, bad := range []struct{ name, value string }{{"alone", "amount / parts"}, {"dependent", "rate / parts"}} {
		for _, work := range []string{"page", "build"} {
			b.Run(bad.name+"/"+work, func(b *testing.B) {
				view := fmt.Sprintf(byRegion, bad.value)
				var clean, few, flood time.Duration
				for b.Loop() {
					clean += timeStep(b, view, work == "build", "false", "current 0")
					few += timeStep(b, view, work == "build", fmt.Sprintf("i %% %d = %d", *rowCount/5, *rowCount/7), "degraded 5")
					flood += timeStep(b, view, work == "build", "i % 10 = 0", "stopped 0")
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(clean.Seconds()/float64(b.N), "s-clean")
				b.ReportMetric(few.Seconds()/clean.Seconds(), "x-few")
				b.ReportMetric(flood.Seconds()/clean.Seconds(), "x-flood")
			})
		}
	}
}

// timeStep writes the orders, of which those that meet a condition are bad, and times the one step that takes them in.
func timeStep(b *testing.B, view string, build bool, bad, outcome string) time.Duration {
	b.Helper()
	f := viewtest.New(b, shop, view)
	if !build {
		f.Drain(b)
	}
	f.Exec(b, fmt.Sprintf(`
		INSERT INTO orders SELECT i, 1 + abs(hashint4(i) %% 50000), i %% 1000, (NOT (%s))::int FROM generate_series(1, %d) AS i;
		ANALYZE orders`, bad, *rowCount))
	start := time.Now()
	f.Exec(b, "SELECT trellis.step(id) FROM trellis.view")
	took := time.Since(start)
	if got := pgtest.Value[string](b, f.Pool, "SELECT state || ' ' || held FROM trellis.status"); got != outcome {
		b.Fatalf("the view is %s, want %s", got, outcome)
	}
	return took
}
