package runtime_test

import (
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/trellisc/trellisc/internal/pgtest"
	"github.com/trellisc/trellisc/runtime"
)

// BenchmarkCommitToVisible writes 1,000 orders a second, one per transaction, and reads the view until each shows.
// An iteration is one write, so -benchtime 10000x takes ten seconds.
func BenchmarkCommitToVisible(b *testing.B) {
	const writers, interval = 4, time.Millisecond
	s := newShop(b, revenue)
	// Each writer has a region to itself, whose count then says which of its writes are visible.
	s.Exec(b, "TRUNCATE orders, customers")
	s.Exec(b, "INSERT INTO customers SELECT id, id FROM generate_series(0, $1 - 1) AS id", writers)
	rt := newRuntime(b, newPool(b, s.URL, 4), runtime.Config{Views: s.views, Logger: slog.New(slog.DiscardHandler)})
	must(b, rt.Install(b.Context()))
	must(b, rt.Drain(b.Context()))
	start(b, rt)

	var committed, visible [writers][]time.Time
	var writing sync.WaitGroup
	b.ResetTimer()
	begin := time.Now()
	for writer := range writers {
		conn := s.Connect(b)
		writing.Go(func() {
			for i := writer; i < b.N; i += writers {
				time.Sleep(time.Until(begin.Add(time.Duration(i) * interval)))
				if _, err := conn.Exec(b.Context(), "INSERT INTO orders (customer_id, amount) VALUES ($1, 1)", writer); err != nil {
					b.Error(err)
					return
				}
				committed[writer] = append(committed[writer], time.Now())
			}
		})
	}
	for seen := 0; seen < b.N && !b.Failed(); time.Sleep(2 * interval) {
		for _, row := range pgtest.Values[[]int](b, s.Pool, "SELECT ARRAY[region::bigint, orders] FROM revenue") {
			for writer := row[0]; len(visible[writer]) < row[1]; seen++ {
				visible[writer] = append(visible[writer], time.Now())
			}
		}
	}
	writing.Wait()
	if b.Failed() {
		return
	}

	var delays []float64
	last := begin
	for writer := range writers {
		for i, at := range committed[writer] {
			delays = append(delays, visible[writer][i].Sub(at).Seconds()*1000)
			if at.After(last) {
				last = at
			}
		}
	}
	slices.Sort(delays)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(b.N)/last.Sub(begin).Seconds(), "writes/s")
	b.ReportMetric(delays[len(delays)/2], "p50-ms")
	b.ReportMetric(delays[len(delays)*99/100], "p99-ms")
}
