package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/trellisc/trellisc/internal/lib/printable"
	"github.com/trellisc/trellisc/runtime"
)

const (
	defaultConnectTimeout = 10 * time.Second
	// spareConnections are for polls, housekeeping and metrics, beside the workers.
	spareConnections = 3
)

// connected makes a command run action on a runtime. Its one optional argument is a view.
func (a *app) connected(command *cobra.Command, action func(context.Context, *runtime.Runtime, []runtime.View) error) *cobra.Command {
	a.databaseFlag(command)
	a.jsonFlag(command)
	if command.Args == nil {
		command.Args = cobra.MaximumNArgs(1)
	}
	command.ValidArgsFunction = a.completeView
	command.RunE = func(command *cobra.Command, names []string) error {
		var views []runtime.View
		for _, name := range names {
			views = append(views, runtime.View{Name: name})
		}
		return a.withRuntime(command.Context(), runtime.Config{}, func(rt *runtime.Runtime) error {
			return action(command.Context(), rt, views)
		})
	}
	return command
}

func (a *app) databaseFlag(command *cobra.Command) {
	command.Flags().StringVar(&a.databaseURL, "database-url", "", "`URL` of the database (default: DATABASE_URL, else the PG* variables)")
}

func (a *app) withRuntime(ctx context.Context, config runtime.Config, use func(*runtime.Runtime) error) error {
	return a.withPool(ctx, config, func(rt *runtime.Runtime, _ *pgxpool.Pool) error { return use(rt) })
}

func (a *app) withPool(ctx context.Context, config runtime.Config, use func(*runtime.Runtime, *pgxpool.Pool) error) error {
	warn := func(message string) { config.Logger.Warn(message) }
	if config.Logger == nil {
		warn = func(message string) { a.note("warning: %s", message) }
		config.Logger = a.logger()
	}
	pool, err := a.connect(ctx, max(config.Workers, 1)+spareConnections, config.Logger)
	if err != nil {
		return err
	}
	defer pool.Close()
	if warning, err := surplusRights(ctx, pool); err != nil {
		return err
	} else if warning != "" {
		warn(warning)
	}
	rt, err := runtime.New(pool, config)
	if err != nil {
		return err
	}
	return use(rt, pool)
}

func (a *app) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(a.stderr, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
}

func (a *app) url() string { return cmp.Or(a.databaseURL, os.Getenv("DATABASE_URL")) }

// withoutTime trims log lines that a person reads as they come.
func withoutTime(_ []string, attr slog.Attr) slog.Attr {
	if attr.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return attr
}

func (a *app) connect(ctx context.Context, size int, log *slog.Logger) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(a.url())
	if err != nil {
		return nil, err
	}
	config.MaxConns = int32(size)
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, defaultConnectTimeout)
	if params := config.ConnConfig.RuntimeParams; params["application_name"] == "" {
		params["application_name"] = "trellisc"
	}
	config.ConnConfig.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.SeverityUnlocalized == "WARNING" {
			log.Warn("the server warns", "warning", notice.Message)
		}
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	// A wrong address should fail now, and not after the runtime's retries.
	conn, err := pool.Acquire(ctx)
	if err != nil {
		pool.Close()
		return nil, err
	}
	conn.Release()
	return pool, nil
}

// connectionError rewords pgx's errors: one quotes a malformed URL with only a
// guess at where its password is, and the other takes a line per attempt.
func connectionError(err error) error {
	if _, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		if file, ok := errors.AsType[*fs.PathError](err); ok {
			return fmt.Errorf("the connection settings name a file that cannot be read: %w", file)
		}
		return errors.New("the connection settings are not valid: expected a URL like " +
			"postgres://user:password@host:5432/database?sslmode=require, with special characters percent-encoded")
	}
	if failure, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return fmt.Errorf("cannot connect to database %q as %q: %s",
			cmp.Or(failure.Config.Database, failure.Config.User), failure.Config.User, strings.Join(attempts(failure), "; "))
	}
	return err
}

// attempts says why each address failed. That a server has no TLS matters only if nothing else was tried.
func attempts(failure *pgconn.ConnectError) []string {
	reasons := slices.Compact(strings.Split(failure.Unwrap().Error(), "\n"))
	others := slices.DeleteFunc(slices.Clone(reasons), func(reason string) bool { return strings.HasSuffix(reason, "server refused TLS connection") })
	if len(others) > 0 {
		return others
	}
	return reasons
}

// orAll returns views, or else every view in the database.
func orAll(ctx context.Context, rt *runtime.Runtime, views []runtime.View) ([]runtime.View, error) {
	if len(views) > 0 {
		return views, nil
	}
	all, err := rt.Status(ctx)
	for _, status := range all {
		views = append(views, runtime.View{Name: status.View})
	}
	return views, err
}

// completeView offers the installed views, if the database answers at once.
func (a *app) completeView(command *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(command.Context(), 2*time.Second)
	defer cancel()
	var names []string
	// A completion has no place for an error.
	_ = a.withRuntime(ctx, runtime.Config{}, func(rt *runtime.Runtime) error {
		views, err := orAll(ctx, rt, nil)
		for _, view := range views {
			names = append(names, printable.Line(view.Name))
		}
		return err
	})
	return names, cobra.ShellCompDirectiveNoFileComp
}
