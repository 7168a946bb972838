-- The summary that one would write by hand: one upsert per statement, in key order so that writers cannot deadlock.
-- It takes no lock on customers, so an order that races its customer's move can be counted in the wrong region.
CREATE TABLE summary (
  region  integer PRIMARY KEY,
  orders  bigint NOT NULL,
  revenue numeric NOT NULL
) WITH (fillfactor = 50);

INSERT INTO summary
SELECT c.region, count(*), sum(o.amount) FROM orders o JOIN customers c ON c.id = o.customer_id GROUP BY c.region;

CREATE VIEW revenue AS SELECT region, orders, revenue, revenue / orders AS average FROM summary WHERE orders > 0;

CREATE FUNCTION orders_inserted() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO summary AS s
  SELECT c.region, count(*), sum(o.amount)
  FROM new_rows o JOIN customers c ON c.id = o.customer_id
  GROUP BY c.region ORDER BY c.region
  ON CONFLICT (region) DO UPDATE SET orders = s.orders + excluded.orders, revenue = s.revenue + excluded.revenue;
  RETURN NULL;
END $$;

CREATE FUNCTION orders_updated() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO summary AS s
  SELECT c.region, sum(o.n), sum(o.amount)
  FROM (SELECT customer_id, 1 AS n, amount FROM new_rows UNION ALL SELECT customer_id, -1, -amount FROM old_rows) o
  JOIN customers c ON c.id = o.customer_id
  GROUP BY c.region ORDER BY c.region
  ON CONFLICT (region) DO UPDATE SET orders = s.orders + excluded.orders, revenue = s.revenue + excluded.revenue;
  RETURN NULL;
END $$;

CREATE FUNCTION customers_updated() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO summary AS s
  SELECT side.region, sum(side.n * o.orders), sum(side.n * o.revenue)
  FROM old_rows was
  JOIN new_rows now ON now.id = was.id AND now.region <> was.region,
  LATERAL (SELECT count(*) AS orders, coalesce(sum(amount), 0) AS revenue FROM orders WHERE customer_id = now.id) o,
  LATERAL (VALUES (was.region, -1), (now.region, 1)) AS side (region, n)
  GROUP BY side.region ORDER BY side.region
  ON CONFLICT (region) DO UPDATE SET orders = s.orders + excluded.orders, revenue = s.revenue + excluded.revenue;
  RETURN NULL;
END $$;

CREATE TRIGGER inserted AFTER INSERT ON orders REFERENCING NEW TABLE AS new_rows EXECUTE FUNCTION orders_inserted();
CREATE TRIGGER updated AFTER UPDATE ON orders REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
EXECUTE FUNCTION orders_updated();
CREATE TRIGGER updated AFTER UPDATE ON customers REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
EXECUTE FUNCTION customers_updated();
