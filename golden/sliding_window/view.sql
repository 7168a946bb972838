SET TIME ZONE 'Europe/Paris';

CREATE VIEW recent_revenue AS
SELECT placed_at::date AS day, sum(amount) AS revenue
FROM orders
WHERE placed_at > now() - interval '30 days'
GROUP BY day;
