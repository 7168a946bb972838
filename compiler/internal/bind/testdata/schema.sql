CREATE TYPE mood AS ENUM ('sad', 'ok', 'glad');
CREATE TYPE pair AS (x integer, label varchar(5));
CREATE TYPE floatrange AS RANGE (subtype = float8);
CREATE DOMAIN positive AS integer CHECK (VALUE > 0);
CREATE DOMAIN code AS varchar(8) COLLATE "C";
CREATE DOMAIN price AS numeric(8,2);
CREATE DOMAIN tags AS varchar(4)[];
CREATE DOMAIN flag AS boolean;

CREATE TABLE t (
    id integer PRIMARY KEY, s smallint, i integer, b bigint, n numeric(10,2), nn numeric, r real, f double precision,
    tx text, vc varchar(10), ch char(3), nm name, posix text COLLATE "POSIX", ok boolean, d date, tm time(3), ts timestamp(2),
    tz timestamptz, iv interval, ym interval year to month, j json, jb jsonb, u uuid, raw bytea, m money, ip inet, bits bit(4),
    ia integer[], va varchar(4)[], e mood, ea mood[], p pair, pa pair[], pos positive, cd code, pr price, tg tags, fl flag,
    ir int4range, fr floatrange, pt point, tv tsvector
);
INSERT INTO t VALUES
    (1, 1, 2, 3, 4.50, 5.125, 1.5, 2.25, 'Ab c', 'abc', 'ab', 'nm', 'Z', true, '2024-02-29', '10:11:12.5', '2024-03-10 02:30:00',
     '2024-03-10 07:30:00+00', '1 day 02:00', '1-2', '{"a": [1, 2], "b": "x"}', '{"a": [1, 2], "b": "x", "n": null}',
     'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '\x0102', '1.25', '10.0.0.1/8', '1010', '{1,2,NULL}', '{a,bb}', 'ok', '{sad,glad}',
     (1, 'one'), ARRAY[(2, 'two')::pair], 7, 'Cd', 9.99, '{x,y}', true, '[1,5)', '[0.5,1.5]', '(1,2)', 'fat cat'),
    (2, 3, 1, 2, 1.25, 7, 4, 8, '12', 'x_y', 'abc', 'abc', 'a', false, '1999-12-31', '00:00', '2000-01-01',
     '2000-01-01 00:00:00+00', '3 hours', '0-3', '{"a": [], "b": null}', '{"a": [3]}',
     'b0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '\x', '3', '::1', '0001', '{3}', '{}', 'glad', '{}',
     (NULL, NULL), '{}', 1, 'ab', 1, '{}', false, '[2,3)', 'empty', '(0,0)', 'dog');
INSERT INTO t (id) VALUES (3);

CREATE TABLE customers (id bigint PRIMARY KEY, name varchar(20) NOT NULL, region text, since date);
CREATE TABLE orders (
    id bigint PRIMARY KEY, customer_id integer REFERENCES customers, region varchar(8), qty integer NOT NULL,
    amount numeric(12,2), labels text[], at timestamptz, doc jsonb, UNIQUE (customer_id, qty)
);
INSERT INTO customers VALUES (1, 'Ann', 'north', '2020-01-01'), (2, 'Bo', 'north', NULL), (3, 'Cy', NULL, '2021-06-30'), (4, 'Di', 'south', NULL);
INSERT INTO orders VALUES
    (1, 1, 'north', 2, 10.50, '{a,b}', '2024-01-01 10:00+00', '[{"k": 1, "v": "p"}, {"k": 2}]'),
    (2, 1, 'south', 1, NULL, '{b}', '2024-01-02 23:30+00', '[]'),
    (3, 2, 'north', 5, 3.25, '{}', NULL, NULL),
    (5, NULL, NULL, 7, 1, NULL, '2024-02-01 00:00+00', '[{"k": 3, "v": "q"}]'),
    (6, 3, 'east', 2, 8, '{c,a,a}', '2023-12-31 00:00+00', '[]');

CREATE VIEW totals (customer, spent) AS SELECT customer_id, sum(amount), count(*) FROM orders GROUP BY 1;
CREATE VIEW newest AS SELECT id, customer_id FROM orders ORDER BY qty DESC, id;
CREATE TABLE before_rename (a integer, b integer);
INSERT INTO before_rename VALUES (1, 2);
CREATE VIEW frozen AS SELECT * FROM before_rename WHERE before_rename.a = 1;
ALTER TABLE before_rename RENAME a TO c;
ALTER TABLE before_rename RENAME b TO a;
ALTER TABLE before_rename ADD d integer;
ALTER TABLE before_rename RENAME TO renamed;

CREATE SCHEMA other;
CREATE TABLE other.customers (id integer PRIMARY KEY, "Odd Name" text);
INSERT INTO other.customers VALUES (1, 'odd');

CREATE FUNCTION scale_by(value numeric, factor integer DEFAULT 2, shift numeric DEFAULT 0) RETURNS numeric
    LANGUAGE sql IMMUTABLE STRICT AS 'SELECT value * factor + shift';
CREATE FUNCTION total(VARIADIC parts bigint[]) RETURNS numeric LANGUAGE sql IMMUTABLE AS 'SELECT sum(part) FROM unnest(parts) part';
CREATE FUNCTION kind(integer) RETURNS text LANGUAGE sql IMMUTABLE RETURN 'integer';
CREATE FUNCTION kind(positive) RETURNS text LANGUAGE sql IMMUTABLE RETURN 'positive';
CREATE FUNCTION either(anycompatible, anycompatible) RETURNS anycompatiblearray LANGUAGE sql IMMUTABLE AS 'SELECT ARRAY[$1, $2]';
CREATE FUNCTION initials(c customers) RETURNS text LANGUAGE sql IMMUTABLE AS 'SELECT left(c.name, 1)';
CREATE FUNCTION halves(n integer, OUT low integer, OUT high integer) LANGUAGE sql IMMUTABLE AS 'SELECT n / 2, n - n / 2';
CREATE FUNCTION undeclared(n integer) RETURNS integer LANGUAGE sql AS 'SELECT n + $1';
CREATE FUNCTION year_of(orders date) RETURNS integer LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN extract(year FROM orders); END';
CREATE FUNCTION or_zero(word text) RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE n float8;
BEGIN
    BEGIN
        CASE WHEN word <> '' THEN n := word::float8; ELSE NULL; END CASE;
    EXCEPTION WHEN data_exception OR SQLSTATE '22003' THEN RETURN 0; WHEN others THEN RAISE;
    END;
    RETURN n;
END $$;
CREATE FUNCTION keep_first(anyelement, anyelement) RETURNS anyelement LANGUAGE sql IMMUTABLE STRICT AS 'SELECT $1';
CREATE AGGREGATE first(anyelement) (SFUNC = keep_first, STYPE = anyelement);
CREATE OPERATOR <+> (LEFTARG = numeric, RIGHTARG = numeric, FUNCTION = numeric_add);

-- These read tables or the clock, and so are inlined.
CREATE FUNCTION spent(who bigint) RETURNS numeric(4,1) LANGUAGE sql STABLE AS 'SELECT sum(amount) FROM orders WHERE customer_id = who;';
CREATE FUNCTION name_of(id bigint) RETURNS text LANGUAGE sql AS 'SELECT name FROM customers WHERE id = name_of.id';
CREATE FUNCTION shadowed(id bigint) RETURNS bigint LANGUAGE sql AS 'SELECT count(*) + sum($1) FROM customers WHERE id = id';
CREATE FUNCTION largest(who bigint, least_qty integer DEFAULT 1 + 1, skip bigint DEFAULT NULL) RETURNS integer LANGUAGE sql STABLE
    AS 'SELECT amount FROM orders WHERE customer_id = who AND qty >= least_qty AND id IS DISTINCT FROM skip ORDER BY amount DESC, id';
CREATE FUNCTION orphans(who bigint) RETURNS bigint LANGUAGE sql STRICT RETURN (SELECT count(*) FROM orders WHERE customer_id IS NOT DISTINCT FROM who);
CREATE FUNCTION is_buyer(who bigint) RETURNS boolean LANGUAGE sql IMMUTABLE SECURITY DEFINER SET work_mem = '1MB'
    AS 'SELECT EXISTS (SELECT FROM orders WHERE customer_id = who) AND spent(who + (SELECT min(id) FROM t) - 1) IN (SELECT amount FROM orders)';
CREATE FUNCTION is_past(day date) RETURNS boolean LANGUAGE sql STABLE RETURN day < current_date;
CREATE FUNCTION odd_name() RETURNS text LANGUAGE sql SET search_path = other AS 'SELECT min("Odd Name") FROM customers';
CREATE FUNCTION neighbours(c customers) RETURNS bigint LANGUAGE sql STRICT AS 'SELECT count(*) FROM customers x WHERE x.region = c.region AND x.id <> (c).id';
CREATE FUNCTION among(VARIADIC ids bigint[]) RETURNS bigint LANGUAGE sql STRICT AS 'SELECT count(*) FROM orders WHERE id = ANY (ids)';
CREATE FUNCTION if_known(x anyelement, who bigint) RETURNS anyarray LANGUAGE sql AS 'SELECT array_agg(x) FROM customers WHERE id = who';
CREATE FUNCTION sorts_before(word text) RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM customers WHERE lower(name) < word';
CREATE FUNCTION buyers(least_qty integer) RETURNS SETOF bigint LANGUAGE sql STRICT AS 'SELECT customer_id FROM orders WHERE qty >= coalesce(least_qty, 0) ORDER BY id DESC';
CREATE FUNCTION orders_of(who bigint, n integer DEFAULT 9) RETURNS SETOF orders LANGUAGE sql
    BEGIN ATOMIC SELECT * FROM orders WHERE customer_id = who ORDER BY id LIMIT n; END;
CREATE FUNCTION customer(who bigint) RETURNS customers LANGUAGE sql AS 'SELECT c FROM customers c WHERE id = who';
CREATE FUNCTION regions(prefix text) RETURNS TABLE (region text, n numeric) LANGUAGE sql AS 'SELECT region, count(*) FROM orders WHERE region LIKE prefix || ''%'' GROUP BY 1';
CREATE FUNCTION span_of(who bigint, OUT low integer, OUT high bigint) LANGUAGE sql STRICT AS 'SELECT min(qty), coalesce(max(qty), 0) FROM orders WHERE customer_id = who';
CREATE FUNCTION loose() RETURNS SETOF record LANGUAGE sql AS 'SELECT id, name FROM customers';
CREATE FUNCTION big_spenders() RETURNS SETOF totals LANGUAGE sql AS 'SELECT * FROM totals WHERE spent > 5';
CREATE FUNCTION items(who bigint) RETURNS integer LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT sum(qty) FROM orders WHERE customer_id = who); END';
CREATE FUNCTION labels_of(who bigint) RETURNS TABLE (label text) LANGUAGE plpgsql
    AS 'BEGIN RETURN QUERY SELECT unnest(o.labels) FROM orders o WHERE o.customer_id = who; RETURN; END;';
CREATE FUNCTION thawed() RETURNS integer LANGUAGE sql RETURN (SELECT max(c) FROM renamed);
ALTER TABLE renamed RENAME c TO e;
