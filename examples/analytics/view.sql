SET TIME ZONE 'UTC';

-- A snowflake of five tables, summing a product of two of them.
CREATE VIEW market_revenue AS
SELECT countries.name AS country, categories.name AS category,
       sum(sales.quantity * products.price) AS revenue
FROM sales
JOIN stores ON stores.id = sales.store_id
JOIN countries ON countries.id = stores.country_id
JOIN products ON products.id = sales.product_id
JOIN categories ON categories.id = products.category_id
GROUP BY countries.name, categories.name;

-- A window of 30 days, which days leave with no write.
CREATE VIEW recent_sales AS
SELECT product_id, sum(quantity) AS units
FROM sales
WHERE sold_on > current_date - 30
GROUP BY product_id;

-- A leaderboard over the view above.
CREATE VIEW best_sellers AS
SELECT place, product, units
FROM (
  SELECT rank() OVER (ORDER BY recent_sales.units DESC) AS place,
         products.name AS product, recent_sales.units
  FROM recent_sales
  JOIN products ON products.id = recent_sales.product_id
) AS ranked
WHERE place <= 3;
