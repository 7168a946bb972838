CREATE VIEW totals AS
SELECT sum(c.region)
FROM orders o
JOIN customers c ON c.region = o.customer_id;
