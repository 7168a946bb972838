CREATE TABLE countries (
  id   integer PRIMARY KEY,
  name text NOT NULL
);

CREATE TABLE stores (
  id         integer PRIMARY KEY,
  country_id integer NOT NULL REFERENCES countries
);

CREATE TABLE categories (
  id   integer PRIMARY KEY,
  name text NOT NULL
);

CREATE TABLE products (
  id          integer PRIMARY KEY,
  category_id integer NOT NULL REFERENCES categories,
  name        text NOT NULL,
  price       numeric(10,2) NOT NULL
);

CREATE TABLE sales (
  id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  store_id   integer NOT NULL REFERENCES stores,
  product_id integer NOT NULL REFERENCES products,
  quantity   integer NOT NULL,
  sold_on    date NOT NULL
);
