package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

var peakMemory = quantity{name: "peak memory", unit: bytes}

const million, tenMillion = "1M rows", "10M rows"

var memory = measure{
	name: "memory", table: "space", about: "peak memory of the backend that drains one transaction of 10M rows", optIn: true,
	figures: []figure{
		{
			label: "peak memory to drain one transaction of 10M rows, over that for 1M", kind: cost,
			ours: series{trellisc.name, peakMemory.of(tenMillion)}, theirs: series{trellisc.name, peakMemory.of(million)},
		},
		absolute(catchUpTime.of(tenMillion), "time of the drain of 10M rows"),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), trellisc); err != nil {
			return err
		}
		e := t.entrants[0]
		if err := e.recordPeak(ctx, million, e.newOrders(t.scaled(1_000_000))); err != nil {
			return err
		}
		return e.recordPeak(ctx, tenMillion, e.newOrders(t.scaled(10_000_000)))
	},
}

// recordPeak drains a write on a new backend, and watches that from the old one.
func (e *entrant) recordPeak(ctx context.Context, label string, w write) error {
	if _, err := e.timed(ctx, w.sql, w.args...); err != nil {
		return err
	}
	conns, err := e.connections(ctx, len(e.conns)+1)
	if err != nil {
		return err
	}
	drainer := conns[len(conns)-1]
	// A backlog of several times the sources would give way to a build, and this measure is about pages.
	if _, err := drainer.Exec(ctx, "SET trellis.force_incremental = on"); err != nil {
		return err
	}
	pid, began, drained := drainer.PgConn().PID(), time.Now(), make(chan error, 1)
	go func() {
		_, err := drainer.Exec(ctx, e.catchUp)
		drained <- err
	}()
	var peak float64
	for {
		used, err := privateMemory(ctx, e.conn, pid)
		if err != nil {
			<-drained
			return err
		}
		peak = max(peak, used)
		select {
		case err := <-drained:
			if err != nil {
				return err
			}
			e.record(peakMemory.of(label), peak)
			e.record(catchUpTime.of(label), time.Since(began).Seconds())
			return e.noteBuilds(ctx, label)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// privateMemory is sampled because the kernel's own peak, VmHWM, counts the shared buffers that a backend has touched.
func privateMemory(ctx context.Context, conn *pgx.Conn, pid uint32) (used float64, err error) {
	const sql = `SELECT substring(pg_read_file($1, 0, 8192) FROM 'RssAnon:\s*(\d+) kB')::float8 * 1024`
	if err := conn.QueryRow(ctx, sql, fmt.Sprintf("/proc/%d/status", pid)).Scan(&used); err != nil {
		return 0, fmt.Errorf("read a backend's memory, which needs a server on Linux: %w", err)
	}
	return used, nil
}
