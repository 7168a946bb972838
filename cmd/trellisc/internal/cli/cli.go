// Package cli is the command line of trellisc.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/trellisc/trellisc/runtime"
)

// The exit statuses.
const (
	exitFine      = 0
	exitFinding   = 1 // a refusal, drift or a failed verification
	exitCannotRun = 2
)

// errFinding ends a command that ran, and has printed what it found wrong.
var errFinding = errors.New("finding")

// app is one invocation.
type app struct {
	terminal
	databaseURL string
	json        bool
	// started is set once the command line has been accepted.
	started bool
}

// Main runs a command line, given without the program's name, and returns its exit status.
func Main(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	a := &app{terminal: newTerminal(stdout, stderr, args)}
	root := a.root()
	root.SetArgs(append([]string{}, args...)) // given nil, cobra would read os.Args
	command, err := root.ExecuteContextC(ctx)
	switch {
	case a.stdout.err != nil:
		a.complain(a.stdout.err)
	case err == nil:
		return exitFine
	case errors.Is(err, errFinding):
		return exitFinding
	case ctx.Err() != nil:
		a.note("trellisc: interrupted")
	case !a.started:
		a.misused(err, command.CommandPath())
	default:
		a.complain(err)
		a.advise(err)
		if onlyStopped(split(err)) {
			return exitFinding
		}
	}
	return exitCannotRun
}

// onlyStopped reports whether nothing failed but views that are stopped.
func onlyStopped(failures []error) bool {
	return !slices.ContainsFunc(failures, func(err error) bool { return !errors.Is(err, runtime.ErrStopped) })
}

// advise says what to do about the state of a view, or of the database.
func (a *app) advise(err error) {
	const insufficientPrivilege = "42501"
	server, _ := errors.AsType[*pgconn.PgError](err)
	switch {
	case server != nil && server.Code == insufficientPrivilege && server.Hint == "":
		a.note("  remedy: connect as the role that installs the views, which needs rights on their sources")
	case errors.Is(err, runtime.ErrNotInstalled):
		a.note("  remedy: check the name and the database; 'trellisc install DIR' installs views, and 'trellisc status' lists them")
	case errors.Is(err, runtime.ErrStopped):
		a.note("  remedy: mend the cause, then run 'trellisc resume'")
	case errors.Is(err, runtime.ErrDetached):
		a.note("  remedy: compile the view against the present schema, and install it again")
	}
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "trellisc",
		Short: "Keep a PostgreSQL table equal to a view",
		Long: `trellisc compiles CREATE VIEW into SQL that keeps a plain table equal to the view.

Exit status: 0 fine; 1 a refusal, drift or a failed verification; 2 could not run.`,
		Example: `  trellisc compile view.sql --schema schema.sql
  trellisc install views
  trellisc run`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(command *cobra.Command, args []string) error {
			err := refuseEmpty(command, args)
			a.started = err == nil
			return err
		},
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	addGroup(root, "Compile", a.assessCommand(), a.compileCommand(), a.explainCommand())
	addGroup(root, "Maintain", a.installCommand(), a.upgradeCommand(), a.runCommand(), a.drainCommand())
	addGroup(root, "Inspect", a.statusCommand(), a.verifyCommand(), a.heldCommand())
	addGroup(root, "Operate", a.releaseCommand(), a.recomputeCommand(), a.rebuildCommand(),
		a.pauseCommand(), a.resumeCommand(), a.detachCommand(), a.uninstallCommand())
	addGroup(root, "Try", a.demoCommand())
	tightenBuiltins(root)
	return root
}

// refuseEmpty catches an unset shell variable, which would otherwise stand for a default: another database, or every row.
func refuseEmpty(command *cobra.Command, args []string) (err error) {
	if command.Hidden {
		return nil // completing an empty word
	}
	if slices.Contains(args, "") {
		err = errors.New("an argument is empty")
	}
	command.Flags().Visit(func(flag *pflag.Flag) {
		list, repeatable := flag.Value.(pflag.SliceValue)
		if flag.Value.String() == "" || (repeatable && slices.Contains(list.GetSlice(), "")) {
			err = fmt.Errorf("--%s is empty", flag.Name)
		}
	})
	return err
}

// tightenBuiltins makes cobra's own commands fail on an unknown word, where they would print help and succeed.
func tightenBuiltins(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		switch command.Name() {
		case "help":
			command.Args = func(_ *cobra.Command, words []string) error {
				_, _, err := root.Find(words)
				return err
			}
		case "completion":
			command.RunE = func(command *cobra.Command, _ []string) error { return command.Help() }
		}
	}
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, command := range commands {
		command.GroupID = title
		root.AddCommand(command)
	}
}

func (a *app) jsonFlag(command *cobra.Command) {
	command.Flags().BoolVar(&a.json, "json", false, "print the result as JSON")
}

// offer has the shell complete a flag with fixed values.
func offer(command *cobra.Command, flag string, values ...string) {
	// This fails only for a flag that was not declared.
	_ = command.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
