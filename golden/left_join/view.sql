CREATE VIEW customer_totals AS
SELECT c.id, c.region, count(o.id) AS orders, coalesce(sum(o.amount), 0) AS spent
FROM customers c
LEFT JOIN orders o ON o.customer_id = c.id AND o.amount > 0
GROUP BY c.id;
