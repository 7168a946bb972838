-- about: when a threshold moves, only the rows between its old and new value can change
-- rows: 200000
-- schema
CREATE TABLE wallets (id int PRIMARY KEY, tier int, balance numeric(12,2));
CREATE INDEX ON wallets (balance);
-- query
SELECT tier, count(*) AS rich FROM wallets WHERE balance > (SELECT avg(balance) FROM wallets) GROUP BY tier
-- data
INSERT INTO wallets SELECT i, i % 9, i::bigint * 7919 % 1000003 / 100.0 FROM generate_series(1, :rows) i;
-- small
UPDATE wallets SET balance = balance + 5000 WHERE id = :turn;
