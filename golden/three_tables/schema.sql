CREATE TABLE categories (id integer PRIMARY KEY, name text NOT NULL);
CREATE TABLE products (id integer PRIMARY KEY, category_id integer REFERENCES categories, price numeric(8,2) NOT NULL);
CREATE TABLE lines (id integer PRIMARY KEY, product_id integer NOT NULL REFERENCES products, qty integer NOT NULL);
