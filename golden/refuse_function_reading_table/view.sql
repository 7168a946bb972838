CREATE VIEW totals AS
SELECT region_of(customer_id), sum(amount) FROM orders GROUP BY 1;
