// Command feed pushes the changes of a maintained view to its clients, as server-sent events.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
)

func main() {
	address := flag.String("listen", "localhost:8080", "the address to serve on")
	flag.Parse()
	server := &http.Server{Addr: *address, Handler: feed{os.Getenv("DATABASE_URL")}, ReadHeaderTimeout: 10 * time.Second}
	slog.Error("the feed stopped", "error", server.ListenAndServe())
	os.Exit(1)
}

// sendTimeout drops a client that has stopped reading, since PostgreSQL keeps notifications until every listener has them.
const sendTimeout = 30 * time.Second

// feed sends each client the standings, and then their changes. A client takes one connection to the database.
type feed struct{ databaseURL string }

func (f feed) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	conn, err := pgx.Connect(ctx, f.databaseURL)
	if err != nil {
		slog.Error("cannot connect", "error", err)
		http.Error(w, "the database is unavailable", http.StatusServiceUnavailable)
		return
	}
	defer conn.Close(context.WithoutCancel(ctx))
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	if err := stream(ctx, conn, w); ctx.Err() == nil {
		slog.Error("a stream ended", "error", err)
	}
}

// stream listens before it reads, so that no change falls between the two. One may be in both, which
// does no harm: a change carries the whole row, and the client stores it under its key.
func stream(ctx context.Context, conn *pgx.Conn, w http.ResponseWriter) error {
	if _, err := conn.Exec(ctx, "LISTEN standings"); err != nil {
		return err
	}
	var rows string
	if err := conn.QueryRow(ctx, "SELECT coalesce(jsonb_agg(s ORDER BY place), '[]')::text FROM standings AS s").Scan(&rows); err != nil {
		return err
	}
	if err := send(w, "snapshot", rows); err != nil {
		return err
	}
	for {
		notification, err := conn.WaitForNotification(ctx)
		if err != nil {
			return err
		}
		if err := send(w, "change", notification.Payload); err != nil {
			return err
		}
	}
}

// send writes an event whose data is one line.
func send(w http.ResponseWriter, event, data string) error {
	response := http.NewResponseController(w)
	if err := response.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return err
	}
	if _, err := fmt.Fprintf(w, "event: %s\ndata: %s\n\n", event, data); err != nil {
		return err
	}
	return response.Flush()
}
