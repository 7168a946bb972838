CREATE VIEW order_ranges AS
SELECT customer_id, max(amount) AS largest, count(DISTINCT amount) AS prices, array_agg(id ORDER BY id) AS ids
FROM orders
GROUP BY customer_id;
