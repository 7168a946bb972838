CREATE VIEW idle_customers AS
SELECT c.region, count(*) AS customers
FROM customers c
WHERE NOT EXISTS (SELECT FROM orders o WHERE o.customer_id = c.id)
GROUP BY c.region;
