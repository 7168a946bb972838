CREATE TABLE IF NOT EXISTS customers (
  id     bigint PRIMARY KEY,
  region text NOT NULL
);

-- Customers are imported from another system, so an order may arrive before its customer.
CREATE TABLE IF NOT EXISTS orders (
  id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  customer_id bigint NOT NULL,
  amount      numeric(12,2) NOT NULL CHECK (amount > 0),
  refunded    boolean NOT NULL DEFAULT false
);
