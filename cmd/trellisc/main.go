// Command trellisc compiles views into SQL that keeps a table equal to each, and operates them.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal ends the process at once
	os.Exit(cli.Main(ctx, os.Args[1:], os.Stdout, os.Stderr))
}
