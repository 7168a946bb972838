-- Each view's plan is in plans/NAME.txt. The comment says what to look for there.

-- The equality is the join's key, and each table is filtered by its part of the arms.
CREATE VIEW filters_inside_or AS
SELECT count(*) FROM sales s, stores t
WHERE (t.code = s.store_code AND s.qty = 1 AND t.size < 10) OR (s.store_code = t.code AND s.qty > 5 AND t.size > 100);

-- A sale is copied for each alternative, so that the join has a key.
CREATE VIEW choice_of_citext AS
SELECT t.size, count(*) FROM sales s JOIN stores t ON t.email = s.buyer OR t.email = s.payer GROUP BY t.size;

-- The amount is summed, and is no key.
CREATE VIEW case_as_filter AS
SELECT city_id, sum(CASE WHEN size > 10 THEN amount ELSE 0 END) AS large, sum(CASE WHEN size > 10 THEN qty ELSE -qty END) AS net
FROM sales JOIN stores ON stores.id = store_id GROUP BY city_id;

-- The CASE guards a division, so it stays whole and follows the join.
CREATE VIEW case_as_guard AS
SELECT sum(CASE WHEN size > 10 THEN amount / qty END) FROM sales JOIN stores ON stores.id = store_id;

-- Both terms are summed before the join, though a subquery computes the difference.
CREATE VIEW difference_of_tables AS
SELECT kind, sum(margin) FROM (SELECT kind, amount - qty * cost AS margin FROM sales JOIN goods ON goods.id = good_id) m GROUP BY kind;

-- The sales keep a key of their own, so the chain is joined before it meets them.
CREATE VIEW chain_before_facts AS
SELECT good_id, count(*) FROM sales JOIN stores t ON t.id = store_id JOIN cities c ON c.id = city_id JOIN regions r ON r.id = region_id
WHERE r.name = 'north' GROUP BY good_id;

-- They keep none, so each link sums the cells before it.
CREATE VIEW chain_that_sums AS
SELECT r.name, count(*) FROM regions r JOIN cities c ON r.id = region_id JOIN stores t ON c.id = city_id JOIN sales ON t.id = store_id GROUP BY 1;

-- The two dimensions are joined first, and the filtered one meets the sales before them.
CREATE VIEW chain_of_left_joins AS
SELECT basket, c.name, count(*) FROM sales LEFT JOIN stores t ON t.id = store_id LEFT JOIN cities c ON c.id = city_id
JOIN goods g ON g.id = good_id WHERE g.kind = 'tea' GROUP BY 1, 2;

-- No product is without a key.
CREATE VIEW key_over_a_left_join AS
SELECT count(*) FROM cities c, sales s LEFT JOIN stores t ON t.id = s.store_id WHERE c.region_id = coalesce(t.size, s.qty);

-- The comparison with one row comes first, where the index on the amount can serve it.
CREATE VIEW threshold_before_joins AS
SELECT kind, count(*) FROM sales JOIN goods ON goods.id = good_id WHERE amount > (SELECT avg(amount) FROM sales) GROUP BY kind;

-- The filter reaches the sales, across the key and below the group.
CREATE VIEW filter_into_subquery AS
SELECT t.id, (SELECT count(*) FROM sales WHERE store_id = t.id) FROM stores t WHERE t.id < 100;

-- One group has both aggregates, and feeds both readers.
CREATE VIEW cte_kept_once AS
WITH totals AS (SELECT store_id, count(*) AS n, sum(qty) AS qty FROM sales GROUP BY store_id)
SELECT store_id, n FROM totals WHERE qty > (SELECT avg(qty) FROM totals);

-- The LIMIT has one row to choose from, so this is a plain left join.
CREATE VIEW limit_on_a_key AS
SELECT id, (SELECT name FROM cities WHERE id = city_id LIMIT 1) FROM stores;

-- The subquery's join is kept only for the goods that pass the outer filter.
CREATE VIEW outer_filter_narrows_group AS
SELECT g.id, (SELECT sum(qty) FROM sales JOIN stores t ON t.id = store_id WHERE good_id = g.id AND t.size > 10) FROM goods g WHERE kind = 'tea';
