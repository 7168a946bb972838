CREATE VIEW daily AS
SELECT date_trunc('day', placed_at) AS day, sum(amount) FROM orders GROUP BY 1;
