CREATE VIEW revenue AS
SELECT c.region, count(*) AS orders, sum(o.price) AS total
FROM orders o LEFT JOIN customers c ON c.id = o.customer_id
GROUP BY c.region;

CREATE VIEW busiest AS SELECT max(orders) AS orders FROM revenue;

CREATE VIEW shares AS SELECT customer_id, sum(share(amount)) AS share, 100 / sum(amount) AS inverse FROM orders GROUP BY customer_id;

CREATE VIEW pages AS SELECT page, sum(seconds) AS seconds FROM long_visits GROUP BY page;
