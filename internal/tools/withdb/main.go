// Command withdb runs a command with TRELLISC_TEST_DATABASE_URL set to a throwaway server,
// so that all packages of a test run share one. A URL that is already set is kept, unless -version is given.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/trellisc/trellisc/internal/lib/cluster"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

func main() {
	version := flag.Int("version", cluster.AnyVersion, "the major version of PostgreSQL, installed if need be")
	flag.Parse()
	err := run(*version, flag.Args())
	if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		os.Exit(max(exit.ExitCode(), 1))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "withdb:", err)
		os.Exit(2)
	}
}

func run(version int, args []string) (err error) {
	if len(args) == 0 {
		return errors.New("usage: withdb [-version MAJOR] COMMAND [ARGUMENT]")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	command := exec.CommandContext(ctx, args[0], args[1:]...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) }
	if os.Getenv(pgtest.URLVariable) != "" && version == cluster.AnyVersion {
		return command.Run()
	}
	server, err := start(ctx, version)
	if err != nil {
		// Not wrapped, or a failed initdb would pass for the command's own exit status.
		return errors.New("start PostgreSQL: " + err.Error())
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	command.Env = append(os.Environ(), pgtest.URLVariable+"="+server.URL(), cluster.BinVariable+"="+server.Bin())
	return command.Run()
}

func start(ctx context.Context, version int) (_ *cluster.Cluster, err error) {
	options := pgtest.Options()
	if options.Bin, err = cluster.Find(ctx, version, options.Progress); err != nil {
		return nil, err
	}
	options.Progress("testing on the PostgreSQL in " + options.Bin)
	return cluster.Start(ctx, options)
}
