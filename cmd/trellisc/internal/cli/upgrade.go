package cli

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/runtime"
)

// upgradeResult has the versions of the trellis schema. They are 0 where there is none.
type upgradeResult struct {
	From int `json:"from"`
	To   int `json:"to"`
}

func (a *app) upgradeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "upgrade",
		Short: "Bring the trellis schema up to this version of trellisc",
		Long: `Upgrade the SQL that all views share, as any newer install.sql also does. It is safe beside writers and workers.
Installed views keep their own SQL and their rows, and none is built again. A newer schema is left alone.`,
		Example:           "  trellisc upgrade --database-url postgres://localhost/shop",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, _ []string) error {
			return a.withPool(command.Context(), runtime.Config{}, func(rt *runtime.Runtime, pool *pgxpool.Pool) error {
				return a.upgrade(command.Context(), rt, pool)
			})
		},
	}
	a.databaseFlag(command)
	a.jsonFlag(command)
	return command
}

func (a *app) upgrade(ctx context.Context, rt *runtime.Runtime, pool *pgxpool.Pool) (err error) {
	var result upgradeResult
	if result.From, err = formatVersion(ctx, pool); err != nil {
		return err
	}
	if result.From > 0 && result.From < emit.FormatVersion {
		if err := rt.InstallScript(ctx, emit.Upgrade()); err != nil {
			return err
		}
	}
	if result.To, err = formatVersion(ctx, pool); err != nil {
		return err
	}
	switch {
	case a.json:
		return a.printJSON(result)
	case result.To == 0:
		a.line("This database has no maintained views, so there is nothing to upgrade.")
	case result.To > emit.FormatVersion:
		a.line("The trellis schema has version %d, which is newer than this trellisc's %d, and is left alone.", result.To, emit.FormatVersion)
	case result.From == result.To:
		a.line("The trellis schema is up to date, at version %d.", result.To)
	default:
		a.line("Upgraded the trellis schema from version %d to %d.", result.From, result.To)
	}
	return nil
}

func formatVersion(ctx context.Context, pool *pgxpool.Pool) (version int, err error) {
	err = pool.QueryRow(ctx, "SELECT FROM pg_catalog.pg_namespace WHERE nspname OPERATOR(pg_catalog.=) 'trellis'", pgx.QueryExecModeExec).Scan()
	if errors.Is(err, pgx.ErrNoRows) {
		return 0, nil
	} else if err == nil {
		err = pool.QueryRow(ctx, "SELECT trellis.format_version()", pgx.QueryExecModeExec).Scan(&version)
	}
	return version, err
}
