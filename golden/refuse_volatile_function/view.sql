CREATE VIEW sample AS
SELECT count(*) FROM orders WHERE random() < 0.1;
