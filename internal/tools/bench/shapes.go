package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const priceChange = "price"

var snowflake = measure{
	name: "snowflake", table: "shapes", about: "the five-table view of examples/analytics, on 2M sales",
	figures: []figure{
		versus(refresh, speedUp, totalTime.of(oneRow), "one sale until current, speed over REFRESH"),
		versus(pgIVM, speedUp, totalTime.of(oneRow), "the same over pg_ivm's"),
		versus(pgIVM, speedUp, totalTime.of(thousandRows), "1,000 sales until current, speed over pg_ivm's"),
		versus(pgIVM, speedUp, totalTime.of(priceChange), "a change of price until current, speed over pg_ivm's"),
		versus(refresh, cost, buildTime, "one build, time over CREATE MATERIALIZED VIEW"),
		stateOverSources,
	},
	run: func(ctx context.Context, t *trial) error {
		stores, products := 100, t.scaled(2000)
		sales := fmt.Sprintf(`
			INSERT INTO sales (store_id, product_id, quantity, sold_on)
			SELECT (hashint8(i) & 2147483647) %% %d, i * %d %% %d, 1 + i %% 7, current_date - (i %% 365)::integer`, stores, stride, products)
		w, err := analyticsExample(t.root)
		if err != nil {
			return err
		}
		w.load = fmt.Sprintf(`
			INSERT INTO countries SELECT i, 'country ' || i FROM generate_series(0, 19) AS i;
			INSERT INTO categories SELECT i, 'category ' || i FROM generate_series(0, 24) AS i;
			INSERT INTO stores SELECT i, i %% 20 FROM generate_series(0, %d - 1) AS i;
			INSERT INTO products SELECT i, i %% 25, 'product ' || i, 1.99 + i %% 90 FROM generate_series(0, %d - 1) AS i;
			%s FROM generate_series(1, %d::bigint) AS i`, stores, products, sales, t.scaled(2_000_000))
		w.joinIndexes = "CREATE INDEX ON sales (product_id);"
		if err := t.enterShape(ctx, w); err != nil {
			return err
		}
		return t.interleave(t.rounds, func(e *entrant, _ int) error {
			sell := func(n int) func() write {
				return func() write {
					e.serial += n
					return write{sales + " FROM generate_series($1::bigint, $2::bigint) AS i", []any{e.serial - n + 1, e.serial}}
				}
			}
			if err := e.changes(ctx, oneRow, 20, sell(1)); err != nil || e.name == refresh.name {
				return err
			}
			if err := e.changes(ctx, thousandRows, 3, sell(1000)); err != nil {
				return err
			}
			return e.changes(ctx, priceChange, 5, func() write {
				e.serial++
				return write{"UPDATE products SET price = price + 1 WHERE id = $1", []any{e.serial % products}}
			})
		})
	},
}

// analyticsExample is the example's schema and its five-table view, with no data.
func analyticsExample(root string) (w workload, err error) {
	const name = "market_revenue"
	folder := filepath.Join(root, "examples", "analytics")
	schema, err := os.ReadFile(filepath.Join(folder, "schema.sql"))
	if err != nil {
		return w, err
	}
	views, err := os.ReadFile(filepath.Join(folder, "view.sql"))
	if err != nil {
		return w, err
	}
	_, rest, found := strings.Cut(string(views), "CREATE VIEW "+name+" AS")
	if !found {
		return w, fmt.Errorf("%s has no view %s", folder, name)
	}
	query, _, _ := strings.Cut(rest, ";")
	return workload{dataSet: dataSet{schema: string(schema)}, views: []view{{name, query}}}, nil
}

var worstShape = measure{
	name: "worst-shape", table: "shapes", about: "a cell per fact row: 500k orders, each with a customer of its own",
	figures: []figure{
		versus(refresh, speedUp, totalTime.of(oneRow), "one order until current, speed over REFRESH"),
		versus(pgIVM, speedUp, totalTime.of(oneRow), "the same over pg_ivm's"),
		versus(pgIVM, speedUp, totalTime.of(thousandRows), "1,000 orders until current, speed over pg_ivm's"),
		versus(refresh, cost, buildTime, "one build, time over CREATE MATERIALIZED VIEW"),
		stateOverSources,
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enterShape(ctx, t.shop(size{500_000, 500_000, standard.regions}, revenue)); err != nil {
			return err
		}
		return t.interleave(t.rounds, func(e *entrant, _ int) error {
			if err := e.changes(ctx, oneRow, 20, e.newOrder); err != nil || e.name == refresh.name {
				return err
			}
			return e.changes(ctx, thousandRows, 3, e.thousandOrders)
		})
	},
}

// enterShape also records what the builds cost, as these are too slow to repeat.
func (t *trial) enterShape(ctx context.Context, w workload) error {
	if err := t.enter(ctx, w, trellisc, refresh, pgIVM); err != nil {
		return err
	}
	for _, e := range t.entrants {
		e.record(buildTime, e.firstBuild.Seconds())
	}
	return t.entrants[0].recordSizes(ctx, "")
}
