CREATE TABLE orders (id bigint PRIMARY KEY, customer_id bigint, amount numeric(12,2), placed_at timestamptz);
