package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/monitor"
	"github.com/trellisc/trellisc/runtime"
)

const (
	defaultWorkers = 4
	maxWorkers     = 1000
)

func (a *app) runCommand() *cobra.Command {
	var config runtime.Config
	var address string
	command := &cobra.Command{
		Use:   "run",
		Short: "Keep every view up to date, until interrupted",
		Long: `Keep every view in the database up to date, also those installed later, until SIGINT or SIGTERM.
Any number of these may run at once. It outlasts lost connections and restarts of the server.`,
		Example: `  trellisc run
  trellisc run --workers 8 --metrics localhost:9187`,
		Args: cobra.MatchAll(cobra.NoArgs, func(command *cobra.Command, _ []string) error {
			if command.Flags().Changed("workers-per-view") {
				if err := checkWorkers("--workers-per-view", config.WorkersPerView); err != nil {
					return err
				}
			}
			return checkWorkers("--workers", config.Workers)
		}),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(command *cobra.Command, _ []string) error { return a.run(command.Context(), config, address) },
	}
	a.databaseFlag(command)
	flags := command.Flags()
	flags.IntVar(&config.Workers, "workers", defaultWorkers, "apply changes on up to `N` connections")
	flags.IntVar(&config.WorkersPerView, "workers-per-view", 0,
		"store `N` as how many pages of a view may run at once; above 1, a read may see part of a transaction")
	flags.StringVar(&address, "metrics", "", "serve /metrics and /healthz at `ADDR`, such as localhost:9187")
	flags.BoolVar(&a.json, "json", false, "write the log as JSON")
	return command
}

func checkWorkers(flag string, n int) error {
	if n < 1 || n > maxWorkers {
		return fmt.Errorf("%s must be from 1 to %d", flag, maxWorkers)
	}
	return nil
}

func (a *app) run(ctx context.Context, config runtime.Config, address string) error {
	log := slog.New(slog.NewTextHandler(a.stderr, nil))
	if a.json {
		log = slog.New(slog.NewJSONHandler(jsonWriter{a.stderr}, nil))
	}
	config.Logger = log
	return a.withRuntime(ctx, config, func(rt *runtime.Runtime) error {
		if address != "" {
			stop, err := serve(address, monitor.Handler(rt, log), log)
			if err != nil {
				return err
			}
			defer stop()
		}
		if err := rt.Run(ctx); err != nil {
			return err
		}
		log.Info("shut down")
		return nil
	})
}

func serve(address string, handler http.Handler, log *slog.Logger) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--metrics: %w", err)
	}
	log.Info("serving /metrics and /healthz", "address", listener.Addr().String())
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("cannot serve metrics any more", "error", err)
		}
	})
	return func() {
		server.Close()
		serving.Wait()
	}, nil
}
