// Command service takes orders over HTTP and serves the shop's revenue by region.
package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/trellisc/trellisc/examples/shop"
	"github.com/trellisc/trellisc/examples/shop/views"
	"github.com/trellisc/trellisc/runtime"
)

func main() {
	address := flag.String("listen", "localhost:8080", "the address to serve on")
	flag.Parse()
	if err := run(*address); err != nil {
		slog.Error("the service stopped", "error", err)
		os.Exit(1)
	}
}

func run(address string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer pool.Close()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	slog.Info("listening", "address", listener.Addr())
	return serve(ctx, pool, listener)
}

// serve answers requests, and keeps the views current, until ctx ends.
func serve(ctx context.Context, pool *pgxpool.Pool, listener net.Listener) error {
	defer listener.Close()
	if _, err := pool.Exec(ctx, shop.Schema); err != nil {
		return err
	}
	rt, err := runtime.New(pool, runtime.Config{Views: views.All})
	if err != nil {
		return err
	}
	if err := rt.Install(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return rt.Run(ctx) })

	server := &http.Server{Handler: service{pool, rt}.routes(), ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return group.Wait()
}
