package demo

import "fmt"

// ordersPerCustomer is what makes moving a customer a change to many joined rows.
const ordersPerCustomer = 40

type step struct {
	title  string
	writes []string
}

func script(orders int) []step {
	customers := max(orders/ordersPerCustomer, 1)
	batch := max(orders/1000, 1)
	loadCustomers := fmt.Sprintf(`INSERT INTO customers
SELECT n, (ARRAY['north', 'south', 'east', 'west'])[1 + n %% 4]
FROM generate_series(1, %d) AS n`, customers)
	loadOrders := fmt.Sprintf(`INSERT INTO orders (customer_id, amount)
SELECT 1 + n %% %d, 1 + n %% 9973 / 100.0
FROM generate_series(1, %d) AS n`, customers, orders)

	return []step{
		{"Load " + count(orders) + " orders", []string{loadCustomers, loadOrders, "ANALYZE customers, orders"}},
		{"Place one order", []string{"INSERT INTO orders (customer_id, amount) VALUES (1, 99.95)"}},
		{"Move a customer", []string{"UPDATE customers SET region = 'overseas' WHERE id = 1"}},
		{"Refund " + count(batch) + " orders", []string{fmt.Sprintf("UPDATE orders SET refunded = true WHERE id <= %d", batch)}},
		{"Truncate one side of the join", []string{"TRUNCATE customers"}},
		{"Import the customers again", []string{loadCustomers, "ANALYZE customers"}},
	}
}
