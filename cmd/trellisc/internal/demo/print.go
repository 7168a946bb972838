package demo

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// show prints the maintained table as it stands.
func (d demo) show(ctx context.Context, t timing) error {
	const layout = "    %-9s %10s %15s\n"
	fmt.Fprintf(d.out, layout, "region", "orders", "revenue")
	rows, err := d.conn.Query(ctx, `
		SELECT coalesce(region, 'NULL'), orders::text, revenue::text FROM revenue_by_region ORDER BY region`)
	if err != nil {
		return err
	}
	var region, orders, revenue string
	_, err = pgx.ForEachRow(rows, []any{&region, &orders, &revenue}, func() error {
		_, err := fmt.Fprintf(d.out, layout, region, orders, revenue)
		return err
	})
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(d.out, "\n    Equal to the query. Drain %s, REFRESH %s.\n", millis(t.drain), millis(t.refresh))
	return err
}

func printSummary(out io.Writer, timings []timing) {
	const layout = "%-32s %12s %12s   %s\n"
	fmt.Fprintf(out, "\n"+layout, "Each measured once", "drain", "REFRESH", "the drain is")
	for _, t := range timings {
		fmt.Fprintf(out, layout, t.title, millis(t.drain), millis(t.refresh), t.verdict())
	}
	fmt.Fprint(out, `
A drain's work follows the size of the change, and REFRESH's the size of the tables.
The first step and the last two put every order in a new group; the others touch a few.

`)
}

func (t timing) verdict() string {
	if t.drain > t.refresh {
		return fmt.Sprintf("%.1f times slower", t.drain.Seconds()/t.refresh.Seconds())
	}
	return fmt.Sprintf("%.1f times faster", t.refresh.Seconds()/t.drain.Seconds())
}

func millis(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }

// count writes a number with commas between the thousands.
func count(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", count(n/1000), n%1000)
}

func indent(text string) string {
	return "    " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n    ") + "\n"
}
