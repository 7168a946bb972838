package shop_test

import (
	"testing"

	"github.com/trellisc/trellisc/examples/shop"
	"github.com/trellisc/trellisc/examples/shop/views"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/runtime/viewtest"
)

func TestGeneratedFilesAreCurrent(t *testing.T) {
	viewtest.Current(t, "view.sql")
}

func TestRevenueStaysExact(t *testing.T) {
	db := pgtest.Database(t)
	db.Exec(t, shop.Schema)
	db.Exec(t, views.RevenueByRegion.InstallSQL)
	for _, write := range []string{
		"INSERT INTO orders (customer_id, amount) VALUES (1, 10), (1, 20), (2, 5)",
		"INSERT INTO customers VALUES (1, 'north'), (2, 'south')",
		"UPDATE orders SET refunded = true WHERE amount = 5",
		"TRUNCATE customers",
	} {
		db.Exec(t, write)
		viewtest.Exact(t, db.Pool, views.All...)
	}
}
