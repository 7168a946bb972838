package main

import (
	_ "embed"
	"fmt"
)

//go:embed sql/shop.sql
var shopSchema string

var revenue = view{"revenue", `
	SELECT c.region, count(*) AS orders, sum(o.amount) AS revenue, avg(o.amount) AS average
	FROM orders o JOIN customers c ON c.id = o.customer_id
	GROUP BY c.region`}

// size counts a shop's rows. Customers and regions are numbered from 0, and there is a store for each region.
type size struct{ orders, customers, regions int }

var standard = size{orders: 2_000_000, customers: 50_000, regions: 500}

// stride is a prime, so that successive orders visit all customers evenly and out of order.
const stride = 7919

// shop is the workload of most measures, at this run's scale.
func (l *lab) shop(s size, views ...view) workload {
	s = size{l.scaled(s.orders), max(l.scaled(s.customers), writers), max(l.scaled(s.regions), writers)}
	load := fmt.Sprintf(`
		INSERT INTO regions SELECT i, 'region ' || i, i %% 25 * 0.01 FROM generate_series(0, %[3]d - 1) AS i;
		INSERT INTO customers SELECT i, i %% %[3]d FROM generate_series(0, %[2]d - 1) AS i;
		INSERT INTO orders (customer_id, amount, store, placed_on)
		SELECT i * %[4]d %% %[2]d, (hashint8(i) & 8191) * 0.01 + 1, i %% %[3]d, current_date - (hashint8extended(i, 1) & 255)::integer
		FROM generate_series(1, %[1]d::bigint) AS i`, s.orders, s.customers, s.regions, stride)
	return workload{dataSet{shopSchema, load}, views, "CREATE INDEX ON orders (customer_id);", s}
}

const insertOrder = "INSERT INTO orders (customer_id, amount) VALUES ($1, 12.34)"

// customer is whom the order with a serial number is for.
func (s size) customer(serial int) int { return serial * stride % s.customers }

func (e *entrant) newOrder() write {
	e.serial++
	return write{insertOrder, []any{e.customer(e.serial)}}
}

// ordersSQL makes the customers and amounts of the orders with serial numbers from $1 to $2.
func (s size) ordersSQL() string {
	return fmt.Sprintf("SELECT i * %d %% %d, 12.34 FROM generate_series($1::bigint, $2::bigint) AS i", stride, s.customers)
}

func (e *entrant) newOrders(n int) write {
	e.serial += n
	return write{"INSERT INTO orders (customer_id, amount) " + e.ordersSQL(), []any{e.serial - n + 1, e.serial}}
}
