package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/trellisc/trellisc/internal/testkit/oracle"
)

var (
	writeTime   = quantity{name: "write", unit: seconds}
	catchUpTime = quantity{name: "catch-up", unit: seconds}
	totalTime   = quantity{name: "write and catch-up", unit: seconds}
	buildTime   = quantity{name: "build", unit: seconds}
	setUpTime   = quantity{name: "install and build", unit: seconds}
	// gaveWay has samples only where a build took the place of a page.
	gaveWay = quantity{name: "pages that gave way to a build", unit: number}
)

// entrant is a contestant at work in a database of its own.
type entrant struct {
	trial *trial
	name  string
	workload
	scripts
	database string
	// conn is the first of conns, and does everything that needs only one.
	conn  *pgx.Conn
	conns []*pgx.Conn
	pool  *pgxpool.Pool // the runtime's, once it has run
	// firstBuild is how long the views took to build during setUp.
	firstBuild time.Duration
	// serial is the last number from which an order was made.
	serial int
	// buildsSeen is how many pages had given way to a build when noteBuilds last looked.
	buildsSeen float64
}

func (e *entrant) setUp(ctx context.Context, c contestant) (err error) {
	if e.scripts, err = c.scripts(ctx, e.workload); err != nil {
		return err
	}
	if e.preload != "" {
		alter := "ALTER DATABASE " + e.database + " SET session_preload_libraries = " + e.preload
		if _, err := e.trial.admin.Exec(context.WithoutCancel(ctx), alter); err != nil {
			return err
		}
	}
	if _, err = e.connections(ctx, 1); err != nil {
		return err
	}
	e.conn = e.conns[0]
	if err := e.exec(ctx, e.prepare, e.install); err != nil {
		return err
	}
	if e.firstBuild, err = e.timed(ctx, e.build); err != nil {
		return err
	}
	return e.exec(ctx, e.analyze, "CHECKPOINT")
}

// connections returns n connections, the same each time so that they stay warm.
func (e *entrant) connections(ctx context.Context, n int) ([]*pgx.Conn, error) {
	for len(e.conns) < n {
		conn, err := e.trial.connect(ctx, e.database)
		if err != nil {
			return nil, err
		}
		e.conns = append(e.conns, conn)
	}
	return e.conns[:n], nil
}

func (e *entrant) disconnect() {
	for _, conn := range e.conns {
		_ = conn.Close(context.Background()) // Dropping the database ends the session in any case.
	}
	if e.pool != nil {
		e.pool.Close()
	}
}

func (e *entrant) record(what quantity, value float64) {
	if !e.trial.warming {
		s := series{e.name, what}
		e.trial.samples[s] = append(e.trial.samples[s], value)
	}
}

// exec runs each script in a transaction of its own.
func (e *entrant) exec(ctx context.Context, scripts ...string) error {
	for _, sql := range scripts {
		if _, err := e.timed(ctx, sql); err != nil {
			return err
		}
	}
	return nil
}

// timed runs a statement, prepared if it has arguments. An empty one takes no time.
func (e *entrant) timed(ctx context.Context, sql string, args ...any) (time.Duration, error) {
	if sql == "" {
		return 0, nil
	}
	began := time.Now()
	_, err := e.conn.Exec(ctx, sql, args...)
	return time.Since(began), err
}

func (e *entrant) number(ctx context.Context, sql string, args ...any) (n float64, err error) {
	err = e.conn.QueryRow(ctx, sql, args...).Scan(&n)
	return n, err
}

// write is a statement that changes a source.
type write struct {
	sql  string
	args []any
}

// change records, under a label, how long a write takes and how long the views then take to show it.
func (e *entrant) change(ctx context.Context, label string, w write) error {
	writing, err := e.timed(ctx, w.sql, w.args...)
	if err != nil {
		return err
	}
	catchingUp, err := e.timed(ctx, e.catchUp)
	if err != nil {
		return err
	}
	e.record(writeTime.of(label), writing.Seconds())
	if e.catchUp != "" {
		e.record(catchUpTime.of(label), catchingUp.Seconds())
		e.record(totalTime.of(label), (writing + catchingUp).Seconds())
	} else {
		e.record(totalTime.of(label), writing.Seconds())
	}
	return e.noteBuilds(ctx, label)
}

// noteBuilds records the pages that gave way to a build since it last looked, so that the label's figures say so.
func (e *entrant) noteBuilds(ctx context.Context, label string) error {
	if e.builds == "" {
		return nil
	}
	builds, err := e.number(ctx, e.builds)
	if builds > e.buildsSeen {
		e.record(gaveWay.of(label), builds-e.buildsSeen)
		e.buildsSeen = builds
	}
	return err
}

// changes makes n small changes, but only one where each costs a REFRESH.
func (e *entrant) changes(ctx context.Context, label string, n int, next func() write) error {
	if e.name == refresh.name {
		n = 1
	}
	for range n {
		if err := e.change(ctx, label, next()); err != nil {
			return err
		}
	}
	return nil
}

// check compares each view, as it stands, with its query. Columns that a peer adds are left out.
func (e *entrant) check(ctx context.Context) error {
	if e.build == "" {
		return nil
	}
	for _, v := range e.views {
		want, err := oracle.Read(ctx, e.conn, v.query)
		if err != nil {
			return err
		}
		if len(want.Rows) == 0 {
			return fmt.Errorf("the query of %s has no rows to check", v.name)
		}
		var columns []string
		for _, column := range want.Columns {
			columns = append(columns, pgx.Identifier{column.Name}.Sanitize())
		}
		got, err := oracle.Read(ctx, e.conn, "SELECT "+strings.Join(columns, ", ")+" FROM "+v.name)
		if err != nil {
			return err
		}
		if err := oracle.Compare(want, got, oracle.Options{}); err != nil {
			return fmt.Errorf("%s differs from its query: %w", v.name, err)
		}
	}
	return nil
}
