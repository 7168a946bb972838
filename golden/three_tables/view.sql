CREATE VIEW category_sales AS
SELECT c.name, sum(l.qty * p.price) AS sales
FROM lines l
JOIN products p ON p.id = l.product_id
JOIN categories c ON c.id = p.category_id
GROUP BY c.name;
