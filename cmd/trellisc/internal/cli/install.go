package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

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
	script, err := readInstall(dir)
	if err != nil {
		return err
	}
	return a.withRuntime(ctx, runtime.Config{}, func(rt *runtime.Runtime) error {
		if err := rt.InstallScript(ctx, script); err != nil {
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

// readInstall also takes the path of install.sql itself.
func readInstall(dir string) (string, error) {
	path := dir
	if filepath.Base(path) != "install.sql" {
		path = filepath.Join(dir, "install.sql")
	}
	script, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return "", fmt.Errorf("%s does not exist; DIR is the --out folder of 'trellisc compile'", path)
	}
	return strings.TrimPrefix(string(script), "\uFEFF"), err // as psql does
}

func (a *app) uninstallCommand() *cobra.Command {
	return a.connected(&cobra.Command{
		Use:   "uninstall VIEW",
		Short: "Drop one view's table, capture and state",
		Long: `Drop one maintained view, such as one that was renamed or taken out of its file, and list those that remain.
It drops nothing if something else depends on the table. To remove a whole compile, run its uninstall.sql.`,
		Example: "  trellisc uninstall revenue_by_region",
		Args:    cobra.ExactArgs(1),
	}, func(ctx context.Context, rt *runtime.Runtime, views []runtime.View) error {
		if err := rt.Uninstall(ctx, views[0]); err != nil {
			return err
		}
		return a.status(ctx, rt, nil)
	})
}
