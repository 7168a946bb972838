-- A row whose divisor is 0 is bad for the views that divide by it.

SET trellis.store = 'orders';

CREATE VIEW by_tier AS
SELECT o.status, c.tier, count(*) AS n, sum(o.amount) AS total, sum(100 / o.divisor) AS o_share, sum(100 / c.divisor) AS c_share
FROM orders AS o LEFT JOIN customers AS c ON c.id = o.customer
GROUP BY 1, 2;

CREATE VIEW by_region AS
SELECT c.region, count(*) AS n, avg(o.amount) AS mean, sum(100 / o.divisor) AS o_share
FROM orders AS o JOIN customers AS c ON c.id = o.customer
GROUP BY 1;

CREATE VIEW by_zone AS
SELECT r.zone, o.status, count(*) AS n, sum(o.amount) AS total, sum(100 / c.divisor) AS c_share
FROM orders AS o LEFT JOIN customers AS c ON c.id = o.customer LEFT JOIN regions AS r ON r.id = c.region
GROUP BY 1, 2;

CREATE VIEW by_order_count AS
SELECT n, count(*) AS customers, sum(total) AS total, count(tier) AS known
FROM (SELECT customer, count(*) AS n, sum(amount) AS total FROM orders GROUP BY 1) AS o FULL JOIN customers AS c ON c.id = o.customer
GROUP BY 1;

CREATE VIEW extremes AS
SELECT c.tier, min(o.amount) AS least, max(o.amount) AS most, count(DISTINCT o.status) AS statuses,
       sum(o.amount) AS total, sum(100 / o.divisor) AS o_share
FROM orders AS o LEFT JOIN customers AS c ON c.id = o.customer
GROUP BY 1;

CREATE VIEW listing AS
SELECT o.status, c.tier, o.amount AS total
FROM orders AS o LEFT JOIN customers AS c ON c.id = o.customer;

CREATE VIEW over_by_tier AS
SELECT tier, sum(n) AS n, sum(total) AS total, max(n) AS largest FROM by_tier GROUP BY 1;

-- A stack whose halves meet again, in a view over views and in one over a view and a table.
CREATE VIEW credits AS SELECT status, sum(amount) AS total FROM orders WHERE amount > 0 GROUP BY 1;
CREATE VIEW debits AS SELECT customer, sum(amount) AS total FROM orders WHERE amount < 0 GROUP BY 1;

CREATE VIEW net AS
SELECT sum(total) AS total FROM (SELECT total FROM credits UNION ALL SELECT total FROM debits) AS halves;

CREATE VIEW net_mixed AS
SELECT sum(total) AS total
FROM (SELECT total FROM credits UNION ALL SELECT amount FROM orders WHERE amount < 0 UNION ALL SELECT total FROM net) AS parts;

-- A trigger on this one's table writes notices.
CREATE VIEW noticed AS
SELECT c.tier, c.n, seen.notices
FROM (SELECT tier, count(*) AS n FROM customers GROUP BY 1) AS c
  LEFT JOIN (SELECT tier, count(*) AS notices FROM notices GROUP BY 1) AS seen USING (tier);

CREATE VIEW by_part AS SELECT part, count(*) AS n, sum(amount) AS total FROM events GROUP BY 1;

-- From here on, pages may look orders up.
RESET trellis.store;

CREATE VIEW by_customer AS
SELECT o.customer, c.tier, o.total, o.least, o.most, o.o_share
FROM (SELECT customer, sum(amount) AS total, min(amount) AS least, max(amount) AS most, sum(100 / divisor) AS o_share FROM orders GROUP BY 1) AS o
  LEFT JOIN customers AS c ON c.id = o.customer;

CREATE VIEW statements AS
SELECT o.id, c.tier, o.amount AS total
FROM orders AS o LEFT JOIN customers AS c ON c.id = o.customer
WHERE 100 / o.divisor > 0;

-- One live view has lookups, and the pages of the other run side by side. Neither divides, as a read of a bad row fails.
SET trellis.live = on;

CREATE VIEW live_listing AS
SELECT o.id, c.tier, o.amount FROM orders AS o LEFT JOIN customers AS c ON c.id = o.customer;

CREATE VIEW live_by_tier AS
SELECT c.tier, count(*) AS n, sum(o.amount) AS total FROM orders AS o LEFT JOIN customers AS c ON c.id = o.customer GROUP BY 1;
