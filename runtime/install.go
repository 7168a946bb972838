package runtime

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
)

// installAttempts is small, as each attempt waits up to a minute for its locks.
const installAttempts = 5

// Install installs the configured views, in one transaction per generated
// package. It does not build them: Run, Drain or Await does.
//
// Any number of processes may call it at once, and a view that is already
// installed is left alone. One installed from another compile is replaced, even
// by an older program, unless [Config.Rolling] is set.
//
// An older trellis schema is upgraded first, in a transaction of its own.
func (r *Runtime) Install(ctx context.Context) error {
	if len(r.views) == 0 {
		return errors.New("the configuration has no views to install")
	}
	var done []string
	for _, view := range r.views {
		if slices.Contains(done, view.InstallSQL) {
			continue
		}
		if view.InstallSQL == "" {
			return about(view.Name, errors.New("there is no SQL to install: compile with install among --emit, or leave it to migrations"))
		}
		if err := r.InstallScript(ctx, view.InstallSQL); err != nil {
			return about(view.Name, err)
		}
		done = append(done, view.InstallSQL)
	}
	return r.retry(ctx, maxAttempts, func() error {
		names, err := r.names(ctx, r.views)
		if err != nil {
			return err
		}
		return r.storeWorkers(ctx, names)
	})
}

// InstallScript runs the text of an install.sql as Install does, for a program that has no generated package.
func (r *Runtime) InstallScript(ctx context.Context, sql string) error {
	if strings.TrimSpace(sql) == "" {
		return errors.New("there is no SQL to install")
	}
	defer r.announce(ctx, "still installing, or waiting for a lock")()
	if core := r.pendingUpgrade(ctx, sql); core != "" {
		if err := r.runScript(ctx, core); err != nil {
			return fmt.Errorf("upgrade: %w", err)
		}
	}
	if err := r.runScript(ctx, sql); err != nil {
		return fmt.Errorf("install: %w", err)
	}
	return nil
}

// coreOfScript matches an install.sql as far as the end of its trellis schema, whose version it captures.
var coreOfScript = regexp.MustCompile(`(?ms)\A.*?^-- The trellis schema, version (\d+)\..*?^END \$trellis\$;`)

// pendingUpgrade returns the part of a script that upgrades the trellis schema, if the database has an older one.
// An upgrade holds the writers of every captured table until it commits, so it should not wait for the script's views.
func (r *Runtime) pendingUpgrade(ctx context.Context, sql string) string {
	installed, err := queryRow(ctx, r.pool, read, pgx.RowTo[int], "SELECT trellis.format_version()")
	if err != nil {
		return "" // The script makes the schema, or says better what is wrong.
	}
	if match := coreOfScript.FindStringSubmatch(sql); match != nil {
		if version, _ := strconv.Atoi(match[1]); version > installed {
			return match[0]
		}
	}
	return ""
}

func (r *Runtime) runScript(ctx context.Context, sql string) error {
	opening := writeOnPath
	if r.rolling {
		opening = append(slices.Clone(opening), keepNewer)
	}
	return r.retry(ctx, installAttempts, func() error {
		return withConn(ctx, r.pool, func(ctx context.Context, conn *pgx.Conn) error {
			// The server decodes and parses a message whole, so the settings must come before it. No
			// lock waits for a COMMIT to travel: it is in the script's message.
			if err := conn.PgConn().Exec(ctx, strings.Join(opening, "; ")).Close(); err != nil {
				return err
			}
			return conn.PgConn().Exec(ctx, sql+"\n;COMMIT").Close()
		})
	})
}

// storeWorkers stores Config.WorkersPerView, if it is set, with the named views.
func (r *Runtime) storeWorkers(ctx context.Context, names []string) error {
	if r.workersPerView == 0 || len(names) == 0 {
		return nil
	}
	return execute(ctx, r.pool, write,
		"UPDATE trellis.view SET workers = $1 WHERE workers <> $1 AND name = ANY ($2)", r.workersPerView, names)
}

const readersSQL = "SELECT name FROM trellis.view WHERE id <> $1 AND $1 = ANY (trellis.chain(target)) ORDER BY name"

const uninstallSQL = "SELECT trellis.uninstall(home) FROM trellis.view WHERE id = $1"

// Uninstall drops one view's table, capture and state. It fails, and drops nothing, if something
// else depends on the table. The trellis schema stays, even after the last view.
func (r *Runtime) Uninstall(ctx context.Context, view View) error {
	return r.operate(ctx, view, func(v installed) error {
		above, err := query(ctx, r.pool, write, pgx.RowTo[string], readersSQL, v.ID)
		if err != nil {
			return err
		}
		if len(above) > 0 {
			return fmt.Errorf("other maintained views read it; first uninstall %s", strings.Join(above, ", "))
		}
		defer r.announce(ctx, stillWaiting, "view", v.Name)()
		return execute(ctx, r.pool, write, uninstallSQL, v.ID)
	})
}
