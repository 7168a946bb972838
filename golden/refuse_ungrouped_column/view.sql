CREATE VIEW totals AS
SELECT customer_id, placed_at, sum(amount) FROM orders GROUP BY customer_id;
