CREATE TABLE customers (id bigint PRIMARY KEY, region text);
CREATE TABLE orders (id bigint PRIMARY KEY, customer_id bigint, amount numeric(12,2), placed_at timestamptz);
CREATE FUNCTION region_of(customer bigint) RETURNS text LANGUAGE plpgsql STABLE
AS 'DECLARE c record; BEGIN FOR c IN SELECT * FROM customers WHERE id = customer LOOP RETURN c.region; END LOOP; END';
