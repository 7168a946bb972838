package property_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/trellisc/trellisc/internal/suites/conformance"
	"github.com/trellisc/trellisc/internal/suites/property"
	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/script"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// patience turns a hang into a failure.
const patience = 2 * time.Minute

const emptyDatabase = `
	DO $$ DECLARE doomed name; BEGIN
		FOR doomed IN SELECT nspname FROM pg_namespace WHERE nspname LIKE 'trellis%' OR nspname = 'public' LOOP
			EXECUTE format('DROP SCHEMA %I CASCADE', doomed);
		END LOOP;
		CREATE SCHEMA public;
	END $$`

// failure is what went wrong in a case, and at which stage.
type failure struct {
	stage string
	step  int
	err   error
}

func (f *failure) Error() string {
	return fmt.Sprintf("%s, at step %d: %s", f.stage, f.step, pgtest.Describe(f.err))
}

var incidental = regexp.MustCompile(`\d+|"[^"]*"`)

// kind is the same for failures that probably have one cause. Shrinking must not change it.
func (f *failure) kind() string {
	message, _, _ := strings.Cut(f.err.Error(), "\n")
	if server, ok := errors.AsType[*pgconn.PgError](f.err); ok {
		message = server.Message
	} else if f.stage == "compare" {
		message, _, _ = strings.Cut(message, "[")
	}
	return f.stage + ": " + incidental.ReplaceAllString(message, "")
}

// trial is one run of a case. Writes come from one session, and drains from another.
type trial struct {
	conformance.Case
	views          []script.View
	writer, worker *pgx.Conn
	step           int
	// live has the views compiled as live ones.
	live bool
	// changes counts the steps that changed the rows of a plain view.
	changes int
}

func (r *trial) fail(stage string, err error) *failure {
	if err == nil {
		return nil
	}
	return &failure{stage: stage, step: r.step, err: err}
}

// withTrial empties the database, loads a case's schema and data, and calls run.
func withTrial(ctx context.Context, db *pgtest.DB, text string, run func(context.Context, *trial) *failure) *failure {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	r := &trial{}
	var err error
	if r.Case, err = conformance.Parse(text); err != nil {
		return r.fail("the case itself", err)
	}
	r.views = script.Views(r.View)
	for _, conn := range []**pgx.Conn{&r.writer, &r.worker} {
		if *conn, err = pgx.Connect(ctx, db.URL); err != nil {
			return r.fail("connect", err)
		}
		defer (*conn).Close(ctx)
	}
	// The plain views show that the SQL is valid, so a refusal is the compiler's fault.
	for _, sql := range []string{emptyDatabase, r.Schema, "BEGIN;" + r.View + ";ROLLBACK", r.Data} {
		if _, err := r.writer.Exec(ctx, sql); err != nil {
			return r.fail("the case itself", err)
		}
	}
	return run(ctx, r)
}

// maintained compiles and installs the views, then writes, drains and checks at each step.
func maintained(ctx context.Context, r *trial) *failure {
	output, err := viewtest.TryCompile(ctx, r.Schema, sqlIf(r.live, "SET trellis.live = on;\n")+r.View)
	if err == nil && output.Program == nil {
		err = errors.New(output.Diagnostics)
	}
	if err != nil {
		return r.fail("compile", err)
	}
	session := r.Headers[property.SessionHeader] + ";"
	if _, err := r.worker.Exec(ctx, session+output.Install); err != nil {
		return r.fail("install", err)
	}
	for i, step := range append([]string{""}, r.Steps...) {
		r.step = i
		if f := r.write(ctx, session+step+";RESET ALL"); f != nil {
			return f
		}
		if _, err := r.worker.Exec(ctx, "CALL trellis.drain()"); err != nil {
			return r.fail("drain", err)
		}
		if f := r.check(ctx); f != nil {
			return f
		}
	}
	if _, err := r.worker.Exec(ctx, output.Uninstall); err != nil {
		return r.fail("uninstall", err)
	}
	return r.fail("uninstall", oracle.Uninstalled(ctx, r.worker))
}

func (r *trial) check(ctx context.Context) *failure {
	bad, err := r.hasBadRows(ctx)
	if err != nil {
		return r.fail("the case itself", err)
	}
	if !bad {
		if f := r.fail("held", oracle.NoRows(ctx, r.worker, "TABLE trellis.held")); f != nil {
			return f
		}
		if f := r.fail("status", oracle.NoRows(ctx, r.worker, "SELECT * FROM trellis.status WHERE error IS NOT NULL")); f != nil {
			return f
		}
	}
	for _, view := range r.views {
		if bad {
			err = r.compareWithoutHeldRows(ctx, view)
		} else {
			err = oracle.Check(ctx, r.worker, view, r.Options())
		}
		if err != nil {
			return r.fail("compare", err)
		}
		if f := r.fail("verify", oracle.Verified(ctx, r.worker, view.Name)); f != nil {
			return f
		}
	}
	return nil
}
