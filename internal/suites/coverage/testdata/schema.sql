CREATE TYPE stage AS ENUM ('open', 'paid', 'void');
CREATE TYPE pair AS (label text, weight int);
CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);

CREATE TABLE people (id int PRIMARY KEY, name text NOT NULL, city varchar(20), boss_id int, joined date, prefs jsonb);
CREATE TABLE products (id int PRIMARY KEY, kind text, price numeric(8,2), tags text[]);
CREATE TABLE orders (id int PRIMARY KEY, person_id int, stage stage, total numeric(10,2), parts int, placed timestamptz);
CREATE TABLE lines (order_id int, product_id int, qty int, note text);
CREATE TABLE posts (id int PRIMARY KEY, person_id int, score int, written timestamp);
CREATE TABLE oddities (id int PRIMARY KEY, grp int, n numeric, f float8, span interval, word text COLLATE caseless, pairs pair[], doc json);

CREATE FUNCTION band(x numeric) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN IF x IS NULL THEN RETURN 'none'; ELSIF x > 20 THEN RETURN 'high'; END IF; RETURN 'low'; END $$;
CREATE FUNCTION initial(p people) RETURNS text LANGUAGE sql AS $$ SELECT upper(left(p.name, 1)) $$;
CREATE AGGREGATE product(numeric) (SFUNC = numeric_mul, STYPE = numeric, INITCOND = 1);
CREATE FUNCTION points(score int, bonus numeric DEFAULT 0.5) RETURNS numeric LANGUAGE plpgsql AS $$
DECLARE
  base CONSTANT int := CASE WHEN score > 1 THEN 10 ELSE 1 END;
  earned numeric(6,1);
BEGIN
  IF score IS NULL THEN RETURN NULL; ELSIF score < -9 THEN RAISE EXCEPTION 'bad score %', score; END IF;
  CASE WHEN score < 0 THEN earned = 0; ELSE earned := base * $1 + bonus; END CASE;
  RETURN earned; -- no volatility is declared
END $$;
