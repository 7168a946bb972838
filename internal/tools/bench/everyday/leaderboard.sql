-- about: one payment can renumber most of a ranking
-- rows: 400000
-- schema
CREATE TABLE payments (id serial PRIMARY KEY, account int, cents int);
CREATE INDEX ON payments (account);
-- query
SELECT account, sum(cents) AS cents, rank() OVER (ORDER BY sum(cents) DESC) AS place FROM payments GROUP BY account
-- data
INSERT INTO payments (account, cents) SELECT i % 20000, i::bigint * 7919 % 100003 FROM generate_series(1, :rows) i;
-- large
INSERT INTO payments (account, cents) SELECT account, 9000000 FROM payments GROUP BY account ORDER BY sum(cents) LIMIT 1;
