INSERT INTO categories VALUES (1, 'tea'), (2, 'cups');
INSERT INTO products VALUES (1, 1, 3.50), (2, 2, 8.00), (3, NULL, 1.00);
INSERT INTO lines VALUES (1, 1, 2), (2, 1, 1), (3, 2, 4), (4, 3, 1);
UPDATE products SET price = 4.00, category_id = 2 WHERE id <> 2;
DELETE FROM lines WHERE id = 3;
TRUNCATE lines;
