// Command sqlc writes through sqlc's code and reads a maintained view through both sqlc's and trellisc's.
// It expects a database that goose has migrated.
package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/trellisc/trellisc/examples/sqlc/store"
	"github.com/trellisc/trellisc/examples/sqlc/views"
	"github.com/trellisc/trellisc/runtime"
)

// A real project keeps its migrations and gains one with each change. This example has no database to outlive, so it
// writes its last change afresh. Migration 00002, which an earlier release of trellisc wrote, stays as it is.
//go:generate rm -f migrations/00003_trellisc_views_core.sql migrations/00004_trellisc_views.sql
//go:generate go tool trellisc compile view.sql --schema migrations --migration goose

func main() {
	if err := run(context.Background(), os.Getenv("DATABASE_URL"), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "sqlc example:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, url string, out io.Writer) error {
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	// The migration has installed the view, so there is no call to Install.
	rt, err := runtime.New(pool, runtime.Config{Views: views.All, Rolling: true})
	if err != nil {
		return err
	}
	queries := store.New(pool)
	id, err := post(ctx, queries, "Counting without recounting", 1, 1, -1, 1)
	if err != nil {
		return err
	}
	if err := rt.Await(ctx, views.PostScores); err != nil {
		return err
	}

	scores, err := views.GetPostScores(ctx, pool, id)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "post %d has %d votes\n", id, scores.Votes)

	top, err := queries.TopPosts(ctx, 10)
	for _, row := range top {
		fmt.Fprintf(out, "%+d %s\n", row.Score, row.Title)
	}
	return err
}

// post creates a post with a vote for each of points.
func post(ctx context.Context, queries *store.Queries, title string, points ...int32) (int64, error) {
	id, err := queries.CreatePost(ctx, title)
	if err != nil {
		return 0, err
	}
	for i, p := range points {
		if err := queries.Vote(ctx, store.VoteParams{PostID: id, Voter: fmt.Sprint("reader ", i), Points: p}); err != nil {
			return 0, err
		}
	}
	return id, nil
}
