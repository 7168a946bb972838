CREATE VIEW top_customers AS
WITH spending AS (
    SELECT customer_id, sum(amount) AS spent FROM orders GROUP BY customer_id
)
SELECT customer_id, spent, rank() OVER (ORDER BY spent DESC NULLS LAST) AS place
FROM spending
ORDER BY place, customer_id
LIMIT 3;
