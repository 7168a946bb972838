package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/trellisc/trellisc/runtime"
)

func (a *app) installCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "install DIR",
		Short: "Run the install.sql of a compile",
		Long: `Run DIR/install.sql in one transaction, waiting for locks in short attempts that do not stall writers.
An installed view is left alone, and a changed one is replaced. 'drain' or 'run' then builds them.`,
		Example:           "  trellisc install views --database-url postgres://localhost/shop",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE:              func(command *cobra.Command, args []string) error { return a.install(command.Context(), args[0]) },
	}
	a.databaseFlag(command)
	a.jsonFlag(command)
	return command
}

func (a *app) install(ctx context.Context, dir string) error {
	path := dir
	if filepath.Base(path) != "install.sql" {
		path = filepath.Join(dir, "install.sql")
	}
	script, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s does not exist; DIR is the --out folder of 'trellisc compile'", path)
	}
	if err != nil {
		return err
	}
	return a.withRuntime(ctx, runtime.Config{}, func(rt *runtime.Runtime) error {
		if err := rt.InstallScript(ctx, string(script)); err != nil {
			return err
		}
		all, err := rt.Status(ctx)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(all, func(s runtime.Status) bool { return s.State == runtime.StateBuilding }) {
			defer a.note("Installed. 'trellisc drain' or 'trellisc run' builds what is new.")
		}
		return a.printStatus(all)
	})
}
