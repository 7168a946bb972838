CREATE VIEW totals AS
SELECT customer_id, sum(amount) FROM orders GROUP BY customer_id;
