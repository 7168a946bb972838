INSERT INTO customers VALUES (1, 'north'), (2, 'south'), (3, NULL);
INSERT INTO orders VALUES
    (1, 1, 10.50, '2020-03-01 03:30+00'), (2, 1, 4.00, '2020-03-02 12:00+00'),
    (3, 2, NULL, '2150-01-01 00:00+00'), (4, 9, 7.25, NULL), (5, NULL, 1.00, '2150-01-02 00:00+00');
UPDATE customers SET region = 'south' WHERE id = 1;
UPDATE orders SET customer_id = 3, amount = 12.00 WHERE id IN (2, 3);
DELETE FROM orders WHERE id = 1;
TRUNCATE customers;
