// Command analytics fills an empty database with sales and reports on them from three maintained views.
package main

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/trellisc/trellisc/examples/analytics/views"
	"github.com/trellisc/trellisc/runtime"
)

//go:generate go tool trellisc compile view.sql
//go:generate go test -run TestPictureIsCurrent -update

var (
	//go:embed schema.sql
	schema string
	//go:embed seed.sql
	seed string
)

func main() {
	if err := run(context.Background(), os.Getenv("DATABASE_URL"), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "analytics:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, url string, out io.Writer) error {
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, schema+seed); err != nil {
		return err
	}
	rt, err := runtime.New(pool, runtime.Config{Views: views.All})
	if err != nil {
		return err
	}
	if err := rt.Install(ctx); err != nil {
		return err
	}
	if err := rt.Drain(ctx); err != nil {
		return err
	}
	if err := printMarkets(ctx, pool, out); err != nil {
		return err
	}
	return printBestSellers(ctx, pool, out)
}

func printMarkets(ctx context.Context, db views.DBTX, out io.Writer) error {
	markets, err := views.ListMarketRevenue(ctx, db)
	if err != nil {
		return err
	}
	for _, market := range markets {
		revenue, err := market.Revenue.Value()
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s, %s: %v\n", market.Country, market.Category, revenue)
	}
	return nil
}

func printBestSellers(ctx context.Context, db views.DBTX, out io.Writer) error {
	sellers, err := views.ListBestSellers(ctx, db)
	if err != nil {
		return err
	}
	// Products can tie, so the view has no key to be listed by.
	slices.SortFunc(sellers, func(a, b views.BestSellersRow) int { return cmp.Compare(a.Place, b.Place) })
	for _, seller := range sellers {
		fmt.Fprintf(out, "%d. %s, %d sold in 30 days\n", seller.Place, seller.Product, seller.Units)
	}
	return nil
}
