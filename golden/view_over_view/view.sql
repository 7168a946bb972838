CREATE VIEW order_counts AS
SELECT customer_id, count(*) AS orders FROM orders GROUP BY customer_id;

CREATE VIEW order_histogram AS
SELECT orders, count(*) AS customers FROM order_counts GROUP BY orders;
