INSERT INTO countries VALUES (1, 'Chile'), (2, 'Kenya');
INSERT INTO stores VALUES (1, 1), (2, 1), (3, 2);
INSERT INTO categories VALUES (1, 'kitchen'), (2, 'garden');
INSERT INTO products VALUES
  (1, 1, 'kettle', 30), (2, 1, 'whisk', 4.50), (3, 1, 'teapot', 18), (4, 2, 'spade', 22), (5, 2, 'hose', 15.25);

-- Sixty days of sales.
INSERT INTO sales (store_id, product_id, quantity, sold_on)
SELECT stores.id, products.id, products.id + stores.id + age % 3, (now() AT TIME ZONE 'UTC')::date - age
FROM stores, products, generate_series(0, 59) AS age;
