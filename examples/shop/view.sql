CREATE VIEW revenue_by_region AS
SELECT c.region, count(*) AS orders, sum(o.amount) AS revenue
FROM orders o
LEFT JOIN customers c ON c.id = o.customer_id
WHERE NOT o.refunded
GROUP BY c.region;
