// Package demo shows the shop example at work beside REFRESH MATERIALIZED VIEW.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/compiler"
	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/examples/shop"
	"github.com/trellisc/trellisc/ir"
)

const (
	defaultRows = 1_000_000
	maxRows     = 1_000_000_000
)

// Options configures the demo. The zero value works.
type Options struct {
	// DatabaseURL is a server on which to make, and then drop, a scratch database.
	// Without it, the demo starts a throwaway server.
	DatabaseURL string
	// Rows is the number of orders to load: a million if it is 0.
	Rows int
}

// Run prints the demo to out. It leaves nothing behind, also when ctx ends early,
// and fails if the maintained table ever differs from its query.
func Run(ctx context.Context, out io.Writer, options Options) (err error) {
	rows := cmp.Or(options.Rows, defaultRows)
	if rows < 1 || rows > maxRows {
		return fmt.Errorf("the demo loads from 1 to %s rows, not %d", count(maxRows), rows)
	}
	// Wrappers such as go tool and timeout pass an interrupt on, and that second one must not cut the cleaning short.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()

	fmt.Fprintf(out, "The view, from examples/shop:\n\n%s\n", indent(shop.View))
	program, err := compile(ctx)
	if err != nil {
		return err
	}

	db := &scratch{}
	defer func() { err = errors.Join(err, db.close(out)) }()
	if err := db.open(ctx, out, options.DatabaseURL); err != nil {
		return err
	}
	d := demo{conn: db.conn, out: out}
	if err := d.install(ctx, program); err != nil {
		return fmt.Errorf("install the view: %w", err)
	}
	return d.play(ctx, script(rows))
}

func compile(ctx context.Context) (*ir.Program, error) {
	dir, err := os.MkdirTemp("", "trellisc-demo-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "view.sql")
	if err := os.WriteFile(file, []byte(shop.Schema+shop.View), 0o600); err != nil {
		return nil, err
	}
	result, err := compiler.Compile(ctx, compiler.Input{Files: []string{file}})
	if err != nil {
		return nil, err
	}
	if result.Program == nil {
		return nil, fmt.Errorf("compile the example: %v", result.Diagnostics)
	}
	return result.Program, nil
}

type demo struct {
	conn *pgx.Conn
	out  io.Writer
}

func (d demo) install(ctx context.Context, program *ir.Program) error {
	for _, sql := range []string{
		shop.Schema, emit.Install(program), "CALL trellis.drain()",
		"CREATE MATERIALIZED VIEW refreshed AS " + program.Views[0].Query,
	} {
		if _, err := d.conn.Exec(ctx, sql); err != nil {
			return err
		}
	}
	var version, role string
	const about = "SELECT split_part(current_setting('server_version'), ' ', 1), quote_ident(current_user)"
	if err := d.conn.QueryRow(ctx, about).Scan(&version, &role); err != nil {
		return err
	}
	fmt.Fprintf(d.out, "Compiled, and installed on PostgreSQL %s by %s, which is no superuser.\n", version, role)
	fmt.Fprintln(d.out, "After each write, CALL trellis.drain() updates the table revenue_by_region.")
	fmt.Fprintln(d.out, "A materialized view of the same query is refreshed too, and the two are compared.")
	return nil
}

func (d demo) play(ctx context.Context, steps []step) error {
	var timings []timing
	for i, s := range steps {
		fmt.Fprintf(d.out, "\n%d. %s\n\n%s\n", i+1, s.title, indent(strings.Join(s.writes, ";\n")+";"))
		measured, err := d.take(ctx, s)
		if err == nil {
			err = d.show(ctx, measured)
		}
		if err != nil {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
		timings = append(timings, measured)
	}
	printSummary(d.out, timings)
	return nil
}

// timing is how long it took to catch up with one step, each way.
type timing struct {
	title          string
	drain, refresh time.Duration
}

func (d demo) take(ctx context.Context, s step) (t timing, err error) {
	t.title = s.title
	for _, sql := range s.writes {
		if _, err := d.conn.Exec(ctx, sql); err != nil {
			return t, err
		}
	}
	if t.drain, err = d.timed(ctx, "CALL trellis.drain()"); err != nil {
		return t, err
	}
	if t.refresh, err = d.timed(ctx, "REFRESH MATERIALIZED VIEW refreshed"); err != nil {
		return t, err
	}
	return t, d.compare(ctx)
}

func (d demo) timed(ctx context.Context, sql string) (time.Duration, error) {
	start := time.Now()
	_, err := d.conn.Exec(ctx, sql)
	return time.Since(start), err
}

func (d demo) compare(ctx context.Context) error {
	var different int
	err := d.conn.QueryRow(ctx, `
		SELECT count(*) FROM (
		  (TABLE revenue_by_region EXCEPT ALL TABLE refreshed) UNION ALL
		  (TABLE refreshed EXCEPT ALL TABLE revenue_by_region)) AS different`).Scan(&different)
	if err == nil && different > 0 {
		return fmt.Errorf("revenue_by_region differs from its query in %d rows", different)
	}
	return err
}
