// Package cli is the command line of trellisc.
package cli

import (
	"context"
	"errors"
	"io"
	"runtime/debug"

	"github.com/spf13/cobra"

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
	root.SetOut(a.stdout)
	root.SetErr(stderr)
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
		if errors.Is(err, runtime.ErrStopped) {
			return exitFinding
		}
	}
	return exitCannotRun
}

// advise says what to do about the state of a view.
func (a *app) advise(err error) {
	switch {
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
		Version:          version(),
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: func(*cobra.Command, []string) { a.started = true },
	}
	addGroup(root, "Compile", a.compileCommand(), a.explainCommand())
	addGroup(root, "Maintain", a.installCommand(), a.runCommand(), a.drainCommand())
	addGroup(root, "Inspect", a.statusCommand(), a.verifyCommand(), a.heldCommand())
	addGroup(root, "Operate", a.releaseCommand(), a.recomputeCommand(), a.rebuildCommand(),
		a.pauseCommand(), a.resumeCommand(), a.detachCommand())
	addGroup(root, "Try", a.demoCommand())
	return root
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
