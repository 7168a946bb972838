CREATE VIEW my_customers AS
SELECT count(*) FROM customers WHERE region = current_setting('app.region');
