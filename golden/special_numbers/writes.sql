INSERT INTO readings VALUES (1, 1.5, 0.5, '1 day'), (2, 0.333333333333333333333333, 2, '90 minutes');
INSERT INTO readings VALUES (3, 'NaN', 'Infinity', NULL);
DELETE FROM readings WHERE id > 1;
TRUNCATE readings;
